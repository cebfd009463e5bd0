"""The state of one NdbCluster's simulation, and the interface to its sockets and its SQL server."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Protocol

from controller.sandbox.files import Files
from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.state import ManagementServer, SqlNode, Volume

Close = Callable[[], None]


@dataclass(eq=False)
class Site:
    namespace: str
    name: str
    cluster: Cluster
    volumes: dict[str, Volume] = field(default_factory=dict)  # each data pod's latest volume
    data_files: dict[str, Files] = field(default_factory=dict)  # what each data pod last started with
    durable: bool = False  # the data nodes' files are on claims
    sql_durable: bool = False  # the SQL servers' files are on claims
    my_cnf: dict[str, str] = field(default_factory=dict)  # what each SQL pod last started with
    ndb_by_default: bool = False  # for a CREATE TABLE that names no engine
    scripts_run: list[tuple[str, str]] = field(default_factory=list)  # pod and file name
    reorganized: list[str] = field(default_factory=list)  # tables, as the statements named them

    # For tests to set.
    wall_clock: Callable[[], datetime] = lambda: datetime.now(UTC)  # by which certificates expire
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
    """A SQL server has failed to start. Its container exits with status 1 and this message."""


class Backend(Protocol):
    """Provides a site's sockets and SQL server.

    The methods must not block. Slow work is returned as a future, which may raise SqlStartError.
    """

    def serve_management(self, site: Site, server: ManagementServer) -> Close:
        """Listen on the management port, and return a function that closes it. Raises OSError."""

    def validate(self, my_cnf: str) -> Future[None]: ...

    def initialise(self, site: Site, first_start: FirstStart) -> Future[None]: ...

    def start_sql(self, site: Site, my_cnf: str) -> Future[None]:
        """Start the SQL server. Called again when a running one finds that the data nodes started empty."""

    def serve_sql(self, site: Site, node: SqlNode) -> Close:
        """Listen on the SQL port, and return a function that closes it. Raises OSError."""
