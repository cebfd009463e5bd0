"""The stages that validate the spec and, when a check is due, fetch the SLO from Datadog."""

from controller.runtime import Continue, RequeueAfter, StageResult, Terminal
from controller.slo.context import SloContext
from controller.slo.decide.record import OwnerState
from controller.slo.decide.schedule import confirmation_delay
from controller.slo.decide.validation import refusal
from controller.slo.stages.identify import check_for_successor
from controller.slo.stages.status import INVALID_SPEC

_MISSING = "missing"


def validate(ctx: SloContext) -> StageResult:
    if problem := refusal(ctx.object):
        check_for_successor(ctx)
        return Terminal(INVALID_SPEC, problem)
    return Continue()


def fetch(ctx: SloContext) -> StageResult:
    """Fetches the SLO if a check is due. `ctx.slo` then stays None only without an id, or after two 404s."""
    ctx.checking = _check_is_due(ctx)
    if not ctx.checking:
        return Continue()
    ctx.set_checked(False)
    if not ctx.known.id:
        return Continue()
    ctx.slo = ctx.datadog.get(ctx.known.id)
    if ctx.slo is not None:
        ctx.reset_elapsed(_MISSING)
        return Continue()
    left = confirmation_delay(ctx.settings) - ctx.elapsed(_MISSING, ctx.known.id)
    return missing(ctx, left) if left > 0 else Continue()


def missing(ctx: SloContext, seconds: float = 1.0) -> StageResult:
    message = f"Datadog does not know SLO {ctx.known.id}; asking again before making a new one"
    return RequeueAfter(seconds, "SLOMissing", message)


def _check_is_due(ctx: SloContext) -> bool:
    return (
        not ctx.checked
        or (ctx.record.id, ctx.record.standing) != (ctx.known.id, OwnerState.OWNER)
        or ctx.known.current_hash != ctx.wanted_digest
        or ctx.force_sync_in <= 0
        or (ctx.intent.in_doubt and ctx.intent_age() >= ctx.settings.settle_window)
    )
