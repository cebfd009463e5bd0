"""The database's own metrics, and the data memory in the status."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import msgspec

from controller.ndb.actions import usage
from controller.ndb.actions.usage import Usage
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import PROBE_NODE_ID, DataMemory, NodeHealth
from controller.ndb.clients.sql.port import Fill
from controller.ndb.context import NdbContext
from controller.runtime import Sample

HELP = {
    "node_state": "1 for each node, with the state that a management node reports.",
    "usage_readable": "1 if a SQL server has lately told the data nodes' memory and redo use.",
    "data_memory_used_bytes": "DataMemory that rows and indexes take.",
    "data_memory_free_bytes": "DataMemory that is left.",
    "redo_log_used_bytes": "Used space in the fullest part of the redo log.",
    "redo_log_size_bytes": "Size of that part.",
    "redo_buffer_used_bytes": "Used space in the fullest redo buffer.",
    "redo_buffer_size_bytes": "Size of that buffer.",
    "sql_connections": "Clients that are connected to a SQL server.",
    "sql_max_connections": "The server's max_connections.",
    "api_slots_used": "Slots that SQL servers and NDB API programs are connected through.",
    "api_slots": "All slots for them.",
}
# The status follows the memory in steps of this many percent, so that ordinary traffic writes nothing to Kubernetes.
_STATUS_STEP = 3


def report(ctx: NdbContext, nodes: Sequence[NodeHealth]) -> None:
    spec, found = ctx.plan.spec, usage.latest(ctx)
    ordinals = range(spec.count(NodeType.DATA))
    pods = {
        spec.node_id(NodeType.DATA, ordinal): ctx.names.pod(NodeType.DATA, ordinal) for ordinal in ordinals
    }
    _report_memory(ctx, found, pods)
    if ctx.was_up:
        ctx.export(partial(_samples, nodes, found, pods, _slots(ctx)))


def reported_memory(ctx: NdbContext) -> dict[str, DataMemory]:
    """By pod, the data memory in the stored status."""
    entries = msgspec.convert(ctx.status.get("dataMemory") or (), tuple[DataMemory, ...])
    return {entry.pod: entry for entry in entries}


def _report_memory(ctx: NdbContext, found: Usage, pods: Mapping[int, str]) -> None:
    """A node that is down keeps its last figure."""
    shown = reported_memory(ctx)
    for node in (node for node in found.data_nodes if node.id in pods):
        memory = node.data_memory
        new = DataMemory(pods[node.id], round(100 * memory.used / memory.total), memory.total)
        old = shown.get(new.pod)
        if (
            not old
            or old.size_bytes != new.size_bytes
            or abs(new.used_percent - old.used_percent) >= _STATUS_STEP
        ):
            shown[new.pod] = new
    if shown:
        ctx.status["dataMemory"] = msgspec.to_builtins([shown[pod] for pod in pods.values() if pod in shown])


def _slots(ctx: NdbContext) -> Fill | None:
    if not ctx.reports.answers:
        return None
    slots = [node for node in ctx.management_answer()[1].api_nodes if node.id != PROBE_NODE_ID]
    return Fill(sum(node.connected for node in slots), len(slots))


def _samples(
    nodes: Sequence[NodeHealth], found: Usage, pods: Mapping[int, str], slots: Fill | None
) -> Iterator[Sample]:
    # Prometheus gives each series the label `pod` of the operator, hence `ndb_pod`.
    for health in nodes:
        yield _sample("node_state", 1, ndb_pod=health.pod, node_id=str(health.id), state=health.state)
    yield _sample("usage_readable", bool(found.data_nodes))
    for node in (node for node in found.data_nodes if node.id in pods):
        values = {
            "data_memory_used_bytes": node.data_memory.used,
            "data_memory_free_bytes": node.data_memory.total - node.data_memory.used,
            "redo_log_used_bytes": node.redo_log.used,
            "redo_log_size_bytes": node.redo_log.total,
            "redo_buffer_used_bytes": node.redo_buffer.used,
            "redo_buffer_size_bytes": node.redo_buffer.total,
        }
        yield from (_sample(name, value, ndb_pod=pods[node.id]) for name, value in values.items())
    for pod, connections in found.connections.items():
        yield _sample("sql_connections", connections.used, ndb_pod=pod)
        yield _sample("sql_max_connections", connections.total, ndb_pod=pod)
    if slots:
        yield _sample("api_slots_used", slots.used)
        yield _sample("api_slots", slots.total)


def _sample(name: str, value: float, **labels: str) -> Sample:
    return Sample(f"kubestage_ndb_{name}", HELP[name], value, labels)
