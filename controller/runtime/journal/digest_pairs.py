"""Which pairs of digests a journal file gets. `controller.runtime.digests` says what they are for."""

import re

from cachetools import LRUCache

_HEXADECIMAL = re.compile(rb"\b[0-9a-f]{4,128}\b")
# Two for each revision. A digest that an object mentions is refreshed whenever the object is written.
_REMEMBERED = 200_000
# Digests with nothing hidden behind them are remembered only to save working that out again.
_REMEMBERED_PLAIN = 10_000


class DigestPairs:
    """A file gets a pair only if it mentions the real digest anyway, as in a revision's name.

    So the pairs give nothing to test a guess against that the cluster's objects do not. A digest that is never
    stored needs no pair: a replay compares it only with others that it has computed itself. Not thread-safe.
    """

    def __init__(self) -> None:
        self._substitutes: LRUCache[bytes, frozenset[str]] = LRUCache(_REMEMBERED)
        self._plain: LRUCache[str, bool] = LRUCache(_REMEMBERED_PLAIN)
        self._mentioned: set[bytes] = set()
        self._due: dict[str, str] = {}

    def knows(self, digest: str) -> bool:
        return bool(self._substitutes.get(digest.encode()) or self._plain.get(digest))

    def add(self, digest: str, substitutes: frozenset[str]) -> None:
        """`substitutes` are what a replay may compute in its place."""
        if not substitutes:
            self._plain[digest] = True
            return
        self._substitutes[digest.encode()] = substitutes
        if digest.encode() in self._mentioned:
            self._due |= dict.fromkeys(substitutes, digest)

    def begin_file(self) -> None:
        self._mentioned.clear()
        self._due = {}

    def due_before(self, lines: bytes) -> dict[str, str]:
        """The real digests by their substitutes, as far as the file lacks them once it holds `lines`."""
        for word in set(_HEXADECIMAL.findall(lines)) - self._mentioned:
            self._mentioned.add(word)
            self._due |= dict.fromkeys(self._substitutes.get(word, ()), word.decode())
        due, self._due = self._due, {}
        return due
