"""One handler's own buffer and thread, so that it can delay or break nobody else."""

import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from loguru import logger

from informers.store import Event

Handler = Callable[[Event], None]

# Waking a thread costs more than handling an event, so those that come closer together than this are gathered.
_GATHER_SECONDS = 0.005


class Subscription:
    """Delivers events in order. The informer calls `offer`, `then` and `mark_listed`; none ever blocks."""

    def __init__(self, name: str, handler: Handler) -> None:
        self._handler = handler
        self._buffer: SimpleQueue[Event | Callable[[], None]] = SimpleQueue()
        self._listed = threading.Event()
        self._closed = False
        self.thread = threading.Thread(target=self._deliver, name=name, daemon=True)

    @property
    def backlog(self) -> int:
        return self._buffer.qsize()

    @property
    def has_synced(self) -> bool:
        """Whether the handler has been given the whole first list."""
        return self._listed.is_set()

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        return self._listed.wait(timeout)

    def offer(self, events: list[Event]) -> None:
        for event in events:
            self._buffer.put(event)

    def then(self, step: Callable[[], None]) -> None:
        """Runs `step` on the handler's thread, once it has had all that was offered so far."""
        self._buffer.put(step)

    def mark_listed(self) -> None:
        self.then(self._listed.set)

    def close(self) -> None:
        """Drops what has not been delivered."""
        self._closed = True
        self._buffer.put(lambda: None)

    def _deliver(self) -> None:
        for item in self._arrivals():
            if self._closed:
                return
            if not isinstance(item, Event):
                item()
                continue
            try:
                self._handler(item)
            except Exception:
                logger.exception("The handler {} failed on {!r}", self.thread.name, item.object)

    def _arrivals(self) -> Iterator[Event | Callable[[], None]]:
        """A lone event comes at once; a burst comes in batches, until a pause gathers nothing."""
        while True:
            idle_since = time.monotonic()
            first = self._buffer.get()
            in_burst = time.monotonic() - idle_since < _GATHER_SECONDS
            yield first
            while in_burst:
                while not self._buffer.empty():
                    yield self._buffer.get()
                time.sleep(_GATHER_SECONDS)
                in_burst = not self._buffer.empty()
