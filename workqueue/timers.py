"""Keys that become ready later."""

from collections.abc import Iterator

from sortedcontainers import SortedList

from workqueue.lanes import Priority


class Timers:
    """Timers for delayed keys. A key has at most one: the earlier time and higher priority win. Not thread-safe."""

    def __init__(self) -> None:
        self._by_key: dict[str, tuple[float, Priority]] = {}
        self._by_time: SortedList[tuple[float, str]] = SortedList()

    @property
    def earliest(self) -> float | None:
        return self._by_time[0][0] if self._by_key else None

    def arm(self, key: str, due: float, priority: Priority) -> None:
        if key in self._by_key:
            due = min(due, self._by_key[key][0])
        self._by_key[key] = (due, self.cancel(key, priority))
        self._by_time.add((due, key))

    def cancel(self, key: str, priority: Priority) -> Priority:
        """Removes the key's timer, if any, and returns the higher of its priority and the given one."""
        timer = self._by_key.pop(key, None)
        if timer is None:
            return priority
        self._by_time.remove((timer[0], key))
        return max(priority, timer[1])

    def expire(self, now: float) -> Iterator[tuple[str, Priority]]:
        while self._by_key and self._by_time[0][0] <= now:
            key = self._by_time[0][1]
            yield key, self.cancel(key, Priority.ROUTINE)
