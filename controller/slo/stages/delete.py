"""The stages that clean up in Datadog before the finalizer is removed."""

from controller.runtime import Continue, Done, Retry, StageResult
from controller.slo.api.spec import FORCE_DELETE_ANNOTATION, POLICY_ANNOTATION, RETAIN
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog.port import InUse, KeysRefused, NoKeys
from controller.slo.stages.create import find_or_wait, wait_for_create
from controller.slo.stages.identify import review
from controller.slo.stages.removal import delete_or_release
from controller.slo.stages.sweep import remove_duplicates


def await_create(ctx: SloContext) -> StageResult:
    """Finds an SLO whose id was never stored, or waits for one that a POST may still create."""
    if not ctx.is_current():
        return START_OVER
    try:
        ctx.slo = ctx.datadog.get(ctx.known.id) if ctx.known.id else None
        if ctx.slo is not None and not review(ctx, ctx.slo):
            return START_OVER
        result = _wait_out(ctx) if ctx.slo else find_or_wait(ctx)
    except (NoKeys, KeysRefused):
        if ctx.known.id or ctx.intent.in_doubt:
            raise
        # With no id and no intent in doubt there is no SLO, so bad keys must not block the deletion.
        return Done("NothingCreated")
    if isinstance(result, Continue) and ctx.intent.open:
        ctx.set_intent(ctx.intent.doubted())  # so that a later pass does not wait again
        ctx.save_status()
    return result


def _wait_out(ctx: SloContext) -> StageResult:
    waited = ctx.intent_age()
    if ctx.intent.open and waited < ctx.settings.settle_window:
        return wait_for_create(ctx, waited)
    return Continue()


def delete_duplicates(ctx: SloContext) -> StageResult:
    if ctx.known.id and ctx.record.creates:
        remove_duplicates(ctx, ctx.extra_ids())
    return Continue()


def delete(ctx: SloContext) -> StageResult:
    if not ctx.known.id:
        return Continue()
    try:
        delete_or_release(ctx, ctx.record, ctx.slo)
    except InUse as refusal:
        message = (
            f'{refusal}. Remove that use, or annotate this resource with {FORCE_DELETE_ANNOTATION}="true", '
            f"or with {POLICY_ANNOTATION}={RETAIN} to keep the SLO"
        )
        ctx.event("DeleteRefused", message, action="Delete", warning=True)
        return Retry("DeleteRefused", message, at_least=refusal.retry_after or 0.0)
    return Continue()
