"""A reconciler whose caches are filled once and never updated, for plans, status and replays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from controller.kube.client import Api
from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Environment
from controller.runtime.errors import NotLeading
from controller.runtime.loop.caches import Caches
from controller.runtime.loop.reconciler import Reconciler, SyncRecorder
from informers import Informer, ListWatch, Object, Scope
from informers.wire import PAGE_SIZE, pages

Fetch = Callable[[Scope], Iterable[Object]]


def offline_reconciler(
    controller: Controller[Any],
    fetch: Fetch,
    api: Api,
    *,
    namespaces: Sequence[str] = (),
    recorder: SyncRecorder | None = None,
) -> Reconciler:
    """A reconciler whose contexts can read but can change nothing."""
    informers: dict[Scope, Informer] = {}
    caches = Caches(controller, lambda scope: informers.setdefault(scope, Informer(scope)), namespaces)
    for scope, informer in informers.items():
        for obj in fetch(scope):
            informer.change("ADDED", scope.trimmed(obj))
    environment = Environment(api=api, record_event=lambda event: None, check_lease=_forbid, threads=False)
    return Reconciler(controller, caches, environment, recorder=recorder)


def list_once(source: ListWatch, scope: Scope) -> list[Object]:
    listed = pages(scope.resource, lambda token: source.list_page(scope, limit=PAGE_SIZE, token=token))
    return [obj for page in listed for obj in page.items]


def _forbid() -> None:
    raise NotLeading("this context only looks")
