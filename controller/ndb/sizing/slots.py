"""How many node ids config.ini sets aside for SQL servers."""

from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import HIGHEST_NODE_ID, PROBE_NODE_ID, Spec

# Slots beyond the servers that run, so that ordinary scaling leaves config.ini alone.
SPARE_SQL_SLOTS = 2


def sql_slots(spec: Spec, *, kept: int) -> int:
    """How many servers config.ini has slots for, given the `kept` slots of the plan before."""
    if spec.mysql_node.max_node_count:
        return spec.mysql_node.max_node_count
    servers = spec.count(NodeType.SQL)
    ids = HIGHEST_NODE_ID - PROBE_NODE_ID - spec.free_api_slots
    fitting = ids // spec.mysql_node.connection_pool_size
    return max(servers, min(fitting, kept if kept >= servers else servers + SPARE_SQL_SLOTS))
