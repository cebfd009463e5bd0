"""Registers the simulated nodes with the API server."""

from __future__ import annotations

import time
from typing import Any

from controller.kube.client import Client
from controller.kube.resources import NODES
from controller.kube.times import timestamp

# Large enough for any pod in a test, unless it is meant to be unschedulable.
CAPACITY = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "64Ti", "pods": "10000"}
_CONDITIONS = {
    "Ready": ("True", "KubeletReady"),
    "MemoryPressure": ("False", "KubeletHasSufficientMemory"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID"),
}


def register(client: Client, name: str, address: str, zone: str) -> None:
    client.create(NODES, _manifest(name, address, zone))
    # The API server taints a new node as not ready. The controller that would lift the taint is not running.
    client.patch(NODES, "", name, {"spec": {"taints": None}})


def _manifest(name: str, address: str, zone: str) -> dict[str, Any]:
    now = timestamp(time.time())
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": zone,
    }
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": CAPACITY,
            "allocatable": CAPACITY,
            "addresses": [{"type": "InternalIP", "address": address}],
            "nodeInfo": {"operatingSystem": "linux", "kubeletVersion": "simulated"},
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
