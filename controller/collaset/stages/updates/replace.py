"""Starts and advances replace pairs. `scale` creates their pods, and the pod lifecycle deletes them."""

from controller.collaset.actions.pod_writes import patch_pod
from controller.collaset.api import names
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide import replacing
from controller.runtime import Continue, StageResult, Stop


def replace(ctx: SetContext) -> StageResult:
    ctx.save_pool(replacing.relinked(ctx.state))
    ctx.save_pool(replacing.settled(ctx.rollout))
    ctx.save_pool(replacing.new_pairs(ctx.rollout))
    writes = Writes(ctx)
    changes = list(replacing.label_changes(ctx.rollout))
    written = writes.each(
        changes, lambda change: patch_pod(ctx, ctx.object_of(change[0]), {"metadata": {"labels": change[1]}})
    )
    for pod, labels in written:
        if pod.to_replace and names.TO_REPLACE in labels:
            ctx.event("UpdatePodCanceled", "its replacement is no longer wanted", about=ctx.object_of(pod))
    result = writes.result("ReplaceFailed")
    pairs = sum(instance.replacement_id is not None for instance in ctx.state.counted)
    if pairs and isinstance(result, Continue):
        return Stop("Replacing", f"{pairs} of {ctx.spec.replicas} pods are being replaced")
    return result
