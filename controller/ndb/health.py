"""Node health, from a management server. A data pod stays Ready once started, whatever becomes of its node."""

from collections import defaultdict
from dataclasses import dataclass

from controller.ndb.management import ClusterStatus
from controller.ndb.names import Names, NodeType
from controller.ndb.observed import Nodes
from controller.ndb.plan import Plan
from controller.ndb.spec import NodeHealth

_UP = ("STARTED", "CONNECTED")


@dataclass(frozen=True)
class Health:
    nodes: tuple[NodeHealth, ...]
    healthy: bool
    reason: str
    message: str


def assess(
    names: Names, plan: Plan, status: ClusterStatus, data: Nodes, before: tuple[NodeHealth, ...]
) -> Health:
    """A node that is down keeps the group that it had `before`."""
    known = {node.id: node.node_group for node in before}
    nodes = []
    for node_type in NodeType:
        for ordinal in range(plan.spec.count(node_type)):
            node_id = plan.spec.node_id(node_type, ordinal)
            node = status.node(node_id)
            group = None
            if node_type is NodeType.DATA:
                group = node.group if node and node.started else known.get(node_id)
            state = node.status if node else "NO_CONTACT"
            nodes.append(NodeHealth(node_id, names.pod(node_type, ordinal), state, group))
    down = [f"{node.pod} (node {node.id}) is {node.state}" for node in nodes if node.state not in _UP]
    if not any(node.started for node in status.data_nodes):
        return Health(tuple(nodes), False, "ClusterDown", "No data node is started")
    if down:
        return Health(tuple(nodes), False, "NodesDown", "\n".join(down))
    return Health(
        tuple(nodes), True, "AllNodesUp", "\n".join(["All nodes are up", *_sharing_a_host(nodes, data)])
    )


def _sharing_a_host(nodes: list[NodeHealth], data: Nodes) -> list[str]:
    """One pod template cannot keep each group apart, so the status says where the scheduler has not."""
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
