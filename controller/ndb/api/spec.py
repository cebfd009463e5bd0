"""The NdbCluster resource, from which its CRD is generated, and the annotations that users set on it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from controller.ndb.api.backup_spec import BackupSpec
from controller.ndb.api.names import (
    ALLOW_DISRUPTION,
    EPHEMERAL,
    PAUSED,
    RESTART,
    UNCHECKED_PARAMETERS,
    NodeType,
)
from controller.ndb.api.recovery_spec import Recovery
from controller.ndb.api.restore_spec import RestoreSpec, RestoreStatus
from controller.ndb.api.tls_spec import Certificates, NodeTls, SqlTls
from controller.runtime import Conditions
from controller.runtime.schema import INT32, LIST_ATOMIC, Quantity, cel, keywords
from informers import View

DEFAULT_IMAGE = "container-registry.oracle.com/mysql/community-cluster:9.7.0"

Embedded = dict[str, Any]


def _about(description: str) -> Meta:
    return Meta(description=description)


InPlace = Annotated[dict[str, str], _about("Running pods are changed in place.")]


class Resources(View, frozen=True):
    """Given to the main container and to every init container."""

    requests: dict[str, Quantity] = field(default_factory=dict)
    limits: dict[str, Quantity] = field(default_factory=dict)
    claims: tuple[Embedded, ...] = ()


class PodSpec(View, frozen=True):
    """Where the pods run, with what resources, and what is added to them."""

    resources: Resources = Resources()
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Annotated[Embedded, _about("Each kind of affinity given here replaces the default one.")] = (
        field(default_factory=dict)
    )
    scheduler_name: str = ""
    tolerations: tuple[Embedded, ...] = ()
    priority_class_name: str = ""
    topology_spread_constraints: tuple[Embedded, ...] = ()
    labels: InPlace = field(default_factory=dict)
    annotations: InPlace = field(default_factory=dict)
    env: Annotated[tuple[Embedded, ...], _about("Further variables of the node's container.")] = ()
    volumes: Annotated[tuple[Embedded, ...], _about("Further volumes, for volumeMounts and sidecars.")] = ()
    volume_mounts: Annotated[tuple[Embedded, ...], _about("Further mounts of the node's container.")] = ()
    sidecars: Annotated[tuple[Embedded, ...], _about("Containers that run beside the node.")] = ()
    termination_grace_period_seconds: Annotated[
        int | None, _about("Only more than the default is accepted. A change restarts nothing."), INT32
    ] = None


class ServiceSettings(View, frozen=True):
    """Settings of the Service that enableLoadBalancer acts on. A change restarts nothing."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    load_balancer_class: Annotated[str, _about("Cannot change while the load balancer is enabled.")] = ""
    load_balancer_source_ranges: Annotated[
        tuple[str, ...], _about("The CIDR ranges that the load balancer admits.")
    ] = ()


Config = Annotated[
    dict[str, Any],
    _about("NDB parameters by name, as in config.ini. They are checked before any pod is touched."),
]
ClaimSpec = Annotated[
    Embedded | None,
    _about(
        "A PersistentVolumeClaimSpec for each pod's files. By default it is ReadWriteOnce, of the default "
        "class, and sized from the configuration. Adding it moves nodes that run without claims onto them. "
        "Once in use, only its size may change, upwards."
    ),
]
LoadBalancer = Annotated[bool, _about("Makes the Service a LoadBalancer.")]


class ManagementNode(View, frozen=True):
    """The management nodes: one with redundancy level 1, otherwise two."""

    config: Config = field(default_factory=dict)
    ndb_pod_spec: PodSpec = PodSpec()
    enable_load_balancer: LoadBalancer = False
    service: ServiceSettings = ServiceSettings()


class DataNode(View, frozen=True):
    """The data nodes."""

    node_count: Annotated[
        int,
        Meta(
            ge=1, le=144, description="A multiple of redundancyLevel. Node groups can be added, not removed."
        ),
        INT32,
    ]
    config: Config = field(default_factory=dict)
    ndb_pod_spec: PodSpec = PodSpec()
    pvc_spec: ClaimSpec = None


