"""Names, labels and annotations. Users and running clusters depend on every one of them."""

from dataclasses import dataclass
from enum import StrEnum

from informers import Resource

NDB_CLUSTERS = Resource("mysql.oracle.com", "v1", "ndbclusters", "NdbCluster")

MANAGEMENT_PORT = 1186
SQL_PORT = 3306
DATA_DIRECTORY = "/var/lib/ndb/data"
NDB_TLS_DIRECTORY = "/var/lib/ndb/ndb-tls"
SQL_TLS_DIRECTORY = "/var/lib/ndb/sql-tls"
# The file names under which NDB API programs look for their certificate.
NDB_API_CERTIFICATE = "ndb-api-cert"
NDB_API_KEY = "ndb-api-private-key"
# The authorities by which the cluster's pods verify a SQL server. Absent while a server may lack its certificate.
PEERS_AUTHORITY = "peers-ca.crt"

CLUSTER_LABEL = "mysql.oracle.com/v1"
NODE_TYPE_LABEL = "mysql.oracle.com/node-type"
RESOURCE_TYPE_LABEL = "mysql.oracle.com/resource-type"
# On SQL pods. While one of them has "false", the ready Service selects those that have "true".
SERVING_LABEL = "kubestage.io/serving"

# The Go operator's annotations, kept up so that it could take a cluster back.
APPLIED_GENERATION = "mysql.oracle.com/last-applied-config-generation"
CONFIG_VERSION = "mysql.oracle.com/last-applied-mysql-cluster-config-version"
ROOT_HOST = "mysql.oracle.com/root-host"
ROOT_SECRET = "mysql.oracle.com/root-password-secret"
ADDING_NODES = "mysql.oracle.com/add-node-online-in-progress"

# Set by users, on the NdbCluster.
PAUSED = "kubestage.io/paused"
RESTART = "kubestage.io/restart"
UNCHECKED_PARAMETERS = "kubestage.io/unchecked-parameters"
ALLOW_DISRUPTION = "kubestage.io/allow-disruption"
EPHEMERAL = "kubestage.io/ephemeral"
ACKNOWLEDGE_EMPTY_START = "kubestage.io/acknowledge-empty-start"
RENEW_CERTIFICATES = "kubestage.io/renew-certificates"
REPLACE_AUTHORITY = "kubestage.io/replace-authority"
REPLACE_SQL_AUTHORITY = "kubestage.io/replace-sql-authority"

# Set by the operator.
TLS = "kubestage.io/tls"
PLAN_COPY = "kubestage.io/plan"
WRITTEN = "kubestage.io/written"
INPUTS = "kubestage.io/inputs"
START_ORDER = "kubestage.io/start"
FILESYSTEM_KEY = "kubestage.io/filesystem-key"
ROOT_HOSTS = "kubestage.io/root-hosts"
OPEN_TO = "kubestage.io/open-to"
# On pods: which labels and annotations, and which variables and sidecars, come from the spec.
COPIED_METADATA = "kubestage.io/copied-metadata"
ADDITIONS = "kubestage.io/additions"
KEPT_REQUEST = "kubestage.io/kept-request"
REFUSED_SIZE = "kubestage.io/refused-size"
# On the Secret of applied passwords, which is retained with the claims, while those hold an unfinished restore.
RESTORING = "kubestage.io/restoring"
# The UID of the cluster whose node has started on this claim, or that manages this Secret.
USED_BY = "kubestage.io/used-by"

# The finalizer of a cluster with `volumeRetention: Delete`.
DELETE_VOLUMES = "kubestage.io/delete-volumes"

# The value of START_ORDER until the operator tells the data pod whether to keep its files.
AWAITING_ORDER = "wait"
PASSWORD_KEY = "password"
# An environment variable of the SQL servers' initializer.
POOL_SIZE = "NDB_CONNECTION_POOL_SIZE"


class NodeType(StrEnum):
    """The kinds of node, in the order in which they start and restart."""

    MANAGEMENT = "mgmd"
    DATA = "ndbmtd"
    SQL = "mysqld"

    @property
    def field(self) -> str:
        """The name of this type's section in the spec."""
        return {"mgmd": "managementNode", "ndbmtd": "dataNode", "mysqld": "mysqlNode"}[self]

    @property
    def plural(self) -> str:
        return {"mgmd": "management nodes", "ndbmtd": "data nodes", "mysqld": "SQL servers"}[self]

    @property
    def port(self) -> int:
        return SQL_PORT if self is NodeType.SQL else MANAGEMENT_PORT

    @property
    def data_volume(self) -> str:
        return f"{self}-data-vol"


@dataclass(frozen=True)
class Names:
    """The names of one cluster's objects."""

    namespace: str
    cluster: str

    @property
    def config_map(self) -> str:
        return f"{self.cluster}-config"

    @property
    def service_account(self) -> str:
        return f"{self.cluster}-sa"

    @property
    def operator_secret(self) -> str:
        return f"{self.cluster}-ndb-operator-password"

    @property
    def generated_root_secret(self) -> str:
        return f"{self.cluster}-mysqld-root-password"

    @property
    def applied_secret(self) -> str:
        return f"{self.cluster}-ndb-applied-passwords"

    @property
    def keys_secret(self) -> str:
        return f"{self.cluster}-ndb-filesystem-keys"

    @property
    def certificates_secret(self) -> str:
        return f"{self.cluster}-ndb-certificates"

    @property
    def certificates_copy_secret(self) -> str:
        return f"{self.cluster}-ndb-certificates-copy"

    @property
    def api_certificate_secret(self) -> str:
        return f"{self.cluster}-ndb-api-certificate"

    @property
    def sql_certificate_secret(self) -> str:
        return f"{self.cluster}-mysqld-certificate"

    @property
    def sql_authority_secret(self) -> str:
        return f"{self.cluster}-mysqld-authority"

    @property
    def tls_secrets(self) -> tuple[str, ...]:
        for_clients = self.api_certificate_secret, self.sql_authority_secret
        return (
            *for_clients,
            self.sql_certificate_secret,
            self.certificates_secret,
            self.certificates_copy_secret,
        )

    @property
    def network_policy(self) -> str:
        return f"{self.cluster}-ndb-ports"

    def workload(self, node_type: NodeType) -> str:
        """The name of the StatefulSet and of its governing Service."""
        return f"{self.cluster}-{node_type}"

    def ready_service(self, node_type: NodeType) -> str:
        return f"{self.workload(node_type)}-ready"

    def budget(self, node_type: NodeType) -> str:
        return f"{self.cluster}-pdb-{node_type}"

    def pod(self, node_type: NodeType, ordinal: int) -> str:
        return f"{self.workload(node_type)}-{ordinal}"

    def claim(self, node_type: NodeType, ordinal: int) -> str:
        return f"{node_type.data_volume}-{self.pod(node_type, ordinal)}"

    def annotate_command(self, annotation: str, value: str) -> str:
        return f"kubectl -n {self.namespace} annotate --overwrite ndb {self.cluster} {annotation}={value}"

    def host(self, node_type: NodeType, ordinal: int, suffix: str) -> str:
        return f"{self.pod(node_type, ordinal)}.{self.workload(node_type)}.{self.namespace}{suffix}"

    def labels(self, resource_type: str) -> dict[str, str]:
        return {CLUSTER_LABEL: self.cluster, RESOURCE_TYPE_LABEL: resource_type}

    def pod_labels(self, node_type: NodeType) -> dict[str, str]:
        return {CLUSTER_LABEL: self.cluster, NODE_TYPE_LABEL: node_type.value}
