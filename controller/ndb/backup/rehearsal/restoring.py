"""What an NdbCluster's status says about its restore."""

from typing import NamedTuple

from controller.ndb.api.restore_spec import RestoreSpec
from controller.ndb.api.spec import NdbCluster
from controller.ndb.backup.restore.status import REFUSED, RESTORED, RETRYING, RUNNING
from controller.runtime import holds
from controller.runtime.conditions import READY, STALLED, find_condition, stored_status
from informers import Object


class Progress(NamedTuple):
    done: bool = False
    refused: bool = False
    message: str = ""


def progress(cluster: Object) -> Progress:
    status = stored_status(cluster)
    restored = find_condition(status, RESTORED)
    if holds(cluster, RESTORED):
        if holds(cluster, READY):
            return Progress(done=True)
    elif restored and restored.get("reason") not in (RUNNING, RETRYING):
        return Progress(refused=True, message=restored.get("message", ""))
    # A stalled cluster may yet come up, as when a node is added for it, so only the deadline ends that.
    told = find_condition(status, STALLED if holds(cluster, STALLED) else READY) or {}
    return Progress(message=told.get("message") or f"NdbCluster {cluster.name} has had no sync")


def under_way(cluster: Object) -> RestoreSpec | None:
    """What the cluster is being restored from, if it is."""
    return _restore_if(cluster, RUNNING, RETRYING)


def unfinished(cluster: Object) -> RestoreSpec | None:
    """The same, or what a refused restore will read once its cause, such as a wrong key, is corrected."""
    return _restore_if(cluster, RUNNING, RETRYING, REFUSED)


def _restore_if(cluster: Object, *reasons: str) -> RestoreSpec | None:
    reason = (find_condition(stored_status(cluster), RESTORED) or {}).get("reason")
    return cluster.view(NdbCluster).spec.restore if reason in reasons else None
