"""Listers: read-only access to the informers' caches."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from informers.objects import Object, Resource, key_of
from informers.selectors import Selector, SelectorLike
from informers.store import NAMESPACE, OWNER, Changes, Indexer, Mark, Store


def label_indexers(labels: Iterable[str]) -> dict[str, Indexer]:
    """Indexers that make listing a namespace by one value of these labels a lookup instead of a scan."""
    return {_index_of(label): _by_value_of(label) for label in labels}


def _index_of(label: str) -> str:
    return f"label {label}"


@functools.cache  # an informer accepts a repeated index only if it is the same function
def _by_value_of(label: str) -> Indexer:
    return lambda obj: [key_of(obj.namespace, obj.labels[label])] if label in obj.labels else []


def _candidates(store: Store, namespace: str, selector: Selector) -> list[Object]:
    if not namespace:
        return store.all()
    for term in selector.requirements:
        if term.operator == "In" and len(term.values) == 1 and _index_of(term.key) in store.indexers:
            return store.by_index(_index_of(term.key), key_of(namespace, term.values[0]))
    return store.by_index(NAMESPACE, namespace)


class Lister:
    """Read-only access to the cached objects of one resource: one store, or one for each namespace."""

    def __init__(self, resource: Resource, stores: Sequence[Store]) -> None:
        self.resource = resource
        self._stores = stores

    def get(self, namespace: str, name: str) -> Object | None:
        key = key_of(namespace, name)
        for store in self._stores:
            if (obj := store.get(key)) is not None:
                return obj
        return None

    def owned_by(self, uid: str) -> list[Object]:
        """Objects with an owner reference to `uid`, as controller or not."""
        return self.by_index(OWNER, uid)

    def by_index(self, index: str, value: str) -> list[Object]:
        return [obj for store in self._stores for obj in store.by_index(index, value)]

    def index_values(self, index: str, obj: Object) -> Iterable[str]:
        return self._stores[0].indexers[index](obj)

    def marks(self) -> tuple[Mark, ...]:
        """The present moment, for `changes`."""
        return tuple(store.mark() for store in self._stores)

    def changes(self, uid: str, since: Sequence[Mark]) -> Changes | None:
        """What has become of the objects with an owner reference to `uid`. None if a store cannot tell."""
        names: tuple[str, ...] = ()
        total = 0
        for store, mark in zip(self._stores, since, strict=True):
            if (found := store.changes(OWNER, uid, mark)) is None:
                return None
            names, total = names + found.names, total + found.total
        return Changes(names, total)

    def list(self, namespace: str = "", selector: SelectorLike = None) -> list[Object]:
        """The objects of one namespace, or of all, in no particular order."""
        wanted = Selector.of(selector)
        found = [obj for store in self._stores for obj in _candidates(store, namespace, wanted)]
        return [obj for obj in found if wanted.matches(obj.labels)] if wanted.requirements else found


class FakeLister(Lister):
    """A lister that a test fills by hand. It runs on the real store, so it answers as a real one does."""

    def __init__(
        self,
        resource: Resource,
        objects: Iterable[Object | Mapping[str, Any]] = (),
        *,
        indexers: Mapping[str, Indexer] | None = None,
    ) -> None:
        self._store = Store(indexers)
        super().__init__(resource, [self._store])
        for obj in objects:
            self.add(obj)

    def add(self, obj: Object | Mapping[str, Any]) -> Object:
        """Adds an object or a manifest, replacing any of the same name."""
        if not isinstance(obj, Object):
            obj = Object.from_dict(self.resource, obj)
        self._store.put(self._store.entry(obj))
        return obj

    def remove(self, namespace: str, name: str) -> None:
        if (obj := self.get(namespace, name)) is not None:
            self._store.remove(obj)
