"""Keeping pods, claims and the pool in agreement about instance IDs."""

from collections.abc import Iterator

from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.pods import Pod, parse_number
from controller.collaset.decide.claims import claim_deletion
from controller.collaset.state.claims import Claim
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.set_state import SetState


def corrected_ids(state: SetState) -> list[tuple[Pod, int]]:
    """Live pods whose ID is missing, another set's or at odds with their claims, and the ID for each."""
    vacant = {
        instance.id: instance
        for instance in state.instances.values()
        if instance.pod is None and not instance.removed and instance.origin_id is None
    }
    if not vacant and not state.unassigned_pods:
        return []
    free = state.unused_ids()
    corrections = []
    lost = []
    for pod in state.pods:
        if pod.live:
            evident = _evident_id(state, pod)
            if evident is not None and evident != pod.id and evident in vacant:
                del vacant[evident]
                corrections.append((pod, evident))
            elif pod.id is None or pod.id in state.foreign:
                lost.append(pod)
    for pod in lost:
        # A pod that comes from outside must not take the place of one that is about to return.
        newcomer = names.ORPHANED in pod.labels
        places = (
            instance.id
            for instance in vacant.values()
            if not instance.claims and not instance.others and (instance.entry.fresh or not newcomer)
        )
        instance_id = next(places, None)
        instance_id = next(free) if instance_id is None else instance_id
        vacant.pop(instance_id, None)
        corrections.append((pod, instance_id))
    return corrections


def _evident_id(state: SetState, pod: Pod) -> int | None:
    if state.spec.sequential and pod.name.startswith(f"{state.name}-"):
        named = parse_number(pod.name.removeprefix(f"{state.name}-"))
        if named is not None:
            return named
    return next((claim.id for claim in state.mounted(pod).values()), None)


def recorded_again(state: SetState) -> Edits:
    """Entries for live pods whose ID the pool has lost."""
    return {
        pod.id: Entry(pod.id, state.buildable(pod.version))
        for pod in state.unassigned_pods
        if pod.live and pod.id is not None and pod.id not in state.foreign
    }


def remembered_mounts(state: SetState) -> Edits:
    """For each ID with several claims, an edit that records which its pod mounts, for the ID's next pod."""
    edits: Edits = {}
    for instance in state.instances.values():
        # Once an update has been recorded for the ID, the entry names the claims that go with that.
        if instance.pod is None or instance.entry.version != instance.pod.version:
            continue
        if instance.entry.mounted or len(instance.claims) > 1:
            mounted = instance.to_remember(state.mounted(instance.pod).values())
            if mounted != instance.entry.mounted:
                edits[instance.id] = replace(instance.entry, mounted=mounted)
    return edits


def duplicate_pods(state: SetState) -> Iterator[tuple[Pod, Pod]]:
    """Pairs of a live pod and the healthier pod that has the same ID."""
    for instance in state.instances.values():
        for other in instance.others:
            if other.live and instance.pod is not None:
                yield other, instance.pod


def misfiled_claims(state: SetState) -> Iterator[tuple[Claim, int]]:
    """Claims whose ID label is missing or unused, each with the ID of the pod that mounts it."""
    for instance in state.instances.values():
        if instance.pod is not None and instance.pod.claims:
            for claim in state.mounted(instance.pod).values():
                if claim.id != instance.id and (claim.id is None or claim.id not in state.instances):
                    yield claim, instance.id


def released(state: SetState) -> Edits:
    """Frees the IDs that no pod has any more, once their claims have been dealt with."""
    gone = [instance for instance in state.instances.values() if instance.removed and not instance.others]
    edits: Edits = {}
    for instance in gone:
        if claim_deletion.is_cleared(state, instance):
            edits[instance.id] = None
            if new := state.replacement_of(instance):
                edits.setdefault(new.id, replace(new.entry, origin=None))
    return edits
