"""Shares the workers out between the ready keys."""

from collections import Counter
from collections.abc import Callable, Container

from workqueue.lanes import Lanes, Overtaking, Priority, Ready, namespace_of

# A refusal takes milliseconds. A failure that takes this many seconds has waited for something, and will again.
SLOW_FAILURE = 1.0
# With fewer workers, keeping one back would run a namespace's keys one by one.
_FEWEST_TO_KEEP_ONE_BACK = 3


class Scheduler:
    """Holds the ready keys, and chooses which one a free worker gets. Not thread-safe.

    If the number of workers is known, two limits keep some free for healthy keys:

    - Keys that have failed slowly hold at most half of the workers.
    - The last free worker does not go to a namespace that already has one, unless that namespace has finished a
      turn since it became busy, and none of its keys fails slowly. This covers keys that have yet to fail.
    """

    def __init__(self, workers: int | None, group_of: Callable[[str], str]) -> None:
        self._workers = workers
        self._healthy = Lanes(group_of)
        self._slow = Lanes(group_of)
        self._overtaking = Overtaking()
        self._failing: dict[str, set[str]] = {}  # the keys that fail slowly, by namespace
        self._running: Counter[str] = Counter()  # by namespace; never holds a zero
        self._running_slow: set[str] = set()
        self._moving: set[str] = set()  # the namespaces that have finished a turn since they became busy

    def __len__(self) -> int:
        return len(self._healthy) + len(self._slow)

    def __contains__(self, key: str) -> bool:
        return key in self._healthy or key in self._slow

    def depths(self) -> dict[Priority, int]:
        return {priority: self._healthy.depth(priority) + self._slow.depth(priority) for priority in Priority}

    def push(self, key: str, priority: Priority, now: float) -> None:
        is_slow = key in self._slow or key in self._failing.get(namespace_of(key), ())
        (self._slow if is_slow else self._healthy).push(key, priority, now)

    def pop(self) -> Ready | None:
        """The next key, if the limits allow any. Call `finished` at the end of its turn."""
        barred = self._barred()
        has_room = self._workers is None or len(self._running_slow) < max(1, self._workers // 2)
        ready = self._overtaking.choose(
            lambda: self._healthy.pop(barred),
            lambda: self._pop_slow(barred),
            second_waits=has_room and bool(self._slow),
        )
        if ready:
            self._running[namespace_of(ready.key)] += 1
        return ready

    def finished(self, key: str) -> None:
        namespace = namespace_of(key)
        self._running_slow.discard(key)
        self._running[namespace] -= 1
        if self._running[namespace]:
            self._moving.add(namespace)
        else:
            del self._running[namespace]
            self._moving.discard(namespace)

    def failed(self, key: str, seconds: float) -> None:
        """Notes that the key's present turn has failed after so many seconds."""
        if seconds >= SLOW_FAILURE:
            self._failing.setdefault(namespace_of(key), set()).add(key)

    def recovered(self, key: str) -> None:
        if keys := self._failing.get(namespace := namespace_of(key)):
            keys.discard(key)
            if not keys:
                del self._failing[namespace]

    def _pop_slow(self, barred: Container[str]) -> Ready | None:
        if ready := self._slow.pop(barred):
            self._running_slow.add(ready.key)
        return ready

    def _barred(self) -> Container[str]:
        workers = self._workers or 0
        if workers < _FEWEST_TO_KEEP_ONE_BACK or self._running.total() < workers - 1:
            return ()
        return {busy for busy in self._running if busy not in self._moving or busy in self._failing}
