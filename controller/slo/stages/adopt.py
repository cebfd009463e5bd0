"""The stage that adopts the SLO named in the adopt annotation."""

from controller.runtime import Continue, Retry, StageResult
from controller.slo.api.spec import ADOPT_ANNOTATION
from controller.slo.context import SloContext
from controller.slo.datadog.port import Slo
from controller.slo.datadog.tags import Marker
from controller.slo.decide import ownership
from controller.slo.stages.status import record_identity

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
        refused = Retry("AdoptionRefused", message, at_least=_RETRY_SECONDS, stalled=True)
        return Continue() if ctx.known.id else refused
    # Stored first: with no record, an id in the status would look like one that came with a backup.
    ctx.save_record(ctx.record)
    record_identity(ctx, slo)
    ctx.save_status()
    ctx.save_record(ownership.adopted(ctx.record, slo))
    ctx.event("Adopted", f"SLO {slo.id} is now managed by {ctx.object.key}", action="Adopt")
    ctx.slo = slo
    return Continue()


def _objection(ctx: SloContext, slo: Slo) -> str:
    if slo.type != ctx.wanted.type:
        return f"it is of type {slo.type}, not {ctx.wanted.type}"
    return ownership.objection_to_adoption(ctx.object, slo.id, Marker.OWNER.on(slo), ctx.resources)
