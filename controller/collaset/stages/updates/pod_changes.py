"""The writes that update one pod, and their dry runs."""

from controller.collaset.actions import resizes
from controller.collaset.actions.pod_manifests import decoration_owners
from controller.collaset.actions.pod_writes import (
    REFUSALS,
    not_changed,
    patch_pod,
    restore_metadata,
    set_gate,
)
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide import updating
from controller.collaset.decide.pod import in_place, resizing, rewrites
from controller.collaset.decide.pod.delegation import Delegation
from controller.collaset.decide.rollout import Change
from controller.collaset.stages.updates.dry_runs import admitted_pod
from controller.collaset.state.set_state import SetState
from controller.collaset.templates import render
from informers import AlreadyExists, Object


def dry_run(ctx: SetContext, state: SetState, change: Change, *, with_gate: bool) -> None:
    """Dry-runs the pod's drain and change. Raises the API server's refusal, or `ChangedByAdmission`."""
    pod, obj = change.pod, ctx.object_of(change.pod)
    patch: Json = {"metadata": {"labels": {}}}
    if change.resize and not resizing.is_sent(pod, change.resize):
        resizes.send(ctx, obj, change.resize.amounts, dry_run=True)
    if change.method in ("relabel", "resize"):
        patch = _relabel_patch(change)
    elif change.method == "in-place":
        patch = _in_place_patch(state, obj, change)
    elif change.method == "replace":
        patch["metadata"]["labels"] |= _replacement_labels(ctx, change)
    if change.drains:
        drain = ctx.handshake(pod).begin(ops.SET_ID, ops.UPDATE, deletes=change.method == "recreate")
        patch["metadata"]["labels"] |= drain.advance().patch().get("metadata", {}).get("labels", {})
        patch["metadata"]["labels"][ops.label(ops.OPERATE, ops.SET_ID)] = ops.stamp(ctx.time)
    if kept := _lost(ctx, state, change, patch, ctx.check_patch(obj, patch)):
        raise not_changed(f"pod {pod.name}", kept)
    if change.method in ("recreate", "replace"):
        ctx.check_delete(obj)
    if with_gate and change.drains and pod.gated:
        set_gate(ctx, obj, is_open=False, dry_run=True)


def _lost(
    ctx: SetContext, state: SetState, change: Change, patch: Json, after: Object
) -> list[rewrites.Kept]:
    """The fields that keep their old value, except where a new pod would get that value for the new one too."""
    kept = rewrites.kept(change.pod, patch, after.derive(Pod))
    if not kept or any(map(_is_bookkeeping, kept)):
        return kept
    wanted = rewrites.values_of(patch)
    values = {field: rewrites.value_in(change.pod, field) for field in kept}
    respelt = {
        field
        for field, value in values.items()
        if field.part == "images" and rewrites.may_stand_for(str(value), str(wanted[field]))
    }
    try:
        when_new = rewrites.values_of(admitted_pod(ctx, state, change.target))
    except (*REFUSALS, AlreadyExists):
        # A full quota refuses every new pod, but must not hold up an update in place.
        return [field for field in kept if field not in respelt]
    return [
        field
        for field, value in values.items()
        if when_new.get(field) != value or (field.part == "images" and field not in respelt)
    ]


def _is_bookkeeping(field: rewrites.Kept) -> bool:
    return render.is_ours(field.key) or "kusionstack.io/" in field.key or field.key == names.LAST_CONTAINERS


def begin(ctx: SetContext, state: SetState, change: Change) -> None:
    handshake = ctx.handshake(change.pod).begin(ops.SET_ID, ops.UPDATE, deletes=change.method == "recreate")
    annotations: dict[str, str | None] = {**_to_clear(undone=change.again), names.UPDATE_TO: None}
    if updating.may_delegate(state, change):
        annotations |= Delegation(change.target.revision, ctx.object.generation).annotation()
    patch_pod(ctx, ctx.object_of(change.pod), handshake.advance().patch(annotations=annotations))


def apply(ctx: SetContext, state: SetState, change: Change) -> None:
    obj, revision = ctx.object_of(change.pod), change.target.revision
    if change.method == "recreate" or change.difference is None:
        ctx.delete(obj)
        ctx.event("PodDeleted", f"deleted pod {obj.name} to make it again as {revision}, for {change.cause}")
        return
    if not _is_resized(ctx, change):
        return
    _move_to_target(ctx, state, change, _in_place_patch(state, obj, change))
    ctx.event("WaitingUpdateReady", f"updated in place to {revision}, for {change.cause}", about=obj)


