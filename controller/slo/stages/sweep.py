"""Removing, or else reporting, further SLOs that have our owner tag."""

from controller.runtime import Continue, StageResult
from controller.slo.claim import SETTLED
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog import InUse, Slo
from controller.slo.stages.check import missing
from controller.slo.status import record_duplicates, why_kept


def sweep(ctx: SloContext) -> StageResult:
    doubtful = ctx.claim.in_doubt
    if doubtful:
        left = ctx.settings.settle_window - ctx.claim_age()
        if left > 0 or ctx.slo is None:
            ctx.wake_after(max(left, 1.0))
        else:
            ctx.set_claim(SETTLED)
    if ctx.slo is None or ctx.claim.open:
        return Continue()
    ids = ctx.tagged_ids(thorough=doubtful and not ctx.claim.in_doubt)
    if not ids:
        record_duplicates(ctx, {})
        return Continue()
    # Only after the list: whatever it shows was claimed earlier, so this read has its claim or its id.
    ctx.save_status()
    if not ctx.is_current() or ctx.claim.open:
        return START_OVER
    keeper = ctx.datadog.get(ctx.known.id)
    if keeper is None:
        return missing(ctx)
    remove_extras(ctx, ids, keeper.made_by)
    return Continue()


def remove_extras(ctx: SloContext, ids: list[str], creator: str) -> None:
    reasons = {extra.id: _remove(ctx, extra, creator) for extra in ctx.confirmed(ids)}
    record_duplicates(ctx, {slo_id: reason for slo_id, reason in reasons.items() if reason})


def _remove(ctx: SloContext, extra: Slo, creator: str) -> str | None:
    """Gives the reason if the extra stays."""
    if reason := why_kept(ctx, extra, creator):
        return reason
    try:
        deleted = ctx.datadog.delete(extra.id, False)
    except InUse as refusal:
        return str(refusal)
    if deleted:
        ctx.event(
            "DuplicateDeleted", f"Deleted SLO {extra.id}, a duplicate of {ctx.known.id}", action="Sweep"
        )
    return None
