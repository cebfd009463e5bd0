"""Replacing a pod: a new pod starts with a new ID and new claims, and the origin goes once that serves.

The pool links the two IDs of this replace pair and records which one goes. The pods' labels only mirror it.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod, parse_number
from controller.collaset.decide.claims import claim_changes, claim_deletion
from controller.collaset.decide.rollout import Rollout
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.set_state import Instance, SetState

_REPLACE_UPDATE = (names.REPLACE_UPDATE, names.OLD_REPLACE_UPDATE)


def relinked(state: SetState) -> Edits:
    """Restores pair links that the pool has lost but both pods' labels still show."""
    edits: Edits = {}
    for origin in state.instances.values():
        if origin.pod is None or not origin.pod.pair_labelled or origin.replacement_id is not None:
            continue
        new_id = parse_number(origin.pod.labels.get(names.PAIR_NEW_ID))
        new = None if new_id is None else state.instances.get(new_id)
        if new is None or new is origin or new.pod is None or new.origin_id is not None:
            continue
        leaving = any(half.entry.discarded or half.entry.scaling_in for half in (origin, new))
        if not leaving and new.pod.labels.get(names.PAIR_ORIGIN_NAME) == origin.pod.name:
            edits[origin.id] = replace(origin.entry, replacement=new.id)
            edits[new.id] = replace(new.entry, origin=origin.id)
    return edits


def settled(rollout: Rollout) -> Edits:
    """Advances each replace pair: finishes it, cancels it, gives it a newer version, or unlinks it."""
    state = rollout.state
    edits: Edits = {}
    for instance in state.instances.values():
        entry = instance.entry
        if new := state.replacement_of(instance):
            edits |= _next_step(rollout, instance, new)
        elif entry.replacement is not None:
            edits[instance.id] = replace(entry, replacement=None, discarded=False)
        elif entry.origin is not None and instance.origin_id is None:
            edits[instance.id] = replace(entry, origin=None)
    return edits


def _next_step(rollout: Rollout, origin: Instance, new: Instance) -> Edits:
    alone = replace(origin.entry, replacement=None)
    if any(half.pod is None and half.entry.scaling_in for half in (origin, new)):
        return {origin.id: alone, new.id: replace(new.entry, origin=None)}
    if origin.entry.discarded or (origin.pod and origin.pod.undergoing == ops.SCALE_IN):
        return {}
    finish: Edits = {origin.id: replace(origin.entry, discarded=True)}
    if claim_deletion.outlive_ids(rollout.state) and (origin.claims or origin.entry.former):
        former = claim_changes.former_after(rollout.state, origin, new.version.revision)
        finish[new.id] = replace(new.entry, former=former)
    cancel: Edits = {origin.id: alone, new.id: replace(new.entry, origin=None, discarded=True)}
    serving = new.pod is not None and rollout.state.is_stable(new.pod)
    serving = serving and all(origin is not other for other, _ in rollout.undone_replacements)
    if origin.pod is None:
        # Until the new pod has served, the old ID and its claims are all that is known to work.
        return finish if serving else cancel
    if origin.pod.to_delete and serving:
        return finish
    if not wants_replacing(rollout, origin, origin.pod):
        return cancel
    target = rollout.replacement_target(origin, new.id)
    if new.entry.version != target and not rollout.state.spec.paused:
        return {new.id: replace(new.entry, version=target)}
    return finish if serving and new.version == new.entry.version else {}


def wants_replacing(rollout: Rollout, instance: Instance, pod: Pod) -> bool:
    """Whether the pod should still be replaced. A replacement for an update ends if the update does."""
    return pod.to_replace and (pod.replace_update is None or rollout.target(instance) != pod.version)


def awaiting_replacement(rollout: Rollout) -> list[Instance]:
    return [
        instance
        for instance in rollout.staying
        if instance.pod is not None
        and instance.replacement_id is None
        and wants_replacing(rollout, instance, instance.pod)
        and not instance.pod.to_delete
        and instance.pod.undergoing != ops.SCALE_IN
    ]


def room_to_surge(state: SetState) -> int | None:
    """How many more pods may exist beyond `replicas`; None for any number."""
    if state.spec.max_surge is None:
        return None
    extra = sum(
        instance.origin_id is not None
        or (instance.entry.surge and not instance.removed)
        or (instance.entry.discarded and instance.replacement_id is None and instance.pod is not None)
        for instance in state.instances.values()
    )
    return max(max(state.spec.max_surge, 1) - extra, 0)


def new_pairs(rollout: Rollout) -> Edits:
    state = rollout.state
    origins = [] if state.spec.paused else awaiting_replacement(rollout)
    if not origins:
        return {}
    # Skip IDs with retained claims: the new pod would inherit them, and a cancellation would delete them.
    free = state.unused_ids()
    edits: Edits = {}
    for origin, instance_id in zip(origins[: room_to_surge(state)], free, strict=False):
        version = rollout.replacement_target(origin, instance_id)
        edits[instance_id] = Entry(instance_id, version, fresh=True, origin=origin.id)
        edits[origin.id] = replace(origin.entry, replacement=instance_id)
    return edits


def label_changes(rollout: Rollout) -> Iterator[tuple[Pod, dict[str, str | None]]]:
    for instance in rollout.state.instances.values():
        pod, entry = instance.pod, instance.entry
        if pod is None:
            continue
        linked = instance.replacement_id is not None or instance.origin_id is not None or entry.discarded
        if linked or pod.pair_labelled or pod.to_replace or pod.replace_update is not None:
            wanted = _wanted_labels(rollout, instance, pod)
            if edits := {key: value for key, value in wanted.items() if pod.labels.get(key) != value}:
                yield pod, edits


def _wanted_labels(rollout: Rollout, instance: Instance, pod: Pod) -> dict[str, str | None]:
    state = rollout.state
    outdated_new_pod = instance.origin_id is not None and pod.version != instance.entry.version
    if instance.entry.discarded or outdated_new_pod:
        return {} if pod.to_delete else {names.TO_DELETE: ops.stamp(state.now)}
    if instance.origin_id is not None:
        return {}
    new_id = None if instance.replacement_id is None else str(instance.replacement_id)
    labels: dict[str, str | None] = {names.PAIR_NEW_ID: new_id, names.PAIR_ORIGIN_NAME: None}
    target = rollout.target(instance)
    if not wants_replacing(rollout, instance, pod):
        labels |= dict.fromkeys((names.TO_REPLACE, names.OLD_TO_REPLACE, *_REPLACE_UPDATE))
    elif target != pod.version and pod.replace_update != target.revision and not state.spec.paused:
        labels |= {names.REPLACE_UPDATE: target.revision, names.OLD_REPLACE_UPDATE: None}
    return labels
