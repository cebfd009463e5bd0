"""Tells from the Leases whether an operator is running for a resource."""

from collections.abc import Sequence
from datetime import datetime

from controller.kube.election.leaders import Leader

# With a single read we must compare the holder's clock with ours, and the two may differ.
_CLOCK_ALLOWANCE_SECONDS = 5.0


def is_live(leader: Leader, now: datetime) -> bool:
    lasts = leader.record.lease_duration_seconds + _CLOCK_ALLOWANCE_SECONDS
    return bool(leader.record.holder_identity) and leader.seconds_since_renewal(now) <= lasts


def missing_leader_warning(leaders: Sequence[Leader], controller: str, namespace: str, now: datetime) -> str:
    """A warning that no operator runs this controller in this namespace; empty if one does."""
    covering = [leader for leader in leaders if leader.scope.covers(controller, [namespace])]
    if any(is_live(leader, now) for leader in covering):
        return ""
    last = min(covering, key=lambda leader: leader.seconds_since_renewal(now), default=None)
    if last is None or last.record.renew_time is None:
        return "no operator holds a lease for it"
    renewed = datetime.fromisoformat(last.record.renew_time)
    return f"no operator holds a lease for it ({last.key} was last renewed at {renewed:%Y-%m-%d %H:%M:%SZ})"
