"""Whether a rollout needs a person. Unlike `Stuck`, this fails a deploy, so a slow pod does not count."""

from collections.abc import Iterable

from controller.collaset.api.pods import Pod
from controller.collaset.decide.pod import in_place
from controller.collaset.decide.rollout import Rollout


def failure(pod: Pod, *, was_stalled: bool) -> str:
    """Why a container keeps failing on the image that the pod's spec has now; otherwise ""."""
    if not pod.live or not pod.trouble:
        return ""
    images = {container.name: container.image for container in pod.containers}
    for container in pod.status.all_containers:
        if not (waiting := container.lasting_failure(was_stalled=was_stalled)):
            continue
        # After an update in place, the kubelet shows the old image's failure until it has pulled the new one.
        if in_place.in_flight(pod) and container.name in images:
            is_current = (
                not in_place.shows_former_image(pod)
                if waiting.is_crash_loop
                else waiting.quotes(images[container.name])
            )
            if not is_current:
                continue
        cause = f"pod {pod.name}: container {container.name} is in {waiting.reason}: {waiting.message}"
        return cause.rstrip(": ")
    return ""


def is_due_for_change(rollout: Rollout, pod: Pod) -> bool:
    """Whether the set is about to update or remove this pod, which may end its failure."""
    state = rollout.state
    instance = None if pod.id is None else state.instances.get(pod.id)
    if instance is None or instance.entry.discarded or pod.to_delete or pod.to_replace:
        return True
    if state.spec.paused:
        return False
    is_surplus = any(other is instance for other in rollout.surplus)
    is_outdated = pod.version.revision != state.history.updated and rollout.in_scope(instance)
    return is_surplus or is_outdated or instance.id in rollout.changes


def last_progress(pods: Iterable[Pod], now: float) -> float:
    """When a pod was last created, changed its readiness, or took a step of an operation."""
    times = (time for pod in pods for time in (pod.created, pod.ready_changed, *pod.step_times))
    return max((time for time in times if time <= now), default=0.0)


def is_starting(pod: Pod) -> bool:
    """Whether a container is in its first startup probe. The pod's own spec limits how long that takes."""
    return pod.live and any(
        container.state.running is not None and container.started is False and not container.restart_count
        for container in pod.status.container_statuses
    )
