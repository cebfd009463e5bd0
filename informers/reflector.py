"""The reflector lists once, then follows the watch, and recovers from any failure."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import Protocol

from loguru import logger

from informers.errors import ApiError, Expired, TooManyRequests, Unreachable
from informers.objects import Object
from informers.source import ListWatch, NamespaceFilter, Scope, WatchStream
from informers.wire import PAGE_SIZE, ChangeType, Garbled, Page, decode_change, lines, sized_pages

# The longest names then make a URL of 440 kB. The API server takes 1 MB.
_MOST_EXCLUDED = 5000


@dataclass(frozen=True, kw_only=True)
class Tuning:
    page_size: int = PAGE_SIZE  # at most; large objects come in smaller pages
    # Each watch lasts a random time in this range, so that many watches do not reconnect together.
    watch_seconds: tuple[int, int] = (300, 600)
    # A watch that is silent for this long is reopened, since a dead connection looks like a quiet one.
    # Where the server sends bookmarks, they come once a minute. With etcd's defaults a quiet kind gets none.
    silence: float = 70.0
    first_backoff: float = 0.8
    longest_backoff: float = 30.0
    # The backoff resets only after this long without a failure, since a server may accept a watch and then drop it.
    quiet_period: float = 120.0
    # A watch has failed if it breaks, or closes empty, sooner than this.
    shortest_watch: float = 1.0
    # No restore of etcd is this quick, so after a shorter outage the watch is resumed without a list.
    shortest_outage: float = 2.0
    # How often the cache is replayed to the handlers, give or take a tenth. It begins between two watches.
    resync: float = 36_000.0
    # Objects a second. Nothing waits for a resync, and all at once it would take the CPU from fresh changes.
    resync_rate: float = 50.0


class State(Enum):
    """What the reflector does next."""

    LISTING = auto()
    WATCHING = auto()
    # The server is away. It is tried with watches, which cost it little, and listed once it accepts one: it may
    # return with a restored etcd, and would then accept our version in silence although its history is another.
    RECONNECTING = auto()


class Sink(Protocol):
    def begin_list(self) -> None: ...

    def replace(self, objects: Iterable[Object], resource_version: str) -> None: ...

    def resync(self) -> None: ...

    def change(self, type: ChangeType, obj: Object) -> None: ...


class Reflector:
    """Feeds a sink from `run`, on one thread. Any thread may call `relist` and `stop`, and read the attributes.

    The lock guards the open stream, the state and the cause of the next list.
    """

    def __init__(
        self,
        scope: Scope,
        source: ListWatch,
        sink: Sink,
        *,
        tuning: Tuning,
        namespaces: NamespaceFilter | None = None,
        clock: Callable[[], float] = time.monotonic,
        chance: random.Random | None = None,
    ) -> None:
        self._scope = scope
        self._source = source
        self._sink = sink
        self._tuning = tuning
        self._namespaces = namespaces if scope.resource.namespaced else None
        self._clock = clock
        self._chance = chance or random.Random()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._stream: WatchStream | None = None
        self._state = State.LISTING
        self._list_cause = "start"
        self._resume_at = ""
        self._away_since = 0.0
        self._failures = 0
        self._failed_at = 0.0
        self._expired_last = False
        self._resync_at = self._next_resync()
        self.lists_by_cause: Counter[str] = Counter()
        self.last_contact = clock()
        self.last_error: str | None = None

    def run(self) -> None:
        steps = {State.LISTING: self._list, State.WATCHING: self._watch, State.RECONNECTING: self._reconnect}
        while not self._stopping.is_set():
            if self._clock() >= self._resync_at:
                self._sink.resync()
                self._resync_at = self._next_resync()
            state = self._state
            try:
                steps[state]()
            except (ApiError, Garbled) as error:
                if not self._stopping.is_set():
                    self.pause(self._recover("list" if state is State.LISTING else "watch", error))

    def pause(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def stops_within(self, seconds: float) -> bool:
        return self._stopping.wait(seconds)

    def relist(self, cause: str) -> None:
        with self._lock:
            if self._state is not State.LISTING:
                self._state, self._list_cause = State.LISTING, cause
            stream = self._stream
        if stream is not None:
            stream.close()

    def stop(self) -> None:
        self._stopping.set()
        self.relist("stop")

    def _next_resync(self) -> float:
        return self._clock() + self._tuning.resync * self._chance.uniform(0.9, 1.1)

    def _keeps(self, obj: Object) -> bool:
        return self._namespaces is None or self._namespaces.keeps(obj.namespace)

    def _narrowed(self) -> Scope:
        """The scope to ask the server for."""
        if (namespaces := self._namespaces) is None:
            return self._scope
        known = [self._scope.namespace] if self._scope.namespace else sorted(namespaces.known_namespaces())
        excluded = [name for name in known if not namespaces.keeps(name)]
        return replace(self._scope, excluded=tuple(excluded[:_MOST_EXCLUDED]))

    def _list(self) -> None:
        with self._lock:
            cause, self._state = self._list_cause, State.WATCHING
            self._sink.begin_list()
        try:
            fetch = partial(self._source.list_page, self._narrowed())
            pages = sized_pages(self._scope.resource, fetch, self._tuning.page_size)
            first = next(pages)  # all pages have its version
            self._sink.replace(self._objects_in(chain([first], pages)), first.resource_version)
        except (ApiError, Garbled):
            self.relist(cause)
            raise
        self._resume_at = first.resource_version
        self.lists_by_cause[cause] += 1
        self._in_contact()

    def _objects_in(self, pages: Iterable[Page]) -> Iterator[Object]:
        for page in pages:
            if self._stopping.is_set():
                raise Unreachable("the informer has been stopped")
            yield from map(self._scope.trimmed, filter(self._keeps, page.items))

    def _watch(self) -> None:
        resumed_at, last_contact = self._resume_at, self.last_contact
        scope = self._narrowed()
        stream = self._open_watch(scope)
        opened = self._clock()
        broken: Unreachable | None = None
        try:
            with self._lock:
                self._stream = stream
                if self._state is State.LISTING:
                    return
            self._in_contact()
            self._follow(stream, scope)
        except Unreachable as error:
            broken = error
        finally:
            with self._lock:
                self._stream = None
            stream.close()
            brief = self._clock() - opened < self._tuning.shortest_watch
            empty = self._resume_at == resumed_at
            if brief and empty:
                self.last_contact = last_contact  # or a cache that gets nothing would pass for current
        # A watch that lasted is reopened at once, even if it fell silent or a load balancer cut it for being
        # idle. If the server is really gone, that attempt fails.
        if brief and (broken or empty) and self._state is State.WATCHING:
            raise broken or Unreachable("the server closed the watch at once")

    def _reconnect(self) -> None:
        self._open_watch(self._narrowed()).close()
        if self._clock() - self._away_since >= self._tuning.shortest_outage:
            self.relist("outage")
        with self._lock:
            if self._state is State.RECONNECTING:
                self._state = State.WATCHING

    def _open_watch(self, scope: Scope) -> WatchStream:
        began, seconds = self._clock(), self._chance.randint(*self._tuning.watch_seconds)
        try:
            return self._source.watch(
                scope, resource_version=self._resume_at, seconds=seconds, silence=self._tuning.silence
            )
        except ApiError as error:
            with self._lock:
                # A server that asks us to wait is there, and a list would add to its load.
                if self._state is State.WATCHING and not isinstance(error, TooManyRequests):
                    self._state, self._away_since = State.RECONNECTING, began
            raise

    def _follow(self, stream: WatchStream, scope: Scope) -> None:
        review_at = self._clock() + self._tuning.shortest_watch
        for line in lines(stream):
            change, obj = decode_change(self._scope.resource, line)
            is_stray = change != "BOOKMARK" and not self._keeps(obj)
            if is_stray or change == "BOOKMARK":
                self._sink.change("BOOKMARK", obj)
            else:
                self._sink.change(change, self._scope.trimmed(obj))
            self._resume_at = obj.resource_version
            self.last_contact = self._clock()
            if is_stray and self.last_contact >= review_at:
                if self._narrowed() != scope:
                    return  # the next watch excludes the namespaces that were made since this one began
                review_at = self.last_contact + self._tuning.shortest_watch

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
