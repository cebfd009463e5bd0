"""The stage that deletes duplicates made by our own creates, and reports other SLOs with our owner tag."""

from datetime import timedelta

from msgspec.structs import replace

from controller.runtime import Continue, StageResult
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog.port import InUse, Slo
from controller.slo.decide import ownership
from controller.slo.decide.create_intent import SETTLED
from controller.slo.decide.record import Create
from controller.slo.stages.check import missing
from controller.slo.stages.removal import delete_duplicate
from controller.slo.stages.status import record_duplicates

#: How long the result of a create without an answer is looked for. One that shows later is only reported.
_DUPLICATE_SEARCH_PERIOD = timedelta(days=1)


def sweep(ctx: SloContext) -> StageResult:
    if ctx.intent.in_doubt:
        left = ctx.settings.settle_window - ctx.intent_age()
        if left > 0 or ctx.slo is None:
            ctx.wake_after(max(left, 1.0))
        else:
            ctx.set_intent(SETTLED)
    if ctx.slo is None or ctx.intent.open:
        return Continue()
    ids = ctx.extra_ids()
    if ids and ctx.record.creates:
        # Reread after listing. Any listed SLO's intent was stored earlier, so we see that intent or its id.
        ctx.save_status()
        if not ctx.is_current() or ctx.intent.open:
            return START_OVER
        if ctx.datadog.get(ctx.known.id) is None:
            return missing(ctx)
    remove_duplicates(ctx, ids)
    return Continue()


def remove_duplicates(ctx: SloContext, ids: list[str]) -> None:
    extras = ctx.confirmed(ids)
    kept = {extra.id: "it is not known to be a duplicate that this resource made" for extra in extras}
    for create in ctx.record.creates:
        if duplicate := ownership.result_of(create, extras):
            kept[duplicate.id] = _remove(ctx, create, duplicate)
        elif create.result:
            delete_duplicate(ctx, create.result, exists=False)
        elif ctx.now() - create.sent_at < _DUPLICATE_SEARCH_PERIOD:
            continue
        # Forget the create even if its duplicate stays: somebody may come to rely on that SLO.
        ctx.save_record(ctx.record.without_create(create.token))
    record_duplicates(ctx, {slo_id: reason for slo_id, reason in kept.items() if reason})


def _remove(ctx: SloContext, create: Create, duplicate: Slo) -> str:
    """Deletes the duplicate, or returns the reason why it stays."""
    manager = ctx.other_manager(duplicate)
    if reason := ownership.reason_to_keep_duplicate(create, duplicate, manager, ctx.settings.sweep):
        return reason
    others = ctx.record.without_create(create.token)
    ctx.save_record(replace(others, creates=(*others.creates, replace(create, result=duplicate.id))))
    try:
        delete_duplicate(ctx, duplicate.id, exists=True)
    except InUse as refusal:
        return str(refusal)
    return ""
