"""The programs in an NDB pod's containers, each a generator that yields whenever it has to wait."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from controller.sandbox.ndb.management.status import status
from controller.sandbox.ndb.model import failures
from controller.sandbox.ndb.model.state import DataNode, Exit, Phase, Volume
from controller.sandbox.ndb.pods import stopping, tls
from controller.sandbox.ndb.pods.launch import (
    Command,
    command_of,
    has_stop_hook,
    host_of,
    is_on_a_claim,
    probe_uses_connect_string,
    servers_in,
    text,
)
from controller.sandbox.ndb.pods.run import DATA_DIRECTORY, DONE, Run, Steps, Wait
from controller.sandbox.ndb.pods.sql_programs import sql_init_script, sql_server
from controller.sandbox.ndb.site import Site, SqlStartError

_NODE_ID = "/var/lib/ndb/run/nodeId.val"
_GRANT_USED = "/var/lib/ndb/run/initial-used"
_ORDER, _ORDERED_KEY = "/var/lib/ndb/start/order", "/var/lib/ndb/start/key"
_KEYS, _KEY_IN_USE = "/var/lib/ndb/keys", f"{DATA_DIRECTORY}/filesystem-key"
_STOP_SCRIPT = "/var/lib/ndb/scripts/ndbmtd-stop.sh"
_FIRST_SQL_ID = 148


def execute(run: Run) -> Steps:
    try:
        command = command_of(run.container)
    except ValueError as error:
        return Exit(2, f"bash: {error}")
    missing = command.program.endswith(".sh") and run.container.files.read(command.words[0]) is None
    if missing or command.program not in _PROGRAMS:
        return Exit(127, f"bash: {command.program}: No such file or directory")
    try:
        return (yield from _PROGRAMS[command.program](run, command))
    except (SqlStartError, OSError) as error:
        return Exit(1, str(error))


def _initializer(run: Run, _: Command) -> Steps:
    container = run.container
    while container.resolve(host_of(container).name) != container.pod_ip:
        yield Wait.OUTSIDE
    node_type, ordinal = container.pod_name.split("-")[-2:]
    servers = servers_in(container.env.get("NDB_CONNECTSTRING"))
    pool = int(container.env.get("NDB_CONNECTION_POOL_SIZE", "1"))
    by_type = {"mgmd": (1, 1), "ndbmtd": (len(servers) + 1, 1), "mysqld": (_FIRST_SQL_ID, pool)}
    first, count = by_type[node_type]
    node_ids = range(first + int(ordinal) * count, first + (int(ordinal) + 1) * count)
    container.files.write(_NODE_ID, ",".join(map(str, node_ids)).encode())
    while node_type != "mgmd" and run.site.cluster.fetch(servers) is None:
        yield Wait.CLUSTER
    return DONE


def _management_server(run: Run, command: Command) -> Steps:
    cluster, path = run.site.cluster, command.option("-f", "--config-file")
    config_ini = text(run.container, path) if path else None
    if config_ini is None:
        return Exit(1, f"Could not load configuration from '{path}'")
    host = yield from tls.join(run, command, "ndb-mgm-server", None)
    if isinstance(host, Exit):
        return host
    run.process = server = cluster.start_management(host, _node_id(command), config_ini)
    with ExitStack() as sockets:
        if not server.exit:
            sockets.callback(run.backend.serve_management(run.site, server))
        run.delays_stop = has_stop_hook(run.container)
        while not server.exit and not run.stopping:
            run.report(healthy=cluster.settled(server))
            yield Wait.CLUSTER
        if not server.exit:
            yield from stopping.before_server_stops(cluster, server)
        if not server.exit:
            cluster.terminate(server)
        while server.frozen:
            yield Wait.CLUSTER
    assert server.exit
    return server.exit


def _data_node(run: Run, command: Command) -> Steps:
    initial, password = "--initial" in command.words, command.option("--filesystem-password")
    return (yield from _ndbmtd(run, command, initial=initial, password=password))


def _ordered_data_node(run: Run, command: Command) -> Steps:
    """Simulate our start script: the pod's annotations say whether to start, whether to wipe, and the key."""
    container = run.container
    while (start := _follow_order(run)) is None:
        yield Wait.OUTSIDE
    initial, key = start
    if initial:
        container.files.write(_GRANT_USED, b"")
        container.files.write(_KEY_IN_USE, key.encode())
    password = (text(container, f"{_KEYS}/{key}") or "").partition("\n")[0] if key else None
    initial = initial or "--initial" in command.words
    return (yield from _ndbmtd(run, command.wrapped, initial=initial, password=password))


