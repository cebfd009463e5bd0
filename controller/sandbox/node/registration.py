"""Builds the Node objects of the simulated nodes."""

from __future__ import annotations

import time
from typing import Any

from controller.kube.times import timestamp

# Large enough for any pod in a test, unless it is meant to be unschedulable.
_CAPACITY = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "64Ti", "pods": "10000"}
_CONDITIONS = {
    "Ready": ("True", "KubeletReady"),
    "MemoryPressure": ("False", "KubeletHasSufficientMemory"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID"),
}


def node_manifest(name: str, address: str, zone: str) -> dict[str, Any]:
    now = timestamp(time.time())
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": zone,
    }
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "addresses": [{"type": "InternalIP", "address": address}],
            "nodeInfo": {"operatingSystem": "linux", "kubeletVersion": "v1.34.0-simulated"},
            "conditions": [
                {
                    "type": kind,
                    "status": truth,
                    "reason": reason,
                    "lastHeartbeatTime": now,
                    "lastTransitionTime": now,
                }
                for kind, (truth, reason) in _CONDITIONS.items()
            ],
        },
    }
