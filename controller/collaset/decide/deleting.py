"""Pacing the pods that are labelled `to-delete`, within the same limit as updates."""

from controller.collaset.api.pods import Pod
from controller.collaset.decide.rollout import Rollout


def due_for_draining(rollout: Rollout) -> list[Pod]:
    """The labelled pods whose drain may begin now."""
    state, queue = rollout.state, rollout.queued_for_deletion
    queued = {pod.name for _, pod in queue}
    # The rest do not count towards `replicas`: replaced pods, doubles and surplus.
    uncounted = [pod for pod in state.pods if pod.awaits_deletion and pod.name not in queued]
    if not queue:
        return uncounted
    # Updates count the queue as gone already, so the two never spend the same allowance.
    spare = rollout.spare_pods(state.spec.max_deleted) + len(queue)
    return uncounted + [pod for _, pod in queue[: max(spare, 0)]]
