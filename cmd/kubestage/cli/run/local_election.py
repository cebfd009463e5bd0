"""How `kubestage run` outside a pod keeps out of the way of an installed operator."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import click
from loguru import logger

from controller.kube.cluster import Cluster
from controller.kube.election.leaders import Leader, LeaderLister, Precedence
from controller.kube.resources import DEPLOYMENTS
from controller.runtime import Election
from informers import Forbidden, ServerError, TooManyRequests
from kubestage.cli.presence import is_live


def for_local_run(
    election: Election, cluster: Cluster, scopes: Mapping[str, Sequence[str]], *, named: bool
) -> Election:
    """Makes the election give way to other leaders. `named` says that the user chose the Lease's namespace."""
    leaders: list[Leader] = []
    try:
        with suppress(ServerError, TooManyRequests):  # the elector tries again
            leaders = LeaderLister(cluster.transport).list()
    except Forbidden:
        if named:
            return election
        raise click.ClickException(
            "cannot tell whether an installed kubestage leads: you may not list leases in all namespaces.\n"
            "Grant that right, or name the lease with --leader-election-namespace and --leader-election-id: "
            "the release's, if there is one."
        ) from None
    if named:
        return replace(election, precedence=Precedence.NAMED)
    # Avoid a Helm release's own Lease: its pods would stand by for us, and we would never notice them.
    name = f"{election.name}-local" if _belongs_to_release(election, cluster) else election.name
    holder = next((leader for leader in leaders if leader.key == f"{election.namespace}/{name}"), None)
    if holder and is_live(holder, datetime.now(UTC)) and not holder.scope.shared_with(scopes):
        # Another run holds this Lease for other controllers or namespaces, so use a different Lease.
        name += f"-{zlib.crc32(repr(sorted(scopes.items())).encode()):08x}"
    return replace(election, name=name, precedence=Precedence.LOCAL)


def warn_of_leaders(cluster: Cluster, scopes: Mapping[str, Sequence[str]]) -> None:
    """Warns a run with `--no-leader-elect` of live leaders that run the same controllers."""
    with suppress(Forbidden, ServerError, TooManyRequests):
        for leader in LeaderLister(cluster.transport).list():
            shared = leader.scope.shared_with(scopes)
            if shared and is_live(leader, datetime.now(UTC)):
                logger.warning(
                    "{} runs {} too, under the lease {}. Both will act: drop --no-leader-elect to stand by",
                    leader.record.holder_identity,
                    ", ".join(shared),
                    leader.key,
                )


def _belongs_to_release(election: Election, cluster: Cluster) -> bool:
    try:
        return cluster.client.get(DEPLOYMENTS, election.namespace, election.name) is not None
    except Forbidden:
        return False
