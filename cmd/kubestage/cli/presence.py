"""Tells from the Leases whether an operator is running for a resource."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from controller.kube.election.leaders import Leader
from controller.kube.election.shard_table import ShardTable, renewal_in, shard_of

# With a single read we must compare the holder's clock with ours, and the two may differ.
_CLOCK_ALLOWANCE_SECONDS = 5.0


class Placement(NamedTuple):
    """Where a sharded operator syncs a resource."""

    #: Empty if no live replica does.
    replica: str
    #: None if its controller is not sharded.
    shard: int | None


def is_live(leader: Leader, now: datetime) -> bool:
    lasts = leader.record.lease_duration_seconds + _CLOCK_ALLOWANCE_SECONDS
    return bool(leader.record.holder_identity) and leader.seconds_since_renewal(now) <= lasts


def is_renewing(leader: Leader, identity: str, now: datetime) -> bool:
    """Whether one replica of a group is live."""
    renewed = renewal_in(leader.annotations, identity).time
    lasts = leader.record.lease_duration_seconds + _CLOCK_ALLOWANCE_SECONDS
    return renewed is not None and now.timestamp() - renewed.timestamp() <= lasts


def placement(leaders: Sequence[Leader], controller: str, namespace: str, now: datetime) -> Placement | None:
    """None unless a live group of replicas runs this controller in this namespace."""
    for leader in leaders:
        if leader.table and leader.scope.covers(controller, [namespace]) and is_live(leader, now):
            placed = _placement_in(leader.table, controller, namespace)
            return placed if is_renewing(leader, placed.replica, now) else placed._replace(replica="")
    return None


def _placement_in(table: ShardTable, controller: str, namespace: str) -> Placement:
    is_sharded = any(controller in member.sharded for member in table.members.values())
    shard = shard_of(namespace, table.count) if is_sharded else None
    return Placement(table.leader if shard is None else table.holder_of(shard), shard)


def missing_leader_warning(leaders: Sequence[Leader], controller: str, namespace: str, now: datetime) -> str:
    """A warning that no operator runs this controller in this namespace; empty if one does."""
    if (placed := placement(leaders, controller, namespace, now)) and not placed.replica:
        duty = (
            "runs the unsharded controllers" if placed.shard is None else f"holds its shard, {placed.shard}"
        )
        return f"no live replica {duty}"
    covering = [leader for leader in leaders if leader.scope.covers(controller, [namespace])]
    if any(is_live(leader, now) for leader in covering):
        return ""
    last = min(covering, key=lambda leader: leader.seconds_since_renewal(now), default=None)
    if last is None or last.record.renew_time is None:
        return "no operator holds a lease for it"
    renewed = datetime.fromisoformat(last.record.renew_time)
    return f"no operator holds a lease for it ({last.key} was last renewed at {renewed:%Y-%m-%d %H:%M:%SZ})"
