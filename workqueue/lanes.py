"""The order in which ready keys leave the queue."""

from collections import OrderedDict
from enum import IntEnum

# One pop in this many goes to a waiting routine key, so that a busy cluster cannot starve them.
_ROUTINE_SHARE = 10


class Priority(IntEnum):
    ROUTINE = -100  # first lists, resyncs and periodic checks
    FRESH = 0


class Lanes:
    """First in, first out within each priority. Not thread-safe."""

    def __init__(self) -> None:
        # Each key maps to when it became ready.
        self._fresh: OrderedDict[str, float] = OrderedDict()
        self._routine: OrderedDict[str, float] = OrderedDict()
        self._overtaken = 0

    def __len__(self) -> int:
        return len(self._fresh) + len(self._routine)

    def __contains__(self, key: str) -> bool:
        return key in self._fresh or key in self._routine

    def depths(self) -> dict[Priority, int]:
        return {Priority.FRESH: len(self._fresh), Priority.ROUTINE: len(self._routine)}

    def push(self, key: str, priority: Priority, now: float) -> None:
        """Queues a key. One that is already queued keeps its place, unless it moves up to the fresh lane."""
        if key in self._fresh:
            return
        if priority is Priority.FRESH:
            self._fresh[key] = self._routine.pop(key, now)
        else:
            self._routine.setdefault(key, now)

    def pop(self) -> tuple[str, Priority, float]:
        if self._fresh and not (self._routine and self._overtaken >= _ROUTINE_SHARE - 1):
            self._overtaken = self._overtaken + 1 if self._routine else 0
            key, since = self._fresh.popitem(last=False)
            return key, Priority.FRESH, since
        self._overtaken = 0
        key, since = self._routine.popitem(last=False)
        return key, Priority.ROUTINE, since
