"""Encodes the binary configuration that `get config_v2` returns."""

import operator
import struct
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from itertools import combinations

from controller.sandbox.ndb.model.config import API, DATA, MANAGEMENT, Config, NodeConfig
from controller.sandbox.ndb.model.parameters import Value, parameters

_SECTION_TYPES = {DATA: 1, API: 2, MANAGEMENT: 3, "tcp": 4, "shm": 5, "system": 6}
_WORD, _TEXT, _LONG = 1 << 28, 2 << 28, 4 << 28
_NODE_ID, _HOST_NAME, _LINK_ENDS = 3, 5, (400, 401)

# Encoded entries, by parameter id.
_Entries = dict[int, bytes]


@lru_cache(maxsize=64)
def pack(config: Config, links_of: int = 0) -> bytes:
    """Encode `config`. With `links_of`, include only that node's connections."""
    entries = {
        i: {_HOST_NAME: _entry(_HOST_NAME, "")} | _entries(n.type, n.values) for i, n in config.nodes.items()
    }
    types = (DATA, API, MANAGEMENT)
    by_type = {t: [entries[node.id] for node in config.of_type(t)] for t in types}
    shared = {t: _commonest(by_type[t]) for t in types}
    links = [ends for ends in _links(config.nodes.values()) if not links_of or links_of in ends]
    sections = [
        *(_section(t, shared[t]) for t in types),
        _section("tcp", _entries("tcp", config.tcp)),
        _section("shm", {}),
        _section("system", _entries("system", config.system)),
        *(
            _section(node.type, {k: e for k, e in entries[i].items() if shared[node.type].get(k) != e})
            for i, node in config.nodes.items()
        ),
        *(
            _section("tcp", {k: _entry(k, i) for k, i in zip(_LINK_ENDS, ends, strict=True)})
            for ends in links
        ),
    ]
    body = b"".join(sections)
    words = 2 + 7 + len(body) // 4 + 1  # magic, header, sections, checksum
    packed = b"NDBCONF2" + _words(words, 2, 5, *(len(by_type[t]) for t in types), len(links)) + body
    return packed + _words(reduce(operator.xor, struct.unpack(f">{words - 1}I", packed)))


def _commonest(nodes: list[_Entries]) -> _Entries:
    """Each parameter's commonest value, for the default section.

    As with the real packer, this can include one node's host name, so a reader must merge the sections.
    """
    keys = set.intersection(*(set(node) for node in nodes)) - {_NODE_ID}
    return {key: Counter(node[key] for node in nodes).most_common(1)[0][0] for key in keys}


def _links(nodes: Iterable[NodeConfig]) -> list[tuple[int, int]]:
    return [
        (a.id, b.id)
        for a, b in combinations(nodes, 2)
        if DATA in (a.type, b.type) or a.type == b.type == MANAGEMENT
    ]


def _entries(section: str, values: Mapping[str, Value]) -> _Entries:
    return {
        p.id: _entry(p.id, values[p.name], long=p.kind == "u64")
        for p in parameters(section).values()
        if p.id is not None and p.name in values
    }


def _entry(key: int, value: Value, *, long: bool = False) -> bytes:
    if isinstance(value, str):
        text = value.encode() + b"\0"
        return _words(_TEXT | key, len(text)) + text + b"\0" * (-len(text) % 4)
    if long:
        return _words(_LONG | key, *divmod(value, 1 << 32))
    return _words(_WORD | key, value)


def _section(section: str, entries: _Entries) -> bytes:
    body = b"".join(entries[key] for key in sorted(entries))
    return _words(3 + len(body) // 4, len(entries), _SECTION_TYPES[section]) + body


def _words(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}I", *numbers)
