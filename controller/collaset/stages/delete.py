"""Begins the drain of pods that are labelled `to-delete`. The pod lifecycle controller then deletes them."""

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide import scaling
from controller.collaset.pod_writes import patch_pod
from controller.runtime import Continue, StageResult, Stop


def drain_labelled(ctx: SetContext) -> StageResult:
    def begin(pod: Pod) -> None:
        handshake = ctx.handshake(pod).begin(ops.DELETE_ID, ops.DELETE, deletes=True)
        ctx.check_delete(ctx.object_of(pod))  # a pod that cannot be deleted stays in service
        patch_pod(ctx, ctx.object_of(pod), handshake.advance().patch())

    if not any(pod.awaits_deletion for pod in ctx.pods):
        return Continue()
    writes = Writes(ctx)
    writes.each(scaling.due_for_draining(ctx.rollout), begin)
    result = writes.result("DeletingFailed")
    waiting = sum(pod.awaits_deletion for pod in ctx.pods)
    if waiting and isinstance(result, Continue):
        return Stop("Deleting", f"{waiting} pods labelled to-delete wait until maxUnavailable lets them go")
    return result
