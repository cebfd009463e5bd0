"""Backups and rollouts take turns through the cluster's ConfigMap.

A backup annotates it only while the plan in it is complete, and a plan that restarts pods is stored only while
no running backup has annotated it. Each of the two writes fails if the ConfigMap has changed since it was read.

A paused rollout takes part in the same way: it marks the ConfigMap as `HELD`, a backup may then take its turn,
and the rollout goes on only once it has removed that mark, which it does only while no backup runs.
"""

from controller.ndb.api.backup_spec import NDB_BACKUPS, NdbBackup
from controller.ndb.api.names import NodeType
from controller.ndb.decide import restarts
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Observed
from controller.runtime import SyncContext
from informers import Object

#: On the ConfigMap: "<name>/<UID>" of the NdbBackup whose turn it is.
TURN = "kubestage.io/backup"
#: On the ConfigMap, from when a paused rollout is at rest until it goes on.
HELD = "kubestage.io/rollout-held"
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


def obstacle_in_rollout(plan: Plan, observed: Observed) -> str:
    """Why a pause of this rollout would not be enough for a backup, or empty. Its pods are made from the plan."""
    data, count = observed[NodeType.DATA], plan.spec.count(NodeType.DATA)
    if not plan.started or plan.restoring:
        return "the cluster does not have its data yet"
    if plan.redistributing or plan.members != count:
        return "data nodes are being added"
    if plan.stopping or data.unready(count) or any(pod.deleting for pod in data.pods):
        return "not all data nodes are started"
    # With one copy the plan does not record which nodes have other files.
    if plan.moving or plan.old_files or (plan.spec.redundancy_level == 1 and restarts.outdated(plan, data)):
        return "the nodes' files may change"
    if plan.earlier_tls:
        return "TLS is changing"
    if any(
        "image" in restarts.changed_fields(plan, pod) for nodes in observed.values() for pod in nodes.pods
    ):
        return "the image is changing"
    return ""
