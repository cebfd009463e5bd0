"""Replacing a pod: another starts, with a new ID and new claims, and the first goes once that one serves.

The pool holds the pair's links and says which half loses; the labels only follow it.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod, instance_id
from controller.collaset.decide.rollout import Rollout
from controller.collaset.state.id_pool import Edits, Entry, free_ids
from controller.collaset.state.set_state import Member, World

_REPLACE_UPDATE = (names.REPLACE_UPDATE, names.OLD_REPLACE_UPDATE)


def relinked(world: World) -> Edits:
    """Links that the pool has lost but both pods' labels still tell."""
    edits: Edits = {}
    for origin in world.members.values():
        if origin.pod is None or not origin.pod.pair_labelled or origin.replacement_id is not None:
            continue
        new_id = instance_id(origin.pod.labels.get(names.PAIR_NEW_ID))
        new = None if new_id is None else world.members.get(new_id)
        if new is None or new is origin or new.pod is None or new.origin_id is not None:
            continue
        leaving = any(each.entry.discarded or each.entry.scaling_in for each in (origin, new))
        if not leaving and new.pod.labels.get(names.PAIR_ORIGIN_NAME) == origin.pod.name:
            edits[origin.id] = replace(origin.entry, replacement=new.id)
            edits[new.id] = replace(new.entry, origin=origin.id)
    return edits


def settled(rollout: Rollout) -> Edits:
    """Moves each pair on: finished, cancelled, aimed at a newer version, or broken up."""
    world = rollout.world
    edits: Edits = {}
    for member in world.members.values():
        entry = member.entry
        if new := world.replacement_of(member):
            edits |= _next_step(rollout, member, new)
        elif entry.replacement is not None:
            edits[member.id] = replace(entry, replacement=None, discarded=False)
        elif entry.origin is not None and member.origin_id is None:
            edits[member.id] = replace(entry, origin=None)
    return edits


def _next_step(rollout: Rollout, origin: Member, new: Member) -> Edits:
    alone = replace(origin.entry, replacement=None)
    if any(each.pod is None and each.entry.scaling_in for each in (origin, new)):
        return {origin.id: alone, new.id: replace(new.entry, origin=None)}
    if origin.entry.discarded or (origin.pod and origin.pod.undergoing == ops.SCALE_IN):
        return {}
    finish: Edits = {origin.id: replace(origin.entry, discarded=True)}
    cancel: Edits = {origin.id: alone, new.id: replace(new.entry, origin=None, discarded=True)}
    serving = new.pod is not None and rollout.world.is_proven(new.pod)
    if origin.pod is None:
        # Until the new pod has served, the old ID and its claims are all that is known to work.
        return finish if serving else cancel
    if origin.pod.to_delete and serving:
        return finish
    if not wants_replacing(rollout, origin, origin.pod):
        return cancel
    target = rollout.replacement_target(origin, new.id)
    if new.entry.version != target and not rollout.world.spec.paused:
        return {new.id: replace(new.entry, version=target)}
    return finish if serving and new.version == new.entry.version else {}


def wants_replacing(rollout: Rollout, member: Member, pod: Pod) -> bool:
    """One that an update asked for ends with that update."""
    return pod.to_replace and (pod.replace_update is None or rollout.target(member) != pod.version)


def awaiting_replacement(rollout: Rollout) -> list[Member]:
    return [
        member
        for member in rollout.staying
        if member.pod is not None
        and member.replacement_id is None
        and wants_replacing(rollout, member, member.pod)
        and not member.pod.to_delete
        and member.pod.undergoing != ops.SCALE_IN
    ]


def room_to_surge(world: World) -> int | None:
    """How many more pods may exist beyond `replicas`; None for any number."""
    if world.spec.max_surge is None:
        return None
    extra = sum(
        member.origin_id is not None
        or (member.entry.surge and not member.departed)
        or (member.entry.discarded and member.replacement_id is None and member.pod is not None)
        for member in world.members.values()
    )
    return max(max(world.spec.max_surge, 1) - extra, 0)


def new_pairs(rollout: Rollout) -> Edits:
    world = rollout.world
    origins = [] if world.spec.paused else awaiting_replacement(rollout)
    if not origins:
        return {}
    # Not an ID with retained claims: the new pod would inherit them, and a cancellation delete them.
    free = free_ids(world.ids_in_use, world.claims_by_id)
    edits: Edits = {}
    for origin, instance in zip(origins[: room_to_surge(world)], free, strict=False):
        version = rollout.replacement_target(origin, instance)
        edits[instance] = Entry(instance, version, fresh=True, origin=origin.id)
        edits[origin.id] = replace(origin.entry, replacement=instance)
    return edits


def label_changes(rollout: Rollout) -> Iterator[tuple[Pod, dict[str, str | None]]]:
    for member in rollout.world.members.values():
        pod, entry = member.pod, member.entry
        if pod is None:
            continue
        linked = member.replacement_id is not None or member.origin_id is not None or entry.discarded
        if linked or pod.pair_labelled or pod.to_replace or pod.replace_update is not None:
            wanted = _wanted_labels(rollout, member, pod)
            if edits := {key: value for key, value in wanted.items() if pod.labels.get(key) != value}:
                yield pod, edits


def _wanted_labels(rollout: Rollout, member: Member, pod: Pod) -> dict[str, str | None]:
    world = rollout.world
    outdated_new_pod = member.origin_id is not None and pod.version != member.entry.version
    if member.entry.discarded or outdated_new_pod:
        return {} if pod.to_delete else {names.TO_DELETE: ops.stamp(world.now)}
    if member.origin_id is not None:
        return {}
    new_id = None if member.replacement_id is None else str(member.replacement_id)
    labels: dict[str, str | None] = {names.PAIR_NEW_ID: new_id, names.PAIR_ORIGIN_NAME: None}
    target = rollout.target(member)
    if not wants_replacing(rollout, member, pod):
        labels |= dict.fromkeys((names.TO_REPLACE, names.OLD_TO_REPLACE, *_REPLACE_UPDATE))
    elif target != pod.version and pod.replace_update != target.revision and not world.spec.paused:
        labels |= {names.REPLACE_UPDATE: target.revision, names.OLD_REPLACE_UPDATE: None}
    return labels
