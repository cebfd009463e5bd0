"""The stages that settle which SLO the resource has, and whether it still owns it."""

import contextlib

from msgspec.structs import replace

from controller.runtime import Continue, Done, RequeueAfter, StageResult, Terminal
from controller.slo.api.spec import ADOPT_ANNOTATION, NOT_OWNER
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog.port import DatadogError, Rejected, Slo
from controller.slo.datadog.tags import Marker
from controller.slo.decide import ownership
from controller.slo.decide.desired import definition_in, differences
from controller.slo.decide.record import OwnerState, Record
from controller.slo.decide.schedule import until_next_sync, until_takeover
from controller.slo.stages.status import AWAITING_OWNER, forget_identity, record_identity


def identify(ctx: SloContext) -> StageResult:
    """Gives a restored resource its id back, and makes a copy forget the original's."""
    ctx.retry_refused_record()
    if ctx.record.standing == OwnerState.COPY:
        _forget_original(ctx)
    if ctx.record.id and not ctx.known.id:
        ctx.status["id"] = ctx.record.id
        ctx.save_status()
    if ctx.record.followed and ADOPT_ANNOTATION not in ctx.object.annotations:
        ctx.save_record(replace(ctx.record, followed=""))
    return Continue()


def _forget_original(ctx: SloContext) -> None:
    original = ctx.record.id
    if ctx.known.id:
        ctx.save_record(ctx.record)  # the proof that it is a copy may be in the status, cleared next
        forget_identity(ctx)
        ctx.save_status()
    ctx.save_record(
        Record(ctx.object.uid, ctx.object.key, followed=ctx.record.followed, creates=ctx.record.creates)
    )
    if original:
        message = f"SLO {original} belongs to the resource that this one was copied from, and is left alone"
        ctx.event("Copied", message, action="Identify")


def confirm(ctx: SloContext) -> StageResult:
    """Lets only the SLO's owner go on to the stages that write."""
    if not ctx.checking:
        return Continue()
    if not review(ctx, ctx.slo):
        return START_OVER
    if ctx.record.standing == OwnerState.DISPLACED:
        ctx.wake_after(until_next_sync(ctx.settings.force_sync_period), routine=True)
        return Terminal(NOT_OWNER, ownership.objection_to_update(ctx.record))
    if ctx.slo is None:
        return Continue()
    if not ctx.known.created:
        record_identity(ctx, ctx.slo)
        ctx.save_status()
    if ctx.record.standing == OwnerState.UNCONFIRMED:
        return _ask_owner(ctx, ctx.slo)
    _answer_successor(ctx, ctx.slo)
    return Continue()


def review(ctx: SloContext, slo: Slo | None) -> bool:
    """Updates the record from the SLO's markers. False if the status named the wrong SLO."""
    before = record = ctx.record
    if slo is not None:
        unmarked = ctx.object.uid not in Marker.OWNER.on(slo)
        record = ownership.reviewed(before, slo, unmarked and bool(ctx.other_manager(slo)), ctx.now())
        ctx.save_record(record)
    if record.standing == OwnerState.DISPLACED != before.standing:
        ctx.event(NOT_OWNER, ownership.objection_to_update(record), action="Identify", warning=True)
    if record.standing == OwnerState.OWNER and before.asked_at:
        message = f"The former owner of SLO {record.id} is gone, so {ctx.object.key} now manages it"
        ctx.event("Restored", message, action="Identify")
    if record.id != ctx.known.id and (slo or record.id):
        forget_identity(ctx)
        ctx.save_status()
        return False
    return record.standing != OwnerState.COPY


def _ask_owner(ctx: SloContext, slo: Slo) -> StageResult:
    """Asks for the SLO by adding only the successor marker. A live owner removes it at its next check."""
    uid = ctx.object.uid
    if uid not in Marker.SUCCESSOR.on(slo):
        ctx.datadog.update(slo.id, Marker.SUCCESSOR.added(definition_in(slo), uid))
    if ctx.record.asked_at is None:
        ctx.save_record(replace(ctx.record, asked_at=ctx.now()))
    left = min(until_takeover(ctx.record, ctx.now()), until_next_sync(ctx.settings.force_sync_period))
    message = ownership.objection_to_update(ctx.record)
    if differences(Marker.OWNER.removed(ctx.wanted), Marker.OWNER.removed(Marker.SUCCESSOR.removed(slo))):
        return RequeueAfter(left, AWAITING_OWNER, message)
    # The SLO is as the spec asks, so nobody has to wait for this resource.
    ctx.wake_after(left)
    return Done(AWAITING_OWNER, message)


def check_for_successor(ctx: SloContext) -> None:
    """Removes successor markers while the spec is invalid, so that a restored copy does not take the SLO."""
    if not ctx.record.id or ctx.record.standing != OwnerState.OWNER:
        return
    left = ctx.force_sync_in
    ctx.wake_after(until_next_sync(left if left > 0 else ctx.settings.force_sync_period), routine=True)
    # A failure here is ignored, so that the status still reports the invalid spec.
    with contextlib.suppress(DatadogError):
        if left <= 0 and (slo := ctx.datadog.get(ctx.record.id)):
            _answer_successor(ctx, slo)


def _answer_successor(ctx: SloContext, slo: Slo) -> None:
    if ctx.object.uid not in Marker.OWNER.on(slo) or not Marker.SUCCESSOR.on(slo):
        return
    message = f"A restored copy of this resource asked for SLO {slo.id}, and does not get it"
    ctx.event("SuccessorRefused", message, action="Identify", warning=True)
    # If Datadog no longer accepts the stored definition, the update from the spec removes the marker.
    with contextlib.suppress(Rejected):
        answered = Marker.SUCCESSOR.removed(slo)
        ctx.datadog.update(slo.id, definition_in(answered))
        ctx.slo = answered
