"""Which replica holds which shards, and when each last renewed. Both are annotations of the Lease.

The table is one annotation, so that a write changes it as a whole. Each member's renewal is another, so that
renewals never conflict with each other.
"""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from informers import Object
from informers.stored_json import decode_stored

SHARDS_ANNOTATION = "kubestage.io/shards"
RENEWAL_PREFIX = "renewal.kubestage.io/"
# The table names each shard, and comes back with every read of the Lease.
MAX_SHARDS = 1024


@lru_cache(maxsize=2**15)
def shard_of(namespace: str, count: int) -> int:
    """A namespace's shard. Replicas of different releases must agree on it, so it can never change."""
    return int.from_bytes(hashlib.sha256(namespace.encode()).digest()[:8]) % count


def group_name(count: int) -> str:
    """The Lease's holder while replicas share it. Whoever has no shards or another count stands by for it."""
    return f"a group of replicas with --shards={count}"


class Member(msgspec.Struct, frozen=True, rename="camel"):
    """One replica's entry. Only that replica changes it; the others remove it once it has expired."""

    shards: tuple[int, ...] = ()
    #: False while it starts and while it stops.
    accepting: bool = False
    lease_duration_seconds: int = 0
    #: The names of its controllers.
    sharded: tuple[str, ...] = ()
    unsharded: tuple[str, ...] = ()

    def disputed_with(self, other: "Member") -> list[str]:
        """The controllers that one of the two runs for its shards, and the other for all namespaces."""
        return sorted({*self.sharded} & {*other.unsharded} | {*self.unsharded} & {*other.sharded})


class Renewal(msgspec.Struct, frozen=True):
    count: int = 0
    #: For people. Expiry goes by `count` and the reader's own clock.
    time: datetime | None = None


class ShardTable(msgspec.Struct, frozen=True):
    count: int
    #: The member that runs the unsharded controllers.
    leader: str = ""
    members: dict[str, Member] = {}

    @property
    def free(self) -> list[int]:
        held = {shard for member in self.members.values() for shard in member.shards}
        return [shard for shard in range(self.count) if shard not in held]

    def holder_of(self, shard: int) -> str:
        return next((identity for identity, member in self.members.items() if shard in member.shards), "")

    def quota(self, identity: str) -> int:
        """How many shards a member should hold. The quotas differ by at most one, and add up to `count`."""
        accepting = [name for name, member in self.members.items() if member.accepting]
        if identity not in accepting:
            return 0
        each, left_over = divmod(self.count, len(accepting))
        # The odd shards stay where they are.
        accepting.sort(key=lambda name: (len(self.members[name].shards) <= each, name))
        return each + (accepting.index(identity) < left_over)

    def with_member(self, identity: str, member: Member) -> "ShardTable":
        return replace(self, members={**self.members, identity: member})

    def without(self, *identities: str) -> "ShardTable":
        members = {name: member for name, member in self.members.items() if name not in identities}
        return replace(self, members=members, leader=self.leader if self.leader in members else "")

    def topped_up(self, identity: str) -> "ShardTable":
        """The table after a member has taken free shards up to its quota."""
        member = self.members[identity]
        taken = self.free[: max(0, self.quota(identity) - len(member.shards))]
        return self.with_member(identity, replace(member, shards=tuple(sorted((*member.shards, *taken)))))


def renewal_key(identity: str) -> str:
    """A member's annotation. An identity may be too long for the key, or hold any character."""
    return RENEWAL_PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:16]


def renewal_in(annotations: Mapping[str, str], identity: str) -> Renewal:
    return decode_stored(annotations.get(renewal_key(identity)), Renewal, Renewal())


def table_in(lease: Object, holder: str) -> ShardTable | None:
    """The Lease's table, unless it is damaged, or was left behind by a group that no longer holds the Lease."""
    table = decode_stored(lease.annotations.get(SHARDS_ANNOTATION), ShardTable, None)
    return table if table and 0 < table.count <= MAX_SHARDS and holder == group_name(table.count) else None
