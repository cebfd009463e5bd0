"""Backups and rollouts take turns through the cluster's ConfigMap.

A backup annotates it only while the plan in it is complete, and a plan that restarts pods is stored only while
no running backup has annotated it. Each of the two writes fails if the ConfigMap has changed since it was read.
"""

from controller.ndb.api.backup_spec import NDB_BACKUPS, NdbBackup
from controller.ndb.plan.stored import Plan
from controller.runtime import SyncContext
from informers import Object

#: On the ConfigMap: "<name>/<UID>" of the NdbBackup whose turn it is.
TURN = "kubestage.io/backup"
#: The reason with which a cluster waits. New backups then let it go first.
AWAITING_BACKUP = "AwaitingBackup"


def mark_of(backup: Object) -> str:
    return f"{backup.name}/{backup.uid}"


def running_backup(ctx: SyncContext, config_map: Object | None) -> str:
    """The NdbBackup whose turn it is, or empty. The mark of one that has ended or is gone counts for nothing."""
    mark = config_map.annotations.get(TURN, "") if config_map else ""
    name = mark.partition("/")[0]
    backup = ctx.read(NDB_BACKUPS, name) if name else None
    is_running = backup and mark_of(backup) == mark and not backup.view(NdbBackup).status.phase.is_final
    return name if is_running else ""


def disturbs(plan: Plan, successor: Plan) -> bool:
    """Whether the rollout restarts a pod. Other changes, such as scaling the SQL servers, need not wait."""
    return successor.inputs != plan.inputs
