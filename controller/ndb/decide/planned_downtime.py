"""Tells a node that a rollout is restarting from one that has failed, so that only the second raises an alarm."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from controller.ndb.api.names import Names, NodeType
from controller.ndb.clients.mgm.port import ClusterStatus
from controller.ndb.decide import restarts
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Observed, Pod

# Time for a new pod to be scheduled, get its volume and pull its image.
_TIME_TO_START = timedelta(minutes=5)
# A pod can be ready before every management server has contact with its node.
_TIME_TO_CONNECT = timedelta(seconds=30)


def restarting_pods(
    names: Names,
    plan: Plan,
    observed: Observed,
    status: ClusterStatus | None,
    now: datetime,
    *,
    is_advancing: bool,
) -> Iterator[str]:
    """The pods whose nodes may be down because of the rollout. A missing pod counts only while it `is_advancing`."""
    if plan.complete:
        return
    for node_type, nodes in observed.items():
        for ordinal in range(plan.spec.count(node_type)):
            pod = nodes.pod(ordinal)
            if is_advancing if pod is None else _is_restarting(plan, pod, status, now):
                yield names.pod(node_type, ordinal)


def _is_restarting(plan: Plan, pod: Pod, status: ClusterStatus | None, now: datetime) -> bool:
    if plan.stopping is not None and pod.uid in plan.stopping.pods:
        return True
    if pod.deleting:
        return pod.down_for(now) < _TIME_TO_START
    if pod.node_type is NodeType.SQL and pod.pool_size != plan.spec.mysql_node.connection_pool_size:
        return pod.ready  # It still runs under the node ids of the old pool size, so it only looks down.
    if restarts.changed_fields(plan, pod) or pod.has_restarted or pod.errors(now):
        return False
    if pod.ready:
        return now - (pod.ready_since or now) < _TIME_TO_CONNECT
    return pod.down_for(now) < _TIME_TO_START or _is_loading_data(plan, pod, status)


def _is_loading_data(plan: Plan, pod: Pod, status: ClusterStatus | None) -> bool:
    """Whether a data node is in its start phases, which can take hours."""
    if status is None or pod.node_type is not NodeType.DATA:
        return False
    node = status.node(plan.spec.node_id(NodeType.DATA, pod.ordinal))
    return node is not None and node.status == "STARTING" and node.start_phase > 0
