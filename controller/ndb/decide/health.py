"""Node health as a management server reports it. Pods cannot tell: a data pod stays Ready once it has started."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from controller.ndb.api.names import ACKNOWLEDGE_EMPTY_START, Names, NodeType
from controller.ndb.api.spec import NodeHealth
from controller.ndb.clients.mgm.port import ClusterStatus
from controller.ndb.decide.repairs import Fault
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Nodes

CLUSTER_DOWN = "ClusterDown"
SQL_SERVERS_DOWN = "SQLServersDown"
RESTARTING = "Restarting"
STARTED_EMPTY = "StartedEmpty"
_UP = ("STARTED", "CONNECTED")


@dataclass(frozen=True)
class Health:
    nodes: tuple[NodeHealth, ...]
    healthy: bool
    reason: str
    message: str


def assess(
    names: Names,
    plan: Plan,
    server: str,
    status: ClusterStatus,
    data: Nodes,
    before: tuple[NodeHealth, ...],
    restarting: Collection[str],
) -> Health:
    """The cluster's health by the `status` from `server`. A node that is down keeps the group that it had `before`.

    `restarting` names the pods that a rollout may have taken down.
    """
    known = {node.id: node.node_group for node in before}
    nodes = []
    down: list[NodeHealth] = []
    joining: list[NodeHealth] = []
    for node_type in NodeType:
        for ordinal in range(plan.spec.count(node_type)):
            node_id = plan.spec.node_id(node_type, ordinal)
            node = status.node(node_id)
            group = None
            if node_type is NodeType.DATA:
                group = node.group if node and node.started else known.get(node_id)
            state = node.status if node else "NO_CONTACT"
            nodes.append(NodeHealth(node_id, names.pod(node_type, ordinal), state, group))
            if state not in _UP:
                (joining if _is_being_added(plan, node_type, ordinal) else down).append(nodes[-1])
    if not any(node.started for node in status.data_nodes):
        lines = [f"No data node is started, according to {server}", *_awaited(down, status)]
        return Health(tuple(nodes), False, CLUSTER_DOWN, "\n".join(lines))
    if down:
        lines = [f"{node.pod} (node {node.id}) is {node.state}, according to {server}" for node in down]
        reason = _reason_for_down(names, plan, nodes, down, restarting)
        return Health(tuple(nodes), False, reason, "\n".join(lines))
    but = f", apart from those being added: {', '.join(node.pod for node in joining)}" if joining else ""
    lines = [f"All nodes are up{but}", *_sharing_a_host(nodes, data)]
    return Health(tuple(nodes), True, "AllNodesUp", "\n".join(lines))


def reason_with_faults(health: Health, faults: Sequence[Fault], restarting: Collection[str]) -> str:
    """The reason to report while there are faults. An outage outranks them, and a restart may explain them."""
    if health.reason in (CLUSTER_DOWN, SQL_SERVERS_DOWN):
        return health.reason
    unplanned = (fault.kind.value for fault in faults if fault.pod.name not in restarting)
    return next(unplanned, RESTARTING if health.healthy else health.reason)


def with_empty_start(health: Health, names: Names, plan: Plan) -> Health:
    """Reports the cluster as unhealthy until the user acknowledges an empty start. Other reasons come first."""
    if not plan.started_empty_at:
        return health
    if health.healthy or health.reason == RESTARTING:
        return replace(health, healthy=False, reason=STARTED_EMPTY, message=empty_start_message(names, plan))
    return replace(health, message=f"{health.message}\n{empty_start_message(names, plan)}")


def empty_start_message(names: Names, plan: Plan) -> str:
    return (
        f"The data nodes have started empty, as found at {plan.started_empty_at}: every NDB table is lost, and "
        "so is every account that was stored in NDB. The operator makes root and its own account again. "
        "Restore your data, then acknowledge this: "
        + names.annotate_command(ACKNOWLEDGE_EMPTY_START, plan.started_empty_at)
    )


def _reason_for_down(
    names: Names,
    plan: Plan,
    nodes: Sequence[NodeHealth],
    down: Sequence[NodeHealth],
    restarting: Collection[str],
) -> str:
    failed = {node.pod for node in down if node.pod not in restarting}
    if not failed:
        return RESTARTING
    servers = {names.pod(NodeType.SQL, ordinal) for ordinal in range(plan.spec.count(NodeType.SQL))}
    is_one_up = any(node.pod in servers and node.state in _UP for node in nodes)
    return SQL_SERVERS_DOWN if failed & servers and not is_one_up else "NodesDown"


def _is_being_added(plan: Plan, node_type: NodeType, ordinal: int) -> bool:
    settled = {NodeType.DATA: plan.committed, NodeType.SQL: plan.settled_sql_servers}.get(node_type, 0)
    return 0 < settled <= ordinal


def _awaited(down: Sequence[NodeHealth], status: ClusterStatus) -> list[str]:
    waiting = [node.id for node in status.data_nodes if node.status == "STARTING" and node.start_phase == 0]
    missing = {node.id for node in status.data_nodes if node.status != "STARTING"}
    absent = ", ".join(f"{node.pod} (node {node.id})" for node in down if node.id in missing)
    if not waiting or not absent:
        return []
    return [f"The others wait for {absent}: a node that is absent may hold the latest commits"]


def _sharing_a_host(nodes: list[NodeHealth], data: Nodes) -> list[str]:
    """Warns of node groups that run on a single host. One pod template cannot make the scheduler spread each group."""
    hosts = {pod.name: pod.host for pod in data.pods}
    groups = defaultdict(list)
    for node in nodes:
        if node.node_group is not None:
            groups[node.node_group].append(hosts.get(node.pod, ""))
    return [
        f"Node group {group} runs wholly on {used[0]}, and would be lost with it"
        for group, used in sorted(groups.items())
        if len(used) > 1 and len(set(used)) == 1 and used[0]
    ]
