"""Which data nodes hold the same data, according to a management server's report."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import ClusterStatus
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Nodes


@dataclass(frozen=True)
class NodeGroups:
    """The node groups in one report. Data nodes are identified by their pods' ordinals."""

    plan: Plan
    nodes: Nodes
    status: ClusterStatus

    def id(self, ordinal: int) -> int:
        return self.plan.spec.node_id(NodeType.DATA, ordinal)

    def state(self, ordinal: int) -> str:
        node = self.status.node(self.id(ordinal))
        return node.status if node else "NO_CONTACT"

    def is_started(self, ordinal: int) -> bool:
        return self.state(ordinal) == "STARTED"

    def is_up(self, ordinal: int) -> bool:
        """Whether the pod is ready and its node is started. Either source can lag, so both must agree."""
        pod = self.nodes.pod(ordinal)
        return pod is not None and pod.ready and self.is_started(ordinal)

    @cached_property
    def members(self) -> dict[int, list[int]]:
        """The started nodes of each group. A node that is down reports no group."""
        groups = defaultdict(list)
        for ordinal in range(self.plan.spec.count(NodeType.DATA)):
            node = self.status.node(self.id(ordinal))
            if node and node.started and node.group is not None:
                groups[node.group].append(ordinal)
        return dict(sorted(groups.items()))

    @property
    def ungrouped(self) -> list[int]:
        """The nodes that are started and in no group."""
        grouped = {ordinal for group in self.members.values() for ordinal in group}
        everyone = range(self.plan.spec.count(NodeType.DATA))
        return [ordinal for ordinal in everyone if self.is_started(ordinal) and ordinal not in grouped]

    @property
    def each_has_a_node_up(self) -> bool:
        up = [group for group in self.members.values() if any(map(self.is_up, group))]
        return len(up) >= self.plan.committed // self.plan.spec.redundancy_level

    def partners(self, ordinal: int) -> list[int]:
        """The nodes that are up and hold this node's data. If it holds none, all grouped nodes that are up."""
        return [other for other in self._group_of(ordinal) if other != ordinal and self.is_up(other)]

    def _group_of(self, ordinal: int) -> list[int]:
        groups = list(self.members.values())
        for group in groups:
            if ordinal in group:
                return group
        copies = self.plan.spec.redundancy_level
        if len(groups) < self.plan.members // copies:
            return []  # A whole group is gone, so the others are about to stop, whatever is reported.
        if ordinal >= self.plan.committed or ordinal in self.ungrouped:
            return [member for group in groups for member in group]
        short = [group for group in groups if len(group) < copies]
        if not short and ordinal >= self.plan.members:
            return [member for group in groups for member in group]  # Its group was never created.
        if len(short) == 1:
            return short[0]
        # With nodes down in several groups, go by the ordinals: groups are made from consecutive nodes.
        return next((group for group in short if group[0] // copies == ordinal // copies), [])
