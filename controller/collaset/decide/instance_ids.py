"""Keeping pods, claims and the pool in agreement about instance IDs."""

from collections.abc import Iterator

from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.pods import Pod, instance_id
from controller.collaset.decide import claim_deletion
from controller.collaset.state.claims import Claim
from controller.collaset.state.id_pool import Edits, Entry, free_ids
from controller.collaset.state.set_state import World


def corrected_ids(world: World) -> list[tuple[Pod, int]]:
    """Live pods whose ID is missing, another set's or at odds with their claims, and the ID for each."""
    vacant = {
        member.id: member
        for member in world.members.values()
        if member.pod is None and not member.departed and member.origin_id is None
    }
    if not vacant and not world.strays:
        return []
    free = free_ids(world.ids_in_use, world.claims_by_id)
    corrections = []
    lost = []
    for pod in world.pods:
        if pod.live:
            evident = _evident_id(world, pod)
            if evident is not None and evident != pod.id and evident in vacant:
                del vacant[evident]
                corrections.append((pod, evident))
            elif pod.id is None or pod.id in world.foreign:
                lost.append(pod)
    for pod in lost:
        # A pod that comes from outside must not take the place of one that is about to return.
        newcomer = names.ORPHANED in pod.labels
        places = (
            member.id
            for member in vacant.values()
            if not member.claims and not member.others and (member.entry.fresh or not newcomer)
        )
        instance = next(places, None)
        instance = next(free) if instance is None else instance
        vacant.pop(instance, None)
        corrections.append((pod, instance))
    return corrections


def _evident_id(world: World, pod: Pod) -> int | None:
    if world.spec.sequential and pod.name.startswith(f"{world.name}-"):
        named = instance_id(pod.name.removeprefix(f"{world.name}-"))
        if named is not None:
            return named
    return next((claim.id for claim in world.mounted(pod).values()), None)


def recorded_again(world: World) -> Edits:
    """Entries for live pods whose ID the pool has lost."""
    return {
        pod.id: Entry(pod.id, world.buildable(pod.version))
        for pod in world.strays
        if pod.live and pod.id is not None and pod.id not in world.foreign
    }


def remembered_mounts(world: World) -> Edits:
    """Where an ID has more claims than its pod mounts, which ones its next pod must get."""
    edits: Edits = {}
    for member in world.members.values():
        # Once an update has been recorded for the ID, the entry names the claims that go with that.
        if member.pod is None or member.entry.version != member.pod.version:
            continue
        if member.entry.mounted or len(member.claims) > 1:
            mounted = member.to_remember(world.mounted(member.pod).values())
            if mounted != member.entry.mounted:
                edits[member.id] = replace(member.entry, mounted=mounted)
    return edits


def doubles(world: World) -> Iterator[tuple[Pod, Pod]]:
    """Each live pod that shares its ID with a healthier one, and that one."""
    for member in world.members.values():
        for other in member.others:
            if other.live and member.pod is not None:
                yield other, member.pod


def misfiled_claims(world: World) -> Iterator[tuple[Claim, int]]:
    """Claims that carry another ID than the only pod that mounts them."""
    for member in world.members.values():
        if member.pod is not None and member.pod.claims:
            for claim in world.mounted(member.pod).values():
                if claim.id != member.id and (claim.id is None or claim.id not in world.members):
                    yield claim, member.id


def released(world: World) -> Edits:
    """IDs that no pod has any more, and whose claims have been dealt with."""
    gone = [member for member in world.members.values() if member.departed and not member.others]
    edits: Edits = {}
    for member in gone:
        if claim_deletion.is_cleared(world, member):
            edits[member.id] = None
            if new := world.replacement_of(member):
                edits.setdefault(new.id, replace(new.entry, origin=None))
    return edits
