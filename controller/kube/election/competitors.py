"""Tracks competitors: leaders of other Leases who run some of our controllers in some of our namespaces."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from controller.kube.election.leaders import Leader, LeaderLister, LeaderRecord, LeaderScope, Precedence

# When an installed leader stops, its standby needs up to 2.4 s to take over. Do not start in that gap.
HANDOVER_SECONDS = 5.0
# No clock is this far off, so a Lease that was last renewed longer ago counts as expired at once.
_SURELY_DEAD_SECONDS = 600.0


class Competitor(NamedTuple):
    leader: Leader
    #: The controllers that both of us run.
    shared: tuple[str, ...]

    @property
    def precedence(self) -> Precedence:
        return self.leader.scope.precedence

    def __str__(self) -> str:
        holder, key, shared = self.leader.record.holder_identity, self.leader.key, ", ".join(self.shared)
        if holder:
            return f"{holder} runs {shared} under the lease {key}"
        return f"the lease {key} for {shared} was just released, and a standby may be about to take it"


class CompetitorTracker:
    """Finds the live competitors. A Lease expires by our clock, from when we saw it change. Not thread-safe."""

    def __init__(
        self, leaders: LeaderLister, own_key: str, scope: LeaderScope, clock: Callable[[], float]
    ) -> None:
        self._leaders = leaders
        self._own_key = own_key
        self._scope = scope
        self._clock = clock
        self._seen: dict[str, tuple[LeaderRecord, float]] = {}

    def live(self, timeout: float | None = None) -> list[Competitor]:
        ours = self._scope.controllers or {}
        competitors = [
            Competitor(leader, shared)
            for leader in self._leaders.list(timeout)
            if leader.key != self._own_key and (shared := leader.scope.shared_with(ours))
        ]
        for competitor in competitors:
            self._observe(competitor.leader)
        return [
            competitor for competitor in competitors if self._clock() < self._seen[competitor.leader.key][1]
        ]

    def _observe(self, leader: Leader) -> None:
        record, known = leader.record, self._seen.get(leader.key)
        if known and known[0] == record:
            return
        lasts = float(record.lease_duration_seconds if record.holder_identity else 0)
        if leader.scope.precedence > Precedence.LOCAL:
            lasts += HANDOVER_SECONDS
        dead_after = _SURELY_DEAD_SECONDS + lasts if record.holder_identity else 2 * HANDOVER_SECONDS
        if known is None and leader.seconds_since_renewal(datetime.now(UTC)) > dead_after:
            lasts = -math.inf
        self._seen[leader.key] = record, self._clock() + lasts