def _follow_order(run: Run) -> tuple[bool, str] | None:
    """Read the start order. Return whether to wipe and the key's name, or None if the script must wait."""
    container = run.container

    def usable(name: str) -> bool:
        return not name or container.files.read(f"{_KEYS}/{name}") is not None

    order, _, partners = (text(container, _ORDER) or "").strip().partition(" ")
    key = (text(container, _ORDERED_KEY) or "").strip()
    if order == "initial" and container.files.read(_GRANT_USED) is None:
        return (True, key) if usable(key) and _any_started(run.site, partners.split(",")) else None
    if order in ("initial", "keep"):
        in_use = text(container, _KEY_IN_USE)
        key = in_use if in_use is not None and usable(in_use) else key
    elif order:
        return None
    return (False, key) if usable(key) else None


def _any_started(site: Site, node_ids: list[str]) -> bool:
    """Whether a management server reports one of these nodes as started. The report may be stale."""
    rows = status(site.cluster, site.cluster.servers[0]) if site.cluster.servers else []
    return any(row.status == "STARTED" and str(row.id) in node_ids for row in rows)


def _ndbmtd(run: Run, command: Command, *, initial: bool, password: str | None) -> Steps:
    site, container = run.site, run.container
    volume: Volume = container.files.volume(DATA_DIRECTORY).state.setdefault("ndb", Volume())
    previous = site.volumes.setdefault(container.pod_name, volume)
    if previous is not volume:
        site.cluster.erase(previous, f"lost with the volume of {container.pod_name}")
        site.volumes[container.pod_name] = volume
    site.data_files[container.pod_name] = container.files
    site.durable = is_on_a_claim(container, DATA_DIRECTORY)
    servers = servers_in(command.option("-c", "--ndb-connectstring"))
    host = yield from tls.join(run, command, "ndb-data-node", site.cluster.fetch(servers))
    if isinstance(host, Exit):
        return host
    run.process = node = site.cluster.start_data_node(
        host, _node_id(command), servers, volume, initial=initial, password=password
    )
    run.delays_stop = container.files.read(_STOP_SCRIPT) is not None
    while node.frozen or not node.exit:
        if run.stopping:
            yield from stopping.stop_data_node(site.cluster, node)
            continue
        if not container.started and _passes_probe(run, node):
            run.report(healthy=True)
        yield Wait.CLUSTER
    return replace(node.exit, message=failures.termination_message(node.exit, from_error_log=run.delays_stop))


def _passes_probe(run: Run, node: DataNode) -> bool:
    """Whether the startup probe, which asks the management servers, finds the node started."""
    cluster = run.site.cluster
    if cluster.first_server_is_frozen(node.servers) and probe_uses_connect_string(run.container):
        return False
    return node.phase is Phase.STARTED and any(cluster.sees(server, node) for server in cluster.servers)


def _node_id(command: Command) -> int:
    return (command.numbers("--ndb-nodeid") or (0,))[0]


_PROGRAMS: dict[str, Callable[[Run, Command], Steps]] = {
    "ndb-pod-initializer": _initializer,
    "ndb_mgmd": _management_server,
    "ndbmtd": _data_node,
    "ndbmtd-start.sh": _ordered_data_node,
    "mysqld-init-script.sh": sql_init_script,
    "mysqld": sql_server,
}
