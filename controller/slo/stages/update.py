"""The stage that updates an existing SLO to match the spec."""

from controller.runtime import Continue, StageResult, Terminal
from controller.slo.api.spec import NOT_OWNER
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog.tags import Marker
from controller.slo.decide import ownership
from controller.slo.decide.desired import differences
from controller.slo.decide.validation import type_change
from controller.slo.stages.check import missing
from controller.slo.stages.identify import review
from controller.slo.stages.status import TYPE_CHANGED, announce, record_sync_time

#: Deleting the SLO in Datadog also allows a change of type. No watch reports that, so we poll.
_RECHECK_SECONDS = 300.0


def update(ctx: SloContext) -> StageResult:
    if ctx.slo is None:
        return Continue()
    if objection := ownership.objection_to_update(ctx.record):
        return Terminal(NOT_OWNER, objection)
    if problem := type_change(ctx.slo.type, ctx.wanted.type):
        ctx.wake_after(_RECHECK_SECONDS)
        return Terminal(TYPE_CHANGED, problem)
    if differences(ctx.wanted, ctx.slo):
        # Datadog has no conditional write, so only this keeps a stale spec from undoing a newer one.
        if not ctx.is_current():
            return START_OVER
        if not ctx.datadog.update(ctx.slo.id, ctx.wanted):
            ctx.slo = None
            return missing(ctx)
        record_sync_time(ctx)
        announce(ctx, "Update")
        if ctx.record.taking_from:  # that permission is now used up
            review(ctx, Marker.OWNER.added(Marker.OWNER.removed(ctx.slo), ctx.object.uid))
    if ctx.known.current_hash not in ("", ctx.wanted_digest):
        ctx.set_condition("Updated", True, "UpdatingSLO", "DatadogSLO Updated", renew=True)
        record_sync_time(ctx)
    ctx.status["currentHash"] = ctx.wanted_digest
    return Continue()
