"""What each ready management server said in one sync."""

from collections.abc import Mapping
from dataclasses import dataclass

from controller.ndb.clients.mgm.port import ClusterStatus, ManagementError, ManagementUnreachable

#: The states of a data node that others may be relying on.
SERVING = ("STARTED", "SHUTTING_DOWN")


@dataclass(frozen=True)
class Reports:
    """Servers go by their pods' names."""

    answers: Mapping[str, ClusterStatus]
    errors: Mapping[str, ManagementError]

    def best_informed(self) -> str:
        """A server can miss a node that is well, but does not go on reporting one that is down."""
        if not self.answers and not self.errors:
            raise ManagementUnreachable("no management node is ready")
        if not self.answers:
            failures = "; ".join(sorted(map(str, self.errors.values())))
            raise ManagementUnreachable(f"no management server answers: {failures}")
        return max(self.answers, key=lambda name: sum(node.started for node in self.answers[name].data_nodes))

    def states(self, node_id: int) -> dict[str, str]:
        """By server. One whose configuration lacks the node has no opinion."""
        return {name: node.status for name, status in self.answers.items() if (node := status.node(node_id))}

    def is_serving(self, node_id: int) -> bool:
        return any(state in SERVING for state in self.states(node_id).values())
