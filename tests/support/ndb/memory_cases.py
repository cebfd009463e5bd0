"""Very different data nodes, each with the MiB that a real ndbmtd 9.7.2 held once it had started."""

from controller.ndb.api.spec import DataNode, MysqlNode, Spec

SMALL = {
    "DataMemory": "32M",
    "SharedGlobalMemory": "20M",
    "DiskPageBufferMemory": "4M",
    "RedoBuffer": "8M",
    "LongMessageBuffer": "8M",
    "BackupLogBufferSize": "4M",
    "MaxNoOfConcurrentOperations": 4096,
    "NoOfFragmentLogFiles": 4,
}
LARGE = {"DataMemory": "2G", "TransactionMemory": "512M", "DiskPageBufferMemory": "256M", "RedoBuffer": "64M"}
BUSY = {
    "MaxNoOfExecutionThreads": 12,
    "MaxNoOfTables": 2000,
    "MaxNoOfOrderedIndexes": 1000,
    "MaxNoOfAttributes": 50_000,
    "MaxNoOfConcurrentOperations": 200_000,
    "MaxNoOfConcurrentTransactions": 16_384,
}
AUTOMATIC = {"AutomaticThreadConfig": True, "NumCPUs": 12, "TotalSendBufferMemory": "64M"}


def spec(config, nodes=2, **fields):
    return Spec(data_node=DataNode(node_count=nodes, config=config), **fields)


CASES = {
    "defaults": (spec({}), 838),
    "small": (spec(SMALL), 388),
    "large pools": (spec(LARGE), 3518),
    "many threads, tables, operations and slots": (
        spec(BUSY, free_api_slots=40, mysql_node=MysqlNode(node_count=8, connection_pool_size=4)),
        2463,
    ),
    "automatic threads and three copies": (spec(AUTOMATIC, nodes=3, redundancy_level=3), 1521),
}
