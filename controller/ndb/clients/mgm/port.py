"""What the controller asks of a management server."""

from abc import abstractmethod
from typing import Literal

import msgspec

from controller.kube.pods import PodAddress
from controller.runtime import Port, PortError, effect, query

NO_GROUP = 65536
"""The node group that a configuration gives to a data node that is yet to join one."""

WireNodeType = Literal["NDB", "MGM", "API"]


class ManagementError(PortError):
    """A management server could not be reached, or refused the request."""


class ManagementUnreachable(ManagementError):
    """The connection was refused, closed early or stayed silent."""


class ManagementSilent(ManagementUnreachable):
    """The connection was accepted, and no complete reply came in time."""


class ManagementProtocolError(ManagementError):
    """The reply was not the management protocol, or was too large."""


class ManagementUntrusted(ManagementError):
    """The TLS handshake failed, as it does when the server's certificate has expired."""


class ManagementRefused(ManagementError):
    """The server understood the request and turned it down."""

    #: NDB's error number, or 0 if the reply had none.
    code: int = 0


class NodeStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    """One node as one management server saw it a moment ago."""

    id: int
    type: WireNodeType
    status: str
    # None unless the node runs in a group: servers report group 0 for every node that is down or starting.
    group: int | None = None
    start_phase: int = 0
    version: str = ""
    # Set only for a connected API node.
    address: str = ""

    @property
    def started(self) -> bool:
        return self.status == "STARTED"

    @property
    def connected(self) -> bool:
        return self.status == "CONNECTED"


class ClusterStatus(msgspec.Struct, frozen=True):
    """Every node in the configuration of the server that was asked, by rising id."""

    nodes: tuple[NodeStatus, ...]

    def node(self, id: int) -> NodeStatus | None:
        return next((node for node in self.nodes if node.id == id), None)

    @property
    def data_nodes(self) -> tuple[NodeStatus, ...]:
        return tuple(node for node in self.nodes if node.type == "NDB")

    @property
    def api_nodes(self) -> tuple[NodeStatus, ...]:
        return tuple(node for node in self.nodes if node.type == "API")


class RunningConfig(msgspec.Struct, frozen=True):
    """The configuration that a node was started with."""

    generation: int
    name: str
    # By data node id. A node that joined a group online keeps NO_GROUP here until the file is rewritten.
    node_groups: dict[int, int]


class Management(Port):
    """The port to management servers. Each call has its own connection and time limit, and raises ManagementError."""

    @query
    @abstractmethod
    def status(self, pod: PodAddress) -> ClusterStatus: ...

    @query
    @abstractmethod
    def config(self, pod: PodAddress, from_node: int = 0) -> RunningConfig:
        """The server's own configuration, or the one that the started data node `from_node` runs with."""

    @effect
    @abstractmethod
    def create_node_group(self, pod: PodAddress, nodes: tuple[int, ...]) -> int:
        """Creates a node group and returns its number.

        "Already in nodegroup" is also the refusal for nodes that never started, so only `status` can tell
        whether an earlier attempt succeeded.
        """

    @effect
    @abstractmethod
    def stop_node(self, pod: PodAddress, node: int, *, force: bool = False) -> None:
        """Stops a data node. Returns once it has finished its transactions and exited, which takes 7 to 15 seconds.

        It is refused while any node starts, or for the last node of a group. With `force` a starting node stops
        at once, and the last node shuts the cluster down in order; only the master still refuses during a start.
        """

    @effect
    @abstractmethod
    def stop_all(self, pod: PodAddress) -> None:
        """Stops all data nodes. Returns once they have exited, with every commit on disk."""
