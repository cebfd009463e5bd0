"""What an NdbCluster's status says about its restore."""

from typing import NamedTuple

from controller.runtime import holds
from controller.runtime.conditions import READY, STALLED, find_condition, stored_status
from informers import Object

_RESTORED = "Restored"
# The reasons of that condition after which the restore goes on.
_UNDER_WAY = ("Restoring", "RestoreRetrying")


class Progress(NamedTuple):
    done: bool = False
    refused: bool = False
    message: str = ""


def progress(cluster: Object) -> Progress:
    status = stored_status(cluster)
    restored = find_condition(status, _RESTORED)
    if holds(cluster, _RESTORED):
        if holds(cluster, READY):
            return Progress(done=True)
    elif restored and restored.get("reason") not in _UNDER_WAY:
        return Progress(refused=True, message=restored.get("message", ""))
    # A stalled cluster may yet come up, as when a node is added for it, so only the deadline ends that.
    told = find_condition(status, STALLED if holds(cluster, STALLED) else READY) or {}
    return Progress(message=told.get("message") or f"NdbCluster {cluster.name} has had no sync")


def backup_in_use(cluster: Object) -> str:
    """The id of the backup that the cluster is being restored from, or empty."""
    status = stored_status(cluster)
    is_restoring = (find_condition(status, _RESTORED) or {}).get("reason") in _UNDER_WAY
    return str((status.get("restore") or {}).get("backupId", "")) if is_restoring else ""
