"""Why a pod is not serving, and since when."""

from collections.abc import Sequence
from dataclasses import dataclass

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.api.rule_spec import RuleSet
from controller.collaset.decide.pod import in_place, lifecycle, resizing, transition_rules
from controller.kube.times import timestamp

#: A wait with no definite cause counts as stuck after this many seconds.
STUCK_AFTER = 60.0


@dataclass(frozen=True)
class Blocker:
    pod: str
    reason: str
    cause: str
    since: float
    #: Whether waiting is unlikely to help.
    definite: bool = False

    def __str__(self) -> str:
        return f"pod {self.pod}, since {timestamp(self.since)}: {self.cause}"


def worst(pods: Sequence[Pod], rule_sets: Sequence[RuleSet], now: float) -> Blocker | None:
    """The pod most likely to hold up the set: a failing one, or else the longest waiting that is not queued."""
    waiting = [pod for pod in pods if not pod.serving and not (pod.awaits_deletion and not pod.operations)]
    if not waiting:
        return None
    pod = min(waiting, key=lambda pod: (not pod.trouble, pod.available, _since(pod, now), pod.name))
    return blocker(pod, rule_sets, now)


def blocker(pod: Pod, rule_sets: Sequence[RuleSet], now: float) -> Blocker:
    since = _since(pod, now)
    stage = transition_rules.stage_of(pod)
    if pod.live and stage and (held := transition_rules.holds(pod, stage, rule_sets)):
        hold = min(held, key=lambda hold: (not hold.rule.unusable, hold.for_webhook, hold.for_budget))
        return Blocker(pod.name, "HeldByRule", str(hold), since, definite=bool(hold.rule.unusable))
    reason, cause = _cause(pod)
    return Blocker(pod.name, reason, cause, since, definite=reason == "PodFailing")


def _cause(pod: Pod) -> tuple[str, str]:
    if pod.terminating:
        held = f", held by finalizer {', '.join(pod.finalizers)}" if pod.finalizers else ""
        return "Terminating", f"it is terminating{held}"
    if pod.finished:
        return "PodFinished", ending(pod)
    if any(ops.PREPARING in steps for steps in pod.operations.values()):
        if finalizers := ", ".join(pod.traffic_finalizers):
            return "Draining", f"finalizer {finalizers} still sends it traffic"
        return "Draining", "it is being drained"
    if pod.awaits_deletion and not pod.operations:
        return "Queued", "it is labelled to-delete, and waits until maxUnavailable lets it go"
    if pod.trouble:
        return "PodFailing", pod.trouble
    if pod.undergoing and (containers := in_place.awaited(pod)):
        return "Restarting", f"container {', '.join(containers)} does not run its new image yet"
    if pod.undergoing and pod.sizes:
        return "Resizing", f"its kubelet has not resized it yet: {resizing.objection(pod)}".rstrip(": ")
    if operating := sorted(name for name, steps in pod.operations.items() if ops.OPERATING in steps):
        return "Operating", f"operation {', '.join(operating)} has not finished"
    return _why_offline(pod)


def ending(pod: Pod) -> str:
    """How a finished pod ended, in the kubelet's words."""
    status = pod.status
    exits = (
        f"container {container.name} exited with code {ended.exit_code}"
        for container in status.all_containers
        if (ended := container.state.terminated) and ended.exit_code
    )
    cause = ": ".join(filter(None, (status.reason, status.message))) or next(exits, "")
    return f"it has ended in phase {status.phase}{f': {cause}' if cause else ''}"


def _why_offline(pod: Pod) -> tuple[str, str]:
    if names.STAY_OFFLINE in pod.labels:
        return "StayingOffline", f"it has the label {names.STAY_OFFLINE}"
    if not pod.node:
        return "NotScheduled", "it is not on a node yet"
    if not pod.ready:
        containers = pod.status.condition("ContainersReady")
        return "NotReady", f"it is not ready: {containers.message if containers else ''}".rstrip(": ")
    if missing := lifecycle.missing_finalizers(pod):
        return "NotRegistered", f"{', '.join(sorted(missing))} has not registered it for traffic"
    return "NotAvailable", "its lifecycle has a step to go"


def _since(pod: Pod, now: float) -> float:
    if pod.terminating:
        return pod.deleted
    for time in pod.step_times:
        if 0 < time <= now + 3600:  # anyone can write these labels, so they may hold any number
            return time
    return pod.ready_changed or pod.created