class MysqlNode(View, frozen=True):
    """The SQL servers."""

    node_count: Annotated[int, Meta(ge=0, description="How many run; 0 counts as 1."), INT32] = 1
    max_node_count: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        _about(
            "How many have slots in config.ini; changing it restarts the data nodes. "
            "If unset, it starts at nodeCount plus two and rises when nodeCount passes it."
        ),
        INT32,
    ] = None
    connection_pool_size: Annotated[
        int,
        Meta(ge=1, le=63, description="Each server's connections to the data nodes. May only grow."),
        INT32,
    ] = 1
    root_password_secret_name: Annotated[
        str, _about("A Secret whose key `password` is root's password. Generated if unset.")
    ] = ""
    root_host: Annotated[str, _about("The hosts from which root may log in, as a MySQL pattern.")] = "%"
    my_cnf: Annotated[str, _about("An option file for mysqld; the [mysqld] header is optional.")] = ""
    init_scripts: Annotated[
        dict[str, tuple[str, ...] | None],
        _about(
            "SQL that runs once, when the cluster is new: ConfigMap names, or secret/NAME for a Secret, "
            "each with its keys or with an empty list for all of them."
        ),
    ] = field(default_factory=dict)
    tls: SqlTls = SqlTls()
    ndb_pod_spec: PodSpec = PodSpec()
    pvc_spec: ClaimSpec = None
    enable_load_balancer: LoadBalancer = False
    service: ServiceSettings = ServiceSettings()


class Spec(View, frozen=True):
    """The cluster that is wanted."""

    data_node: DataNode
    redundancy_level: Annotated[
        int, Meta(ge=1, le=4, description="How many copies of the data are kept. Cannot change."), INT32
    ] = 2
    management_node: ManagementNode = ManagementNode()
    mysql_node: Annotated[
        MysqlNode,
        # The scale subresource needs nodeCount to exist.
        keywords({"default": {}}),
        cel(
            "!has(self.maxNodeCount) || self.maxNodeCount == 0 || self.maxNodeCount >= self.nodeCount",
            "nodeCount may not exceed maxNodeCount; raise or remove maxNodeCount",
        ),
    ] = MysqlNode()
    free_api_slots: Annotated[
        int, Meta(ge=0, le=107, description="Slots for NDB API programs on any host."), INT32
    ] = field(default=2, name="freeAPISlots")
    ndb_clients: Annotated[
        tuple[Embedded, ...] | None,
        _about(
            "Who may reach the management and data nodes, besides the cluster and the operator. "
            "Each entry is a NetworkPolicy peer: a podSelector, a namespaceSelector, both, or an ipBlock."
        ),
    ] = None
    image: Annotated[str, Meta(min_length=1, description="The MySQL Cluster image.")] = DEFAULT_IMAGE
    image_pull_policy: Literal["Always", "Never", "IfNotPresent"] = "IfNotPresent"
    image_pull_secret_name: Annotated[str, _about("A Secret for pulling the image.")] = ""
    tde_secret_name: Annotated[
        str, _about("A Secret whose key `password` encrypts the data nodes' files. A new value rekeys them.")
    ] = ""
    tls: NodeTls = NodeTls()
    volume_retention: Annotated[
        Literal["Retain", "Delete"],
        _about("Whether deleting the cluster keeps its volumes and the generated Secrets that open them."),
    ] = "Retain"
    backup: BackupSpec | None = None
    restore: RestoreSpec | None = None

    def count(self, node_type: NodeType) -> int:
        if node_type is NodeType.MANAGEMENT:
            return min(self.redundancy_level, 2)
        if node_type is NodeType.DATA:
            return self.data_node.node_count
        return max(self.mysql_node.node_count, 1)

    def section(self, node_type: NodeType) -> ManagementNode | DataNode | MysqlNode:
        if node_type is NodeType.MANAGEMENT:
            return self.management_node
        return self.data_node if node_type is NodeType.DATA else self.mysql_node

    def with_services(self) -> dict[NodeType, ManagementNode | MysqlNode]:
        """The sections of the node types that clients connect to."""
        return {NodeType.MANAGEMENT: self.management_node, NodeType.SQL: self.mysql_node}

    def with_pod_spec(self, node_type: NodeType, pod_spec: PodSpec) -> "Spec":
        name = {
            NodeType.MANAGEMENT: "management_node",
            NodeType.DATA: "data_node",
            NodeType.SQL: "mysql_node",
        }
        return replace(self, **{name[node_type]: replace(self.section(node_type), ndb_pod_spec=pod_spec)})

    @property
    def archives_logs(self) -> bool:
        return self.backup is not None and self.backup.archive_logs

    def claim(self, node_type: NodeType) -> Embedded | None:
        section = self.section(node_type)
        return None if isinstance(section, ManagementNode) else section.pvc_spec

    def node_id(self, node_type: NodeType, ordinal: int) -> int:
        """The NDB node id of a pod. For a SQL server, the first id of its connection pool."""
        if node_type is NodeType.MANAGEMENT:
            return 1 + ordinal
        if node_type is NodeType.DATA:
            return 1 + self.count(NodeType.MANAGEMENT) + ordinal
        return PROBE_NODE_ID + 1 + ordinal * self.mysql_node.connection_pool_size

    def sql_slots(self, *, kept: int) -> int:
        """How many SQL servers config.ini has slots for, given the `kept` slots of the plan before."""
        if self.mysql_node.max_node_count:
            return self.mysql_node.max_node_count
        servers = self.count(NodeType.SQL)
        ids = HIGHEST_NODE_ID - PROBE_NODE_ID - self.free_api_slots
        fitting = ids // self.mysql_node.connection_pool_size
        return max(servers, min(fitting, kept if kept >= servers else servers + _SPARE_SQL_SLOTS))


