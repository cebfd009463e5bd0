"""Lets cached objects share their equal parts. Pods of one template differ in little but names, addresses and times.

Compression saves more, but is not the default: zstd releases the GIL, which a busy thread gives back only after 5 ms.
"""

from collections.abc import Hashable, Sequence
from itertools import compress
from operator import is_
from typing import Any, TypeVar

H = TypeVar("H", bound=Hashable)

#: JSON that was split at `SEPARATOR`.
Pieces = tuple[bytes, ...]
# It ends most fields that hold text, so a value that differs costs little more than its own length.
SEPARATOR = b'","'

# The table is emptied when it has taken in about this many bytes, since it also keeps deleted objects' parts alive.
_CAPACITY = 2**20
# New pieces may cost a little more than the whole, since a later object may share them.
_MOST_GROWTH = 1.2
# Rough sizes in bytes: of a reference, of an empty `bytes`, of an entry in the table, and of a small container.
_REFERENCE, _HEADER, _ENTRY, _CONTAINER = 8, 40, 100, 400


class SharedParts:
    """A bounded table of recent values. Each method returns a value equal to its argument, if possible a known one.

    It needs no lock: a race between two threads only leaves a value unshared.
    """

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}
        self._mappings: dict[tuple[str, ...], dict[str, str]] = {}
        self._size = 0

    def value(self, value: H) -> H:
        """For a name, or a short tuple."""
        known: H | None = self._values.get(value)
        if known is not None:
            return known
        self._values[value] = value
        self._grow(_CONTAINER)
        return value

    def mapping(self, mapping: dict[str, str] | None) -> dict[str, str] | None:
        """For labels or annotations. Nobody may change the result."""
        if not mapping:
            return mapping
        texts = (*mapping, *mapping.values())
        if (known := self._mappings.get(texts)) is None:
            texts, _ = self._each(texts)
            known = self._mappings[texts] = dict(zip(texts, texts[len(mapping) :], strict=False))
            self._grow(_CONTAINER)
        return known

    def json(self, document: bytes) -> bytes | Pieces:
        """The document in shared pieces, or as it is if those would take much more memory."""
        pieces, added = self._each(document.split(SEPARATOR))
        size = added + _REFERENCE * len(pieces) + _HEADER
        return pieces if size < _MOST_GROWTH * len(document) else document

    def _each(self, texts: Sequence[Any]) -> tuple[tuple[Any, ...], int]:
        """The shared texts, and the bytes that the new ones among them take."""
        shared = tuple(map(self._values.setdefault, texts, texts))
        new = list(compress(texts, map(is_, texts, shared)))
        length = sum(map(len, new))
        self._grow(length + _ENTRY * len(new))
        return shared, length + _HEADER * len(new)

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > _CAPACITY:
            self._values, self._mappings, self._size = {}, {}, 0
