"""A cluster's Services.

kube-dns gives pods names only under a headless Service, so that is what governs each StatefulSet. A headless
Service cannot be a load balancer: the Service of the ready pods becomes one instead.

The Go operator and kubestage 0.1 gave the management nodes' and SQL servers' governing Services cluster IPs,
which cannot be taken away. Those stay as they are, and are themselves the load balancers.
"""

from msgspec import field

from controller.kube.resources import SERVICES
from controller.ndb.api.names import SERVING_LABEL, Names, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.manifests import objects, service_settings
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Nodes
from informers import Manifest, View

_HEADLESS = "None"
_FOR_CLIENTS = (NodeType.MANAGEMENT, NodeType.SQL)


class _Spec(View, frozen=True):
    cluster_ip: str = field(default="", name="clusterIP")


class _Service(View, frozen=True):
    spec: _Spec = _Spec()


def wanted(ctx: NdbContext, plan: Plan) -> list[Manifest]:
    names, with_address = ctx.names, _with_cluster_ip(ctx)
    result = [_governing(names, node_type, headless=node_type not in with_address) for node_type in NodeType]
    for_clients = _ready(names, NodeType.SQL)
    if withdrawn_server(plan, ctx.nodes(NodeType.SQL)):
        for_clients["spec"]["selector"][SERVING_LABEL] = "true"
    result.append(for_clients)
    if NodeType.MANAGEMENT not in with_address:
        result.append(_ready(names, NodeType.MANAGEMENT))
    by_name = {service["metadata"]["name"]: service for service in result}
    for node_type, section in plan.spec.with_services().items():
        service = by_name[
            names.workload(node_type) if node_type in with_address else names.ready_service(node_type)
        ]
        service |= service_settings.added_to(service, section)
        is_open_to_all = node_type in with_address and plan.spec.ndb_clients is None
        if section.enable_load_balancer and node_type is NodeType.MANAGEMENT and not is_open_to_all:
            # The NetworkPolicy must see the client's address, and not that of a node.
            service["spec"]["externalTrafficPolicy"] = "Local"
    return result


def withdrawn_server(plan: Plan, servers: Nodes) -> str:
    """The SQL pod to keep clients away from while it locks and reorganizes tables. Never the only ready one."""
    return plan.redistributing_on if any(pod.name != plan.redistributing_on for pod in servers.ready) else ""


def _with_cluster_ip(ctx: NdbContext) -> set[NodeType]:
    """The node types whose governing Service is not headless. A deleted Service is recreated like the other type's."""
    found = {
        node_type: service.view(_Service).spec.cluster_ip != _HEADLESS
        for node_type in _FOR_CLIENTS
        if (service := ctx.get(SERVICES, ctx.names.workload(node_type)))
    }
    return {node_type for node_type in _FOR_CLIENTS if found.get(node_type, any(found.values()))}


def _governing(names: Names, node_type: NodeType, *, headless: bool) -> Manifest:
    service = _service(names, node_type, names.workload(node_type), f"{node_type}-service")
    # Nodes find each other by name before any of them is ready.
    service["spec"]["publishNotReadyAddresses"] = True
    if headless:
        service["spec"]["clusterIP"] = _HEADLESS
    return service


def _ready(names: Names, node_type: NodeType) -> Manifest:
    return _service(names, node_type, names.ready_service(node_type), f"{node_type}-ready-service")


def _service(names: Names, node_type: NodeType, name: str, resource_type: str) -> Manifest:
    port = node_type.port
    return {
        "metadata": objects.metadata(names, name, resource_type),
        "spec": {
            "type": "ClusterIP",
            "ports": [
                {"name": f"{node_type}-service-port-0", "protocol": "TCP", "port": port, "targetPort": port}
            ],
            "selector": names.pod_labels(node_type),
        },
    }
