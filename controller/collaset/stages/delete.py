"""Begins the drain of pods that are labelled `to-delete`. The pod lifecycle controller then deletes them."""

from controller.collaset.actions.pod_writes import held_deletions, patch_pod
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide import scaling
from controller.runtime import Continue, StageResult, Stop

# A refused pod gives its turn to another, this many times in a sync.
_MAX_TURNS = 4


def drain_labelled(ctx: SetContext) -> StageResult:
    def begin(pod: Pod) -> None:
        handshake = ctx.handshake(pod).begin(ops.DELETE_ID, ops.DELETE, deletes=True)
        ctx.check_delete(ctx.object_of(pod))  # a pod that cannot be deleted stays in service
        patch_pod(ctx, ctx.object_of(pod), handshake.advance().patch())

    labelled = [pod for pod in ctx.pods if pod.to_delete and pod.live and ops.DELETE_ID not in pod.operations]
    if not labelled:
        return Continue()
    writes, held = Writes(ctx), held_deletions(ctx, labelled)
    writes.errors += held.values()
    # The lifecycle controller drains the pods that are out of service, but has no status to name a refusal in.
    offline = [pod for pod in labelled if not pod.available and pod.name not in held]
    writes.each(offline, lambda pod: ctx.check_delete(ctx.object_of(pod)))
    tried = set(held)
    for _ in range(_MAX_TURNS):
        due = scaling.due_for_draining(ctx.rollout, without=tried)
        if len(writes.each(due, begin)) == len(due) or writes.unfinished:
            break
        tried.update(pod.name for pod in due)
    result = writes.result("DeletingFailed")
    waiting = sum(pod.awaits_deletion for pod in ctx.pods)
    if waiting and isinstance(result, Continue):
        return Stop("Deleting", f"{waiting} pods labelled to-delete wait until maxUnavailable lets them go")
    return result
