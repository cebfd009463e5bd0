"""Threads that work through a queue of keys."""

from __future__ import annotations

import threading
from collections.abc import Callable

from loguru import logger

from informers import ApiError
from workqueue import Backoff, ShutDown, WorkQueue


class Workers:
    """Calls `sync` for each queued key. If it returns a number, the key is synced again that many seconds later."""

    def __init__(self, name: str, sync: Callable[[str], float | None], *, count: int) -> None:
        self.queue = WorkQueue(limiter=Backoff(base=0.02, cap=2.0))
        self.failures: list[str] = []
        """Errors other than API errors. Each is a bug in a simulator."""
        self._name = name
        self._sync = sync
        self._threads = [
            threading.Thread(target=self._work, name=f"{name} {n}", daemon=True) for n in range(count)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self.queue.shut_down(timeout=5.0)

    def _work(self) -> None:
        while True:
            try:
                with self.queue.take() as key:
                    self._attempt(key)
            except ShutDown:
                return

    def _attempt(self, key: str) -> None:
        try:
            again = self._sync(key)
        except ApiError as error:
            logger.debug("The {} will try {} again: {}", self._name, key, error)
            self.queue.retry(key)
        except Exception as error:
            if (failure := f"the {self._name} failed on {key}: {error!r}") not in self.failures:
                self.failures.append(failure)
                logger.exception("The {} failed on {}", self._name, key)
            self.queue.retry(key)
        else:
            self.queue.forget(key)
            if again is not None:
                self.queue.add_after(key, again)
