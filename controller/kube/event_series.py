"""Decides which occurrences of an event are worth a write. It does no I/O and takes no lock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from cachetools import LRUCache

from informers import Resource

MAX_SERIES = 4096
IDLE_SECONDS = 360.0
# The server drops an event an hour after its last write.
REFRESH_SECONDS = 1800.0
BURST = 25
SECONDS_PER_EVENT = 300.0


class Occurrence(NamedTuple):
    """One recorded event. Equal occurrences form a series."""

    controller: str
    resource: Resource
    namespace: str
    name: str
    uid: str
    type: str
    reason: str
    action: str
    message: str


@dataclass(slots=True)
class Series:
    occurrence: Occurrence
    serial: int
    first: datetime
    last: datetime
    count: int = 1
    written: int = 0  # the count that was last handed to the writer
    seen_at: float = 0.0
    written_at: float = 0.0
    # Only the writer's thread uses these two.
    stored: bool = False
    failures: int = 0


class Correlator:
    """Groups repeated events into series, and limits the rate of new ones.

    A new event and its first repeat are written at once; later repeats only when `due` returns them.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._open: LRUCache[Occurrence, Series] = LRUCache(MAX_SERIES)
        self._tokens: LRUCache[tuple[str, ...], tuple[float, float]] = LRUCache(MAX_SERIES)
        self._serial = 0
        self.suppressed = 0

    def observe(self, occurrence: Occurrence) -> Series | None:
        """Counts an occurrence. Returns its series if that should be written now."""
        now, stamp = self._clock(), datetime.now(UTC)
        series = self._open.get(occurrence)
        if series is not None:
            series.count += 1
            series.last, series.seen_at = stamp, now
            return self._mark_written(series, now) if series.count == 2 else None
        if not self._allows(occurrence, now):
            self.suppressed += 1
            return None
        self._serial = max(self._serial + 1, time.time_ns())
        series = self._open[occurrence] = Series(occurrence, self._serial, stamp, stamp, seen_at=now)
        return self._mark_written(series, now)

    def due(self, *, closing: bool = False) -> list[Series]:
        """The series with unwritten repeats that have gone idle, or whose stored event needs a refresh."""
        now, due = self._clock(), []
        for series in list(self._open.values()):
            ended = closing or now - series.seen_at >= IDLE_SECONDS
            if ended:
                del self._open[series.occurrence]
            if series.count > series.written and (ended or now - series.written_at >= REFRESH_SECONDS):
                due.append(self._mark_written(series, now))
        return due

    def _mark_written(self, series: Series, now: float) -> Series:
        series.written, series.written_at = series.count, now
        return series

    def _allows(self, occurrence: Occurrence, now: float) -> bool:
        # With the reason in the key, one noisy reason cannot mute an object's other events.
        key = occurrence.controller, occurrence.uid, occurrence.type, occurrence.reason
        tokens, counted_at = self._tokens.get(key, (BURST, now))
        tokens = min(BURST, tokens + (now - counted_at) / SECONDS_PER_EVENT)
        self._tokens[key] = tokens - 1 if tokens >= 1 else tokens, now
        return tokens >= 1
