"""Membership in a group of replicas that hold one Lease together, and share out its shards.

The first member acquires the Lease as any leader does. Every later write is a JSON patch that tests what it
relies on: that the group holds the Lease, that the writer has not been removed, and, to change the table, that the
table is as it was read. So a renewal proves that the member still holds its shards, and a slow one is not overtaken.

A member takes only free shards. A shard becomes free when its holder gives it up, or when its holder has not
renewed for a lease duration, by which time that member's term has ended.
"""

import math
import random
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime

import msgspec
from loguru import logger
from msgspec.structs import replace
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random

from controller.kube.client import Api, Request
from controller.kube.election.elector import Election, Elector, uptime
from controller.kube.election.leaders import DUTIES_ANNOTATION, Lease
from controller.kube.election.shard_table import (
    RENEWAL_PREFIX,
    SHARDS_ANNOTATION,
    Member,
    Renewal,
    ShardTable,
    renewal_in,
    renewal_key,
    table_in,
)
from controller.kube.resources import LEASES
from controller.kube.times import micro_time
from informers import Conflict, Invalid, NotFound, Object

# How often the Lease is read in each retry period. A shard that was given up waits for the next read.
_READS_A_PERIOD = 4
# The longest wait after another member wrote first. It is random, so that the two do not collide again.
_CONFLICT_PAUSE = 0.05
_RELEASE_ATTEMPTS = 10


