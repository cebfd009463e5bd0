"""Chooses the digest pairs to write to a journal file. `controller.runtime.digests` explains the pairs."""

import re
from typing import NamedTuple

from cachetools import LRUCache

_HEXADECIMAL = re.compile(r"\b[0-9a-f]{4,128}\b", re.ASCII)
# A controller may shorten a digest, down to this many digits.
_MIN_PREFIX_LENGTH = 6
# A revision takes two entries. An entry is refreshed whenever an object that mentions it is written.
_MAX_DIGESTS = 100_000
# Digests whose input holds nothing hidden are remembered only to avoid redacting that input again.
_MAX_PLAIN_DIGESTS = 10_000


class _Digest(NamedTuple):
    real: str
    substitutes: tuple[str, ...]
    #: Other digests in its input. A replay needs the real ones to arrive at this one.
    inner: tuple[str, ...]


class DigestPairs:
    """Tracks digest pairs, and which of them the current file needs. Not thread-safe.

    A file gets a pair only if it already mentions the real digest (in a revision's name, say) or a digest made from
    it. So the pairs help nobody to guess a secret more than the cluster's objects do. A digest that is never stored
    needs no pair: a replay compares it only with others that it has computed itself.
    """

    def __init__(self) -> None:
        self._by_prefix: LRUCache[str, tuple[_Digest, ...]] = LRUCache(_MAX_DIGESTS)
        self._plain: LRUCache[str, bool] = LRUCache(_MAX_PLAIN_DIGESTS)
        self._mentioned: set[str] = set()
        self._due: dict[str, str] = {}

    def knows(self, real: str) -> bool:
        return self._plain.get(real, False) or any(
            digest.real == real for digest in self._starting_with(real)
        )

    def add(self, real: str, substitutes: set[str], source: str) -> None:
        """Adds a digest. `substitutes` are what a replay may compute instead; `source` is its input as JSON."""
        inner = {word for word in _HEXADECIMAL.findall(source) if self._starting_with(word)}
        if not (substitutes or inner):
            self._plain[real] = True
            return
        digest, start = _Digest(real, tuple(substitutes), tuple(inner)), real[:_MIN_PREFIX_LENGTH]
        self._by_prefix[start] = (*self._by_prefix.get(start, ()), digest)
        self._release(digest)

    def begin_file(self) -> None:
        self._mentioned.clear()
        self._due = {}

    def due_before(self, lines: str) -> dict[str, str]:
        """The pairs to write before `lines`: those that the file will need and lacks, as substitute to real."""
        self._mention(set(_HEXADECIMAL.findall(lines)))
        due, self._due = self._due, {}
        return due

    def _mention(self, words: set[str]) -> None:
        new = words - self._mentioned
        self._mentioned |= new
        for word in new:
            for digest in self._starting_with(word):
                self._release(digest)

    def _release(self, digest: _Digest) -> None:
        """Queues a digest's pairs if the file mentions it. If it mentions only a prefix, only that is revealed."""
        real = digest.real
        starts = (real, *(real[:length] for length in range(len(real) - 1, _MIN_PREFIX_LENGTH - 1, -1)))
        if known := next((start for start in starts if start in self._mentioned), ""):
            for substitute in digest.substitutes:
                self._due[substitute] = real if known == real else known + substitute[len(known) :]
            self._mention(set(digest.inner))

    def _starting_with(self, word: str) -> list[_Digest]:
        return [
            digest
            for digest in self._by_prefix.get(word[:_MIN_PREFIX_LENGTH], ())
            if digest.real.startswith(word)
        ]
