"""Read-your-own-writes: a key's next sync starts only when the caches show what its last one wrote."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedSet

from controller.kube.client import Client, Request
from informers import Informer, Object, Resource
from informers.objects import is_earlier
from informers.store import Store

# A watch normally lags by milliseconds. After this many seconds we assume that it is broken, and relist.
CACHE_LAG_TIMEOUT = 30.0


class _UnknownOutcome(NamedTuple):
    """A write that may or may not have been stored. All creates of one kind with generated names are equal."""

    resource: Resource
    namespace: str
    name: str
    before: Object | None


class _PendingDeletion(NamedTuple):
    key: str
    uid: str
    accept_terminating: bool
    #: The version of a write that took the object out of the selector. It may return with a later one.
    left_at: str = ""


@dataclass
class _PendingWrites:
    """Writes by one key's last sync that one informer has not seen yet."""

    # Any list begun after the write shows it, even if versions are opaque or an etcd restore set them back.
    lists_begun: int = 0
    version: float = 0
    deletions: list[_PendingDeletion] = field(default_factory=list)

    def observed_in(self, cache: Informer) -> bool:
        if cache.last_list > self.lists_begun:
            return True
        reached = cache.store.resource_version
        if self.version and not (reached.isdecimal() and int(reached) >= self.version):
            return False
        self.version = 0
        while self.deletions and _shows_deletion(cache.store, self.deletions[-1]):
            self.deletions.pop()
        return not self.deletions


def _shows_deletion(store: Store, deletion: _PendingDeletion) -> bool:
    cached = store.get(deletion.key)
    if cached is None or cached.uid != deletion.uid or is_earlier(deletion.left_at, cached.resource_version):
        return True
    return deletion.accept_terminating and cached.deleting


def _went_back(cache: Informer, before: Object | None, after: Object) -> bool:
    """Whether a write got a version that the server had given out before, as after a restore of etcd."""
    if before and is_earlier(after.resource_version, before.resource_version):
        return True
    if not (is_earlier(after.resource_version, cache.store.resource_version) and cache.scope.covers(after)):
        return False
    # The cache is past the write, so it must show it. If a new object was deleted at once, we list for nothing.
    cached = cache.store.get(after.key)
    return is_earlier(cached.resource_version, after.resource_version) if cached else before is None


class _Waiters:
    """The keys that wait for one cache, indexed by what they wait for, so that an event finds them without a scan."""

    def __init__(self) -> None:
        self._by_version: SortedSet[tuple[float, str]] = SortedSet()
        self._by_deletion: dict[str, set[str]] = {}

    def add(self, key: str, pending: _PendingWrites) -> None:
        if pending.version:
            self._by_version.add((pending.version, key))
        else:
            self._by_deletion.setdefault(pending.deletions[-1].key, set()).add(key)

    def pop(self, reached: str, changed_key: str | None) -> list[str]:
        """Removes the keys whose wait may have ended. After a list, which has no `changed_key`, that is all."""
        if changed_key is None:
            keys = {key for _, key in self._by_version}.union(*self._by_deletion.values())
            self._by_version.clear()
            self._by_deletion.clear()
        else:
            keys = self._by_deletion.pop(changed_key, set())
            while self._by_version and reached.isdecimal() and self._by_version[0][0] <= int(reached):
                keys.add(self._by_version.pop(0)[1])
        return sorted(keys)


