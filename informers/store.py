"""The indexed cache of one informer, and the events that its changes produce."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, takewhile
from typing import Literal, NamedTuple

import msgspec
from loguru import logger

from informers.compression import Compressed, Compressor
from informers.objects import Object, is_earlier, parts_of, split_key

Indexer = Callable[[Object], Iterable[str]]

NAMESPACE = "namespace"
OWNER = "owner"

_Bucket = tuple[str, str]  # an index's name, and a value in it
_Stored = Object | Compressed


class Event(NamedTuple):
    type: Literal["added", "updated", "deleted"]
    object: Object
    old: Object | None = None  # set for an update
    routine: bool = False  # from a first list or a resync: nothing has changed in the cluster
    tombstone: bool = False  # the watch missed the deletion, so `object` may be out of date


class Mark(NamedTuple):
    """A moment in the life of one store."""

    lists: int
    resource_version: str


class Changes(NamedTuple):
    """What has become of the objects with one index value. A removal shows only in the count."""

    #: Those that were added or changed since the mark.
    names: tuple[str, ...]
    total: int


class Entry(msgspec.Struct, frozen=True, gc=False):
    """An object with its index values, which are worked out before any lock is taken."""

    stored: _Stored
    buckets: tuple[_Bucket, ...]


class Store:
    """Objects by key, indexed by namespace, by owner UID and by each given indexer.

    The objects with one index value are kept in the order of their last change, so the latest changes are found
    without a scan.

    One thread writes at a time, and any number read. The lock guards objects, indexes and version together, so each
    query sees one moment.
    """

    def __init__(self, indexers: Mapping[str, Indexer] | None = None, *, compressed: bool = False) -> None:
        self.indexers = dict(indexers or {})  # may grow until the first write
        self._compressor = Compressor() if compressed else None
        self._lock = threading.Lock()
        self._entries: dict[str, Entry] = {}
        self._buckets: dict[_Bucket, dict[str, _Stored]] = {}  # never holds an empty bucket
        self._resource_version = ""
        self._lists = 0

    @property
    def resource_version(self) -> str:
        """Every change up to this version is in the store."""
        return self._resource_version

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str) -> Object | None:
        with self._lock:
            entry = self._entries.get(key)
        return _opened(entry.stored) if entry else None

    def keys(self) -> list[str]:
        with self._lock:
            return list(self._entries)

    def all(self) -> list[Object]:
        with self._lock:
            found = [entry.stored for entry in self._entries.values()]
        return list(map(_opened, found))

    def by_index(self, index: str, value: str) -> list[Object]:
        if index not in (NAMESPACE, OWNER) and index not in self.indexers:
            raise LookupError(f"there is no index named {index!r}")
        with self._lock:
            found = list(self._buckets.get((index, value), {}).values())
        return list(map(_opened, found))

    def mark(self) -> Mark:
        with self._lock:
            return Mark(self._lists, self._resource_version)

    def changes(self, index: str, value: str, since: Mark) -> Changes | None:
        """None if the store cannot tell: it has been listed anew since the mark, or versions have no order."""

        def is_newer(obj: _Stored) -> bool:
            return is_earlier(since.resource_version, obj.resource_version)

        with self._lock:
            if since.lists != self._lists or not since.resource_version.isdecimal():
                return None
            members = self._buckets.get((index, value), {})
            changed = takewhile(is_newer, reversed(members.values()))
            return Changes(tuple(split_key(obj.key)[1] for obj in changed), len(members))

    def entry(self, obj: Object) -> Entry:
        """Builds the object's entry. Reuses the stored one if nothing changed, so a relist does not hold it twice."""
        known = self._entries.get(obj.key)
        if known and known.stored.is_same_as(obj):
            return known
        buckets = [(NAMESPACE, obj.namespace)]
        buckets += [(OWNER, owner.uid) for owner in obj.owners]
        for name, indexer in self.indexers.items():
            try:
                buckets += [(name, value) for value in indexer(obj)]
            except Exception as error:  # one malformed object must not keep the others out of the cache
                logger.warning("Left {!r} out of the index {}: {}", obj, name, error)
        if known and isinstance(known.stored, Object):
            obj.inherit(known.stored)
        stored = self._compressor.compress(obj) if self._compressor else obj
        return Entry(stored, parts_of(obj.resource).value(tuple(buckets)))

    def put(self, entry: Entry) -> list[Event]:
        new = entry.stored
        with self._lock:
            known = self._entries.get(new.key)
            # Most updates leave an object in the buckets that it is in.
            old = known.stored if known and known.buckets == entry.buckets else self._unlink(new.key)
            self._link(entry)
            self._resource_version = new.resource_version
        return _events_for(old, new)

    def remove(self, obj: Object) -> list[Event]:
        with self._lock:
            stored = self._unlink(obj.key)
            self._resource_version = obj.resource_version
        if stored is None:
            return []
        old = _opened(stored)
        return [Event("deleted", obj) if old.uid == obj.uid else Event("deleted", old, tombstone=True)]

    def forget(self, key: str) -> None:
        with self._lock:
            self._unlink(key)

    def advance(self, resource_version: str) -> None:
        with self._lock:
            self._resource_version = resource_version

    def replace(self, entries: Iterable[Entry], resource_version: str) -> Iterator[Event]:
        """Swaps in a complete list at once. Objects that did not change stay, with their decoded views.

        The events are made one by one, so that a compressed list is never in memory as a whole.
        """
        first = not self._resource_version
        before = self._entries
        fresh = Store()
        changed: list[tuple[_Stored | None, _Stored]] = []
        for entry in entries:
            fresh._link(entry)
            if (known := before.get(entry.stored.key)) is not entry:
                changed.append((known.stored if known else None, entry.stored))
        gone = [entry.stored for key, entry in before.items() if key not in fresh._entries]
        with self._lock:
            self._entries, self._buckets = fresh._entries, fresh._buckets
            self._lists += 1
            self._resource_version = resource_version
        return chain(
            (Event("deleted", _opened(old), tombstone=True) for old in gone),
            (event for old, new in changed for event in _events_for(old, new, routine=first)),
        )

    def _link(self, entry: Entry) -> None:
        stored, key = entry.stored, entry.stored.key
        self._entries[key] = entry
        for bucket in entry.buckets:
            members = self._buckets.setdefault(bucket, {})
            members.pop(key, None)  # so that it goes to the end
            members[key] = stored

    def _unlink(self, key: str) -> _Stored | None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return None
        for bucket in set(entry.buckets):
            members = self._buckets[bucket]
            del members[key]
            if not members:
                del self._buckets[bucket]
        return entry.stored


def _opened(stored: _Stored) -> Object:
    return stored if isinstance(stored, Object) else stored.decompress()


def _events_for(before: _Stored | None, after: _Stored, *, routine: bool = False) -> list[Event]:
    new = _opened(after)
    if before is None:
        return [Event("added", new, routine=routine)]
    old = _opened(before)
    if old.uid != new.uid:
        return [Event("deleted", old, tombstone=True), Event("added", new)]
    return [Event("updated", new, old)]
