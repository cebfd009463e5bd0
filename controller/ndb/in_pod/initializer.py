"""`ndb-pod-initializer`: the first container of every pod. It ends when the pod's node can join the cluster."""

import ipaddress
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from controller.ndb.api.names import NDB_TLS_DIRECTORY, PEERS_AUTHORITY, SQL_PORT, SQL_TLS_DIRECTORY
from controller.ndb.api.spec import PROBE_NODE_ID
from controller.ndb.clients.mgm import commands
from controller.ndb.clients.mgm.port import (
    ClusterStatus,
    ManagementError,
    ManagementRefused,
    ManagementUnreachable,
    WireNodeType,
)
from controller.ndb.clients.mgm.wire import Session
from controller.ndb.clients.secure import Credentials, to_management_server
from controller.ndb.clients.sql.connection import open_session
from controller.ndb.clients.sql.port import SqlError

T = TypeVar("T")

NODE_ID_FILE = Path("/var/lib/ndb/run/nodeId.val")
# DNS replicas cache old and negative answers, so one right answer proves little.
STEADY_DNS_SECONDS = 5
# After this long the container fails and says what it waited for, which then shows in the cluster's status.
WAIT_TIMEOUT_SECONDS = 300
FAILURE_HANDLING_SECONDS = 60
FAILURE_HANDLED = "Node failure handling complete"


class CannotStart(Exception):
    """Why the node cannot start, for the container's log."""


@dataclass(frozen=True)
class Pod:
    cluster: str
    type: str
    ordinal: int
    namespace: str
    ip: str
    management_servers: tuple[tuple[str, int], ...]
    pool_size: int

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Pod":
        def variable(name: str, pattern: str, default: str = "") -> re.Match[str]:
            value = environment.get(name, default)
            if match := re.fullmatch(pattern, value, re.ASCII):
                return match
            raise CannotStart(f"{name} is {value!r}; this program runs in the pods of an NdbCluster")

        name = variable("HOSTNAME", r"(.+)-(mgmd|ndbmtd|mysqld)-(\d+)")
        servers = variable("NDB_CONNECTSTRING", r"(?:nodeid=\d+,)?([^,:]+:\d+(?:,[^,:]+:\d+)*)")[1]
        try:
            ip = ipaddress.ip_address(environment.get("NDB_POD_IP", ""))
        except ValueError as error:
            raise CannotStart(f"NDB_POD_IP: {error}") from None
        return cls(
            cluster=name[1],
            type=name[2],
            ordinal=int(name[3]),
            namespace=variable("NDB_POD_NAMESPACE", r".+")[0],
            ip=str(ip),
            management_servers=tuple(
                (host, int(port)) for host, port in re.findall(r"([^,]+):(\d+)", servers)
            ),
            pool_size=int(variable("NDB_CONNECTION_POOL_SIZE", r"[1-9]\d?", "1")[0]),
        )

    def host(self, type: str, ordinal: int) -> str:
        return f"{self.cluster}-{type}-{ordinal}.{self.cluster}-{type}.{self.namespace}"

    @property
    def node_ids(self) -> range:
        """The pod's node ids. They follow from its ordinal, so a restarted pod cannot take another pod's."""
        if self.type == "mysqld":
            first = PROBE_NODE_ID + 1 + self.ordinal * self.pool_size
            return range(first, first + self.pool_size)
        id = 1 + self.ordinal + (len(self.management_servers) if self.type == "ndbmtd" else 0)
        return range(id, id + 1)


class Dependencies:
    """What the initializer depends on: the clock, DNS and the cluster's servers."""

    def __init__(self, pod: Pod, password: str) -> None:
        self._pod = pod
        self._password = password
        self._credentials = Credentials.read(Path(NDB_TLS_DIRECTORY))

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def addresses(self, host: str) -> set[str]:
        family = socket.AF_INET6 if ":" in self._pod.ip else socket.AF_INET
        try:
            return {str(found[4][0]) for found in socket.getaddrinfo(host, None, family)}
        except OSError:
            return set()

    def status(self) -> ClusterStatus:
        return self._ask_any(commands.get_status)

    def reserve(self, id: int, type: WireNodeType) -> None:
        self._ask_any(lambda session: commands.reserve_node_id(session, id, type))

    def restart_status(self, id: int) -> str | None:
        """The restart status of this data node according to a MySQL server, or None if none can tell."""
        authority = Path(SQL_TLS_DIRECTORY, PEERS_AUTHORITY)
        try:
            trusted = authority.read_text() if authority.exists() else None
            connected = socket.create_connection((self._pod.host("mysqld", 0), SQL_PORT), 5)
            with open_session(
                connected, self._password, login_timeout=5, timeout=5, trusted=trusted
            ) as server:
                rows = server.run(
                    f"SELECT node_restart_status FROM ndbinfo.restart_info WHERE node_id = {id}"
                )
        except (OSError, SqlError):
            return None
        return str(rows[0][0]) if rows else None

    def _ask_any(self, command: Callable[[Session], T]) -> T:
        failures = []
        for address in self._pod.management_servers:
            try:
                with closing(Session(socket.create_connection(address, 5), 10)) as session:
                    if self._credentials:
                        # While TLS is being turned on or off, a server may have no certificate.
                        with suppress(ManagementRefused):
                            session.start_tls(partial(to_management_server, credentials=self._credentials))
                    return command(session)
            except (OSError, ManagementError) as error:
                failures.append(f"{address[0]}: {error}")
        raise ManagementUnreachable("; ".join(failures))


