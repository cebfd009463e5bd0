"""An informer that follows a fake API, and advances only when `catch_up` is called."""

from collections.abc import Callable

from controller.testing.server.api import Change, FakeApi
from informers import Informer, Scope


class FakeInformer(Informer):
    """The real store and handlers, fed from the fake API's history. A handler's exception is raised in the test."""

    def __init__(self, scope: Scope, api: FakeApi, before_resync: Callable[[], None] = lambda: None) -> None:
        super().__init__(scope)
        self.wants_list = True
        self._before_resync = before_resync
        self._api = api
        self._seen = 0  # how many entries of the server's history were delivered

    def relist(self, cause: str) -> None:
        self.wants_list = True

    def resync(self) -> None:
        self._before_resync()
        super().resync()

    def catch_up(self) -> None:
        if self.wants_list:
            self._list()
        history = self._api.history
        while self._seen < len(history):
            change = history[self._seen]
            self._seen += 1
            if change.new.resource == self.scope.resource:
                self._apply(change)

    def _list(self) -> None:
        self.wants_list = False
        self._seen = len(self._api.history)
        self.begin_list()
        objects = filter(self.scope.covers, self._api.objects(self.scope.resource))
        self.replace([self.scope.trimmed(obj) for obj in objects], self._api.resource_version)

    def _apply(self, change: Change) -> None:
        # As on a real watch, a change outside the scope does not even move the store's version.
        if not change.gone and self.scope.covers(change.new):
            self.change("MODIFIED", self.scope.trimmed(change.new))
        elif change.old is not None and self.scope.covers(change.old):
            self.change("DELETED", self.scope.trimmed(change.new))
