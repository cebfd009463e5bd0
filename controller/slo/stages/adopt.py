"""Taking on the SLO that the annotation names."""

import math

from controller.runtime import Continue, Retry, StageResult
from controller.slo.claim import ADOPTED
from controller.slo.context import SloContext
from controller.slo.datadog import Slo
from controller.slo.spec import ADOPT_ANNOTATION, DATADOG_SLOS
from controller.slo.stages.create import wait_for_claim
from controller.slo.status import record_identity
from informers import Object

_RETRY_SECONDS = 60.0


def adopt(ctx: SloContext) -> StageResult:
    if not (ctx.checking and ctx.id_to_adopt):
        return Continue()
    slo = ctx.datadog.get(ctx.id_to_adopt)
    objection = "Datadog does not know it" if slo is None else _objection(ctx, slo)
    if slo is None or objection:
        message = f"cannot adopt SLO {ctx.id_to_adopt}: {objection}. Correct or remove {ADOPT_ANNOTATION}"
        ctx.event("AdoptionRefused", message, action="Adopt", warning=True)
        # Without an id, going on would make the second SLO that the annotation is there to prevent.
        return Continue() if ctx.known.id else Retry("AdoptionRefused", message, at_least=_RETRY_SECONDS)
    if ctx.claim.in_doubt and (waited := ctx.claim_age()) < ctx.settings.settle_window:
        return wait_for_claim(ctx, waited)  # or nobody would look for the SLO that it may yet produce
    record_identity(ctx, slo)
    ctx.set_claim(ADOPTED)
    ctx.save_status()
    ctx.event("Adopted", f"SLO {slo.id} is now managed by {ctx.object.key}", action="Adopt")
    ctx.slo = slo
    return Continue()


def _objection(ctx: SloContext, slo: Slo) -> str:
    if slo.type != ctx.wanted.type:
        return f"it is of type {slo.type}, not {ctx.wanted.type}"
    return ctx.other_manager(slo) or _earlier_request(ctx, slo)


def _earlier_request(ctx: SloContext, slo: Slo) -> str:
    """Two resources that are synced side by side would each find the SLO free, so the older one gets it."""
    for other in ctx.list(DATADOG_SLOS, all_namespaces=True):
        if other.annotations.get(ADOPT_ANNOTATION) == slo.id and _seniority(other) < _seniority(ctx.object):
            return f"{other.key} names it too"
    return ""


def _seniority(obj: Object) -> tuple[float, str]:
    return obj.created.timestamp() if obj.created else math.inf, obj.key
