"""The rows of ndbinfo's tables about memory and the redo log. The simulated redo log is always empty."""

from controller.sandbox.ndb.model.cluster import Cluster

Row = dict[str, int | str]


def ndbinfo_rows(cluster: Cluster) -> dict[str, list[Row]]:
    """By table. Only the nodes that serve have rows."""
    tables: dict[str, list[Row]] = {"memoryusage": [], "logspaces": [], "logbuffers": []}
    for node_id, node in cluster.serving().items():
        assert node.config
        assert cluster.database
        values = node.config.nodes[node_id].values
        used = cluster.database.used_memory if node_id in cluster.database.groups else 0
        memory: Row = {"memory_type": "Data memory", "used": used, "total": int(values["DataMemory"])}
        tables["memoryusage"].append({"node_id": node_id, **memory})
        log_size = int(values["NoOfFragmentLogFiles"]) * int(values["FragmentLogFileSize"])
        for part in range(int(values["NoOfFragmentLogParts"])):
            row: Row = {"node_id": node_id, "log_type": "REDO", "log_part": part, "used": 0}
            tables["logspaces"].append(row | {"total": log_size})
            tables["logbuffers"].append(row | {"total": int(values["RedoBuffer"])})
    return tables
