"""An informer that follows a fake API, and advances only when `catch_up` is called."""

from collections.abc import Callable, Mapping

from controller.testing.server.api import Change, FakeApi
from informers import Event, Object, Scope
from informers.store import Indexer, Store


class FakeInformer:
    """An informer without threads. It fills a real store, so its listers and events are the real ones."""

    def __init__(self, scope: Scope, api: FakeApi) -> None:
        self.scope = scope
        self.store = Store()
        self.handlers: list[Callable[[Event], None]] = []
        self.lists_begun = self.last_list = 0
        self.wants_list = True
        self._api = api
        self._seen = 0  # how many entries of the server's history were delivered
        self._listeners: list[Callable[[], None]] = []

    def add_indexers(self, indexers: Mapping[str, Indexer]) -> None:
        self.store.indexers.update(indexers)

    def on_progress(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def relist(self, cause: str) -> None:
        self.wants_list = True

    def catch_up(self) -> None:
        if self.wants_list:
            self._list()
        history = self._api.history
        while self._seen < len(history):
            change = history[self._seen]
            self._seen += 1
            if change.new.resource == self.scope.resource:
                self._notify(self._apply(change))

    def resync(self) -> None:
        self._notify([Event("updated", obj, obj, routine=True) for obj in self.store.all()])

    def _list(self) -> None:
        self.wants_list = False
        self._seen = len(self._api.history)
        self.lists_begun = self.last_list = self.lists_begun + 1
        objects = filter(self.scope.covers, self._api.objects(self.scope.resource))
        entries = [self.store.entry(self._trimmed(obj)) for obj in objects]
        self._notify(self.store.replace(entries, self._api.resource_version))

    def _apply(self, change: Change) -> list[Event]:
        if not change.gone and self.scope.covers(change.new):
            return self.store.put(self.store.entry(self._trimmed(change.new)))
        if change.old is not None and self.scope.covers(change.old):
            return self.store.remove(self._trimmed(change.new))
        return []  # as on a real watch, the store's version does not move

    def _trimmed(self, obj: Object) -> Object:
        return obj.identity() if self.scope.metadata_only else obj

    def _notify(self, events: list[Event]) -> None:
        for listener in self._listeners:
            listener()
        for event in events:
            for handler in self.handlers:
                handler(event)
