"""What the controller asks of a MySQL server."""

from abc import abstractmethod
from enum import StrEnum

import msgspec

from controller.kube.pods import PodAddress
from controller.runtime import Port, PortError, Sensitive, effect, query

OPERATOR_USER = "ndb-operator-user"
# A fallback account with the operator's host and password. It is not stored in NDB: each server has its own.
LOCAL_USER = "ndb-operator-local"
# A locked account that is stored in NDB. Its disappearance shows that the data nodes started empty.
MARKER_USER = "ndb-operator-marker"


class SqlError(PortError):
    """A MySQL server could not be reached, or refused the request. The text never holds a password."""


class SqlUnreachable(SqlError):
    """The connection was refused, closed early, stayed silent or did not speak MySQL."""


class SqlUntrusted(SqlUnreachable):
    """The server did not show the cluster's certificate, and so was sent no password."""


class SqlDenied(SqlError):
    """The server does not accept the operator's account from this host with this password."""


class SqlFailed(SqlError):
    """The server refused a statement."""


class SqlLogin(msgspec.Struct, frozen=True):
    """A server, and one of the operator's accounts on it."""

    pod: PodAddress
    password: Sensitive
    user: str = OPERATOR_USER


class Accounts(msgspec.Struct, frozen=True):
    """The accounts that one server reports."""

    #: Whether the server is connected to the data nodes and has applied the accounts that they store.
    are_current: bool
    root_hosts: tuple[str, ...] = ()
    has_marker: bool = False
    has_local_user: bool = False


class NdbTable(msgspec.Struct, frozen=True, order=True):
    schema: str
    name: str
    # How many data nodes hold the primary copy of one of its fragments.
    primaries: int


class Fill(msgspec.Struct, frozen=True, array_like=True):
    used: int
    total: int


class NodeUsage(msgspec.Struct, frozen=True):
    """What one data node uses, in bytes. The redo figures are those of its fullest log part."""

    id: int
    data_memory: Fill
    redo_log: Fill
    redo_buffer: Fill


class Obstacle(StrEnum):
    """Why a table was not redistributed."""

    OWN_PARTITIONS = "OwnPartitions"
    NOT_ONLINE = "NotOnline"
    #: Any other error, which may pass.
    OTHER = "Other"


class Refusal(msgspec.Struct, frozen=True):
    obstacle: Obstacle
    error: str


class Sql(Port):
    """The port to MySQL servers. Each call has its own connection, is safe to repeat, and raises SqlError."""

    @query
    @abstractmethod
    def root_hosts(self, login: SqlLogin) -> tuple[str, ...]:
        """The hosts of all accounts named root, sorted."""

    @query
    @abstractmethod
    def accounts(self, login: SqlLogin) -> Accounts: ...

    @query
    @abstractmethod
    def data_node_usage(self, login: SqlLogin) -> tuple[NodeUsage, ...]:
        """The data nodes that this server has contact with, by rising id."""

    @query
    @abstractmethod
    def connections(self, login: SqlLogin) -> Fill:
        """The server's clients, this one included, and how many it admits."""

    @effect
    @abstractmethod
    def ensure_own_accounts(self, login: SqlLogin) -> None:
        """Creates the marker account, and the operator's other account with the host and password of `login`."""

    @effect
    @abstractmethod
    def ensure_root(
        self, login: SqlLogin, host: str, password: Sensitive, previous_hosts: tuple[str, ...] = ()
    ) -> None:
        """Ensures that root has all rights at `host`, and has no account at any of `previous_hosts`.

        An account that exists, there or at a previous host, keeps its password. The account at localhost
        defines the health check's function, so it is never renamed or dropped.
        """

    @effect
    @abstractmethod
    def set_root_password(self, login: SqlLogin, host: str, password: Sensitive) -> None:
        """Sets the password of root at `host` and at localhost. Each server has its own at localhost."""

    @query
    @abstractmethod
    def certificate(self, login: SqlLogin) -> str:
        """The SHA-256 fingerprint of the certificate that the server shows to clients; empty if it has none."""

    @effect
    @abstractmethod
    def reload_certificate(self, login: SqlLogin) -> None:
        """Has the server read its certificate's files again. Open connections go on."""

    @query
    @abstractmethod
    def tables(self, login: SqlLogin) -> tuple[NdbTable, ...]:
        """The tables in the NDB engine, sorted."""

    @query
    @abstractmethod
    def local_tables(self, login: SqlLogin) -> tuple[str, ...]:
        """The users' tables whose rows are on this server's own disk, as quoted names, sorted."""

    @query
    @abstractmethod
    def local_definitions(self, login: SqlLogin) -> tuple[str, ...]:
        """The users' views, routines, triggers, events, and accounts that NDB does not store, sorted.

        Each is its kind and its quoted name, such as "view `shop`.`totals`".
        """

    @effect
    @abstractmethod
    def redistribute(self, login: SqlLogin, table: NdbTable) -> Refusal | None:
        """Spreads a table over all node groups and frees the space that it left. This can take hours.

        A table that was dropped meanwhile is no error. A statement that the server refuses is returned, not raised.
        """
