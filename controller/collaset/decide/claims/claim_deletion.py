"""Decides whether a claim may be deleted. The stages and `kubestage plan` all ask here.

A claim is kept unless the set's retention policy explicitly says `Delete`.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from controller.collaset.api.spec import deleting_fields, stored_retention
from controller.collaset.decide.claims import claim_changes
from controller.collaset.state.claims import Claim
from controller.collaset.state.set_state import Instance, SetState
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
    """The claims to delete when the set is deleted."""
    if outlive_set(owner):
        return []
    return [Deletion(claim, "the set is deleted, and whenDeleted is Delete") for claim in claims]


def newly_deleting(stored: Object, proposed: Object) -> list[str]:
    """The retention policies that an edit turns to `Delete`."""
    return [field for field in deleting_fields(proposed) if field not in deleting_fields(stored)]


def outlive_ids(state: SetState) -> bool:
    return state.spec.scale_strategy.persistent_volume_claim_retention_policy.when_scaled != "Delete"


def with_id(state: SetState, instance: Instance, *, replaced: bool = False) -> list[Deletion]:
    """The claims to delete when this ID is freed, by scaling in or by replacing its pod."""
    if outlive_ids(state):
        return []
    how = "is given up in a replacement" if replaced or instance.entry.discarded else "is scaled in"
    cause = f"instance ID {instance.id} {how}, and whenScaled is Delete"
    return [Deletion(claim.name, cause) for claim in instance.claims]


def after_unmount(state: SetState, claim: Claim) -> Deletion | None:
    """The deletion that is due once a pod serves without this claim. A claim with data needs consent."""
    if outlive_ids(state) or not (claim.blank or claim_changes.is_given_up(state, claim)):
        return None
    return Deletion(claim.name, f"instance ID {claim.id} serves without it, and whenScaled is Delete")


def due(state: SetState) -> list[Deletion]:
    """The claims to delete now. None that a pod mounts is among them."""
    if outlive_ids(state):
        return []
    found: list[Deletion] = []
    for instance in state.instances.values():
        if instance.claims and not instance.others:
            found += with_id(state, instance) if instance.removed else _left_behind(state, instance)
    in_use = _mounted(state) if found else set()
    return [
        deletion
        for deletion in found
        if deletion.claim not in in_use and not state.claims_by_name[deletion.claim].terminating
    ]


def foreseen(state: SetState, instance: Instance, mounts: Collection[Claim | None]) -> list[Deletion]:
    """For `kubestage plan`: the claims that will be deleted once this ID's pod serves on `mounts`."""
    unused = (claim for claim in instance.claims if claim not in mounts and not claim.terminating)
    return [deletion for claim in unused if (deletion := after_unmount(state, claim))]


def is_cleared(state: SetState, instance: Instance) -> bool:
    """Whether a removed instance's ID can be freed without a later pod inheriting a claim by mistake."""
    if instance.entry.discarded and outlive_ids(state):
        return not instance.claims  # they lose their ID first
    deletions = with_id(state, instance)
    return not deletions or {deletion.claim for deletion in deletions} <= _mounted(state)


def _left_behind(state: SetState, instance: Instance) -> Iterator[Deletion]:
    pod = instance.pod
    unused = [claim for claim in instance.claims if pod and claim.name not in pod.claims.values()]
    if pod is None or not unused or not state.is_stable(pod):
        return
    # If the edit was undone, the pod may be waiting for its turn to return to the old claim.
    needed = claim_changes.of_pod(state, instance, pod, state.history.updated).mounts.values()
    for claim in unused:
        if claim not in needed and (deletion := after_unmount(state, claim)):
            yield deletion


def _mounted(state: SetState) -> set[str]:
    return state.mounted_names | state.outside.mounts.keys()
