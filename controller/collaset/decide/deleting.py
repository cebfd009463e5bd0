"""Pacing the pods that are labelled `to-delete`, within the same limit as updates."""

from controller.collaset.api.pods import Pod
from controller.collaset.decide.rollout import Rollout


def due_for_draining(rollout: Rollout) -> list[Pod]:
    """The labelled pods whose drain may begin now."""
    state, queue = rollout.state, rollout.queued_for_deletion
    queued = {pod.name for _, pod in queue}
    # Replaced, duplicate and surplus pods do not count towards `replicas`, so they need not wait.
    uncounted = [pod for pod in state.pods if pod.awaits_deletion and pod.name not in queued]
    if not queue:
        return uncounted
    # Updates count the queued pods as gone already, so the two never spend the same budget.
    spare = rollout.spare_pods(state.spec.max_deleted) + len(queue)
    return uncounted + [pod for _, pod in queue[: max(spare, 0)]]