def initialize(pod: Pod, deps: Dependencies, node_id_file: Path) -> None:
    _wait_for_own_name(pod, deps)
    node_id_file.write_text(",".join(map(str, pod.node_ids)))
    if pod.type == "mysqld":
        _wait_for_ids(pod, deps, "API")
    elif pod.type == "ndbmtd":
        status = _retry(deps, "a management server", deps.status)
        running = any(node.started for node in status.data_nodes)
        # The id is freed before the other nodes have handled this one's failure, so waiting for it is only a fallback.
        if running and not _wait_for_failure_handling(pod, deps):
            _wait_for_ids(pod, deps, "NDB")


def _wait_for_own_name(pod: Pod, deps: Dependencies) -> None:
    """Waits until the pod's host name resolves to its IP, since NDB admits a node only from that address."""
    host = pod.host(pod.type, pod.ordinal)
    _say(f"Waiting for {host} to resolve to {pod.ip} for {STEADY_DNS_SECONDS} s")
    began = wrong_at = deps.now()
    while deps.now() - wrong_at < STEADY_DNS_SECONDS:
        found = deps.addresses(host)
        if found != {pod.ip}:
            wrong_at = deps.now()
            if wrong_at - began > WAIT_TIMEOUT_SECONDS:
                raise CannotStart(f"{host} resolves to {', '.join(sorted(found)) or 'nothing'}, not {pod.ip}")
        deps.sleep(0.1)


def _wait_for_failure_handling(pod: Pod, deps: Dependencies) -> bool:
    _say("Waiting for the other data nodes to deal with this one's departure")
    deadline = deps.now() + FAILURE_HANDLING_SECONDS
    while (status := deps.restart_status(pod.node_ids[0])) not in (None, FAILURE_HANDLED):
        if deps.now() > deadline:
            break
        deps.sleep(0.5)
    return status == FAILURE_HANDLED


def _wait_for_ids(pod: Pod, deps: Dependencies, type: WireNodeType) -> None:
    for id in pod.node_ids:
        _retry(deps, f"node id {id} to be free", partial(deps.reserve, id, type))
    # Let our own one-second reservation expire, or it would keep the node out.
    deps.sleep(1)


def _retry(deps: Dependencies, what: str, attempt: Callable[[], T]) -> T:
    deadline = deps.now() + WAIT_TIMEOUT_SECONDS
    reported = ""

    def report(state: RetryCallState) -> None:
        nonlocal reported
        if state.outcome and (problem := str(state.outcome.exception())) != reported:
            reported = problem
            _say(f"Waiting for {what}: {problem}")

    retrying = Retrying(
        retry=retry_if_exception_type(ManagementError),
        wait=wait_fixed(0.25),
        stop=lambda state: deps.now() > deadline,
        before_sleep=report,
        sleep=deps.sleep,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except ManagementError as error:
        raise CannotStart(f"waited {WAIT_TIMEOUT_SECONDS} s for {what}: {error}") from None


def _say(text: str) -> None:
    print(text, flush=True)


def _terminate(*_: object) -> NoReturn:
    sys.exit(143)


def main() -> None:
    # Process 1 ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, _terminate)
    try:
        pod = Pod.from_environment(os.environ)
        initialize(pod, Dependencies(pod, os.environ.get("NDB_OPERATOR_PASSWORD", "")), NODE_ID_FILE)
    except (CannotStart, OSError) as error:
        sys.exit(f"ndb-pod-initializer: {error}")
    _say(f"Ready to start as node {','.join(map(str, pod.node_ids))}")
