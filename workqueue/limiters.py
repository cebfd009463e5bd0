"""Rate limiters, which say how long a failed key waits. The queue calls them under its lock, so they have none."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

# Enough to pass any cap; 2.0**1024 would overflow.
_MAX_DOUBLINGS = 64


class RateLimiter(Protocol):
    def delay(self, failures: int) -> float:
        """Seconds to wait, for a key that had already failed `failures` times in a row."""


@dataclass(frozen=True, kw_only=True)
class Backoff:
    """A delay that doubles with each failure of one key. Jitter only shortens it, so the cap holds."""

    base: float = 0.005
    cap: float = 1000.0
    jitter: float = 0.1
    chance: random.Random = field(default_factory=random.Random)

    def delay(self, failures: int) -> float:
        full = min(self.base * 2.0 ** min(failures, _MAX_DOUBLINGS), self.cap)
        return full * (1 - self.jitter * self.chance.random())


class Bucket:
    """A token bucket that limits the retries of all keys together."""

    def __init__(
        self, *, rate: float = 10.0, burst: int = 100, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._rate = rate
        self._burst = burst
        self._clock = clock
        self._tokens = float(burst)  # negative while retries are booked ahead
        self._counted_at = clock()

    def delay(self, failures: int) -> float:
        now = self._clock()
        self._tokens = min(self._tokens + (now - self._counted_at) * self._rate, self._burst) - 1
        self._counted_at = now
        return max(0.0, -self._tokens / self._rate)


class MaxOf:
    """The longest wait that any of several limiters asks for."""

    def __init__(self, *limiters: RateLimiter) -> None:
        self._limiters = limiters

    def delay(self, failures: int) -> float:
        return max(limiter.delay(failures) for limiter in self._limiters)
