"""The reflector lists once, then follows the watch, and recovers from any failure."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from loguru import logger

from informers.errors import ApiError, Expired, Unreachable
from informers.objects import Object
from informers.source import ListWatch, Scope, WatchStream
from informers.wire import PAGE_SIZE, ChangeType, Garbled, decode_change, lines, pages


@dataclass(frozen=True, kw_only=True)
class Tuning:
    page_size: int = PAGE_SIZE
    # Each watch lasts a random time in this range, so that many watches do not reconnect together.
    watch_seconds: tuple[int, int] = (300, 600)
    # Bookmarks come about once a minute; a link that is quiet for longer is dead, whatever keepalives say.
    silence: float = 70.0
    first_backoff: float = 0.8
    longest_backoff: float = 30.0
    # The backoff resets only after this long without a failure, since a server may accept a watch and then drop it.
    quiet_period: float = 120.0
    # A watch that closes empty sooner than this has failed.
    shortest_watch: float = 1.0
    # How often the cache is replayed to the handlers, give or take a tenth. It is done between two watches.
    resync: float = 36_000.0


class Sink(Protocol):
    def begin_list(self) -> None: ...

    def replace(self, objects: list[Object], resource_version: str) -> None: ...

    def resync(self) -> None: ...

    def change(self, type: ChangeType, obj: Object) -> None: ...


class Reflector:
    """Feeds a sink from `run`, on one thread. Any thread may call `relist` and `stop`, and read the attributes.

    The lock guards the open stream and the request to relist.
    """

    def __init__(
        self,
        scope: Scope,
        source: ListWatch,
        sink: Sink,
        *,
        tuning: Tuning,
        clock: Callable[[], float] = time.monotonic,
        chance: random.Random | None = None,
    ) -> None:
        self._scope = scope
        self._source = source
        self._sink = sink
        self._tuning = tuning
        self._clock = clock
        self._chance = chance or random.Random()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._stream: WatchStream | None = None
        self._list_cause: str | None = "start"  # why the next step is a list; None while watching will do
        self._resume_at = ""
        self._failures = 0
        self._failed_at = 0.0
        self._expired_last = False
        self._resync_at = self._next_resync()
        self.lists_by_cause: Counter[str] = Counter()
        self.last_contact = clock()
        self.last_error: str | None = None

    def run(self) -> None:
        while not self._stopping.is_set():
            if self._clock() >= self._resync_at:
                self._sink.resync()
                self._resync_at = self._next_resync()
            verb = "list" if self._list_cause else "watch"
            try:
                if verb == "list":
                    self._list()
                else:
                    self._watch()
            except (ApiError, Garbled) as error:
                if not self._stopping.is_set():
                    self.pause(self._recover(verb, error))

    def pause(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def relist(self, cause: str) -> None:
        with self._lock:
            self._list_cause = self._list_cause or cause
            stream = self._stream
        if stream is not None:
            stream.close()

    def stop(self) -> None:
        self._stopping.set()
        self.relist("stop")

    def _next_resync(self) -> float:
        return self._clock() + self._tuning.resync * self._chance.uniform(0.9, 1.1)

    def _list(self) -> None:
        with self._lock:
            cause, self._list_cause = self._list_cause or "retry", None
            self._sink.begin_list()
        objects: list[Object] = []
        try:
            for page in pages(self._scope.resource, self._fetch_page):
                if self._stopping.is_set():
                    return
                objects += map(self._scope.trimmed, page.items)
        except (ApiError, Garbled):
            self.relist(cause)
            raise
        self._sink.replace(objects, page.resource_version)
        self._resume_at = page.resource_version
        self.lists_by_cause[cause] += 1
        self._in_contact()

    def _fetch_page(self, token: str) -> bytes:
        return self._source.list_page(self._scope, limit=self._tuning.page_size, token=token)

    def _watch(self) -> None:
        began, resumed_at, last_contact = self._clock(), self._resume_at, self.last_contact
        seconds = self._chance.randint(*self._tuning.watch_seconds)
        stream = self._source.watch(
            self._scope, resource_version=resumed_at, seconds=seconds, silence=self._tuning.silence
        )
        try:
            with self._lock:
                self._stream = stream
                if self._list_cause:
                    return
            self._in_contact()
            self._follow(stream)
        except Unreachable:
            if not self._list_cause:  # otherwise we closed it ourselves
                raise
        finally:
            with self._lock:
                self._stream = None
            stream.close()
            closed_empty = (
                self._clock() - began < self._tuning.shortest_watch and self._resume_at == resumed_at
            )
            if closed_empty:
                self.last_contact = last_contact  # or a cache that gets nothing would pass for current
        if closed_empty and not self._list_cause:
            raise Unreachable("the server closed the watch at once")

    def _follow(self, stream: WatchStream) -> None:
        for line in lines(stream):
            change, obj = decode_change(self._scope.resource, line)
            self._sink.change(change, self._scope.trimmed(obj))
            self._resume_at = obj.resource_version
            self.last_contact = self._clock()

    def _in_contact(self) -> None:
        self.last_contact = self._clock()
        if self.last_error is not None:
            logger.info("In contact again for {}", self._scope)
            self.last_error = None

    def _recover(self, verb: str, error: ApiError | Garbled) -> float:
        """Chooses the next step after a failure, and returns how long to wait before it."""
        now = self._clock()
        if now - self._failed_at > self._tuning.quiet_period:
            self._failures = 0
        self._failed_at = now
        self._failures += 1
        expired_before, self._expired_last = self._expired_last, isinstance(error, Expired)
        if isinstance(error, Expired):
            logger.debug("Listing {} again: {}", self._scope, error)
            self.relist("expired")
            # A long outage ends with a 410, so relist at once instead of backing off again.
            if self._failures == 1 or not expired_before:
                return 0.0
        else:
            if isinstance(error, Garbled):
                self.relist("garbled")
            self._report(f"cannot {verb} {self._scope}: {error}")
        doublings = min(self._failures - 1, 32)
        pause = min(self._tuning.first_backoff * 2.0**doublings, self._tuning.longest_backoff)
        retry_after = error.retry_after if isinstance(error, ApiError) else None
        return max(pause * (1 + self._chance.random()), retry_after or 0.0)

    def _report(self, problem: str) -> None:
        # An outage is logged when it begins and when its cause changes, not at each try.
        logger.log("DEBUG" if problem == self.last_error else "WARNING", "Will keep trying: {}", problem)
        self.last_error = problem