class ShardElector(Elector):
    """An elector whose term is its membership. `on_change` is also called after each step of the term.

    Any thread may read `held`, `surplus` and `table`, and call `accept`, `leave` and `give`. The lock guards `held`.
    """

    def __init__(
        self,
        api: Api,
        election: Election,
        on_change: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = uptime,
        *,
        controllers: Mapping[str, Sequence[str]],
        sharded: Collection[str],
    ) -> None:
        super().__init__(api, election, on_change, clock, controllers=controllers)
        self.held: frozenset[int] = frozenset()
        self.table = ShardTable(election.shards)  # as last read or written
        self._lock = threading.Lock()
        self._renewals = 0  # as last written
        self._member = Member(
            lease_duration_seconds=math.ceil(election.lease_duration),
            sharded=tuple(sharded),
            unsharded=tuple(name for name in controllers if name not in sharded),
        )
        self._accepting_since = math.inf
        self._leaving = False
        self._joined_at = math.inf
        # Each member's count of renewals, and when we first saw that count.
        self._heard: dict[str, tuple[int, float]] = {}

    @property
    def runs_unsharded(self) -> bool:
        return self.leading and self.table.leader == self.election.identity

    @property
    def surplus(self) -> int:
        """How many shards it should give up."""
        quota = 0 if self._leaving else self.table.quota(self.election.identity)
        return max(0, len(self.held) - quota)

    def accept(self) -> None:
        """Asks for a fair part of the shards."""
        if self._accepting_since == math.inf:
            self._accepting_since = self._clock()
            self._wake.set()

    def leave(self) -> None:
        """Takes nothing more. What it holds stays its own until `give` or `stop`."""
        self._leaving = True
        self._wake.set()

    def give(self, shards: Collection[int]) -> None:
        """Frees shards. Call it only once nothing can write in them any more."""
        with self._lock:
            self.held = self.held.difference(shards)
        self._wake.set()

    def _pause(self, began: float) -> float:
        if self._term_ends is not None and self._lease is None and self.last_error is None:
            return random.uniform(0, _CONFLICT_PAUSE)
        return min(super()._pause(began), self.election.retry_period / _READS_A_PERIOD)

    def _announce(self) -> None:
        logger.info("Joined: {} shares {} with the other replicas", self.election.identity, self.election)

    def _may_acquire(self, lease: Object | None) -> bool:
        if lease is None or (table := self._table_in(lease)) is None:
            # If the table is damaged, its members may work on until their terms end.
            is_groups = self._seen.holder_identity == self.election.holder
            return not is_groups or self._clock() >= self._seen_at + self._seen.lease_duration_seconds
        for identity, member in self._without_expired(lease, table).members.items():
            if disputed := member.disputed_with(self._member):
                self._stand_by(f"{identity} disagrees about whether to shard {', '.join(disputed)}")
                return False
        return True

    def _hold(self) -> None:
        self._check_competitors()
        if self.loss:
            return
        # A renewal needs no read first, since its patch tests what it relies on.
        if self._lease is None or not self._renewal_is_due:
            self._lease = self._fetch()
        identity, lease, table = self.election.identity, self._lease, self._table_in(self._lease)
        if lease is None or table is None or identity not in table.members:
            self._loss = f"{self.election} no longer names this replica"
        elif (
            renewal_in(lease.annotations, identity).count < self._renewals
            or self._restored_at >= self._joined_at
        ):
            self._loss = f"{self.election} went back to an earlier state"
        elif self._renewal_is_due or self._wanted(self._without_expired(lease, table), self.held) != table:
            self._write_as_holder(lease)
        else:
            self.table = table
        if self.leading:
            self._on_change()

    def _write_as_holder(self, lease: Object | None) -> None:
        identity, held, stored = self.election.identity, self.held, self._table_in(lease)
        before = lease.annotations if lease else {}
        live = self._without_expired(lease, stored) if lease and stored else ShardTable(self.election.shards)
        table = self._wanted(live, held)
        renewal = Renewal(renewal_in(before, identity).count + 1, datetime.now(UTC))
        changes: dict[str, str | None] = {renewal_key(identity): _encoded(renewal)}
        self._may_hold_lease, sent_at = True, self._clock()
        if lease and stored:
            self._lease = self._patch(lease, stored, table, changes)
        else:
            left_behind = dict.fromkeys(key for key in before if key.startswith(RENEWAL_PREFIX))
            changes = {**left_behind, **changes, SHARDS_ANNOTATION: _encoded(table)}
            self._lease = self._write(lease, changes, **self._holder_spec(lease))
        self._extend_term(sent_at)
        self._joined_at = min(self._joined_at, self._clock())
        self._renewals, self.table = renewal.count, self._table_in(self._lease) or table
        with self._lock:  # `give` may have been called meanwhile
            self.held |= set(table.members[identity].shards) - held

    def _patch(
        self, lease: Object, stored: ShardTable, table: ShardTable, changes: Mapping[str, str | None]
    ) -> Object:
        """Stores the table and the annotations. Raises `Conflict` if any that it changes has changed since the read."""
        removed = sorted(stored.members.keys() - table.members.keys())
        changes = {**changes, **dict.fromkeys(map(renewal_key, removed))}
        spec: dict[str, object] = {"renewTime": micro_time(datetime.now(UTC))}
        if table != stored:
            changes |= {SHARDS_ANNOTATION: _encoded(table), DUTIES_ANNOTATION: self._duties}
            # Whoever stands by for the group must outwait every member.
            durations = [member.lease_duration_seconds for member in table.members.values()]
            spec["leaseDurationSeconds"] = max(durations, default=1)
        if not table.members:
            spec["holderIdentity"] = ""
        operations = _operations(lease, changes, spec)
        try:
            patched = self._send(
                Request("patch", LEASES, lease.namespace, lease.name, body=operations, patch_type="json")
            )
        except (Invalid, NotFound) as error:
            # A failed test is answered with 422, and so is an admission policy's refusal, which must be reported.
            if (current := self._fetch()) and current.resource_version == lease.resource_version:
                raise
            raise Conflict(str(error)) from None
        for identity in removed:
            if identity != self.election.identity:
                logger.warning("Freed the shards of {}, which has not renewed {}", identity, self.election)
        return patched

    def _wanted(self, table: ShardTable, held: frozenset[int]) -> ShardTable:
        """The table as this member wants it. Shards from a write whose reply was lost do not count as held."""
        identity, shards = self.election.identity, sorted(held)
        accepting = self._accepting_since < math.inf and not self._leaving
        member = replace(self._member, shards=tuple(shards), accepting=accepting)
        table = table.with_member(identity, member)
        if not table.leader and not self._leaving:
            table = replace(table, leader=identity)
        # Replicas often start together. Wait for the others, or the first would load everything and then drop it.
        is_gathering = self._clock() < self._accepting_since + self.election.retry_period / 2
        return table if is_gathering and len(table.free) == table.count else table.topped_up(identity)

    def _without_expired(self, lease: Object, table: ShardTable) -> ShardTable:
        now, before, self._heard = self._clock(), self._heard, {}
        for identity in table.members:
            count = renewal_in(lease.annotations, identity).count
            is_silent = identity in before and before[identity][0] == count
            self._heard[identity] = before[identity] if is_silent else (count, now)
        return table.without(
            *(
                identity
                for identity, member in table.members.items()
                if identity != self.election.identity
                and now >= self._heard[identity][1] + member.lease_duration_seconds
            )
        )

    def _table_in(self, lease: Object | None) -> ShardTable | None:
        if lease is None or lease.view(Lease).spec.holder_identity != self.election.holder:
            return None
        return table_in(lease, self.election.holder)

    def _release(self) -> None:
        retrying = Retrying(
            retry=retry_if_exception_type(Conflict),
            stop=stop_after_attempt(_RELEASE_ATTEMPTS),
            wait=wait_random(0, _CONFLICT_PAUSE),
            reraise=True,
        )
        retrying(self._remove_own_entry)

    def _remove_own_entry(self) -> None:
        lease = self._fetch()
        table = self._table_in(lease)
        if lease and table and self.election.identity in table.members:
            self._patch(lease, table, table.without(self.election.identity), {})
            logger.info("Left the replicas that share {}", self.election)


def _operations(
    lease: Object, annotations: Mapping[str, str | None], spec: Mapping[str, object]
) -> list[dict[str, object]]:
    """A JSON patch that holds only while the holder, and each annotation that it changes, are as in `lease`."""
    holder = lease.view(Lease).spec.holder_identity
    operations: list[dict[str, object]] = [{"op": "test", "path": "/spec/holderIdentity", "value": holder}]
    for key, text in annotations.items():
        path, old = f"/metadata/annotations/{key.replace('/', '~1')}", lease.annotations.get(key)
        if text == old:
            continue
        if old is not None:
            operations.append({"op": "test", "path": path, "value": old})
        operations.append(
            {"op": "remove", "path": path} if text is None else {"op": "add", "path": path, "value": text}
        )
    return operations + [
        {"op": "add", "path": f"/spec/{field}", "value": value} for field, value in spec.items()
    ]


def _encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()
