"""Who holds which shards, as the Leases say."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from controller.kube.election.leaders import Leader
from kubestage.cli.presence import is_renewing


class Replica(msgspec.Struct, frozen=True):
    lease: str
    identity: str
    is_live: bool
    shards: tuple[int, ...]
    shard_count: int
    #: The unsharded controllers, if this is the replica that runs them.
    also_runs: tuple[str, ...]

    def row(self) -> list[str]:
        return [
            self.identity if self.is_live else f"{self.identity} (silent)",
            self.lease,
            f"{len(self.shards)} of {self.shard_count}",
            _ranges(self.shards),
            ", ".join(self.also_runs),
        ]


COLUMNS = ("Replica", "Lease", "Holds", "Shards", "Also runs")


def replicas_of(leaders: Sequence[Leader], now: datetime) -> list[Replica]:
    return [
        Replica(
            leader.key,
            identity,
            is_renewing(leader, identity, now),
            member.shards,
            table.count,
            member.unsharded if identity == table.leader else (),
        )
        for leader in leaders
        if (table := leader.table)
        for identity, member in sorted(table.members.items())
    ]


def _ranges(numbers: Sequence[int]) -> str:
    """Such as `0-3, 7`."""
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    return ", ".join(
        str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)
    )
