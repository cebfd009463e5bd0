"""The management port, over real connections to pods."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from controller.kube.pods import PodAccess, PodAddress
from controller.ndb.api.names import MANAGEMENT_PORT
from controller.ndb.clients.mgm import commands
from controller.ndb.clients.mgm.port import (
    ClusterStatus,
    Management,
    ManagementError,
    ManagementUnreachable,
    RunningConfig,
)
from controller.ndb.clients.mgm.wire import Session
from controller.ndb.clients.secure import Credentials, ManagementAddress, to_management_server


class ManagementClient(Management):
    """The real client. `timeout` limits connecting, and then a query; `change_timeout` limits a change."""

    def __init__(
        self,
        pods: PodAccess,
        *,
        timeout: float = 5,
        change_timeout: float = 60,
        handshake: Callable[[socket.socket, Credentials], socket.socket] = to_management_server,
    ) -> None:
        self._handshake = handshake
        self._pods = pods
        self._timeout = timeout
        self._change_timeout = change_timeout

    def status(self, pod: PodAddress) -> ClusterStatus:
        with self._session(pod, self._timeout) as session:
            return commands.get_status(session)

    def config(self, pod: PodAddress, from_node: int = 0) -> RunningConfig:
        with self._session(pod, self._timeout) as session:
            return commands.get_config(session, from_node).summary()

    def create_node_group(self, pod: PodAddress, nodes: tuple[int, ...]) -> int:
        with self._session(pod, self._change_timeout) as session:
            return commands.create_node_group(session, nodes)

    def stop_node(self, pod: PodAddress, node: int, *, force: bool = False) -> None:
        with self._session(pod, self._change_timeout) as session:
            commands.stop_node(session, node, force=force)

    def stop_all(self, pod: PodAddress) -> None:
        with self._session(pod, self._change_timeout) as session:
            commands.stop_all(session)

    @contextmanager
    def _session(self, pod: PodAddress, seconds: float) -> Iterator[Session]:
        try:
            connection = self._pods.connect(pod, MANAGEMENT_PORT, self._timeout)
        except OSError as error:
            raise ManagementUnreachable(f"management server {pod.name}: cannot connect ({error})") from error
        with closing(Session(connection, seconds)) as session:
            try:
                if isinstance(pod, ManagementAddress):
                    session.start_tls(lambda plain: self._handshake(plain, pod.credentials))
                yield session
            except ManagementError as error:
                error.args = (f"management server {pod.name}: {error}",)
                raise
