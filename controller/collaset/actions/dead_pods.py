"""Deletes the pods that have ended or have lost a claim, so that `scale` makes their successors."""

from msgspec.structs import replace

from controller.collaset.api.pods import Pod
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide.pod import blockers, dead_pods
from controller.collaset.state.id_pool import Edits
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS


def delete_dead_pods(ctx: SetContext, writes: Writes) -> None:
    state = ctx.state
    finished = {pod: blockers.ending(pod) for pod in state.pods if pod.finished and not pod.terminating}
    stranded = {
        pod: f"its claim {claim} was deleted"
        for pod, claim in dead_pods.without_claims(state)
        if _is_lost(ctx, pod, claim)
    }
    causes, due = finished | stranded, []
    for pod in causes:
        if (left := dead_pods.time_until_deletion(state, pod)) > 0:
            ctx.wake_after(left)
        else:
            due.append(pod)
    edits: Edits = {}
    # A stranded pod that has got a node since must stay, because it then holds the claim.
    for pod in writes.each(due, lambda pod: ctx.delete(ctx.object_of(pod), if_unchanged=pod in stranded)):
        reason = "ClaimLost" if pod in stranded else "PodDeleted"
        ctx.event(reason, f"deleted pod {pod.name}: {causes[pod]}", warning=pod.status.phase != "Succeeded")
        edits |= dead_pods.counted(state, pod)
    for entry, left in dead_pods.recovering(state):
        if left > 0:
            ctx.wake_after(left)
        else:
            edits[entry.id] = replace(entry, failures=0)
    ctx.save_pool(edits)
    for claim, pod in dead_pods.held_claims(state):
        message = f"claim {claim.name} was deleted, and goes with its data once pod {pod.name} is gone"
        ctx.event("ClaimBeingDeleted", message, warning=True, once=True)


def _is_lost(ctx: SetContext, pod: Pod, name: str) -> bool:
    """Whether the claim is gone, or goes without the pod's help. A pod on a node keeps the data until it is gone."""
    claim = ctx.get(PERSISTENT_VOLUME_CLAIMS, name) or ctx.read(PERSISTENT_VOLUME_CLAIMS, name)
    return claim is None or (claim.deleting and not pod.node)
