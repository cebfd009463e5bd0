"""One NdbCluster's simulated servers, and the seam to whatever carries their sockets and their SQL."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, Protocol

from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.state import ManagementServer, SqlNode, Volume

Close = Callable[[], None]


@dataclass(eq=False)
class Site:
    namespace: str
    name: str
    cluster: Cluster
    volumes: dict[str, Volume] = field(default_factory=dict)  # what each data pod had last
    durable: bool = False  # the data nodes' files are on claims
    sql_durable: bool = False  # so are the SQL servers'
    my_cnf: dict[str, str] = field(default_factory=dict)  # what each SQL pod last started with
    ndb_by_default: bool = False  # for a CREATE TABLE that names no engine
    scripts_run: list[tuple[str, str]] = field(default_factory=list)  # pod and file name
    reorganized: list[str] = field(default_factory=list)  # tables, as the statements named them

    # For tests to set.
    management_fault: dict[str, Literal["silent", "garbage"]] = field(default_factory=dict)  # by pod
    redistribution: Literal["runs", "hangs", "fails"] = "runs"
    client_name: str = ""  # what reverse DNS calls SQL clients; read when a SQL server starts


@dataclass(frozen=True)
class Account:
    user: str
    host: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class FirstStart:
    """What a SQL server's init script puts into a new data directory."""

    pod: str
    root_password: str = field(repr=False)
    operator: Account
    local_operator: Account | None  # not stored in NDB; older scripts make none
    scripts: dict[str, str]  # by file name, in the order that they run


class SqlStartError(Exception):
    """The container exits with status 1 and this message."""


class Backend(Protocol):
    """Called while the site is stepped, so slow work goes into the futures, which raise SqlStartError."""

    def serve_management(self, site: Site, server: ManagementServer) -> Close:
        """Raises OSError."""

    def validate(self, my_cnf: str) -> Future[None]: ...

    def initialise(self, site: Site, first_start: FirstStart) -> Future[None]: ...

    def start_sql(self, site: Site, my_cnf: str) -> Future[None]:
        """Also when a running server finds that the data nodes have started empty."""

    def serve_sql(self, site: Site, node: SqlNode) -> Close:
        """Raises OSError."""
