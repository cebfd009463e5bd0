"""What deploy tools are told about an SLO whose stages all pass, but which has trouble."""

from controller.runtime import Outcome, Readiness
from controller.slo.api.spec import DUPLICATE
from controller.slo.context import SloContext
from controller.slo.stages.status import AWAITING_OWNER


def readiness(ctx: SloContext, outcome: Outcome) -> Readiness | None:
    if not outcome.converged:
        return None
    if outcome.reason == AWAITING_OWNER:
        return Readiness("reconciling", outcome.reason, outcome.message)
    if kept := ctx.condition(DUPLICATE):
        return Readiness("stalled", kept["reason"], kept["message"])
    return None
