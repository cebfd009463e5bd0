"""Where pods are scheduled, and with what privileges they run."""

from collections.abc import Mapping

from controller.ndb.api.names import NODE_TYPE_LABEL, Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import PodSpec
from informers import Manifest

_HOST = "kubernetes.io/hostname"
_ZONE = "topology.kubernetes.io/zone"

# For each node type, the types that it avoids sharing a host with, from the least avoided to the most.
_NEIGHBOURS = {
    NodeType.MANAGEMENT: (NodeType.SQL, NodeType.DATA, NodeType.MANAGEMENT),
    NodeType.DATA: (NodeType.MANAGEMENT, NodeType.SQL, NodeType.DATA),
    NodeType.SQL: (NodeType.MANAGEMENT, NodeType.DATA, NodeType.SQL),
}
_WEIGHTS = (5, 25, 50)
# The default keeps the capabilities with which mysqld changes from root to its own user.
_CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["AUDIT_WRITE", "MKNOD", "NET_RAW", "SETFCAP", "SYS_CHROOT"]},
}


def scheduling(names: Names, node_type: NodeType, pod_spec: PodSpec) -> Manifest:
    # Avoiding pods of the same type and cluster weighs most, since they take over when this one fails.
    peers = names.pod_labels(node_type)
    terms = [*_neighbour_terms(node_type), _term(100, peers, _HOST), _term(100, peers, _ZONE)]
    given = {kind: rules for kind, rules in pod_spec.affinity.items() if rules is not None}
    return {
        "affinity": {"podAntiAffinity": _preferred(terms)} | given,
        "nodeSelector": pod_spec.node_selector,
        "schedulerName": pod_spec.scheduler_name,
        "tolerations": list(pod_spec.tolerations),
        "priorityClassName": pod_spec.priority_class_name,
        "topologySpreadConstraints": list(pod_spec.topology_spread_constraints),
    }


def given_affinity(names: Names, node_type: NodeType, affinity: Manifest) -> Manifest:
    """The affinity that the user gave: a pod template's affinity without our default or the Go operator's."""
    ours = scheduling(names, node_type, PodSpec())["affinity"]["podAntiAffinity"]
    defaults = (ours, _preferred(_neighbour_terms(node_type)))
    return {
        kind: rules for kind, rules in affinity.items() if kind != "podAntiAffinity" or rules not in defaults
    }


def pod_security(settings: Settings) -> Manifest:
    if not settings.enable_security_context:
        return {}
    group = {} if settings.use_platform_assigned_ids else {"fsGroup": settings.fs_group}
    return _identity(settings) | group


def container_security(settings: Settings, *, read_only: bool) -> Manifest:
    if not settings.enable_security_context:
        return _CONTAINER_SECURITY
    return _identity(settings) | {
        "capabilities": {"drop": ["ALL"]},
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": read_only,
    }


def _identity(settings: Settings) -> Manifest:
    identity: Manifest = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if settings.use_platform_assigned_ids:
        return identity
    return identity | {"runAsUser": settings.run_as_user, "runAsGroup": settings.run_as_group}


def _neighbour_terms(node_type: NodeType) -> list[Manifest]:
    neighbours = zip(_WEIGHTS, _NEIGHBOURS[node_type], strict=True)
    return [_term(weight, {NODE_TYPE_LABEL: other.value}, _HOST) for weight, other in neighbours]


def _term(weight: int, labels: Mapping[str, str], topology: str) -> Manifest:
    return {
        "weight": weight,
        "podAffinityTerm": {"labelSelector": {"matchLabels": labels}, "topologyKey": topology},
    }


def _preferred(terms: list[Manifest]) -> Manifest:
    return {"preferredDuringSchedulingIgnoredDuringExecution": terms}
