"""Cleaning up in Datadog before the finalizer is released."""

from controller.runtime import Continue, Done, Retry, StageResult
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog import InUse, KeysRefused, NoKeys
from controller.slo.spec import FORCE_DELETE_ANNOTATION
from controller.slo.stages.create import find_or_wait, wait_for_claim
from controller.slo.stages.sweep import remove_extras
from controller.slo.status import announce


def await_create(ctx: SloContext) -> StageResult:
    """Accounts for an SLO whose id was never stored, or that is still on its way."""
    if not ctx.is_current():
        return START_OVER
    if ctx.known.id and not ctx.claim.open:
        return Continue()
    try:
        result = _wait_out(ctx) if ctx.known.id and ctx.datadog.get(ctx.known.id) else find_or_wait(ctx)
    except (NoKeys, KeysRefused):
        if ctx.known.id or ctx.claim.in_doubt:
            raise
        # A claim precedes every POST. Without one, bad keys must not hold up a namespace's deletion.
        return Done("NothingCreated")
    if isinstance(result, Continue) and ctx.claim.open:
        # Left open, it would make a later pass adopt, and so delete, an extra that this one keeps.
        ctx.set_claim(ctx.claim.doubted())
        ctx.save_status()
    return result


def _wait_out(ctx: SloContext) -> StageResult:
    waited = ctx.claim_age()
    return wait_for_claim(ctx, waited) if waited < ctx.settings.settle_window else Continue()


def delete_duplicates(ctx: SloContext) -> StageResult:
    if ctx.known.id:
        remove_extras(ctx, ctx.tagged_ids(thorough=ctx.claim.in_doubt), ctx.known.creator)
    return Continue()


def delete(ctx: SloContext) -> StageResult:
    if not ctx.known.id:
        return Continue()
    force = ctx.object.annotations.get(FORCE_DELETE_ANNOTATION) == "true"
    try:
        ctx.datadog.delete(ctx.known.id, force)
    except InUse as refusal:
        message = (
            f'{refusal}. Remove that use, or annotate this resource with {FORCE_DELETE_ANNOTATION}="true"'
        )
        ctx.event("DeleteRefused", message, action="Delete", warning=True)
        return Retry("DeleteRefused", message, at_least=refusal.retry_after or 0.0)
    announce(ctx, "Delete")
    return Continue()
