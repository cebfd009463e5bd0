"""The packed configuration that `get config_v2` returns: big-endian 32-bit words, closed by their XOR."""

import struct
from dataclasses import dataclass
from functools import reduce
from operator import xor

from controller.ndb.clients.mgm.port import ManagementProtocolError, RunningConfig

MAGIC = b"NDBCONF2"
MAX_NODES = 255
# Some hundred parameters exist; the limit keeps a section's dictionary small whatever its length claims.
MAX_ENTRIES = 1024
MAX_DEFAULT_SECTIONS = 16

DATA_NODE, API_NODE, MANAGEMENT_NODE, SYSTEM = 1, 2, 3, 6
_WORD, _STRING, _TWO_WORDS = 1, 2, 4
_GENERATION, _NAME = 2, 3
_NODE_ID, _NODE_GROUP = 3, 185

Values = dict[int, int | str]


@dataclass(frozen=True)
class Section:
    type: int
    values: Values


@dataclass(frozen=True)
class PackedConfig:
    """A decoded configuration, with values by parameter id. Each node's values include its type's defaults."""

    system: Values
    nodes: dict[int, Section]

    def summary(self) -> RunningConfig:
        return RunningConfig(
            generation=_number(self.system, _GENERATION, "generation"),
            name=str(self.system.get(_NAME, "")),
            node_groups={
                id: _number(node.values, _NODE_GROUP, "node group")
                for id, node in self.nodes.items()
                if node.type == DATA_NODE
            },
        )


def unpack(packed: bytes) -> PackedConfig:
    """Reads the system and node sections; the connections that follow them are of no use here."""
    _check_envelope(packed)
    reader = _Reader(packed[len(MAGIC) : -4])
    words, version, default_count, data, api, management, _connections = (reader.word() for _ in range(7))
    if version != 2 or words * 4 != len(packed):
        raise _malformed(f"its header says version {version} and {words * 4} bytes, but it has {len(packed)}")
    if default_count > MAX_DEFAULT_SECTIONS or data + api + management > MAX_NODES:
        raise _malformed("its header counts more sections than a cluster can have")

    defaults = {section.type: section.values for section in (reader.section() for _ in range(default_count))}
    system = reader.section()
    if system.type != SYSTEM:
        raise _malformed("the system section is missing")
    nodes = {}
    for _ in range(data + api + management):
        section = reader.section()
        values = defaults.get(section.type, {}) | section.values
        id = _number(values, _NODE_ID, "node id")
        if id in nodes or section.type not in (DATA_NODE, API_NODE, MANAGEMENT_NODE):
            raise _malformed(f"node {id} is repeated or of no known type")
        nodes[id] = Section(section.type, values)
    return PackedConfig(system.values, nodes)


def _check_envelope(packed: bytes) -> None:
    if not packed.startswith(MAGIC):
        raise _malformed(f"it does not begin with {MAGIC.decode()}")
    if len(packed) % 4:
        raise _malformed("it is not a whole number of words")
    if reduce(xor, memoryview(packed).cast("I")):
        raise _malformed("its checksum is wrong")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def word(self) -> int:
        return int(struct.unpack(">I", self._take(4))[0])

    def section(self) -> Section:
        start = self._offset
        words, entries, type = self.word(), self.word(), self.word()
        if entries > MAX_ENTRIES:
            raise _malformed(f"a section has {entries} entries")
        values = dict(self._entry() for _ in range(entries))
        if self._offset - start != words * 4:
            raise _malformed("a section's length does not match its entries")
        return Section(type, values)

    def _entry(self) -> tuple[int, int | str]:
        kind, id = divmod(self.word(), 1 << 28)
        if kind == _WORD:
            return id, self.word()
        if kind == _TWO_WORDS:
            return id, self.word() << 32 | self.word()
        if kind == _STRING:
            length = self.word()
            padded = self._take(length + -length % 4)
            return id, padded[:length].removesuffix(b"\0").decode(errors="replace")
        raise _malformed(f"parameter {id} has a value of unknown kind {kind}")

    def _take(self, count: int) -> bytes:
        if self._offset + count > len(self._data):
            raise _malformed("it ends early")
        self._offset += count
        return self._data[self._offset - count : self._offset]


def _number(values: Values, id: int, what: str) -> int:
    value = values.get(id)
    if not isinstance(value, int):
        raise _malformed(f"a {what} is missing")
    return value


def _malformed(why: str) -> ManagementProtocolError:
    return ManagementProtocolError(f"the packed configuration is unreadable: {why}")
