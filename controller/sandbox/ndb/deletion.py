"""Tells a cluster that is being deleted from one that is going down. No simulated server acts on this."""

from controller.kube.api import Client
from controller.kube.resources import NAMESPACES, STATEFUL_SETS
from informers import ApiError, Resource

_NDB_CLUSTERS = Resource("mysql.oracle.com", "v1", "ndbclusters", "NdbCluster")


def is_deleted(client: Client, namespace: str, name: str) -> bool:
    def gone(resource: Resource, within: str, called: str) -> bool:
        found = client.get(resource, within, called)
        return found is None or found.deleting

    try:
        if gone(NAMESPACES, "", namespace):
            return True
        # Both: StatefulSets can run without an NdbCluster, and a controller can delete one by mistake.
        return gone(_NDB_CLUSTERS, namespace, name) and gone(STATEFUL_SETS, namespace, f"{name}-ndbmtd")
    except ApiError:
        return False
