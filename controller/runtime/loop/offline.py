"""A reconciler whose caches are filled once and never updated, for plans, status and replays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from controller.kube.client import Api
from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Environment
from controller.runtime.errors import NotLeading
from controller.runtime.loop.caches import Caches
from controller.runtime.loop.reconciler import Reconciler, SyncRecorder
from informers import ListWatch, Object, Scope
from informers.store import Indexer, Store
from informers.wire import decode_page

Fetch = Callable[[Scope], Iterable[Object]]

_PAGE_SIZE = 500


class StaticInformer:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.store = Store()
        self.lists_begun = self.last_list = 0

    def add_indexers(self, indexers: Mapping[str, Indexer]) -> None:
        self.store.indexers.update(indexers)

    def on_progress(self, listener: Callable[[], None]) -> None:
        """A static cache makes no progress."""

    def relist(self, cause: str) -> None:
        """Nothing waits for a static cache, so there is no need to relist."""

    def fill(self, objects: Iterable[Object]) -> None:
        for obj in objects:
            self.store.put(self.store.entry(obj.identity() if self.scope.metadata_only else obj))


def offline_reconciler(
    controller: Controller[Any],
    fetch: Fetch,
    api: Api,
    *,
    namespaces: Sequence[str] = (),
    recorder: SyncRecorder | None = None,
) -> Reconciler:
    """A reconciler whose contexts can read but can change nothing."""
    informers: dict[Scope, StaticInformer] = {}
    caches = Caches(controller, lambda scope: informers.setdefault(scope, StaticInformer(scope)), namespaces)
    for scope, informer in informers.items():
        informer.fill(fetch(scope))
    environment = Environment(api=api, record_event=lambda event: None, check_lease=_forbid, threads=False)
    return Reconciler(controller, caches, environment, recorder=recorder)


def list_once(source: ListWatch, scope: Scope) -> list[Object]:
    found, token = [], ""
    while True:
        items, _, token = decode_page(scope.resource, source.list_page(scope, limit=_PAGE_SIZE, token=token))
        found += items
        if not token:
            return found


def _forbid() -> None:
    raise NotLeading("this context only looks")
