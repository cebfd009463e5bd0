"""The messages that say what an update waits for."""

from controller.collaset.decide.pod import resizing
from controller.collaset.decide.rollout import Rollout
from controller.collaset.decide.setbacks import why_undone


def progress(rollout: Rollout) -> str:
    """How many pods are still to be updated, and which limit keeps the next one waiting."""
    spec, changes = rollout.state.spec, rollout.changes.values()
    count = f"{rollout.outdated} of {spec.replicas} pods are still to be updated"
    if any(change.uncompared for change in changes):
        return f"{count}, once dry runs show how admission treats their new metadata or size"
    for pod in (change.pod for change in changes if change.resize and change.pod.sizes):
        return (
            f"{count}; pod {pod.name} waits for its kubelet to resize it: {resizing.objection(pod)}".rstrip(
                ": "
            )
        )
    if any(change.method == "replace" for change in changes) and spec.max_surge is not None:
        return f"{count}; maxSurge lets {max(spec.max_surge, 1)} be replaced at a time"
    if any(change.drains for change in changes):
        return f"{count}; maxUnavailable lets {spec.max_unavailable} be out of service at a time"
    if any(change.resize for change in changes):
        return f"{count}; maxUnavailable lets {max(spec.max_unavailable, 1)} be resized at a time"
    return count


def left_as_is(rollout: Rollout) -> str:
    """The message for pods that only a person can bring up to date, or ""."""
    if refused := [change for change in rollout.changes.values() if change.method == "refuse"]:
        others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
        return f"pod {refused[0].pod.name}{others} left as is: {refused[0].cause}"
    for instance in rollout.staying if rollout.undone else ():
        pod = instance.pod
        if pod and pod.uid in rollout.undone and instance.id not in rollout.changes and not pod.to_delete:
            return (
                f"{why_undone(pod, rollout.undone[pod.uid])}; label the pod to-delete to have it made again"
            )
    return ""
