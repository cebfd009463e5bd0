"""How much memory each node needs.

A data node touches all of its memory when it starts, so its size follows from its `config`. The sizes of
records were measured on NDB 9.7.2, by changing one parameter at a time.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from controller.kube.quantity import QuantityError, parse_quantity
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import Spec
from controller.ndb.config import optionfile, threads
from controller.ndb.config.parameter_values import BadValue
from controller.ndb.config.parameters import Values

MIB = 1 << 20

# The pod also holds a shell, and at times an ndb_mgm for each management server.
_SCRIPTS = 24 * MIB
# The initializer runs under the same memory limit as the node that it prepares.
_INITIALIZER = 64 * MIB
_MANAGEMENT_SERVER = 16 * MIB
# An idle server, with the part of the default buffer pool that it uses.
_SQL_SERVER = 240 * MIB
_PERFORMANCE_SCHEMA = 256 * MIB
_DEFAULT_BUFFER_POOL = 128 * MIB

_PAGE = 32 << 10
_SIZE = re.compile(r"([0-9]{1,20})([kmgtpe]?)", re.IGNORECASE | re.ASCII)


def data_node_memory(spec: Spec, kept_slots: int = 0) -> int:
    """The bytes to request for a data node: what it needs and some headroom, but never above its limit."""
    needed = least(spec, NodeType.DATA, kept_slots)
    # For what the estimate misses, and for the kernel's page tables.
    request = -(-(needed + 16 * MIB + needed // 25) // MIB) * MIB
    return min(request, limit(spec, NodeType.DATA) or request)


def limit(spec: Spec, node_type: NodeType) -> int:
    """The memory limit in bytes, or 0 if it is unset or unreadable."""
    try:
        return int(parse_quantity(spec.section(node_type).ndb_pod_spec.resources.limits.get("memory", 0)))
    except QuantityError:
        return 0


def least(spec: Spec, node_type: NodeType, kept_slots: int = 0) -> int:
    """The lowest memory limit that a pod can run with. `kept_slots` are the SQL slots of the cluster's plan."""
    if node_type is NodeType.MANAGEMENT:
        return _management_node(Values("ndb_mgmd", spec.management_node.config))
    if node_type is NodeType.SQL:
        return _sql_server(spec.mysql_node.my_cnf)
    return _DataNode(spec, kept_slots).resident() + _SCRIPTS


def _management_node(values: Values) -> int:
    # A management server touches only the first 4 KiB of each page of its send buffers.
    buffers = (values.number("TotalSendBufferMemory") + values.number("ExtraSendBufferMemory")) // 8
    return max(_INITIALIZER, _MANAGEMENT_SERVER + buffers + _SCRIPTS)


def _sql_server(my_cnf: str) -> int:
    settings = {}
    with suppress(optionfile.OptionFileError):
        settings = {setting.name: setting for setting in optionfile.parse(my_cnf).settings}
    schema, pool = settings.get("performance-schema"), settings.get("innodb-buffer-pool-size")
    # A performance schema that the user has sized may be of any size, so it is not counted.
    is_sized = any(re.fullmatch("performance-schema-(max-.*|.*-size)", name) for name in settings)
    is_counted = not is_sized and (schema is None or not schema.is_off)
    larger_pool = max(0, parse_size(pool.value or "") - _DEFAULT_BUFFER_POOL) if pool else 0
    return _SQL_SERVER + is_counted * _PERFORMANCE_SCHEMA + larger_pool


def parse_size(text: str) -> int:
    match = _SIZE.match(text)
    return int(match[1]) << 10 * " kmgtpe".index(match[2].lower() or " ") if match else 0