def relabel(ctx: SetContext, state: SetState, change: Change) -> None:
    obj = _move_to_target(ctx, state, change, _relabel_patch(change))
    ctx.event("UpdatePodFinished", f"now on {change.target.revision}, which needed no restart", about=obj)


def resize(ctx: SetContext, state: SetState, change: Change) -> None:
    if not _is_resized(ctx, change):
        return
    patch = _relabel_patch(change)
    if change.pod.available:  # `minReadySeconds` counts from this label's time
        patch["metadata"]["labels"][names.SERVICE_AVAILABLE] = ops.stamp(ctx.time)
    obj = _move_to_target(ctx, state, change, patch)
    ctx.event("UpdatePodFinished", f"resized for {change.target.revision}, with no restart", about=obj)


def _is_resized(ctx: SetContext, change: Change) -> bool:
    """Sends the change's resize, if that is due. The rest waits for it, so that a new image starts at its own size."""
    if change.resize is None:
        return True
    if not resizing.is_sent(change.pod, change.resize):
        resizes.send(ctx, ctx.object_of(change.pod), change.resize.amounts)
    return resizing.is_done(change.pod, change.resize)


def _in_place_patch(state: SetState, obj: Object, change: Change) -> Json:
    assert change.difference is not None
    spec = obj.to_dict()["spec"] if change.difference.images else {}
    return in_place.update_patch(change.pod, spec, change.difference, state.now)


def _relabel_patch(change: Change) -> Json:
    assert change.difference is not None
    metadata = in_place.metadata_patch(change.pod, change.difference)
    metadata["labels"][names.UPDATE_INCLUDED] = None
    if change.difference.images:
        metadata["annotations"][names.LAST_CONTAINERS] = None
    return {"metadata": metadata}


def _move_to_target(ctx: SetContext, state: SetState, change: Change, patch: Json) -> Object:
    """Patches the pod to its target version. If admission drops a part of that, the pod keeps its old version."""
    pod, before = change.pod, ctx.object_of(change.pod)
    if names.UPDATE_TO in pod.annotations:
        patch["metadata"]["annotations"][names.UPDATE_TO] = None
    if change.target.decorations != pod.version.decorations:
        others = owners_without(before, names.POD_DECORATIONS)
        patch["metadata"]["ownerReferences"] = others + decoration_owners(state, change.target.decorations)
    after = ctx.patch(before, patch)
    lost = _lost(ctx, state, change, patch, after)
    if not lost:
        return after
    restore_metadata(ctx, before, after, patch, lost)
    raise not_changed(f"pod {pod.name}", lost)


def _replacement_labels(ctx: SetContext, change: Change) -> dict[str, str]:
    return {names.TO_REPLACE: ops.stamp(ctx.time), names.REPLACE_UPDATE: change.target.revision}


def ask_for_replacement(ctx: SetContext, change: Change) -> None:
    patch_pod(ctx, ctx.object_of(change.pod), {"metadata": {"labels": _replacement_labels(ctx, change)}})


def call_off_replacement(ctx: SetContext, pod: Pod) -> None:
    labels = (names.TO_REPLACE, names.OLD_TO_REPLACE, names.REPLACE_UPDATE, names.OLD_REPLACE_UPDATE)
    obj = patch_pod(ctx, ctx.object_of(pod), {"metadata": {"labels": dict.fromkeys(labels)}})
    ctx.event("UpdatePodCanceled", "its replacement did not get the new image", about=obj)


def finish(ctx: SetContext, pod: Pod, *, undone: bool = False) -> None:
    # Keep the update-included label if a newer revision than the one just applied is waiting.
    served = not undone and ctx.updated is not None and pod.version.revision == ctx.updated.name
    labels = {names.UPDATE_INCLUDED: None} if served else {}
    patch = ctx.handshake(pod).finish(ops.SET_ID).advance().patch(labels, _to_clear(undone=undone))
    obj = patch_pod(ctx, ctx.object_of(pod), patch)
    if undone:
        ctx.event("UpdatePodCanceled", "put back into service with its earlier image", about=obj)
    else:
        ctx.event("UpdatePodFinished", f"now runs {pod.version.revision}", about=obj)


def cancel(ctx: SetContext, pod: Pod, *, undone: bool = False) -> None:
    patch = ctx.handshake(pod).undo(ops.SET_ID).advance().patch(annotations=_to_clear(undone=undone))
    obj = patch_pod(ctx, ctx.object_of(pod), patch)
    ctx.event("UpdatePodCanceled", "put back into service unchanged", about=obj)


def _to_clear(*, undone: bool) -> dict[str, None]:
    """A pod whose update was undone keeps the record of its old images, by which it is recognised."""
    return {names.LAST_POD_STATUS: None} if undone else in_place.CLEARED
