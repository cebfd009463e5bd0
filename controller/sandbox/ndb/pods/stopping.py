"""Simulates our stop script and preStop hook, which run between a pod's deletion and its daemon's exit."""

from collections.abc import Generator

from controller.sandbox.ndb.management import requests
from controller.sandbox.ndb.model.cluster import TERMINATED, Cluster
from controller.sandbox.ndb.model.state import DataNode, ManagementServer, Phase, RefusedError
from controller.sandbox.ndb.pods.run import Wait

_LAST_OF_ITS_GROUP = 5028
# After this many seconds, the script stops any starting node first, instead of waiting for it.
_FORCE_STOP_AFTER = 240


def stop_data_node(cluster: Cluster, node: DataNode) -> Generator[Wait, None, None]:
    """Asks a management server to stop the node, and signals it if none can."""
    began = last_contact = cluster.now()
    cluster.record_stop_risks(node)
    while node.frozen or cluster.holds_data(node):
        if server := next((peer for peer in cluster.servers if cluster.sees(peer, node)), None):
            last_contact = cluster.now()
            if node.phase is Phase.STARTED:
                _request_stop(cluster, server, node, force=cluster.now() >= began + _FORCE_STOP_AFTER)
        elif cluster.now() >= last_contact + cluster.timing.contact:
            break
        if node.frozen or not node.exit:
            yield Wait.OUTSIDE
    cluster.end(node, TERMINATED)


def _request_stop(cluster: Cluster, server: ManagementServer, node: DataNode, *, force: bool) -> None:
    assert server.config
    try:
        for target in [*(requests.starting_nodes(cluster) if force else ()), node]:
            requests.stop(cluster, server.config, [target.node_id], abort=False, force=force)
    except RefusedError as refusal:
        if refusal.code == _LAST_OF_ITS_GROUP:
            requests.stop_all(cluster)


def before_server_stops(cluster: Cluster, server: ManagementServer) -> Generator[Wait, None, None]:
    """Simulate the preStop hook: wait until the data nodes are down, or none has been stopping for a while."""
    last_stop = cluster.now()
    while cluster.now() < last_stop + cluster.timing.quiet:
        seen = [node for node in cluster.data_nodes if cluster.sees(server, node)]
        if not seen:
            return
        if any(node.phase is Phase.STOPPING for node in seen):
            last_stop = cluster.now()
        yield Wait.OUTSIDE
