"""The work queue."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from cachetools import TTLCache

from workqueue.lanes import Priority
from workqueue.limiters import Backoff, Bucket, MaxOf, RateLimiter
from workqueue.scheduler import Scheduler
from workqueue.timers import Timers


class ShutDown(Exception):
    """The queue hands out no more keys."""


class QueueObserver(Protocol):
    """Receives each key's wait and work times, on the worker's thread and outside the queue's lock."""

    def waited(self, seconds: float) -> None: ...

    def worked(self, seconds: float) -> None: ...


class QueueStats(NamedTuple):
    depth: dict[Priority, int]
    adds: int
    retries: int
    running: dict[str, float]  # for how many seconds each key has been with its worker


class WorkQueue:
    """A de-duplicating, rate-limited queue of keys. Any thread may call any method; one lock guards all state.

    A key is in at most one of `_ready`, `_dirty` and `_timers`, and never in both `_ready` and `_processing`.
    A key that would become ready within `min_interval` of the end of its last turn waits in `_timers` instead.
    Only one sleeping worker waits for the earliest timer, since each wake-up costs a thread switch.

    `workers` is how many threads take keys; without it, no worker is kept free for healthy keys. `group_of` names
    the group in which a key shares its namespace's turns. It is called under the lock, so it must not block.
    """

    def __init__(
        self,
        *,
        limiter: RateLimiter | None = None,
        clock: Callable[[], float] = time.monotonic,
        observer: QueueObserver | None = None,
        min_interval: float = 0.0,
        workers: int | None = None,
        group_of: Callable[[str], str] = lambda key: "",
    ) -> None:
        self._limiter = limiter or MaxOf(Backoff(), Bucket(clock=clock))
        self._clock = clock
        self._observer = observer
        self._min_interval = min_interval
        self._lock = threading.Lock()
        self._work_to_do = threading.Condition(self._lock)
        self._work_done = threading.Condition(self._lock)
        self._ready = Scheduler(workers, group_of)
        self._timers = Timers()
        self._alarms: list[float] = []  # when sleeping workers will wake for a timer
        self._processing: dict[str, tuple[Priority, float]] = {}  # with a worker, and since when
        self._dirty: dict[str, Priority] = {}  # added while with a worker
        self._not_before: TTLCache[str, float] = TTLCache(math.inf, min_interval, clock)
        self._failures: dict[str, int] = {}
        self._shutting_down = False
        self._adds = 0
        self._retries = 0

    def __len__(self) -> int:
        """How many keys wait for a worker."""
        with self._lock:
            self._expire_timers()
            return len(self._ready)

    def add(self, key: str, priority: Priority = Priority.FRESH) -> None:
        """Makes the key ready as soon as `min_interval` allows, in place of any delay or backoff."""
        with self._lock:
            if not self._shutting_down:
                self._make_ready(key, self._timers.cancel(key, priority))

    def add_after(self, key: str, seconds: float, priority: Priority | None = None) -> None:
        """Makes the key ready later, unless it will be sooner. By default it keeps the priority it was taken with."""
        with self._lock:
            self._delay(key, seconds, priority)

    def retry(self, key: str, *, at_least: float = 0.0) -> None:
        """Counts a failure, and adds the key after the limiter's delay."""
        with self._lock:
            failures = self._failures.get(key, 0)
            self._failures[key] = failures + 1
            self._retries += 1
            if key in self._processing:
                self._ready.failed(key, self._clock() - self._processing[key][1])
            self._delay(key, max(self._limiter.delay(failures), at_least), None)

    def forget(self, key: str) -> None:
        """Forgets the key's failures, and nothing else."""
        with self._lock:
            if self._failures.pop(key, None):
                self._ready.recovered(key)

    def failures(self, key: str) -> int:
        with self._lock:
            return self._failures.get(key, 0)

    @contextmanager
    def take(self, timeout: float | None = None) -> Iterator[str]:
        """Waits for a key, which no other worker gets until the block ends. Raises `ShutDown` or `TimeoutError`."""
        key, waited = self._pop(timeout)
        try:
            if self._observer:
                self._observer.waited(waited)
            yield key
        finally:
            worked = self._release(key)
            if self._observer:
                self._observer.worked(worked)

    def next_due(self) -> float | None:
        """When, on the queue's clock, the earliest delayed key becomes ready."""
        with self._lock:
            return self._timers.earliest

    def stats(self) -> QueueStats:
        with self._lock:
            self._expire_timers()
            now = self._clock()
            running = {key: now - since for key, (_, since) in self._processing.items()}
            return QueueStats(self._ready.depths(), self._adds, self._retries, running)

    def shut_down(self, timeout: float | None = 0.0) -> bool:
        """Stops handing out keys. Returns whether the running ones were finished within `timeout`."""
        with self._lock:
            self._shutting_down = True
            self._work_to_do.notify_all()
            return self._work_done.wait_for(lambda: not self._processing, timeout)

    def _make_ready(self, key: str, priority: Priority) -> None:
        if key in self._processing:
            self._dirty[key] = max(priority, self._dirty.get(key, priority))
            return
        now = self._clock()
        if self._min_interval and (due := self._not_before.get(key, now)) > now:
            self._arm(key, due, priority)
            return
        if key not in self._ready:
            self._adds += 1
            self._work_to_do.notify()
        self._ready.push(key, priority, now)

    def _delay(self, key: str, seconds: float, priority: Priority | None) -> None:
        if self._shutting_down:
            return
        if priority is None:
            priority = self._processing[key][0] if key in self._processing else Priority.FRESH
        if seconds <= 0 or key in self._ready or key in self._dirty:
            self._make_ready(key, self._timers.cancel(key, priority))
        else:
            self._arm(key, self._clock() + seconds, priority)

    def _arm(self, key: str, due: float, priority: Priority) -> None:
        self._timers.arm(key, due, priority)
        if self._needed_alarm() is not None:
            self._work_to_do.notify()

    def _needed_alarm(self) -> float | None:
        """When the earliest timer is due, unless a sleeping worker will wake by then."""
        due = self._timers.earliest
        return due if due is not None and due < min(self._alarms, default=math.inf) else None

    def _expire_timers(self) -> None:
        for key, priority in self._timers.expire(self._clock()):
            self._make_ready(key, priority)

    def _pop(self, timeout: float | None) -> tuple[str, float]:
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._lock:
            try:
                while True:
                    self._expire_timers()
                    if self._shutting_down:
                        raise ShutDown
                    if ready := self._ready.pop():
                        break
                    self._sleep(deadline)
            finally:
                # This worker may have been the one that slept until the next timer, or until a limit was lifted.
                if self._needed_alarm() is not None or self._ready:
                    self._work_to_do.notify()
            key, priority, ready_since = ready
            now = self._clock()
            self._processing[key] = (priority, now)
            return key, now - ready_since

    def _sleep(self, deadline: float | None) -> None:
        seconds = threading.TIMEOUT_MAX if deadline is None else deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError("no key became ready")
        alarm = self._needed_alarm()
        if alarm is None:
            self._work_to_do.wait(seconds)
            return
        self._alarms.append(alarm)
        try:
            self._work_to_do.wait(min(seconds, alarm - self._clock()))
        finally:
            self._alarms.remove(alarm)

    def _release(self, key: str) -> float:
        with self._lock:
            now = self._clock()
            _, since = self._processing.pop(key)
            self._ready.finished(key)
            if self._ready:
                self._work_to_do.notify()  # a limit may have held a key back
            if self._min_interval:
                self._not_before[key] = now + self._min_interval
            if key in self._dirty:
                self._make_ready(key, self._dirty.pop(key))
            if self._shutting_down:
                self._work_done.notify_all()
            return now - since