class _DataNode:
    def __init__(self, spec: Spec, kept_slots: int) -> None:
        self.values = Values("ndbd", spec.data_node.config)
        self.number = self.values.number
        self.nodes, self.copies = spec.count(NodeType.DATA), spec.redundancy_level
        sql = spec.sql_slots(kept=kept_slots) * spec.mysql_node.connection_pool_size
        # The probes' slot takes the place of the node itself.
        self.peers = self.nodes + spec.count(NodeType.MANAGEMENT) + sql + spec.free_api_slots
        try:
            counts = threads.counts(self.values)
        except BadValue:
            counts = Counter(main=1, rep=1, ldm=1, recv=1)
        # With no threads of their own, ldm and tc each still run once, inside another thread.
        self.ldm, self.tc = max(1, counts["ldm"]), max(1, counts["tc"])
        self.readers = counts["query"] + counts["recover"]
        self.threads = self.readers + sum(counts[kind] for kind in ("main", "rep", "ldm", "tc", "recv"))

    def resident(self) -> int:
        program = 128 * MIB + 34 * MIB * (self.ldm + self.readers) + 9 * MIB * (self.tc - 1)
        return program + self._pools() + self._signal_buffers() + self._transactions() + self._dictionary()

    def _pools(self) -> int:
        number = self.number
        whole = sum(map(number, ("DataMemory", "IndexMemory", "SharedGlobalMemory", "LongMessageBuffer")))
        redo = (number("RedoBuffer") + 3 * MIB // 2) * number("NoOfFragmentLogParts")
        pages = number("DiskPageBufferMemory") // _PAGE * (_PAGE + 120 * number("DiskPageBufferEntries"))
        checkpoints = (number("BackupLogBufferSize") + 4 * MIB) * (self.ldm + self.readers)
        files = (number("InitialNoOfOpenFiles") + number("DiskIOThreadPool")) * 40_000
        return whole + redo + pages + checkpoints + files + self._undo_buffer()

    def _undo_buffer(self) -> int:
        group = self.values.text("InitialLogfileGroup").lower()
        _, is_sized, size = group.partition("undo_buffer_size=")
        return parse_size(size) if is_sized else 64 * MIB * bool(group)

    def _signal_buffers(self) -> int:
        # A queue of 1 MiB for most pairs of threads, and at most 32 for each thread.
        queues = 32 * MIB if self.threads > 32 else self.threads * MIB * 4 // 5
        send = self.number("TotalSendBufferMemory") or 2 * MIB * self.peers
        send = max(send + self.number("ExtraSendBufferMemory"), 16 * MIB + self.peers * MIB // 4)
        return send + self.threads * (queues + 4 * MIB)

    def _transactions(self) -> int:
        number = self.number
        scans = number("MaxNoOfLocalScans")
        scanned_rows = scans * number("BatchSizePerLocalScan")
        if not scans:
            scans = min(100_000, self.tc * self.ldm * self.nodes * number("MaxNoOfConcurrentScans"))
            scanned_rows = min(1_000_000, scans * number("BatchSizePerLocalScan"))
        operations = number("MaxNoOfConcurrentOperations")
        local_operations = number("MaxNoOfLocalOperations") or operations * 11 // 10
        # One coordinator can take over all operations of a node that fails.
        takeover = 304 * operations
        wanted = number("TransactionMemory") or (
            takeover
            + self.tc * self._coordinator(lambda most, _: number(most))
            + 1100 * local_operations
            + 1460 * scans
            + 272 * scanned_rows
            + 3 * MIB * (self.ldm + self.readers) // 2
        )
        reserved = (
            takeover
            + self._coordinator(lambda most, part: number(part) or number(most) // 4)
            + 1100 * (number("ReservedConcurrentOperations") or operations // 4)
            + 2600 * (number("ReservedLocalScans") or scans // 4)
            + 6 * MIB * (self.tc + self.ldm)
        )
        return max(wanted, reserved)

    @staticmethod
    def _coordinator(count: Callable[[str, str], int]) -> int:
        """The bytes of one transaction coordinator. `count` gets the names of a MaxNoOf and a Reserved parameter."""
        sizes = {
            "ConcurrentOperations": 304,
            "ConcurrentTransactions": 2220,
            "ConcurrentIndexOperations": 330,
            "FiredTriggers": 145,
        }
        records = sum(size * count(f"MaxNoOf{kind}", f"Reserved{kind}") for kind, size in sizes.items())
        return records + count("TransactionBufferMemory", "ReservedTransactionBufferMemory") * 12 // 5

    def _dictionary(self) -> int:
        number = self.number
        tables = sum(number(f"MaxNoOf{kind}") for kind in ("Tables", "OrderedIndexes", "UniqueHashIndexes"))
        table = 15_600 + self.ldm * (700 + self.copies * (7000 + 182 * self.nodes)) + 1000 * self.readers
        attributes, strings = number("MaxNoOfAttributes"), number("StringMemory") or 25
        if strings <= 100:
            # A percentage of what the longest names and default values would take, which NDB sums in 32 bits.
            strings = min(1 << 32, 6300 * tables + 30_200 * attributes) * strings // 100
        return (
            tables * table
            + attributes * (175 + 100 * self.ldm)
            + strings * 13 // 10
            + number("MaxNoOfTriggers") * (270 + 100 * (self.ldm + self.readers))
            + number("MaxNoOfSubscriptions") * 160
            + (number("MaxNoOfSubscribers") + number("MaxNoOfConcurrentSubOperations")) * 32
            + number("MaxBufferedEpochs") * 50
        )
