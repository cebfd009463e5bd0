"""How much memory a data node needs."""

from controller.ndb.parameter_values import BadValue, number
from controller.ndb.parameters import PARAMETERS, meaning
from controller.ndb.spec import Spec


def data_node_memory(spec: Spec) -> int:
    """The bytes to request for a data node. The sum is the Go operator's, so that adopted pods still fit."""
    values = meaning("ndbd", spec.data_node.config)

    def size(name: str) -> int:
        try:
            return number(values[name])
        except (KeyError, BadValue):
            return int(PARAMETERS["ndbd"][name.lower()].default or 0)

    pools = ["DataMemory", "IndexMemory", "SharedGlobalMemory", "DiskPageBufferMemory"]
    buffers = ["LongMessageBuffer", "TransactionBufferMemory"]
    objects = ["Tables", "Attributes", "OrderedIndexes", "UniqueHashIndexes", "ConcurrentOperations"]
    transactions = size("TransactionMemory") or size("DataMemory") // 10
    redo = (size("RedoBuffer") + 1) * size("NoOfFragmentLogParts")
    program = 12_746_520
    counted = pools + buffers + [f"MaxNoOf{each}" for each in objects]
    return sum(map(size, counted)) + transactions + redo + program
