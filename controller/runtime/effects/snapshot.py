"""What one sync sees of the caches."""

import threading
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

from controller.runtime.watches import Listers
from informers import Lister, Object, Resource, Selector
from informers.objects import key_of

_by_key = attrgetter("key")


class Snapshot:
    """A stable view of the caches: each object stays as the sync first read it, until the sync writes it.

    So two stages never disagree about an object, and each sees what the earlier ones wrote.
    The lock guards all state, against the threads of `ctx.concurrently`.
    """

    def __init__(self, listers: Listers) -> None:
        self.listers = listers
        self._lock = threading.Lock()
        self._asked: set[Hashable] = set()
        self._current: dict[Resource, dict[str, Object | None]] = {}  # None: known to be absent
        self._written: dict[tuple[Resource, str], Object | None] = {}
        self.inputs: list[Object] = []  # all that came from the caches
        self.write_count = 0

    def has_cache(self, resource: Resource) -> bool:
        return resource in self.listers

    def get(self, resource: Resource, namespace: str, name: str) -> Object | None:
        key = key_of(namespace, name)
        lister = self._lister(resource)
        found = None if key in self._current.get(resource, ()) else lister.get(namespace, name)
        with self._lock:
            self._admit(resource, [found] if found else [])
            return self._current[resource].setdefault(key, None)

    def select(self, resource: Resource, namespace: str, selector: Selector) -> list[Object]:
        return self._query(
            resource,
            (resource, namespace, selector),
            lambda lister: lister.list(namespace, selector),
            lambda obj: namespace in ("", obj.namespace) and selector.matches(obj.labels),
        )

    def controlled_by(self, resource: Resource, uid: str) -> list[Object]:
        return self._query(
            resource,
            (resource, uid),
            lambda lister: lister.owned_by(uid),
            lambda obj: (owner := obj.controller) is not None and owner.uid == uid,
        )

    def indexed(self, resource: Resource, index: str, values: frozenset[str]) -> list[Object]:
        lister = self._lister(resource)
        return self._query(
            resource,
            (resource, index, values),
            lambda lister: [obj for value in sorted(values) for obj in lister.by_index(index, value)],
            lambda obj: not values.isdisjoint(lister.index_values(index, obj)),
        )

    def pin(self, obj: Object) -> None:
        """Fixes the version of the object that is being synced. Call it before any read."""
        self._current[obj.resource] = {obj.key: obj}
        self.inputs.append(obj)

    def wrote(self, resource: Resource, key: str, obj: Object | None) -> None:
        with self._lock:
            self._current.setdefault(resource, {})[key] = obj
            self._written[resource, key] = obj
            self.write_count += 1

    def written(self, resource: Resource, key: str) -> tuple[bool, Object | None]:
        with self._lock:
            return (resource, key) in self._written, self._written.get((resource, key))

    def _query(
        self,
        resource: Resource,
        question: Hashable,
        fetch: Callable[[Lister], list[Object]],
        wanted: Callable[[Object], bool],
    ) -> list[Object]:
        found = [] if question in self._asked else fetch(self._lister(resource))
        with self._lock:
            self._admit(resource, found)
            self._asked.add(question)
            known = list(self._current[resource].values())
        return sorted((obj for obj in known if obj is not None and wanted(obj)), key=_by_key)

    def _admit(self, resource: Resource, objects: Iterable[Object]) -> None:
        current = self._current.setdefault(resource, {})
        for obj in objects:
            if obj.key not in current:
                current[obj.key] = obj
                self.inputs.append(obj)

    def _lister(self, resource: Resource) -> Lister:
        if resource not in self.listers:
            # An empty answer would read as "nothing exists", and the stage would create it all again.
            raise LookupError(f"this controller does not watch {resource}: add it to its `watches`")
        return self.listers[resource]
