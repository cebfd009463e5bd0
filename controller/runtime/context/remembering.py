"""The SyncContext's time, randomness and memory.

Stages must use no other source of these, so that a sync can be replayed.
"""

import base64
import random
import secrets
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar, cast

from controller.runtime.context.base import ContextBase
from controller.runtime.ports import Sensitive
from controller.runtime.properties import per_sync

T = TypeVar("T")

# The alphabet of Kubernetes' generated names. It has no vowels, so it spells no words.
_TOKEN_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


class Remembering(ContextBase):
    @per_sync
    def _began(self) -> datetime:
        return self._gateway.interceptor.observe("now", datetime, self._dependencies.environment.clock.now)

    def now(self) -> datetime:
        """The wall-clock time. It stays the same for the whole sync, unless the sync calls `refresh`."""
        return self._began

    def monotonic(self) -> float:
        return self._gateway.interceptor.observe(
            "monotonic", float, self._dependencies.environment.clock.monotonic
        )

    def elapsed(self, marker: str, value: str = "") -> float:
        """Seconds since this process first asked about `marker` with this value.

        Another value starts the count again, and so does a sync that converges without asking.
        """
        now = self.monotonic()
        return now - self._memory.first_seen(marker, value, now)

    def reset_elapsed(self, marker: str) -> None:
        self._memory.forget_marker(marker)

    def wake_after(self, seconds: float, *, routine: bool = False) -> None:
        """Schedules another sync of this object within `seconds`, however this sync ends.

        With `routine`, that sync has low priority if this one converges, so other objects' changes go first.
        """
        output = self._dependencies.output
        output.wake_is_urgent |= not routine
        output.wake_in = seconds if output.wake_in is None else min(output.wake_in, seconds)

    @per_sync
    def chance(self) -> random.Random:
        """A random number generator for jitter and the like. Do not use it for secrets."""
        source = self._dependencies.environment.chance
        return random.Random(self._gateway.interceptor.observe("seed", int, lambda: source.getrandbits(63)))

    def token(self, length: int = 16) -> str:
        """Random text that is valid in an object's name."""
        return "".join(self.chance.choices(_TOKEN_ALPHABET, k=length))

    def new_password(self) -> Sensitive:
        return Sensitive(base64.urlsafe_b64encode(secrets.token_bytes(24)).decode())

    def computed(self, label: str, shape: type[T], work: Callable[[], T]) -> T:
        """The result of `work`, which reads or makes secrets. It runs once a sync for each label.

        A journal has no secret to run it on again, so it records the result, without its `Sensitive` parts.
        """
        if label not in self._results:
            self._results[label] = self._gateway.interceptor.observe(label, shape, work)
        return cast(T, self._results[label])

    def remember(self, name: str, value: object) -> None:
        """Keeps a serialisable value for this object's later syncs, until a restart; None drops it."""
        self._memory.put(name, value)

    def recall(self, name: str, shape: type[T]) -> T | None:
        return self._memory.get(name, shape)
