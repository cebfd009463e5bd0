"""Detects that a cluster is being deleted, so that no outage is recorded. No simulated server uses this."""

from controller.kube.client import Client
from controller.kube.resources import NAMESPACES, STATEFUL_SETS
from informers import ApiError, Object, Resource

_NDB_CLUSTERS = Resource("mysql.oracle.com", "v1", "ndbclusters", "NdbCluster")


def is_deleted(client: Client, namespace: str, name: str) -> bool:
    try:
        return _is_gone_or_deleting(client.get(NAMESPACES, "", namespace)) or is_cluster_deleted(
            client, namespace, name
        )
    except ApiError:
        return False


def is_cluster_deleted(client: Client, namespace: str, name: str) -> bool:
    # Check both: StatefulSets can run without an NdbCluster, and a controller can delete one by mistake.
    parts = (_NDB_CLUSTERS, name), (STATEFUL_SETS, f"{name}-ndbmtd")
    return all(_is_gone_or_deleting(client.get(resource, namespace, called)) for resource, called in parts)


def _is_gone_or_deleting(found: Object | None) -> bool:
    return found is None or found.deleting
