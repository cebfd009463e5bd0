"""Which fields each node type must restart for. Anything not named here restarts nothing.

The names are stored in plans and on pods, and compared across releases: a renamed one would restart pods.
"""

from collections.abc import Mapping
from typing import Any

from controller.kube.quantity import QuantityError, parse_quantity
from controller.ndb.api.names import RESTART, NodeType
from controller.ndb.api.spec import PodSpec
from controller.ndb.config import optionfile, parameters
from controller.ndb.plan.stored import Inputs, Plan, digest

# Data nodes read these from the management nodes' sections.
_SEEN_BY_DATA_NODES = ("ArbitrationRank", "wan")

CONFIG_NUMBER = "config.ini"


def config_sources(plan: Plan) -> dict[str, object]:
    """The values that config.ini is made from. Its version number rises when they change."""
    spec = plan.spec
    return {
        "managementNode.config": parameters.normalized("ndb_mgmd", spec.management_node.config),
        "dataNode.config": parameters.normalized("ndbd", spec.data_node.config),
        "dataNode.nodeCount": spec.data_node.node_count,
        "mysqlNode.maxNodeCount": plan.sql_slots,
        "mysqlNode.connectionPoolSize": spec.mysql_node.connection_pool_size,
        "freeAPISlots": spec.free_api_slots,
        "tdeSecretName": bool(plan.files.key),
        "cluster domain": plan.host_suffix,
        # Left out otherwise, since the digests in `Plan.served` cover every name.
        **({"required TLS": True} if plan.tls.mode == "required" else {}),
    }


def data_node_config_sources(plan: Plan) -> dict[str, object]:
    """The part of config.ini that reaches the data nodes."""
    management = parameters.normalized("ndb_mgmd", plan.spec.management_node.config)
    seen = {name: value for name, value in management.items() if name in _SEEN_BY_DATA_NODES}
    return config_sources(plan) | {"managementNode.config": seen}


def inputs_after(previous: Plan | None, plan: Plan) -> dict[NodeType, Inputs]:
    """The digests of each node type's inputs. An unchanged field keeps its stored digest, whichever release made it."""
    result = {}
    for node_type in NodeType:
        before = _sources(previous, node_type) if previous else {}
        stored = previous.inputs.get(node_type, {}) if previous else {}
        inputs = {}
        for name, value in _sources(plan, node_type).items():
            if previous and before.get(name) == value:
                inputs[name] = stored.get(name, "")
            else:
                inputs[name] = digest(value) if value else ""
        result[node_type] = {name: value for name, value in inputs.items() if value}
    return result


def template_sources(plan: Plan, node_type: NodeType) -> str:
    """A digest of the inputs, and of the fields that new pods need but that restart nothing."""
    spec = plan.spec
    sources: list[object] = [plan.inputs[node_type], spec.image_pull_policy, spec.image_pull_secret_name]
    pods = spec.section(node_type).ndb_pod_spec
    sources += [
        {"labels": pods.labels, "annotations": pods.annotations},
        pods.termination_grace_period_seconds,
    ]
    if node_type is NodeType.SQL:
        sources += [plan.init_scripts, spec.mysql_node.root_password_secret_name]
    return digest(sources)


def differences(old: Inputs, new: Inputs) -> list[str]:
    """The fields that differ. The number of config.ini is named only when no field explains it."""
    fields = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return [name for name in fields if name != CONFIG_NUMBER] or fields


def encode(inputs: Inputs) -> str:
    return ",".join(["v1", *(f"{name}={value}" for name, value in sorted(inputs.items()))])


def decode(annotation: str) -> Inputs:
    return dict(map(_pair, annotation.split(",")[1:]))


def _pair(part: str) -> tuple[str, str]:
    name, _, value = part.partition("=")
    return name, value


def _sources(plan: Plan, node_type: NodeType) -> dict[str, object]:
    spec = plan.spec
    restart_all, restart_type = plan.restarts.get(node_type, ("", ""))
    sources: dict[str, object] = {
        "image": spec.image,
        f"{node_type.field}.ndbPodSpec": _placement(spec.section(node_type).ndb_pod_spec),
        f"{node_type.field}.pvcSpec": spec.claim(node_type) is not None,
        "TLS certificate": plan.tls.numbers,
        RESTART: restart_all,
        f"{RESTART}-{node_type}": restart_type,
    }
    if node_type is NodeType.MANAGEMENT:
        return sources | config_sources(plan) | {CONFIG_NUMBER: plan.config_version}
    if node_type is NodeType.DATA:
        return sources | data_node_config_sources(plan) | {"tdeSecretName": plan.files.key}
    return sources | {
        "mysqlNode.myCnf": _normalized_my_cnf(spec.mysql_node.my_cnf),
        "backup.archiveLogs": spec.archives_logs,
        "mysqlNode.connectionPoolSize": spec.mysql_node.connection_pool_size,
        "mysqlNode.tls": plan.tls.sql and ("required" if spec.mysql_node.tls.required else "offered"),
        # A server that started while TLS was required would refuse data nodes without certificates.
        "optional TLS": plan.tls.mode == "relaxed",
        # A server opens its connections to the data nodes only when it starts.
        "dataNode.nodeCount": spec.data_node.node_count,
    }


def _normalized_my_cnf(text: str) -> str:
    try:
        return optionfile.parse(text).normalized
    except optionfile.OptionFileError:
        return text  # Only the Go operator can have applied this.


def _placement(pod_spec: PodSpec) -> object:
    """A normalized ndbPodSpec, equal for those that the API server would store alike."""
    scheduler = pod_spec.scheduler_name
    added = {
        "priorityClassName": pod_spec.priority_class_name,
        "topologySpreadConstraints": list(pod_spec.topology_spread_constraints),
        "env": list(pod_spec.env),
        "volumes": list(pod_spec.volumes),
        "volumeMounts": list(pod_spec.volume_mounts),
        "sidecars": list(pod_spec.sidecars),
    }
    return _without_empties(
        {
            # Under this key a journal knows that the values are the user's.
            "ndbPodSpec": added,
            "requests": _amounts(pod_spec.resources.requests),
            "limits": _amounts(pod_spec.resources.limits),
            "claims": list(pod_spec.resources.claims),
            "nodeSelector": sorted(map("=".join, pod_spec.node_selector.items())),
            "affinity": pod_spec.affinity,
            "schedulerName": "" if scheduler == "default-scheduler" else scheduler,
            "tolerations": list(pod_spec.tolerations),
        }
    )


def _amounts(quantities: Mapping[str, int | str]) -> dict[str, str]:
    try:
        return {name: str(parse_quantity(value)) for name, value in quantities.items()}
    except QuantityError:
        return {name: str(value) for name, value in quantities.items()}  # refused by the checks


def _without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empties(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {name: _without_empties(item) for name, item in value.items()}
    # An empty selector selects everything and an absent one nothing.
    return {
        name: item
        for name, item in members.items()
        if item not in (None, "", [], {}) or (item == {} and name in ("labelSelector", "namespaceSelector"))
    }
