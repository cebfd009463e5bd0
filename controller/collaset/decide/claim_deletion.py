"""The one place that decides whether a claim may be deleted. The stages and `plan` all ask here.

A claim is kept unless the set's retention policy says `Delete` in so many words.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from controller.collaset.api.spec import stored_retention
from controller.collaset.decide import claim_changes
from controller.collaset.state.claims import Claim
from controller.collaset.state.set_state import Member, World
from informers import Object

_ORPHAN_FINALIZER = "orphan"


class Deletion(NamedTuple):
    claim: str
    cause: str


def is_orphaning(owner: Object) -> bool:
    return _ORPHAN_FINALIZER in owner.finalizers


def outlive_set(owner: Object) -> bool:
    """Whether the claims stay when the set is deleted. A misspelt policy keeps them."""
    return stored_retention(owner).get("whenDeleted") != "Delete" or is_orphaning(owner)


def with_set(owner: Object, claims: Iterable[str]) -> list[Deletion]:
    """What goes when the set is deleted."""
    if outlive_set(owner):
        return []
    return [Deletion(claim, "the set is deleted, and whenDeleted is Delete") for claim in claims]


def newly_deleting(stored: Object, proposed: Object) -> list[str]:
    """The retention policies that an edit turns to `Delete`."""
    before, after = stored_retention(stored), stored_retention(proposed)
    return [
        field for field in ("whenScaled", "whenDeleted") if after.get(field) == "Delete" != before.get(field)
    ]


def outlive_ids(world: World) -> bool:
    return world.spec.scale_strategy.persistent_volume_claim_retention_policy.when_scaled != "Delete"


def with_id(world: World, member: Member, *, replaced: bool = False) -> list[Deletion]:
    """What goes when this ID is given up, by scaling in or by replacing its pod."""
    if outlive_ids(world):
        return []
    how = "is given up in a replacement" if replaced or member.entry.discarded else "is scaled in"
    cause = f"instance ID {member.id} {how}, and whenScaled is Delete"
    return [Deletion(claim.name, cause) for claim in member.claims]


def after_exchange(world: World, claim: Claim) -> Deletion | None:
    """Whether a claim goes once its pod serves without it. One with data goes only if the user gave it up."""
    if outlive_ids(world) or not (claim.blank or claim_changes.is_given_up(world, claim)):
        return None
    return Deletion(claim.name, f"instance ID {claim.id} serves without it, and whenScaled is Delete")


def due(world: World) -> list[Deletion]:
    """The claims to delete now. None that a pod mounts is among them."""
    if outlive_ids(world):
        return []
    found: list[Deletion] = []
    for member in world.members.values():
        if member.claims and not member.others:
            found += with_id(world, member) if member.departed else _left_behind(world, member)
    in_use = _mounted(world) if found else set()
    return [
        each
        for each in found
        if each.claim not in in_use and not world.claims_by_name[each.claim].terminating
    ]


def foreseen(world: World, member: Member, mounts: Collection[Claim | None]) -> list[Deletion]:
    """For `plan`: what goes once a pod of this ID serves on `mounts`, however long that takes."""
    unused = (claim for claim in member.claims if claim not in mounts and not claim.terminating)
    return [deletion for claim in unused if (deletion := after_exchange(world, claim))]


def is_cleared(world: World, member: Member) -> bool:
    """Whether a departed ID can be freed, with no later pod getting a claim that it should not have."""
    if member.entry.discarded and outlive_ids(world):
        return not member.claims  # they lose their ID first
    deletions = with_id(world, member)
    return not deletions or {each.claim for each in deletions} <= _mounted(world)


def _left_behind(world: World, member: Member) -> Iterator[Deletion]:
    pod = member.pod
    unused = [claim for claim in member.claims if pod and claim.name not in pod.claims.values()]
    if pod is None or not unused or not world.is_proven(pod):
        return
    # The edit may have been undone, and the pod be waiting for its turn to go back.
    needed = claim_changes.of_pod(world, member, pod, world.history.updated).mounts.values()
    for claim in unused:
        if claim not in needed and (deletion := after_exchange(world, claim)):
            yield deletion


def _mounted(world: World) -> set[str]:
    return world.mounted_names | world.outside.mounts.keys()
