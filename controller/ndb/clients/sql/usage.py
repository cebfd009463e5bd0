"""Reads how full the data nodes and one SQL server are."""

from controller.ndb.clients.sql.connection import SqlSession
from controller.ndb.clients.sql.port import Fill, NodeUsage

_DATA_MEMORY = "SELECT node_id, used, total FROM ndbinfo.memoryusage WHERE memory_type = 'Data memory'"
# Both have a row for each part of the redo log. Their `log_type` is a literal of the view, in a collation of its own,
# which MySQL refuses to compare with a text in the connection's.
_REDO_LOG = "SELECT node_id, used, total FROM ndbinfo.logspaces WHERE log_type = _binary'REDO'"
_REDO_BUFFER = "SELECT node_id, used, total FROM ndbinfo.logbuffers WHERE log_type = _binary'REDO'"


def of_data_nodes(server: SqlSession) -> tuple[NodeUsage, ...]:
    memory, log, buffer = (
        _fullest(server, statement) for statement in (_DATA_MEMORY, _REDO_LOG, _REDO_BUFFER)
    )
    # A node may start or stop between the statements.
    ids = sorted(memory.keys() & log.keys() & buffer.keys())
    return tuple(NodeUsage(id, memory[id], log[id], buffer[id]) for id in ids)


def connections(server: SqlSession) -> Fill:
    # Unlike performance_schema's tables, SHOW works on a server that has turned it off.
    ((_, connected),) = server.run("SHOW GLOBAL STATUS LIKE 'Threads_connected'")
    ((most,),) = server.run("SELECT @@GLOBAL.max_connections")
    return Fill(int(connected), int(most))


def _fullest(server: SqlSession, statement: str) -> dict[int, Fill]:
    """By node id, the row that is nearest to full, since one full part is enough to refuse writes."""
    rows = [(int(id), Fill(int(used), int(total))) for id, used, total in server.run(statement) if total]
    return dict(sorted(rows, key=lambda row: row[1].used / row[1].total))
