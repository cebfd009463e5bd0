"""Taking on the SLO that the annotation names."""

from controller.runtime import Continue, Retry, StageResult
from controller.slo.claim import ADOPTED
from controller.slo.context import SloContext
from controller.slo.datadog import Slo
from controller.slo.spec import ADOPT_ANNOTATION, DATADOG_SLOS, WithStatus
from controller.slo.status import record_identity
from controller.slo.tags import owners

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
    record_identity(ctx, slo)
    ctx.set_claim(ADOPTED)
    ctx.save_status()
    ctx.event("Adopted", f"SLO {slo.id} is now managed by {ctx.object.key}", action="Adopt")
    ctx.slo = slo
    return Continue()


def _objection(ctx: SloContext, slo: Slo) -> str:
    if slo.type != ctx.wanted.type:
        return f"it is of type {slo.type}, not {ctx.wanted.type}"
    # A marker alone is no objection: after a restore from backup, the UID in it belongs to nobody.
    marked = owners(slo.tags, slo.description)
    for other in ctx.list(DATADOG_SLOS, all_namespaces=True):
        if other.key != ctx.object.key and (
            other.uid in marked or other.view(WithStatus).status.id == slo.id
        ):
            return f"{other.key} manages it"
    return ""
