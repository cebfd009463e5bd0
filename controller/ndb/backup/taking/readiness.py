"""Whether a cluster can be backed up now, and from which data nodes."""

from datetime import datetime, timedelta

from controller.ndb.api.backup_spec import Cause, Source
from controller.ndb.api.names import PAUSED, Names, NodeType
from controller.ndb.api.spec import Requests
from controller.ndb.backup.taking.context import Cluster
from controller.ndb.decide import restarts
from controller.ndb.decide.backup_turn import AWAITING_BACKUP, HELD, obstacle_in_rollout
from controller.runtime.conditions import SYNCED, find_condition, stored_status

# A pod that has been down for longer is not just restarting, and a backup without it is better than none.
_RESTART = timedelta(minutes=3)


def refusal(cluster: Cluster) -> Cause | None:
    """What no waiting will change."""
    claim = cluster.plan.spec.claim(NodeType.DATA)
    if claim is None:
        message = (
            "a backup is read from the data nodes' claims, and they have none; add spec.dataNode.pvcSpec"
        )
        return Cause("NoClaims", message)
    if "ReadWriteOncePod" in (claim.get("accessModes") or ()):
        return Cause("NoClaims", "the data nodes' claims are ReadWriteOncePod, so no other pod can read them")
    return None


def wants_its_turn(cluster: Cluster) -> bool:
    """Whether a rollout has been waiting for the backup before this one."""
    synced = find_condition(stored_status(cluster.object), SYNCED) or {}
    return synced.get("reason") == AWAITING_BACKUP


def is_held(cluster: Cluster) -> bool:
    """Whether a rollout is paused at a point where a backup can be taken."""
    is_offered = HELD in cluster.config_map.annotations and Requests.read(cluster.object.annotations).paused
    return is_offered and not obstacle_in_rollout(cluster.plan, cluster.observed)


def delay(names: Names, cluster: Cluster, now: datetime) -> Cause | None:
    plan, observed = cluster.plan, cluster.observed
    if not is_held(cluster) and (
        not plan.complete
        or plan.stopping
        or any(restarts.outdated(plan, nodes) for nodes in observed.values())
    ):
        message = f"generation {plan.generation} of {names.cluster} is being rolled out"
        if obstacle := obstacle_in_rollout(plan, observed):
            message += f", and {obstacle}"
        elif not plan.complete:
            message += f"; to back it up first, run: {names.annotate_command(PAUSED, 'true')}"
        return Cause("AwaitingRollout", message)
    if plan.started_empty_at:
        message = f"{names.cluster} has started empty, and is not backed up until that is acknowledged"
        return Cause("StartedEmpty", message)
    for node_type, nodes in observed.items():
        if not nodes.ready:
            return Cause("AwaitingCluster", f"none of the {node_type.plural} of {names.cluster} is ready")
        for ordinal in (
            nodes.unready(plan.spec.count(node_type)) if node_type is not NodeType.MANAGEMENT else ()
        ):
            pod = nodes.pod(ordinal)
            if pod is None or pod.down_for(now) < _RESTART:
                return Cause("AwaitingCluster", f"{names.pod(node_type, ordinal)} is restarting")
    return None


def sources(cluster: Cluster) -> tuple[Source, ...]:
    spec = cluster.plan.spec
    ready = cluster.observed[NodeType.DATA].ready
    return tuple(Source(spec.node_id(NodeType.DATA, pod.ordinal), pod.name, pod.uid) for pod in ready)
