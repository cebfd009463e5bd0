"""The status that a management server reports. Like the real one, it lags and can mislead."""

from dataclasses import dataclass

from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.config import API, DATA, MANAGEMENT
from controller.sandbox.ndb.model.state import DataNode, Host, ManagementServer, Phase

UNGROUPED = -256
_START_PHASES = (1, 2, 3, 4, 100, 101)
_STOP_PHASES = (1, 2, 3, 4)


@dataclass(frozen=True)
class NodeStatus:
    id: int
    type: str  # NDB, MGM or API
    status: str
    host: Host | None = None
    phase: int = 0
    group: int = 0  # 0 for a node that is down or starting, whatever its real group


def status(cluster: Cluster, server: ManagementServer) -> list[NodeStatus]:
    """The status of each data node, management server and API slot in this server's configuration."""
    assert server.config
    cluster.advance()
    peers = {peer.node_id: peer.host for peer in cluster.servers}
    clients = {i: node.host for node in cluster.sql_nodes if cluster.connected(node) for i in node.node_ids}
    data = [_data_node(cluster, server, slot.id) for slot in server.config.of_type(DATA)]
    rows = data + [_peer(slot.id, "MGM", peers) for slot in server.config.of_type(MANAGEMENT)]
    if any(row.status in ("STARTED", "SHUTTING_DOWN") for row in data):
        return rows + [_peer(slot.id, "API", clients) for slot in server.config.of_type(API)]
    return rows + [NodeStatus(slot.id, "API", "UNKNOWN") for slot in server.config.of_type(API)]


def _peer(node_id: int, node_type: str, hosts: dict[int, Host]) -> NodeStatus:
    return NodeStatus(
        node_id, node_type, "CONNECTED" if node_id in hosts else "NO_CONTACT", hosts.get(node_id)
    )


def _data_node(cluster: Cluster, server: ManagementServer, node_id: int) -> NodeStatus:
    now, lag = cluster.now(), cluster.timing.lag
    node = next((n for n in cluster.data_nodes if n.node_id == node_id and n.config), None)
    if node_id in server.missing:
        return NodeStatus(node_id, "NDB", "NO_CONTACT")
    if not cluster.settled(server):
        if node and now >= server.since + lag / 2:
            return NodeStatus(node_id, "NDB", "UNKNOWN", group=-1)
        return NodeStatus(node_id, "NDB", "NO_CONTACT")
    if node_id in cluster.departed:
        left, previous = cluster.departed[node_id]
        if now < left + lag and previous.phase is Phase.STARTED:
            return NodeStatus(node_id, "NDB", "STARTED", previous.host, group=_group(cluster, previous))
    if node is None:
        return NodeStatus(node_id, "NDB", "NO_CONTACT")
    if node.phase is Phase.STARTED:
        return NodeStatus(node_id, "NDB", "STARTED", node.host, group=_group(cluster, node))
    if node.phase is Phase.STOPPING:
        phase = _phase(_STOP_PHASES, now - node.since, cluster.timing.stop)
        return NodeStatus(node_id, "NDB", "SHUTTING_DOWN", node.host, phase, _group(cluster, node))
    phase = (
        0 if node.phase is Phase.WAITING else _phase(_START_PHASES, now - node.since, cluster.timing.start)
    )
    return NodeStatus(node_id, "NDB", "STARTING", node.host, phase)


def _group(cluster: Cluster, node: DataNode) -> int:
    grouped_at = cluster.grouped_at.get(node.node_id)
    if grouped_at is not None and cluster.now() < grouped_at + cluster.timing.lag:
        return UNGROUPED
    database = cluster.database or (node.volume.files.database if node.volume.files else None)
    return database.groups.get(node.node_id, UNGROUPED) if database else 0


def _phase(phases: tuple[int, ...], elapsed: float, duration: float) -> int:
    return phases[int(elapsed / duration * len(phases))] if elapsed < duration else phases[-1]
