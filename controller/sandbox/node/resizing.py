"""Whether a node can give a pod the CPU and memory that it asks for, and what a change of them restarts."""

from __future__ import annotations

from collections.abc import Iterable

from controller.kube.quantity import parse_quantity
from controller.sandbox.node.registration import CAPACITY
from controller.sandbox.workload import Manifest


def infeasible(containers: Iterable[Manifest]) -> str:
    """The kubelet's message if the containers request more than a whole node has; otherwise ""."""
    requests = [container.get("resources", {}).get("requests", {}) for container in containers]
    for name, unit in (("memory", 1), ("cpu", 1000)):
        asked = int(sum(parse_quantity(each.get(name, 0)) for each in requests) * unit)
        if asked > (capacity := int(parse_quantity(CAPACITY[name]) * unit)):
            return f"Node didn't have enough capacity: {name}, requested: {asked}, capacity: {capacity}"
    return ""


def needs_restart(spec: Manifest, old: Manifest, new: Manifest) -> bool:
    """Whether the container's `resizePolicy` restarts it for this change of its resources."""
    policies = spec.get("resizePolicy", ())
    names = [policy["resourceName"] for policy in policies if policy["restartPolicy"] == "RestartContainer"]
    return any(
        old.get(part, {}).get(name) != new.get(part, {}).get(name)
        for name in names
        for part in ("requests", "limits")
    )
