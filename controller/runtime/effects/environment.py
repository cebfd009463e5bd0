"""The API server, ports, clock and randomness of a sync, as one value that tests and replays can swap."""

import random
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol, TypeVar

from controller.kube.client import Api, Request
from controller.runtime.ports import Port, PortCall
from informers import Object

T = TypeVar("T")


class Clock(Protocol):
    def now(self) -> datetime: ...

    def monotonic(self) -> float: ...


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()


class PendingEvent(NamedTuple):
    """A Kubernetes event that a sync wants recorded."""

    controller: str
    about: Object
    reason: str
    message: str
    action: str
    warning: bool


class Interceptor:
    """Sees every request, port call and observation of one sync. This base class passes them through.

    Several threads may call it, when a stage uses `ctx.concurrently`.
    """

    def request(self, request: Request, send: Callable[[], bytes]) -> bytes:
        return send()

    def call(self, call: PortCall, invoke: Callable[[], Any]) -> Any:
        return invoke()

    def observe(self, label: str, shape: Any, look: Callable[[], T]) -> T:
        """Gets a value that a replay could not compute again, such as the time. `shape` is its type."""
        return look()

    def noticed(self, label: str, look: Callable[[], bool]) -> bool:
        """Like `observe`, for something that is seldom true. A journal records it only when it is."""
        return look()


@dataclass(frozen=True, kw_only=True)
class Environment:
    api: Api
    # Must neither block nor raise.
    record_event: Callable[[PendingEvent], None]
    ports: Mapping[type[Port], Port] = field(default_factory=dict)
    # Called before every write and outside effect; raises `NotLeading` to forbid it.
    check_lease: Callable[[], None] = lambda: None
    # Likewise, with the namespace that is written to. For an outside effect, that is the synced object's.
    check_namespace: Callable[[str], None] = lambda namespace: None
    clock: Clock = field(default_factory=SystemClock)
    chance: random.Random = field(default_factory=random.SystemRandom)
    # Long enough to create some thousands of pods against a busy server.
    sync_deadline: float = 300.0
    # Without threads, `ctx.concurrently` and `ctx.job` run in turn, which makes a test repeatable.
    threads: bool = True
    # The threads of the running jobs. Each adds and removes itself.
    job_threads: set[threading.Thread] = field(default_factory=set)
