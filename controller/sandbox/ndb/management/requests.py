"""Requests to the data nodes. They are refused with real NDB's error codes, checked in the same order."""

from collections.abc import Sequence

from controller.sandbox.ndb.model.cluster import STOPPED, Cluster
from controller.sandbox.ndb.model.config import DATA, Config
from controller.sandbox.ndb.model.state import (
    Cause,
    Database,
    DataNode,
    Phase,
    RefusedError,
    Risk,
    SqlNode,
)

_MAX_DATA_NODE_ID = 144
_CATCHES_OVERLAP_FROM = (9, 0, 0)


def create_nodegroup(cluster: Cluster, node_ids: Sequence[int]) -> int:
    database = _database(cluster)
    for node_id in node_ids:
        if node_id > _MAX_DATA_NODE_ID:
            raise RefusedError(325)
        # "Already in nodegroup" is also the answer for a node that has never started.
        if node_id in database.groups or node_id not in database.joined:
            raise RefusedError(322)
    if len(set(node_ids)) != len(node_ids):
        raise RefusedError(326)
    if len(node_ids) != database.replicas:
        raise RefusedError(320)
    absent = [node_id for node_id in node_ids if node_id not in cluster.serving()]
    if len(absent) == len(node_ids):
        raise RefusedError(324)
    group = min(set(range(len(database.groups) + 1)) - set(database.groups.values()))
    for node_id in node_ids:
        database.groups[node_id] = group
        cluster.grouped_at[node_id] = cluster.now()
    if absent:
        cluster.risks.append(
            Risk(cluster.now(), f"node group {group} was made while node {absent[0]} was down")
        )
    return group


def drop_nodegroup(cluster: Cluster, group: int) -> None:
    database = _database(cluster)
    members = database.members(group)
    if not members:
        raise RefusedError(-1)
    # The system tables were made at the first start, so the first group is never empty.
    if group == 0 or any(group in groups for groups in database.tables.values()):
        raise RefusedError(-2)
    for node_id in members:
        del database.groups[node_id]


def stop(
    cluster: Cluster, config: Config, node_ids: Sequence[int], *, abort: bool, force: bool
) -> list[DataNode]:
    """Begin to stop data nodes, and return those that are stopping or have stopped."""
    if not all(config.has(node_id, DATA) for node_id in node_ids):
        raise RefusedError(5002)
    starting = starting_nodes(cluster)
    if starting and not abort and not force:
        raise RefusedError(5063)
    if set(node_ids) <= {node.node_id for node in starting}:
        # A node that has not started stops at once.
        nodes = [node for node in starting if node.node_id in node_ids]
        cluster.end_data_nodes(nodes, STOPPED)
        return nodes
    serving = cluster.serving()
    if not serving.keys() >= set(node_ids):
        raise RefusedError(5005)
    nodes = [serving[node_id] for node_id in sorted(set(node_ids))]
    if any(node.phase is Phase.STOPPING for node in nodes):
        raise RefusedError(5026)
    # The master (the oldest node) coordinates every start, and will not stop during one, even with force.
    master = min(serving.values(), key=lambda node: (node.since, node.node_id))
    if not abort and master in nodes and any(node.phase is Phase.STARTING for node in starting):
        raise RefusedError(5026)
    # In older versions a partner that is shutting down counts as alive, so overlapping stops end the cluster.
    going = {
        i
        for i, node in serving.items()
        if node.phase is Phase.STOPPING and node.host.version >= _CATCHES_OVERLAP_FROM
    }
    loses_a_group = _loses_a_group(_database(cluster), serving.keys() - node_ids - going)
    fatal = loses_a_group and not (abort and len(nodes) == 1)
    if fatal and force:
        return stop_all(cluster)
    if len(nodes) > 1 and not abort:
        raise RefusedError(5031)
    if fatal:
        raise RefusedError(5028)
    if abort:
        cluster.end_data_nodes(nodes, STOPPED)
    else:
        nodes[0].phase, nodes[0].since = Phase.STOPPING, cluster.now()
    return nodes


def starting_nodes(cluster: Cluster) -> list[DataNode]:
    return [node for node in cluster.data_nodes if node.phase in (Phase.WAITING, Phase.STARTING)]


def stop_all(cluster: Cluster) -> list[DataNode]:
    nodes = list(cluster.serving().values())
    if nodes:
        cluster.go_down(Cause.SHUTDOWN, "all data nodes were stopped on request", STOPPED)
    return nodes


def spread(cluster: Cluster, through: SqlNode) -> frozenset[int]:
    """The node groups that a table created or reorganised now, by this SQL server, is spread over."""
    database = _database(cluster)
    if not cluster.connected(through):
        raise RefusedError(4009)
    # A server that started before nodes were added has no connection to them.
    if not all(through.config and through.config.has(node_id, DATA) for node_id in database.groups):
        raise RefusedError(4009)
    return frozenset(database.groups.values())


def _database(cluster: Cluster) -> Database:
    if cluster.database is None:
        raise RefusedError(5005)
    return cluster.database


def _loses_a_group(database: Database, alive: set[int]) -> bool:
    return any(alive.isdisjoint(database.members(group)) for group in database.groups.values())
