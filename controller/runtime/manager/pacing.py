"""Keeps one large, busy object from taking the interpreter from all else."""

import time
from collections.abc import Callable

from workqueue import WorkQueue

# An ordinary sync computes for less than this, and earns no rest.
_FREE_SECONDS = 0.02
_REST_FACTOR = 2.0
_LONGEST_REST = 2.0


class Pacer:
    """A key rests after a costly sync, so that its next one serves many events.

    Time that the sync spent waiting counts as rest. No lock is needed: a key is with one worker at a time.
    """

    def __init__(
        self,
        queue: WorkQueue,
        process: Callable[[str], object],
        *,
        clock: Callable[[], float] = time.monotonic,
        cpu: Callable[[], float] = time.thread_time,
    ) -> None:
        self._queue = queue
        self._process = process
        self._clock = clock
        self._cpu = cpu
        self._rests_until: dict[str, float] = {}

    def process(self, key: str) -> None:
        if key in self._rests_until:
            if (left := self._rests_until[key] - self._clock()) > 0:
                self._queue.add_after(key, left)
                return
            del self._rests_until[key]
        began, cpu_before = self._clock(), self._cpu()
        self._process(key)
        computed = self._cpu() - cpu_before
        now = self._clock()
        waited = max(0.0, now - began - computed)
        if (rest := _REST_FACTOR * (computed - _FREE_SECONDS) - waited) > 0:
            self._rests_until[key] = now + min(rest, _LONGEST_REST)
