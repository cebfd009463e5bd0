"""A cache that follows the API server, shared by any number of handlers.

Promised: each handler sees the states of one object in order, and only after the store holds them. A handler
that joins late first gets an add for each cached object, with no gap and no duplicate. A name that returns with
a new UID is a delete and then an add.

Not promised: that every state is seen, any order between objects, or that the cache is current.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from loguru import logger

from informers.listers import Lister
from informers.objects import Object, split_key
from informers.reflector import Reflector, Tuning
from informers.source import ListWatch, NamespaceFilter, Scope
from informers.store import Event, Indexer, Store
from informers.wire import ChangeType

Handler = Callable[[Event], None]
# Is given the key of the object that changed, or None after a list.
ProgressListener = Callable[[str | None], None]


class Informer:
    """A store and its handlers, without threads. It changes only by `replace`, `change` and `retain`.

    Handlers run on the thread that made the change, under the lock that keeps their events in order. A handler
    may read any store, but must not block or call its informer.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.store = Store(compressed=scope.compressed)
        self.lister = Lister(scope.resource, [self.store])
        self.lists_begun = 0
        self.last_list = 0  # the number of the list that the store is built on
        self._lock = threading.Lock()
        self._handlers: list[Handler] = []
        self._progress_listeners: list[ProgressListener] = []

    def add_indexers(self, indexers: Mapping[str, Indexer]) -> None:
        for name, indexer in indexers.items():
            if self.store.indexers.get(name) is indexer:
                continue
            if name in self.store.indexers:
                raise ValueError(f"{self.scope} already has another index named {name!r}")
            if self.lists_begun:
                raise RuntimeError(f"the index {name!r} comes too late: {self.scope} is already running")
            self.store.indexers[name] = indexer

    def add_handler(self, handler: Handler) -> None:
        with self._lock:
            for obj in filter(None, map(self.store.get, self.store.keys())):
                handler(Event("added", obj, routine=True))
            self._handlers.append(handler)

    def on_progress(self, listener: ProgressListener) -> None:
        """Calls `listener` whenever the store's version moves, even if no object changed. It must not block."""
        with self._lock:
            self._progress_listeners.append(listener)

    def relist(self, cause: str) -> None:
        """Asks whatever feeds this informer for a new list. The base class has nobody to ask."""

    def resync(self) -> None:
        """Replays the cache as routine updates. It asks the server nothing, so it cannot mend a wrong cache."""
        for key in self.store.keys():  # noqa: SIM118 (a store is no dict)
            self._replay(key)

    def begin_list(self) -> None:
        self.lists_begun += 1

    def replace(self, objects: Iterable[Object], resource_version: str) -> None:
        """Stores the result of the list that was begun last. If `objects` raises, the store stays as it is."""
        entries = [self.store.entry(obj) for obj in objects]
        with self._lock:
            events = self.store.replace(entries, resource_version)
            self.last_list = self.lists_begun
            self._notify(events, None)

    def change(self, type: ChangeType, obj: Object) -> None:
        with self._lock:
            if type == "BOOKMARK":
                self.store.advance(obj.resource_version)
                events = []
            elif type == "DELETED":
                events = self.store.remove(obj)
            else:
                events = self.store.put(self.store.entry(obj))
            self._notify(events, obj.key)

    def retain(self, keeps: Callable[[str], bool]) -> None:
        """Forgets the objects of the namespaces that fail the test. They still exist, so handlers are not told."""
        with self._lock:
            for key in self.store.keys():  # noqa: SIM118 (a store is no dict)
                if (namespace := split_key(key)[0]) and not keeps(namespace):
                    self.store.forget(key)

    def _replay(self, key: str) -> None:
        with self._lock:
            if obj := self.store.get(key):
                self._notify([Event("updated", obj, obj, routine=True)], key)

    def _notify(self, events: Iterable[Event], changed_key: str | None) -> None:
        for listener in self._progress_listeners:
            listener(changed_key)
        for event in events:
            for handler in self._handlers:
                handler(event)


class SharedInformer(Informer):
    """An informer that a reflector feeds from its own thread. A handler's exception is logged, and stops nothing."""

    def __init__(
        self,
        scope: Scope,
        source: ListWatch,
        *,
        tuning: Tuning | None = None,
        namespaces: NamespaceFilter | None = None,
    ) -> None:
        super().__init__(scope)
        self._tuning = tuning or Tuning()
        self._resyncing = threading.Lock()
        self.reflector = Reflector(scope, source, self, tuning=self._tuning, namespaces=namespaces)
        self.thread = threading.Thread(target=self.reflector.run, name=f"reflector of {scope}", daemon=True)
        self._listed = threading.Event()

    def add_handler(self, handler: Handler) -> None:
        def guarded(event: Event) -> None:
            try:
                handler(event)
            except Exception:
                logger.exception("A handler of {} failed on {!r}", self.scope, event.object)

        super().add_handler(guarded)

    def start(self) -> None:
        if self.thread.ident is None:
            self.thread.start()

    @property
    def has_synced(self) -> bool:
        """Whether the handlers have had the first list. It never turns false, so check `silence` for freshness."""
        return self._listed.is_set()

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        return self._listed.wait(timeout)

    @property
    def silence(self) -> float:
        """Seconds since the server was last heard."""
        return time.monotonic() - self.reflector.last_contact

    def relist(self, cause: str) -> None:
        self.reflector.relist(cause)

    def resync(self) -> None:
        """Begins to replay the cache at a steady rate, unless a replay is under way. The watch goes on meanwhile."""
        if self._resyncing.acquire(blocking=False):
            threading.Thread(target=self._replay_all, name=f"resync of {self.scope}", daemon=True).start()

    def replace(self, objects: Iterable[Object], resource_version: str) -> None:
        super().replace(objects, resource_version)
        self._listed.set()

    def _replay_all(self) -> None:
        try:
            for key in self.store.keys():  # noqa: SIM118 (a store is no dict)
                self._replay(key)
                if self.reflector.stops_within(1 / self._tuning.resync_rate):
                    return
        finally:
            self._resyncing.release()
