"""Every deletion of an SLO goes through here, so that each has an event with its cause."""

from controller.slo.api.spec import FORCE_DELETE_ANNOTATION
from controller.slo.context import SloContext
from controller.slo.datadog.port import Rejected, Slo
from controller.slo.decide import ownership
from controller.slo.decide.desired import definition_in
from controller.slo.decide.record import Record
from controller.slo.stages.status import announce


def delete_or_release(ctx: SloContext, record: Record, slo: Slo | None) -> None:
    """Deletes a deleted resource's SLO, or only removes its markers. `slo` is None if it is already gone."""
    reason = ownership.reason_to_keep(record, ctx.object.annotations, slo)
    if not reason:
        force = ctx.object.annotations.get(FORCE_DELETE_ANNOTATION) == "true"
        deleted = slo is not None and ctx.datadog.delete(slo.id, force)
        _announce_deletion(
            ctx, "SLODeleted", record.id, deleted, f"its resource {ctx.object.key} was deleted"
        )
        announce(ctx, "Delete")
    elif slo is not None:
        _release(ctx, record, slo)
        ctx.event("SLOKept", f"SLO {slo.id} stays in Datadog: {reason}", action="Delete")


def delete_duplicate(ctx: SloContext, slo_id: str, *, exists: bool) -> None:
    deleted = exists and ctx.datadog.delete(slo_id, False)
    cause = f"a create that had no answer made it, as a duplicate of {ctx.known.id}"
    _announce_deletion(ctx, "DuplicateDeleted", slo_id, deleted, cause)


def _announce_deletion(ctx: SloContext, reason: str, slo_id: str, deleted: bool, cause: str) -> None:
    # An SLO that is gone already may have been deleted by an earlier request whose reply was lost.
    what = f"Deleted SLO {slo_id}" if deleted else f"SLO {slo_id} was to be deleted, and is gone"
    ctx.event(reason, f"{what}: {cause}", action="Delete")


def _release(ctx: SloContext, record: Record, slo: Slo) -> None:
    released = ownership.released(record, slo)
    if released == slo:
        return
    try:
        ctx.datadog.update(slo.id, definition_in(released))
    except Rejected as refusal:
        # A retry would be refused too, and a stale tag is no reason to hold up the deletion for ever.
        message = f"SLO {slo.id} still has this resource's tag: {refusal}"
        ctx.event("TagNotRemoved", message, action="Delete", warning=True)
