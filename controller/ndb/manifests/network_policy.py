"""The NetworkPolicy that closes a cluster's management and data ports, which have no password."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from controller.ndb.api.names import CLUSTER_LABEL, NODE_TYPE_LABEL, OPEN_TO, Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import Spec
from controller.ndb.clients.mgm.port import ClusterStatus
from controller.ndb.manifests import objects
from controller.ndb.plan.stored import Plan
from informers import Manifest, Object


class OpenTo(StrEnum):
    """Who else the policy admits, so that clients which predate it keep working until the spec names them."""

    NAMESPACE = "namespace"
    EVERYONE = "everyone"


@dataclass(frozen=True)
class Client:
    """An NDB API program that is connected, and is not one of the cluster's pods."""

    node_id: int
    address: str

    def __str__(self) -> str:
        return f"node {self.node_id} at {self.address}"


def build(names: Names, spec: Spec, settings: Settings, open_to: OpenTo | None = None) -> Manifest:
    guarded = {
        "key": NODE_TYPE_LABEL,
        "operator": "In",
        "values": [NodeType.MANAGEMENT.value, NodeType.DATA.value],
    }
    metadata = objects.metadata(names, names.network_policy, "ndb-networkpolicy")
    return {
        "metadata": metadata | ({"annotations": {OPEN_TO: open_to.value}} if open_to else {}),
        "spec": {
            "podSelector": {"matchLabels": {CLUSTER_LABEL: names.cluster}, "matchExpressions": [guarded]},
            "policyTypes": ["Ingress"],
            "ingress": list(_rules(names, spec, settings, open_to)),
        },
    }


def _rules(names: Names, spec: Spec, settings: Settings, open_to: OpenTo | None) -> Iterator[Manifest]:
    yield {"from": [{"podSelector": {"matchLabels": {CLUSTER_LABEL: names.cluster}}}]}
    if settings.operator_pod_labels is not None:
        yield {"from": [_operator(settings)]}
    # A rule whose `from` is empty or missing admits everyone.
    if spec.ndb_clients:
        yield {"from": list(spec.ndb_clients)}
    if open_to is not None:
        yield {"from": [{"podSelector": {}}]} if open_to is OpenTo.NAMESPACE else {}


def _operator(settings: Settings) -> Manifest:
    peer = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.operator_namespace}}
    }
    if settings.operator_pod_labels:
        peer["podSelector"] = {"matchLabels": settings.operator_pod_labels}
    return peer


def still_open_to(policy: Object, plan: Plan) -> OpenTo | None:
    """The exception that the policy was made with. It ends when the spec names the clients."""
    stored = policy.annotations.get(OPEN_TO) if plan.spec.ndb_clients is None else None
    return next((open_to for open_to in OpenTo if open_to == stored), None)


def connected_clients(
    plan: Plan, reports: Iterable[ClusterStatus], own_addresses: Collection[str]
) -> list[Client]:
    sql_slots = range(plan.spec.node_id(NodeType.SQL, 0), plan.spec.node_id(NodeType.SQL, plan.sql_slots))
    found = {
        node.id: Client(node.id, node.address)
        for report in reports
        for node in report.api_nodes
        if node.connected and node.id not in sql_slots and node.address not in own_addresses
    }
    return [found[node_id] for node_id in sorted(found)]


def address_of(pod: Object) -> str | None:
    """A pod's IP. None for a pod on its host's network, which no selector of a policy matches."""
    manifest = pod.to_dict()
    return None if manifest["spec"].get("hostNetwork") else manifest.get("status", {}).get("podIP")


def needed_for(clients: Collection[Client], namespace_addresses: Collection[str | None]) -> OpenTo | None:
    """The narrowest exception that admits these clients. Listing their addresses would fail when a pod is recreated."""
    if not clients:
        return None
    are_neighbours = all(client.address in namespace_addresses for client in clients)
    return OpenTo.NAMESPACE if are_neighbours else OpenTo.EVERYONE
