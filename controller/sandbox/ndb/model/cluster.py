"""Models how the processes of one NDB cluster start, stop and fail.

Nothing happens by itself: `advance` applies the changes that are due, and `next_change` says when to call it
again. Not thread-safe.
"""

from collections.abc import Callable

from controller.sandbox.ndb.model import failures
from controller.sandbox.ndb.model.backups import Backups
from controller.sandbox.ndb.model.config import API, DATA, MANAGEMENT, Config, ConfigError, parse
from controller.sandbox.ndb.model.failures import error_exit
from controller.sandbox.ndb.model.files import StartFailedError, cold_start, unreadable, write_files
from controller.sandbox.ndb.model.state import (
    Cause,
    Database,
    DataNode,
    Exit,
    Host,
    ManagementServer,
    Outage,
    Phase,
    Process,
    Risk,
    SqlNode,
    Start,
    Timing,
    Volume,
)

KILLED = Exit(137, "killed")
# A data node treats SIGTERM as a crash, although it exits with status 0.
TERMINATED = Exit(0, "terminated")
STOPPED = Exit(0, "stopped on request")


class Cluster:
    def __init__(self, now: Callable[[], float], timing: Timing | None = None) -> None:
        self.now = now
        self.timing = timing or Timing()
        # These lists hold only running processes.
        self.servers: list[ManagementServer] = []
        self.data_nodes: list[DataNode] = []
        self.sql_nodes: list[SqlNode] = []
        self.database: Database | None = None  # None while the cluster is down
        self.departed: dict[int, tuple[float, DataNode]] = {}  # when nodes left, since status lags
        self.grouped_at: dict[int, float] = {}  # when nodes were put in a group, for the same reason
        self.reserved_until: dict[int, float] = {}
        self.stalled: set[str] = set()  # pods whose data node hangs in its start phases
        self.extra_memory = 0  # bytes that each data node takes beyond what its configuration explains
        self.frozen_servers: list[ManagementServer] = []
        self.aborts: list[str] = []  # pods whose data node failed, and so aborted the transactions in flight
        self.lost_commits = 0  # how often the cluster went down before its last commits were on disk
        self.deleting = False  # the cluster is being deleted, so its shutdown is not an outage
        self.outages: list[Outage] = []
        self.backups = Backups()
        self.risks: list[Risk] = []
        self.history: list[Start] = []

    def start_management(self, host: Host, node_id: int, config_ini: str) -> ManagementServer:
        """Start a management server. It reads `config_ini` once, and never compares it with another's."""
        server = ManagementServer(host=host, since=self.now(), node_id=node_id)
        try:
            server.config = parse(config_ini)
        except ConfigError as error:
            server.exit = Exit(1, f"Could not load configuration: {error}")
            return server
        if problem := _slot_problem(server.config, node_id, MANAGEMENT, host):
            server.exit = Exit(1, problem)
            return server
        self.servers.append(server)
        self.history.append(Start(self.now(), host.pod, server.config.generation))
        self.advance()
        return server

    def start_data_node(
        self,
        host: Host,
        node_id: int,
        servers: tuple[str, ...],
        volume: Volume,
        *,
        initial: bool = False,
        password: str | None = None,
    ) -> DataNode:
        node = DataNode(
            host=host,
            since=self.now(),
            node_id=node_id,
            servers=servers,
            volume=volume,
            initial=initial,
            password=password,
        )
        self.data_nodes.append(node)
        self.advance()
        return node

    def start_sql_node(self, host: Host, node_ids: tuple[int, ...], servers: tuple[str, ...]) -> SqlNode:
        node = SqlNode(host=host, since=self.now(), node_ids=node_ids, servers=servers)
        self.sql_nodes.append(node)
        self.advance()
        return node

    def terminate(self, process: Process) -> None:
        """Send a deliberate SIGTERM. As in real NDB, it stops even the last node of a group."""
        self.advance()
        if isinstance(process, DataNode):
            self.record_stop_risks(process)
        self.end(process, TERMINATED)

    def freeze(self, pod: str) -> None:
        """Send SIGSTOP to the management server or data node in that pod."""
        process = next(node for node in (*self.servers, *self.data_nodes) if node.host.pod == pod)
        self.end(process)
        process.frozen = True
        if isinstance(process, ManagementServer):
            self.frozen_servers.append(process)

    def end(self, process: Process, outcome: Exit = KILLED) -> None:
        process.frozen = False
        self.frozen_servers = [server for server in self.frozen_servers if server.frozen]
        if process.exit:
            return
        if isinstance(process, DataNode):
            self.end_data_nodes([process], outcome)
            return
        process.exit = outcome
        if isinstance(process, ManagementServer):
            self.servers.remove(process)
        elif isinstance(process, SqlNode):
            self.sql_nodes.remove(process)

    def end_data_nodes(self, nodes: list[DataNode], outcome: Exit, *, orderly: bool = False) -> None:
        """End these nodes together, and take the cluster down if the survivors may not continue."""
        lost = [node for node in nodes if node.serving]
        if not orderly:
            self.aborts += [node.host.pod for node in lost if self.holds_data(node)]
        for node in nodes:
            self._remove(node, outcome)
        if lost and (outage := self._outage_cause(len(lost))):
            cause, why = outage
            pods = " and ".join(node.host.pod for node in lost)
            self.go_down(cause, f"{pods} ended ({outcome.message}): {why}", error_exit(2305, why))

    def go_down(self, cause: Cause, message: str, outcome: Exit) -> None:
        self._record(cause, message)
        self.lost_commits += cause is not Cause.SHUTDOWN
        self.database = None
        for node in [node for node in self.data_nodes if node.phase is not Phase.CONNECTING]:
            self._remove(node, outcome)

    def erase(self, volume: Volume, how: str) -> None:
        files, volume.files = volume.files, None
        if files is None or (group := files.database.groups.get(files.node_id)) is None:
            return
        copies = [files.database.copies.get(member) for member in files.database.members(group)]
        if not any(copy and copy.files and copy.files.database is files.database for copy in copies):
            message = f"the last copy of node group {group}, node {files.node_id}'s, was {how}"
            self._record(Cause.DATA_LOST, message)

    def serving(self) -> dict[int, DataNode]:
        return {node.node_id: node for node in self.data_nodes if node.serving}

    def settled(self, server: ManagementServer) -> bool:
        """Whether the server has been up long enough to have met the data nodes."""
        return server.exit is None and self.now() >= server.since + self.timing.lag

    def sees(self, server: ManagementServer, node: DataNode) -> bool:
        return node.serving and self.settled(server) and node.node_id not in server.missing

    def holds_data(self, node: DataNode) -> bool:
        return node.serving and self.database is not None and node.node_id in self.database.groups

    def first_server_is_frozen(self, names: tuple[str, ...]) -> bool:
        """Whether the connect string's first server is frozen, which delays clients on their way to the next."""
        return any(server.host.answers_to(name) for server in self.frozen_servers for name in names[:1])

    def connected(self, node: SqlNode) -> bool:
        """Whether the SQL server can use NDB: every data node's configuration must list its node IDs."""
        if node.exit or node.config is None or self.database is None:
            return False
        return all(self.known(node_id, API) for node_id in node.node_ids)

    def known(self, node_id: int, node_type: str) -> bool:
        return all(node.config and node.config.has(node_id, node_type) for node in self.serving().values())

    def taken(self, node_id: int) -> bool:
        return (
            any(server.node_id == node_id for server in self.servers)
            or any(node.node_id == node_id and node.config for node in self.data_nodes)
            or any(node_id in node.node_ids and node.config for node in self.sql_nodes)
            or self.now() < self.reserved_until.get(node_id, float("-inf"))
        )

    def fetch(self, names: tuple[str, ...]) -> Config | None:
        """The configuration of the first server in the connect string that is up."""
        return next((s.config for name in names for s in self.servers if s.host.answers_to(name)), None)

    def advance(self) -> None:
        for node in list(self.data_nodes):
            if node.phase is Phase.CONNECTING:
                self._configure(node)
        self._begin_starts()
        self._load_data()
        self._finish_starts()
        for node in list(self.data_nodes):
            if node.phase is Phase.STOPPING and self.now() >= node.since + self.timing.stop:
                self.end_data_nodes([node], STOPPED, orderly=True)
        for sql_node in list(self.sql_nodes):
            if sql_node.config is None:
                self._connect(sql_node)

    def next_change(self) -> float | None:
        """The next time at which the cluster or its reported status changes by itself, if any."""
        timing = self.timing
        durations = {
            Phase.CONNECTING: timing.dead_server,
            Phase.WAITING: timing.partial_start,
            Phase.STARTING: timing.start,
            Phase.STOPPING: timing.stop,
        }
        times = [
            *(node.since + durations[node.phase] for node in self.data_nodes if node.phase in durations),
            *(server.since + timing.lag for server in self.servers),
            *(time + timing.lag for time, _ in self.departed.values()),
            *(time + timing.lag for time in self.grouped_at.values()),
            *self.reserved_until.values(),
        ]
        now = self.now()
        return min((time for time in times if time > now), default=None)

    def _record(self, cause: Cause, message: str) -> None:
        if not self.deleting:
            self.outages.append(Outage(self.now(), cause, message))

    def _configure(self, node: DataNode) -> None:
        config = self.fetch(node.servers)
        if config is None or self.taken(node.node_id):
            return
        if self.first_server_is_frozen(node.servers) and self.now() < node.since + self.timing.dead_server:
            return
        refusal = _slot_problem(config, node.node_id, DATA, node.host)
        if not refusal and not self.known(node.node_id, DATA):
            refusal = f"Id {node.node_id} already allocated by another node."
        problem = Exit(255, refusal) if refusal else None
        if not problem:
            self.history.append(Start(self.now(), node.host.pod, config.generation, node.initial))
            problem = self._allocate(node, config) or self._open_files(node, config)
        if problem:
            self._remove(node, problem)
        else:
            node.config, node.phase, node.since = config, Phase.WAITING, self.now()

    def _allocate(self, node: DataNode, config: Config) -> Exit | None:
        needed = failures.resident_bytes(config.nodes[node.node_id]) + self.extra_memory
        return failures.OUT_OF_MEMORY if needed > (node.host.memory_limit or needed) else None

    def _open_files(self, node: DataNode, config: Config) -> Exit | None:
        own = config.nodes[node.node_id]
        if own.values["EncryptedFileSystem"] and not node.password:
            return error_exit(2350, "EncryptedFileSystem is set, but no password was given")
        if node.initial:
            if node.volume.files and self.database is None:
                self.risks.append(Risk(self.now(), f"{node.host.pod} was wiped while the cluster was down"))
            self.erase(node.volume, f"wiped by --initial in {node.host.pod}")
        if self.database and self.database.replicas != config.replicas:
            return error_exit(2350, "NoOfReplicas differs from that of the running nodes")
        files = node.volume.files
        if files and self.database and files.database is not self.database:
            return error_exit(failures.FAILED_CHECK, "the file system belongs to another cluster")
        return unreadable(files, own, node.password) if files else None

    def _begin_starts(self) -> None:
        waiting = [node for node in self.data_nodes if node.phase is Phase.WAITING]
        if not waiting:
            return
        if self.database is None:
            starting = [node for node in self.data_nodes if node.phase is Phase.STARTING]
            if self._cold_start(waiting + starting) is None:
                return
        for node in waiting:
            node.phase, node.since = Phase.STARTING, self.now()

    def _cold_start(self, nodes: list[DataNode]) -> Database | None:
        assert nodes[0].config
        # Nodes that are past phase 0 have already given up on the absent ones.
        timed_out = any(
            node.phase is Phase.STARTING or self.now() >= node.since + self.timing.partial_start
            for node in nodes
        )
        try:
            return cold_start(nodes, nodes[0].config, timed_out=timed_out)
        except StartFailedError as error:
            for node in nodes:
                self._remove(node, error_exit(2353, str(error)))
            return None

    def _load_data(self) -> None:
        for node in list(self.data_nodes):
            database = self.database or (node.volume.files and node.volume.files.database)
            if node.phase is Phase.STARTING and node.config and database and node.node_id in database.groups:
                is_loading = self.now() >= node.since + self.timing.start
                data_memory = int(node.config.nodes[node.node_id].values["DataMemory"])
                if is_loading and data_memory < database.used_memory:
                    self._remove(node, failures.DATA_DOES_NOT_FIT)

    def _finish_starts(self) -> None:
        starting = [node for node in self.data_nodes if node.phase is Phase.STARTING]
        done = [
            node
            for node in starting
            if self.now() >= node.since + self.timing.start and node.host.pod not in self.stalled
        ]
        if done and self.database is None and done == starting:
            self.database = self._cold_start(done)
        if self.database is None:
            return
        for node in done:
            assert node.config
            own = node.config.nodes[node.node_id]
            node.volume.files = write_files(self.database, own, node.password)
            node.phase, node.since = Phase.STARTED, self.now()
            self.database.joined.add(node.node_id)
            self.database.copies[node.node_id] = node.volume

    def _connect(self, node: SqlNode) -> None:
        config = self.fetch(node.servers)
        if config is None or self.database is None:
            return
        for node_id in node.node_ids:
            if problem := _slot_problem(config, node_id, API, node.host):
                self.end(node, Exit(1, problem))
                return
        if all(self.known(node_id, API) and not self.taken(node_id) for node_id in node.node_ids):
            node.config, node.since = config, self.now()
            self.history.append(Start(self.now(), node.host.pod, config.generation))

    def _remove(self, node: DataNode, outcome: Exit) -> None:
        if node.serving:
            self.departed[node.node_id] = self.now(), node
        node.exit = outcome
        self.data_nodes.remove(node)

    def _outage_cause(self, lost: int) -> tuple[Cause, str] | None:
        """Why the cluster must shut down after losing `lost` nodes, or None if it survives.

        To prevent a split brain, survivors continue only if the lost nodes could not form a cluster too.
        """
        assert self.database
        alive = self.serving()
        groups = {group: self.database.members(group) for group in sorted(set(self.database.groups.values()))}
        for group, members in groups.items():
            if alive.keys().isdisjoint(members):
                return Cause.NODE_GROUP_LOST, f"node group {group} has no node left"
        if any(alive.keys() >= set(members) for members in groups.values()) or len(alive) > lost:
            return None
        if self._wins_arbitration(next(iter(alive.values()))):
            return None
        return Cause.NO_ARBITRATOR, "half of the data nodes are gone and there is no arbitrator"

    def _wins_arbitration(self, survivor: DataNode) -> bool:
        assert survivor.config
        nodes = survivor.config.nodes
        if nodes[survivor.node_id].values["Arbitration"] == 0:  # Disabled
            return True
        candidates = [
            server.node_id for server in self.servers if self.sees(server, survivor) and not server.missing
        ]
        candidates += [i for node in self.sql_nodes if node.config for i in node.node_ids]
        return any(i in nodes and nodes[i].values.get("ArbitrationRank") for i in candidates)

    def record_stop_risks(self, node: DataNode) -> None:
        """Record a `Risk` if the node is being stopped without a started partner or a management server."""
        if not node.serving or self.deleting:
            return
        assert self.database
        started = {i for i, other in self.serving().items() if other.phase is Phase.STARTED}
        group = self.database.groups.get(node.node_id)
        partners = [] if group is None else self.database.members(group)
        if absent := [i for i in partners if i != node.node_id and i not in started]:
            self.risks.append(
                Risk(self.now(), f"{node.host.pod} was stopped while node {absent[0]} was not started")
            )
        if not self.servers:
            self.risks.append(Risk(self.now(), f"{node.host.pod} was stopped with no management server up"))


def _slot_problem(config: Config, node_id: int, node_type: str, host: Host) -> str | None:
    if node_id not in config.nodes:
        return f"No node defined with id={node_id} in config file."
    slot = config.nodes[node_id]
    if slot.type != node_type:
        return f"Id {node_id} is configured as {slot.type}, not as {node_type}."
    if slot.host and not host.answers_to(slot.host):
        return f"Connection with id {node_id} done from wrong host {host.name}, expected {slot.host}."
    return None
