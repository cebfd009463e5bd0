"""One informer for each scope, however many controllers ask for it."""

import threading
import time

from informers.informer import SharedInformer
from informers.reflector import Tuning
from informers.source import ListWatch, NamespaceFilter, Scope


class CacheNotSynced(TimeoutError):
    @classmethod
    def of(cls, informer: SharedInformer) -> "CacheNotSynced":
        return cls(informer.reflector.last_error or f"the first list of {informer.scope} has not ended")


class InformerFactory:
    """Makes, starts and stops shared informers. The lock guards the table of informers."""

    def __init__(
        self, source: ListWatch, *, tuning: Tuning | None = None, namespaces: NamespaceFilter | None = None
    ) -> None:
        self._source = source
        self._namespaces = namespaces
        self._tuning = tuning
        self._lock = threading.Lock()
        self._informers: dict[Scope, SharedInformer] = {}

    def informer(self, scope: Scope) -> SharedInformer:
        with self._lock:
            if scope not in self._informers:
                self._informers[scope] = SharedInformer(
                    scope, self._source, tuning=self._tuning, namespaces=self._namespaces
                )
            return self._informers[scope]

    @property
    def informers(self) -> list[SharedInformer]:
        with self._lock:
            return list(self._informers.values())

    def start(self) -> None:
        """Starts the informers that are not running yet."""
        for informer in self.informers:
            informer.start()

    def wait_for_sync(self, timeout: float = 120.0) -> None:
        """Waits until every store is filled and every handler has had its first list."""
        deadline = time.monotonic() + timeout
        for informer in self.informers:
            if not informer.wait_for_sync(max(0.0, deadline - time.monotonic())):
                raise CacheNotSynced.of(informer)

    def relist(self, cause: str) -> None:
        for informer in self.informers:
            informer.relist(cause)

    def stop(self, timeout: float = 2.0) -> None:
        deadline = time.monotonic() + timeout
        for informer in self.informers:
            informer.reflector.stop()
        for informer in self.informers:
            if informer.thread.is_alive():
                informer.thread.join(max(0.0, deadline - time.monotonic()))
