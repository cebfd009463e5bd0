"""A buffer and a thread for each handler, so that a slow or failing handler affects no other."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from loguru import logger

from informers.store import Event

Handler = Callable[[Event], None]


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
        while True:
            item = self._buffer.get()
            if self._closed:
                return
            if not isinstance(item, Event):
                item()
                continue
            try:
                self._handler(item)
            except Exception:
                logger.exception("The handler {} failed on {!r}", self.thread.name, item.object)
