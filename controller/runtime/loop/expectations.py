"""Read-your-own-writes: a key's next sync starts only when the caches show what its last one wrote."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from controller.kube.client import Client, Request
from informers import Object, Resource, Scope
from informers.store import Store

# A watch is normally milliseconds behind. After this long it is taken for broken, and the cache is listed anew.
PATIENCE = 30.0


class Cache(Protocol):
    """What the gate needs of an informer."""

    scope: Scope
    store: Store
    last_list: int

    @property
    def lists_begun(self) -> int: ...

    def relist(self, cause: str) -> None: ...

    def on_progress(self, listener: Callable[[], None]) -> None: ...


class _Departure(NamedTuple):
    key: str
    uid: str
    terminating_will_do: bool


@dataclass
class _Debt:
    """What one cache has yet to show to one key."""

    # A list that begins after the write shows it, even if versions are opaque or a restore set them back.
    lists_begun: int = 0
    version: float = 0
    departures: list[_Departure] = field(default_factory=list)

    def paid_by(self, cache: Cache) -> bool:
        if cache.last_list > self.lists_begun:
            return True
        reached = cache.store.resource_version
        if self.version and not (reached.isdecimal() and int(reached) >= self.version):
            return False
        while self.departures and _has_left(cache.store, self.departures[-1]):
            self.departures.pop()
        return not self.departures


def _has_left(store: Store, departure: _Departure) -> bool:
    cached = store.get(departure.key)
    return (
        cached is None or cached.uid != departure.uid or (departure.terminating_will_do and cached.deleting)
    )


class Expectations:
    """Workers record writes and ask for admission; the informers' threads release parked keys.

    The lock guards debts, doubts and parked keys.
    """

    def __init__(
        self, caches: Sequence[Cache], *, release: Callable[[str], None], clock: Callable[[], float]
    ) -> None:
        self._caches: dict[Resource, list[Cache]] = {}
        self._release = release
        self._clock = clock
        self._lock = threading.Lock()
        self._debts: dict[str, dict[Cache, _Debt]] = {}
        self._doubts: dict[str, list[tuple[Request, Object | None]]] = {}
        self._parked: dict[str, float] = {}  # and since when
        for cache in caches:
            self._caches.setdefault(cache.scope.resource, []).append(cache)
            cache.on_progress(self._release_paid)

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
            if not after.finalizers:  # removing the last finalizer deletes, and answers with the old version
                self._expect_departure(key, before, terminating_will_do=False)
            return
        numbered = after.resource_version.isdecimal()
        # A write that a cache's selector misses, before and after, never arrives there.
        for cache in self._covering(before, after):
            with self._lock:
                debt = self._debt(key, cache)
                debt.version = max(debt.version, int(after.resource_version) if numbered else float("inf"))
            if not numbered:
                cache.relist("opaque version")

    def deleted(self, key: str, obj: Object) -> None:
        self._expect_departure(key, obj, terminating_will_do=True)

    def doubt(self, key: str, request: Request, before: Object | None) -> None:
        """Notes a write whose fate is unknown. The server is asked about it before the key's next sync."""
        if request.resource in self._caches:
            with self._lock:
                self._doubts.setdefault(key, []).append((request, before))

    def admit(self, key: str, client: Client) -> bool:
        """Whether the key may be synced now. If not, it is parked and will be released. May raise `ApiError`."""
        with self._lock:
            if key not in self._debts and key not in self._doubts and key not in self._parked:
                return True
        self._settle_doubts(key, client)
        now = self._clock()
        with self._lock:
            # Parked before looking, so that progress made meanwhile cannot be missed.
            since = self._parked.setdefault(key, now)
            behind = self._unpaid(key)
            if not behind:
                del self._parked[key]
                return True
            if now - since < PATIENCE:
                return False
            self._parked[key] = now
        for cache in behind:
            cache.relist("own write missing")
        return False

    def _settle_doubts(self, key: str, client: Client) -> None:
        # Only the key's own worker touches its list.
        doubts = self._doubts.get(key, [])
        while doubts:
            request, before = doubts[-1]
            if request.name:
                live = client.get(request.resource, request.namespace, request.name)
                found = [live] if live else []
            else:
                found = client.list(request.resource, request.namespace)  # the server chose the name
            for obj in found:
                self.wrote(key, before, obj)
            if before and not found:
                self._expect_departure(key, before, terminating_will_do=False)
            doubts.pop()
        with self._lock:
            self._doubts.pop(key, None)

    def _expect_departure(self, key: str, obj: Object, *, terminating_will_do: bool) -> None:
        for cache in self._covering(obj):
            # A cache of bare identities cannot show that an object is terminating.
            if not (terminating_will_do and cache.scope.metadata_only and obj.finalizers):
                with self._lock:
                    self._debt(key, cache).departures.append(
                        _Departure(obj.key, obj.uid, terminating_will_do)
                    )

    def _covering(self, *states: Object | None) -> list[Cache]:
        known = [state for state in states if state is not None]
        return [
            cache for cache in self._caches.get(known[0].resource, ()) if any(map(cache.scope.covers, known))
        ]

    def _debt(self, key: str, cache: Cache) -> _Debt:
        debt = self._debts.setdefault(key, {}).setdefault(cache, _Debt())
        debt.lists_begun = cache.lists_begun
        return debt

    def _unpaid(self, key: str) -> list[Cache]:
        debts = {cache: debt for cache, debt in self._debts.pop(key, {}).items() if not debt.paid_by(cache)}
        if debts:
            self._debts[key] = debts
        return list(debts)

    def _release_paid(self) -> None:
        if not self._parked:
            return
        with self._lock:
            paid = [key for key in self._parked if not self._unpaid(key)]
            for key in paid:
                del self._parked[key]
        for key in paid:
            self._release(key)
