"""A cache that follows the API server, shared by any number of handlers.

Promised: each handler sees the states of one object in order, and only after the store holds them or later
ones. A handler that joins late first gets an add for each cached object, with no gap and no duplicate.
A name that returns with a new UID is a delete and then an add.

Not promised: that every state is seen, any order between objects, or that the cache is current.
"""

import random
import threading
import time
from collections.abc import Callable, Mapping

from informers.listers import Lister
from informers.objects import Object
from informers.reflector import Reflector, Tuning
from informers.source import ListWatch, Scope
from informers.store import Event, Indexer, Store
from informers.subscription import Handler, Subscription
from informers.wire import ChangeType

_REPLAY_SLICE = 100


class SharedInformer:
    """Keeps a store up to date and notifies handlers. The lock makes a change and its notification atomic.

    `replace` and `change` are for the reflector's thread; any thread may call the rest.
    """

    def __init__(self, scope: Scope, source: ListWatch, *, tuning: Tuning | None = None) -> None:
        self.scope = scope
        self.store = Store()
        self.lister = Lister(scope.resource, [self.store])
        self.last_list = 0  # the number of the list that the store is built on
        self._tuning = tuning or Tuning()
        self.reflector = Reflector(scope, source, self, tuning=self._tuning)
        self._lock = threading.Lock()
        self._subscriptions: list[Subscription] = []
        self._progress_listeners: tuple[Callable[[], None], ...] = ()
        self._listed = threading.Event()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def add_indexers(self, indexers: Mapping[str, Indexer]) -> None:
        for name, indexer in indexers.items():
            if self.store.indexers.get(name) is indexer:
                continue
            if name in self.store.indexers:
                raise ValueError(f"{self.scope} already has another index named {name!r}")
            if self._threads:
                raise RuntimeError(f"the index {name!r} comes too late: {self.scope} is already running")
            self.store.indexers[name] = indexer

    def subscribe(self, handler: Handler, *, name: str = "handler") -> Subscription:
        subscription = Subscription(f"{name} of {self.scope}", handler)
        subscription.thread.start()
        with self._lock:
            subscription.offer([Event("added", obj, routine=True) for obj in self.store.all()])
            if self._listed.is_set():
                subscription.mark_listed()
            self._subscriptions.append(subscription)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            if subscription in self._subscriptions:
                self._subscriptions.remove(subscription)
        subscription.close()

    def on_progress(self, listener: Callable[[], None]) -> None:
        """Calls `listener` whenever the store's version moves, on the watch's own thread: it must not block."""
        with self._lock:
            self._progress_listeners += (listener,)

    def start(self) -> None:
        if self._threads:
            return
        for role, target in (("reflector", self.reflector.run), ("resync", self._resync_periodically)):
            thread = threading.Thread(target=target, name=f"{role} of {self.scope}", daemon=True)
            thread.start()
            self._threads.append(thread)

    def stop(self) -> None:
        """Tells the threads to stop, and returns at once. `join` waits for them."""
        self._stopping.set()
        self.reflector.stop()
        for subscription in self.subscriptions:
            subscription.close()

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self.threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    @property
    def subscriptions(self) -> list[Subscription]:
        with self._lock:
            return list(self._subscriptions)

    @property
    def threads(self) -> list[threading.Thread]:
        return self._threads + [subscription.thread for subscription in self.subscriptions]

    @property
    def has_synced(self) -> bool:
        """Whether the first list is stored. It never turns false again, so check `silence` for freshness."""
        return self._listed.is_set()

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        return self._listed.wait(timeout)

    @property
    def silence(self) -> float:
        """Seconds since the server was last heard."""
        return time.monotonic() - self.reflector.last_contact

    @property
    def lists_begun(self) -> int:
        return self.reflector.lists_begun

    def relist(self, cause: str) -> None:
        self.reflector.relist(cause)

    def resync(self) -> None:
        """Replays the cache as routine updates. It asks the server nothing, so it cannot mend a wrong cache."""
        keys = self.store.keys()
        for subscription in self.subscriptions:
            self._replay(subscription, keys, 0)

    def replace(self, objects: list[Object], resource_version: str, list_number: int) -> None:
        entries = [self.store.entry(obj) for obj in objects]
        with self._lock:
            self._offer(self.store.replace(entries, resource_version))
            self.last_list = list_number
            if not self._listed.is_set():
                self._listed.set()
                for subscription in self._subscriptions:
                    subscription.mark_listed()
        self._notify_progress()

    def change(self, type: ChangeType, obj: Object) -> None:
        if type == "BOOKMARK":
            self.store.advance(obj.resource_version)
        elif type == "DELETED":
            with self._lock:
                self._offer(self.store.remove(obj))
        else:
            entry = self.store.entry(obj)
            with self._lock:
                self._offer(self.store.put(entry))
        self._notify_progress()

    def _replay(self, subscription: Subscription, keys: list[str], start: int) -> None:
        """Replays one slice of the cache, so that a fresh change does not wait behind the whole resync."""
        end = start + _REPLAY_SLICE
        with self._lock:
            found = filter(None, map(self.store.get, keys[start:end]))
            subscription.offer([Event("updated", obj, obj, routine=True) for obj in found])
        if end < len(keys):
            subscription.then(lambda: self._replay(subscription, keys, end))

    def _offer(self, events: list[Event]) -> None:
        for subscription in self._subscriptions:
            subscription.offer(events)

    def _notify_progress(self) -> None:
        for listener in self._progress_listeners:
            listener()

    def _resync_periodically(self) -> None:
        while not self._stopping.wait(self._tuning.resync * random.uniform(0.9, 1.1)):
            self.resync()
