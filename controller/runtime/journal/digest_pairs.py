"""Which pairs of digests a journal file gets. `controller.runtime.digests` says what they are for."""

import re
from typing import NamedTuple

from cachetools import LRUCache

_HEXADECIMAL = re.compile(r"\b[0-9a-f]{4,128}\b", re.ASCII)
# A controller may use only the start of a digest, if it has this many digits.
_MIN_PREFIX_LENGTH = 6
# Two for each revision. A digest that an object mentions is refreshed whenever the object is written.
_MAX_DIGESTS = 100_000
# Digests with nothing hidden behind them are remembered only to save working that out again.
_MAX_PLAIN_DIGESTS = 10_000


class _Digest(NamedTuple):
    real: str
    substitutes: tuple[str, ...]
    #: Other digests in its input. A replay needs the real ones to arrive at this one.
    inner: tuple[str, ...]


class DigestPairs:
    """A file gets a pair only if it mentions the real digest anyway, as in a revision's name, or one made from it.

    So the pairs give nothing to test a guess against that the cluster's objects do not. A digest that is never
    stored needs no pair: a replay compares it only with others that it has computed itself. Not thread-safe.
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
        """`substitutes` are what a replay may compute in its place, and `source` is its input as JSON."""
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
        """The real digests by their substitutes, as far as the file lacks them once it holds `lines`."""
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
        """Of a digest that is mentioned only in part, the pair holds only that part."""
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
