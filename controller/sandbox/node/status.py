"""Builds a pod's status as a real kubelet would report it."""

from __future__ import annotations

from typing import Any

from controller.kube.times import timestamp
from controller.sandbox.node.containers import ContainerSlot
from controller.sandbox.node.pods import RunningPod
from controller.sandbox.workload import Manifest

UnmetReason = tuple[str | None, str | None] | None
"""The reason and message of a condition that is false; None for one that is true."""


def pod_status(running: RunningPod, now: float) -> dict[str, Any]:
    """The kubelet's part of the status. Conditions that others own, such as readiness gates, are left out."""
    node = running.node
    status: dict[str, Any] = {
        # Pods have no generation before Kubernetes 1.33.
        "observedGeneration": running.pod["metadata"].get("generation"),
        "phase": _phase(running),
        "hostIP": node.host_ip,
        "hostIPs": [{"ip": node.host_ip}],
        "startTime": timestamp(running.arrived),
        "conditions": [
            _condition(running.pod, kind, unmet, now) for kind, unmet in _unmet_reasons(running).items()
        ]
        + _resize_conditions(running, now),
        "containerStatuses": [
            _container(running, slot) for slot in sorted(running.main, key=lambda s: s.name)
        ],
    }
    if running.init:
        status["initContainerStatuses"] = [_container(running, slot) for slot in running.init]
    if running.volumes is not None:
        status |= {"podIP": node.pod_ip, "podIPs": [{"ip": node.pod_ip}]}
    return status


def already_reported(pod: Manifest, status: Manifest) -> bool:
    stored = pod.get("status", {})
    if any(stored.get(key) != value for key, value in status.items() if key != "conditions"):
        return False
    present = [_without_nulls(condition) for condition in stored.get("conditions", ())]
    return all(_without_nulls(condition) in present for condition in status["conditions"])


def _resize_conditions(running: RunningPod, now: float) -> list[dict[str, Any]]:
    """Unlike the others, these conditions exist only while they are true."""
    conditions = []
    for kind, holds, details in (
        ("PodResizePending", running.infeasible, {"reason": "Infeasible", "message": running.infeasible}),
        ("PodResizeInProgress", any(slot.resources != slot.allocated for slot in running.slots), {}),
    ):
        if holds:
            conditions.append(_condition(running.pod, kind, None, now) | details)
        elif _stored_condition(running.pod, kind):
            conditions.append({"type": kind, "$patch": "delete"})
    return conditions


def _without_nulls(condition: Manifest) -> Manifest:
    return {key: value for key, value in condition.items() if value is not None}


def _phase(running: RunningPod) -> str:
    if running.over:
        return "Succeeded" if all(slot.succeeded for slot in running.main) else "Failed"
    return "Running" if all(slot.runs for slot in running.main) else "Pending"


def _ready(running: RunningPod, slot: ContainerSlot) -> bool:
    return slot.ready and (slot.init or not running.failing_readiness)


def _container(running: RunningPod, slot: ContainerSlot) -> dict[str, Any]:
    not_begun = "PodInitializing" if running.init else "ContainerCreating"
    status = slot.status(running.spec_of(slot), not_begun=not_begun, ready=_ready(running, slot))
    # Kubernetes 1.33 turned on both resizing and pods' generations. Older API servers drop this field.
    return status | ({"resources": slot.resources} if "generation" in running.pod["metadata"] else {})


def _unmet_reasons(running: RunningPod) -> dict[str, UnmetReason]:
    incomplete = " ".join(slot.name for slot in running.initializing)
    serving = (slot for slot in running.slots if slot.sidecar or not slot.init)
    unready = " ".join(slot.name for slot in serving if not _ready(running, slot))
    containers: UnmetReason = None
    if running.over:
        containers = ("PodCompleted" if _phase(running) == "Succeeded" else "PodFailed", None)
    elif unready:
        containers = ("ContainersNotReady", f"containers with unready status: [{unready}]")
    not_initialized = ("ContainersNotInitialized", f"containers with incomplete status: [{incomplete}]")
    return {
        "PodReadyToStartContainers": (None, None) if running.volumes is None or running.over else None,
        "Initialized": not_initialized if incomplete else None,
        "Ready": containers or _unmet_gates(running.pod),
        "ContainersReady": containers,
        "PodScheduled": None,
    }


def _unmet_gates(pod: Manifest) -> UnmetReason:
    messages = []
    for gate in pod["spec"].get("readinessGates", ()):
        kind = gate["conditionType"]
        stored = _stored_condition(pod, kind)
        if not stored:
            messages.append(f'corresponding condition of pod readiness gate "{kind}" does not exist.')
        elif stored.get("status") != "True":
            messages.append(
                f'the status of pod readiness gate "{kind}" is not "True", but {stored.get("status")}'
            )
    return ("ReadinessGatesNotReady", ", ".join(messages)) if messages else None


def _stored_condition(pod: Manifest, kind: str) -> Manifest:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _condition(pod: Manifest, kind: str, unmet: UnmetReason, now: float) -> dict[str, Any]:
    stored = _stored_condition(pod, kind)
    truth = "False" if unmet else "True"
    reason, message = unmet or (None, None)
    since = stored.get("lastTransitionTime") if stored.get("status") == truth else None
    # Conditions are merged, so only an explicit null clears an old reason.
    return {
        "type": kind,
        "status": truth,
        "reason": reason,
        "message": message,
        "lastTransitionTime": since or timestamp(now),
        "observedGeneration": pod["metadata"].get("generation"),
    }