class Expectations:
    """Parks a key until the caches show the writes of its last sync.

    Workers record writes and call `admit`; the informers' threads release parked keys. The lock guards the pending
    writes, the unknown outcomes, the parked keys and the waiters.
    """

    def __init__(
        self, caches: Sequence[Informer], *, release: Callable[[str], None], clock: Callable[[], float]
    ) -> None:
        self._caches: dict[Resource, list[Informer]] = {}
        self._release = release
        self._clock = clock
        self._lock = threading.Lock()
        self._pending: dict[str, dict[Informer, _PendingWrites]] = {}
        self._unknown_outcomes: dict[str, dict[_UnknownOutcome, None]] = {}  # ordered sets
        self._parked: dict[str, float] = {}  # when each key was parked
        self._waiters = {cache: _Waiters() for cache in caches}
        for cache in caches:
            self._caches.setdefault(cache.scope.resource, []).append(cache)
            cache.on_progress(functools.partial(self._release_observed, cache))

    @property
    def parked(self) -> int:
        return len(self._parked)

    def wrote(self, key: str, before: Object | None, after: Object) -> None:
        if (
            before
            and before.finalizers
            and after.deleting
            and after.resource_version == before.resource_version
        ):
            if not after.finalizers:  # removing the last finalizer deletes it, and returns the old version
                self._expect_deletion(key, before, accept_terminating=False)
            return
        # A cache never sees a write if its selector matches neither the old object nor the new one.
        for cache in self._covering(before, after):
            if not after.resource_version.isdecimal():
                self._expect_list(key, cache, "opaque version")
            elif _went_back(cache, before, after):
                for each in self._waiters:
                    self._expect_list(key, each, "restored")
            elif before and before.resource_version.isdecimal() and not cache.scope.covers(after):
                # If another writer took it out of the selector first, no event has this write's version.
                self._expect_version(key, cache, int(before.resource_version))
                with self._lock:
                    departure = _PendingDeletion(before.key, before.uid, False, after.resource_version)
                    self._pending_for(key, cache).deletions.append(departure)
            else:
                self._expect_version(key, cache, int(after.resource_version))

    def deleted(self, key: str, obj: Object) -> None:
        self._expect_deletion(key, obj, accept_terminating=True)

    def record_unknown_outcome(self, key: str, request: Request, before: Object | None) -> None:
        """Records a write that may or may not have been stored. `admit` asks the API server which it was."""
        if request.resource in self._caches:
            outcome = _UnknownOutcome(request.resource, request.namespace, request.name, before)
            with self._lock:
                self._unknown_outcomes.setdefault(key, {})[outcome] = None

    def forget(self, key: str) -> None:
        """Drops what a key waits for. Only a new list of every cache makes it safe to sync again."""
        with self._lock:
            for table in (self._pending, self._unknown_outcomes, self._parked):
                table.pop(key, None)

    def admit(self, key: str, client: Client) -> bool:
        """Whether the key may be synced now. If not, it is parked and will be released. May raise `ApiError`."""
        with self._lock:
            if key not in self._pending and key not in self._unknown_outcomes and key not in self._parked:
                return True
        self._resolve_unknown_outcomes(key, client)
        now = self._clock()
        with self._lock:
            since = self._parked.setdefault(key, now)
            behind = self._lagging_caches(key)
            if not behind:
                del self._parked[key]
                return True
            if now - since < CACHE_LAG_TIMEOUT:
                return False
            self._parked[key] = now
        for cache in behind:
            cache.relist("own write missing")
        return False

    def _resolve_unknown_outcomes(self, key: str, client: Client) -> None:
        # Only the key's own worker touches its outcomes.
        unknown = self._unknown_outcomes.get(key, {})
        for outcome in list(unknown):
            found = self._look_up(outcome, client)
            for obj in found:
                self.wrote(key, outcome.before, obj)
            if outcome.before and not found:
                self._expect_deletion(key, outcome.before, accept_terminating=False)
            del unknown[outcome]
        with self._lock:
            self._unknown_outcomes.pop(key, None)

    def _look_up(self, outcome: _UnknownOutcome, client: Client) -> list[Object]:
        resource, namespace, name, _ = outcome
        if name:
            live = client.get(resource, namespace, name)
            return [live] if live else []
        # The server chose the name, so list what the caches can hold.
        scopes = (cache.scope for cache in self._caches[resource])
        selectors = dict.fromkeys(scope.selector for scope in scopes if scope.namespace in ("", namespace))
        return [obj for selector in selectors for obj in client.list(resource, namespace, selector)]

    def _expect_version(self, key: str, cache: Informer, version: float) -> None:
        with self._lock:
            pending = self._pending_for(key, cache)
            pending.version = max(pending.version, version)

    def _expect_list(self, key: str, cache: Informer, cause: str) -> None:
        self._expect_version(key, cache, math.inf)
        cache.relist(cause)

    def _expect_deletion(self, key: str, obj: Object, *, accept_terminating: bool) -> None:
        for cache in self._covering(obj):
            # A metadata-only cache cannot show that an object is terminating.
            if not (accept_terminating and cache.scope.metadata_only and obj.finalizers):
                with self._lock:
                    self._pending_for(key, cache).deletions.append(
                        _PendingDeletion(obj.key, obj.uid, accept_terminating)
                    )

    def _covering(self, *states: Object | None) -> list[Informer]:
        known = [state for state in states if state is not None]
        return [
            cache for cache in self._caches.get(known[0].resource, ()) if any(map(cache.scope.covers, known))
        ]

    def _pending_for(self, key: str, cache: Informer) -> _PendingWrites:
        pending = self._pending.setdefault(key, {}).setdefault(cache, _PendingWrites())
        pending.lists_begun = cache.lists_begun
        return pending

    def _lagging_caches(self, key: str) -> list[Informer]:
        """The caches that do not show the key's writes yet. The key is added to the waiters of each."""
        unobserved = {
            cache: pending
            for cache, pending in self._pending.pop(key, {}).items()
            if not pending.observed_in(cache)
        }
        for cache, pending in unobserved.items():
            self._waiters[cache].add(key, pending)
        if unobserved:
            self._pending[key] = unobserved
        return list(unobserved)

    def _release_observed(self, cache: Informer, changed_key: str | None) -> None:
        with self._lock:
            woken = self._waiters[cache].pop(cache.store.resource_version, changed_key)
            ready = [key for key in woken if key in self._parked and not self._lagging_caches(key)]
            for key in ready:
                del self._parked[key]
        for key in ready:
            self._release(key)