#: The slot that `ndb_mgm` uses in the pods' probes. SQL servers and free slots follow it.
PROBE_NODE_ID = 147
HIGHEST_DATA_NODE_ID = 144
HIGHEST_NODE_ID = 255
# Slots beyond the servers that run, so that ordinary scaling leaves config.ini alone.
_SPARE_SQL_SLOTS = 2


class NdbCluster(View, frozen=True):
    spec: Spec


class NodeHealth(View, frozen=True, omit_defaults=True):
    """One node, as a management server last reported it."""

    id: int
    pod: str
    state: Annotated[str, _about("STARTED for a healthy data node, CONNECTED for the others.")]
    node_group: int | None = None


class DataMemory(View, frozen=True):
    """A data node's DataMemory, as last read."""

    pod: str
    used_percent: Annotated[int, _about("It is updated only when it is 3 or more off."), INT32]
    size_bytes: int


class Status(View, frozen=True):
    """The cluster as it is."""

    processed_generation: Annotated[int, _about("The last generation that was applied completely.")] = 0
    ready_management_nodes: str = ""
    ready_data_nodes: str = ""
    ready_mysql_servers: str = field(default="", name="readyMySQLServers")
    generated_root_password_secret_name: Annotated[
        str, _about("The Secret with root's password, unless the spec names one.")
    ] = ""
    mysql_servers: Annotated[int, _about("SQL server pods, for the scale subresource."), INT32] = 0
    mysql_selector: Annotated[str, _about("Selects those pods, for the scale subresource.")] = ""
    nodes: Annotated[tuple[NodeHealth, ...], LIST_ATOMIC] = ()
    data_memory: Annotated[tuple[DataMemory, ...], LIST_ATOMIC] = ()
    certificates: Certificates = ()
    restore: RestoreStatus | None = None
    recovery: Recovery | None = None
    conditions: Conditions = ()


class Requests(View, frozen=True):
    """What the user asks for through annotations, which work under our CRD and the Go operator's."""

    paused: bool = False
    throwaway: bool = False
    restarts: dict[NodeType, tuple[str, str]] = field(default_factory=dict)
    unchecked: tuple[str, ...] = ()
    allowed_disruption: str = ""

    @classmethod
    def read(cls, annotations: Mapping[str, str]) -> "Requests":
        names = annotations.get(UNCHECKED_PARAMETERS, "").replace(",", " ").split()
        return cls(
            paused=annotations.get(PAUSED, "").strip().lower() not in ("", "false"),
            # Only "true" counts, since a misspelt "false" must not lose the data.
            throwaway=annotations.get(EPHEMERAL, "").strip().lower() == "true",
            restarts={
                node_type: (annotations.get(RESTART, ""), annotations.get(f"{RESTART}-{node_type}", ""))
                for node_type in NodeType
            },
            unchecked=tuple(sorted(set(names))),
            allowed_disruption=annotations.get(ALLOW_DISRUPTION, ""),
        )
