"""The state of a simulated cluster: its processes, their files, and the history kept for tests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum

from controller.sandbox.ndb.model.config import Config
from controller.sandbox.ndb.model.parameters import Value

Version = tuple[int, int, int]
TableName = tuple[str, str]


@dataclass(frozen=True)
class Timing:
    """Delays in seconds. They are far shorter than real ones but keep their order, so the same races exist."""

    lag: float = 0.2  # status is this stale, and a new management server takes this long to connect
    start: float = 0.6  # a data node's start phases
    stop: float = 0.4  # a graceful stop
    partial_start: float = 30.0  # a cold start waits this long for absent nodes
    dead_server: float = 1.0  # a data node waits this long for a silent server before it tries the next
    contact: float = 1.0  # the stop script waits this long for a server that sees its node
    quiet: float = 0.3  # a management server's preStop hook waits this long for a data node to begin stopping


@dataclass(frozen=True)
class Certificate:
    """The files that a program has loaded, in PEM. For NDB, `chain` ends with the authorities to trust."""

    chain: str
    key: str = field(repr=False)


@dataclass(eq=False)
class ClientTls:
    """What a SQL server offers its clients."""

    loaded: Certificate | None
    read_files: Callable[[], Certificate | None]
    is_required: bool

    def reload(self) -> None:
        self.loaded = self.read_files() or self.loaded


@dataclass(frozen=True)
class Host:
    """Where a process runs."""

    pod: str
    name: str  # the full DNS name, without the cluster's domain
    address: str
    version: Version = (9, 7, 0)
    memory_limit: int | None = None  # bytes
    certificate: Certificate | None = None  # for the links between the nodes

    def answers_to(self, name: str) -> bool:
        """Whether `name` resolves to this host, with or without the search path."""
        if name == self.address or f"{name}.".startswith(f"{self.name}."):
            return True
        return "." in name and f"{self.name}.".startswith(f"{name}.")


@dataclass(eq=False)
class Database:
    """The data that all data nodes share. An initial start of the whole cluster creates a new one."""

    replicas: int
    groups: dict[int, int]  # node id to node group
    joined: set[int] = field(default_factory=set)  # nodes that have been started at some time
    tables: dict[TableName, frozenset[int]] = field(default_factory=dict)  # the groups that hold each
    init_scripts: set[str] = field(default_factory=set)  # the file names of the scripts that have finished
    initializing: bool = False  # the init scripts have begun, and not all have finished
    used_memory: int = 0  # bytes of DataMemory that each node needs for its share
    copies: "dict[int, Volume]" = field(default_factory=dict)

    def members(self, group: int) -> list[int]:
        return [node_id for node_id, of in self.groups.items() if of == group]


@dataclass(frozen=True)
class Files:
    """A data node's file system, and what it takes to read it."""

    database: Database
    node_id: int
    layout: Mapping[str, Value]
    password: str | None = field(repr=False)


@dataclass(eq=False)
class Volume:
    files: Files | None = None


@dataclass(frozen=True)
class Exit:
    code: int
    message: str
    error: int = 0  # NDB's code, if a data node died
    logged: str = ""  # what it logged before its stack trace
    reason: str = ""  # the container's termination reason, such as OOMKilled


@dataclass(eq=False, kw_only=True)
class Process:
    host: Host
    since: float  # when it entered its present state
    config: Config | None = None
    exit: Exit | None = None
    # After SIGSTOP: dead to the cluster, while its container runs on and its port accepts connections.
    frozen: bool = False


@dataclass(eq=False, kw_only=True)
class ManagementServer(Process):
    node_id: int
    missing: set[int] = field(default_factory=set)  # data nodes that it never connects to again


class Phase(Enum):
    CONNECTING = "has no configuration yet"
    WAITING = "waits in start phase 0 for the other nodes"
    STARTING = "is starting"
    STARTED = "is started"
    STOPPING = "is shutting down"


@dataclass(eq=False, kw_only=True)
class DataNode(Process):
    node_id: int
    servers: tuple[str, ...]
    volume: Volume
    initial: bool
    password: str | None = field(repr=False)
    phase: Phase = Phase.CONNECTING

    @property
    def serving(self) -> bool:
        return self.exit is None and self.phase in (Phase.STARTED, Phase.STOPPING)


@dataclass(eq=False, kw_only=True)
class SqlNode(Process):
    node_ids: tuple[int, ...]
    servers: tuple[str, ...]
    client_tls: ClientTls | None = None


class Cause(StrEnum):
    NODE_GROUP_LOST = "NodeGroupLost"
    NO_ARBITRATOR = "NoArbitrator"
    DATA_LOST = "DataLost"
    SHUTDOWN = "Shutdown"


@dataclass(frozen=True)
class Outage:
    time: float
    cause: Cause
    message: str


@dataclass(frozen=True)
class Risk:
    """An unsafe action that the cluster survived, but that a careful operator would avoid."""

    time: float
    message: str


@dataclass(frozen=True)
class Start:
    """The record of one process start, made when the process gets its configuration."""

    time: float
    pod: str
    generation: int
    initial: bool = False


class RefusedError(Exception):
    """The cluster has refused a request. `code` is NDB's error code."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code
