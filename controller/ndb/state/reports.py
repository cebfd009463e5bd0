"""What each ready management server said in one sync."""

from collections.abc import Mapping
from dataclasses import dataclass

from controller.ndb.clients.mgm.port import ClusterStatus, ManagementError, ManagementUnreachable

#: The states of a data node that others may be relying on.
SERVING = ("STARTED", "SHUTTING_DOWN")


@dataclass(frozen=True)
class Reports:
    """The management servers' answers and errors, by pod name."""

    answers: Mapping[str, ClusterStatus]
    errors: Mapping[str, ManagementError]

    def best_informed(self) -> str:
        """The server that sees the most started nodes. A server may miss a live node, but soon drops a dead one."""
        if not self.answers and not self.errors:
            raise ManagementUnreachable("no management node is ready")
        if not self.answers:
            failures = "; ".join(sorted(map(str, self.errors.values())))
            raise ManagementUnreachable(f"no management server answers: {failures}")
        return max(self.answers, key=lambda name: sum(node.started for node in self.answers[name].data_nodes))

    def states(self, node_id: int) -> dict[str, str]:
        """A node's state according to each server, leaving out servers whose configuration lacks the node."""
        return {name: node.status for name, status in self.answers.items() if (node := status.node(node_id))}

    def is_serving(self, node_id: int) -> bool:
        return any(state in SERVING for state in self.states(node_id).values())
