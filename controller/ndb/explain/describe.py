"""The nodes by node group, for `kubestage status`. It reads only what is stored."""

from collections.abc import Mapping

from controller.kube.quantity import format_quantity
from controller.ndb.actions.tls_status import TLS_REQUIRED
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import DataMemory, NodeHealth
from controller.ndb.context import NdbContext
from controller.ndb.decide import restarts
from controller.ndb.plan.stored import Plan
from controller.ndb.stages import database_metrics, status
from controller.ndb.state.observed import Pod
from controller.runtime import Table
from controller.runtime.explain import ready_of

_COLUMNS = ("Group", "Node", "Pod", "State", "Host", "Note")


def describe(ctx: NdbContext) -> list[Table]:
    if not ctx.has_plan:
        return []
    plan = ctx.plan
    reported = {node.pod: node for node in status.reported_nodes(ctx)}
    tables = []
    for node_type, nodes in ctx.observed.items():
        rows, ready = [], 0
        for ordinal in range(plan.spec.count(node_type)):
            name, pod = ctx.names.pod(node_type, ordinal), nodes.pod(ordinal)
            node = reported.get(name)
            node_id = str(plan.spec.node_id(node_type, ordinal))
            host = pod.host if pod else ""
            ready += bool(pod and pod.ready and not pod.deleting)
            group = _group(ctx, ordinal, reported) if node_type is NodeType.DATA else ""
            rows.append((group, node_id, name, _state(pod, node), host, _note(plan, pod)))
        shortfall = ready_of(ready, len(rows), node_type.plural)
        title = node_type.plural[0].upper() + node_type.plural[1:]
        if node_type is NodeType.DATA:
            rows.sort(key=lambda row: (len(row[0]), row[0]))
            memory = database_metrics.reported_memory(ctx)
            with_memory = tuple((*row[:4], _memory(memory.get(row[2])), *row[4:]) for row in rows)
            tables.append(Table(title, (*_COLUMNS[:4], "Memory", *_COLUMNS[4:]), with_memory, shortfall))
        else:
            tables.append(Table(title, _COLUMNS[1:], tuple(row[1:] for row in rows), shortfall))
    if (tls := ctx.condition(TLS_REQUIRED)) and tls["status"] == "False":
        tables.append(Table("TLS between the nodes", ("State", "Note"), ((tls["reason"], tls["message"]),)))
    return tables


def _group(ctx: NdbContext, ordinal: int, reported: Mapping[str, NodeHealth]) -> str:
    """A data node's group as last reported. A node that is down reports none, so its partners' group is used."""
    size = ctx.plan.spec.redundancy_level
    first = ordinal - ordinal % size
    for other in (ordinal, *range(first, first + size)):
        node = reported.get(ctx.names.pod(NodeType.DATA, other))
        if node and node.node_group is not None:
            return str(node.node_group)
        if node and node.state == "STARTED":
            return "none"
    return "unknown"


def _state(pod: Pod | None, node: NodeHealth | None) -> str:
    if pod is None or pod.deleting:
        return "no pod" if pod is None else "stopping"
    if not pod.ready:
        return "not ready"
    return node.state.lower().replace("_", " ") if node else "ready"


def _memory(memory: DataMemory | None) -> str:
    return f"{memory.used_percent}% of {format_quantity(memory.size_bytes, binary=True)}" if memory else ""


def _note(plan: Plan, pod: Pod | None) -> str:
    if pod is None or pod.deleting:
        return ""
    if pod.failures:
        return pod.failures[0]
    initial = restarts.needs_initial(plan, pod)
    if fields := restarts.reasons(plan, pod):
        return f"to restart{' with --initial' if initial else ''}: {', '.join(fields)}"
    return "initial restart under way" if initial else ""
