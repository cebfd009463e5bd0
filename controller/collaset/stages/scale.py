"""Creates pods for the IDs that have none, and drains and deletes the pods beyond `replicas`."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from controller.collaset.actions.creating import PodMaker
from controller.collaset.actions.node_labels import node_labels
from controller.collaset.actions.pod_writes import check_deletion, ends_drain, held_deletions, patch_pod
from controller.collaset.admitted import patch_metadata
from controller.collaset.api import failed_deletion, names
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.batches import WRITES_LEFT, Writes
from controller.collaset.context import PoolFull, SetContext
from controller.collaset.decide import scaling
from controller.collaset.decide.claims import claim_changes, claim_deletion
from controller.collaset.decide.pod import blockers, in_place
from controller.collaset.stages.members.membership import OUTSIDE_RECHECK
from controller.collaset.state.set_state import Instance
from controller.runtime import Continue, StageResult, Stop
from informers import ApiError, Forbidden, Invalid

_MAX_LISTED = 5


def locate_pods(ctx: SetContext) -> StageResult:
    """Finds the pods' zones before a scale-in. If a node cannot be read just now, no pod is chosen without it."""
    try:
        if labels := node_labels(ctx, ctx.rollout):
            ctx.learn_node_labels(labels)
    except Forbidden:
        message = "scaling in without regard to zones, because the operator lacks the right to get nodes"
        ctx.event("SpreadUnknown", message, warning=True, once=True)
    return Continue()


def scale(ctx: SetContext) -> StageResult:
    inward, outward = Writes(ctx), Writes(ctx)
    scaled_in = _scale_in(ctx, inward)
    scaled_out = _scale_out(ctx, outward)
    for writes, failure in ((outward, "ScaleOutFailed"), (inward, "ScaleInFailed")):
        if writes.errors:
            ctx.set_condition("Scale", False, failure, writes.message)
            ctx.event(failure, writes.message, warning=True)
            return writes.result(failure)
    before = str((ctx.condition("Scale") or {}).get("reason"))
    scaled_in = scaled_in or (not scaled_out and before.startswith("ScaleIn"))
    ctx.set_condition("Scale", True, "ScaleIn" if scaled_in else "ScaleOut")
    return WRITES_LEFT if inward.unfinished or outward.unfinished else _remaining_wait(ctx)


def _remaining_wait(ctx: SetContext) -> StageResult:
    state, spec = ctx.state, ctx.spec
    if spec.paused and state.size != spec.replicas:
        return Stop("Paused", f"spec.paused holds the set at {state.size} of {spec.replicas} pods")
    for instance in state.instances.values():
        if not instance.removed or instance.others or not claim_deletion.with_id(state, instance):
            continue
        for claim in (claim for claim in instance.claims if claim.terminating):
            by = f", held by finalizer {', '.join(claim.finalizers)}" if claim.finalizers else ""
            return Stop("ScalingIn", f"instance ID {instance.id} waits for claim {claim.name} to go{by}")
    in_use = state.left_out.count + sum(instance.origin_id is None for instance in state.instances.values())
    extra = in_use - spec.replicas
    if extra > 0:
        return Stop(
            "ScalingIn", f"{extra} instance IDs beyond {spec.replicas} are still in use{_first_leaving(ctx)}"
        )
    empty = [
        instance for instance in state.counted if instance.pod is None and instance.replacement_id is None
    ]
    if any(not instance.others for instance in empty):
        ctx.wake_after(OUTSIDE_RECHECK)
    for instance in empty:
        if cause := scaling.why_pod_waits(state, instance):
            return Stop("ScalingOut", f"instance ID {instance.id} waits for its pod: {cause}")
    if missing := len(empty) + spec.replicas - state.size:
        return Stop("ScalingOut", f"{missing} pods are still to be created{_first_leaving(ctx)}")
    return Continue()


def _first_leaving(ctx: SetContext) -> str:
    """What holds up the first ID that is on its way out, as the end of a sentence."""
    for instance in (*ctx.rollout.surplus, *(each for each in ctx.state.instances.values() if each.removed)):
        for pod in filter(None, (instance.pod, *instance.others)):
            if not pod.serving:
                cause = blockers.blocker(pod, ctx.rule_sets, ctx.time).cause
                return f"; instance ID {instance.id} waits for pod {pod.name}: {cause}"
    return ""


def _scale_out(ctx: SetContext, writes: Writes) -> bool:
    try:
        ctx.save_pool(scaling.allocated(ctx.state))
        if any(decoration.partition for decoration in ctx.decorations):
            ctx.save_pool(scaling.allocated(ctx.state))  # only stored IDs have a place in such a rollout
    except PoolFull as error:
        writes.errors.append(error)
    state, needing_pods = ctx.state, scaling.needing_pods(ctx.rollout)
    by_version: dict[Version, list[Instance]] = defaultdict(list)
    lacking = []
    for instance in needing_pods:
        if left := scaling.lacking_consent(state, instance):
            lacking.append(left)
        else:
            by_version[state.buildable(instance.entry.version)].append(instance)
    if lacking:
        writes.errors.append(Invalid(claim_changes.request_for_consent(state, lacking[0])))
    _record_substitutes(ctx, by_version)
    made: dict[int, str] = {}
    # One version at a time, so that a refused version does not keep other pods from being recreated.
    for version, instances in by_version.items():
        maker = PodMaker(ctx, state, version)
        for instance in writes.each(instances, maker, creates=True, progress=lambda: _save_count(ctx)):
            if instance.id not in maker.made:
                continue
            made[instance.id] = maker.made[instance.id]
            for warning in scaling.passed_over(state, instance):
                ctx.event("ClaimPassedOver", warning, warning=True)
    if made:
        ctx.event("ScaleOut", f"created {_some([made[instance_id] for instance_id in sorted(made)])}")
    return bool(made)


def _save_count(ctx: SetContext) -> None:
    """Shows how far a long scale-out has come. The rest of the status is written when the sync ends."""
    ctx.status["replicas"] = ctx.left_out.count + sum(pod.live for pod in ctx.pods)
    with suppress(ApiError):  # the status write at the end reports any failure
        ctx.save_status()


def _record_substitutes(ctx: SetContext, by_version: Mapping[Version, list[Instance]]) -> None:
    lost = {
        instance.id: replace(instance.entry, version=version)
        for version, instances in by_version.items()
        for instance in instances
        if instance.entry.version != version
    }
    if lost:
        state = ctx.state
        gone = [lost_id for lost_id in lost if state.recipe(state.entries[lost_id].version) is None]
        ctx.save_pool(dict(lost))
        if not gone:
            return  # a refused decoration was left out, which the stage that screens them reports
        message = f"a revision recorded for instance ID {min(gone)} is gone; using {lost[min(gone)].version.revision}"
        ctx.event("RevisionNotFound", message, warning=True)


def _scale_in(ctx: SetContext, writes: Writes) -> bool:
    actions = scaling.scale_in_actions(ctx.rollout)
    ctx.save_pool(actions.entries)
    if actions.wake_in is not None:
        ctx.wake_after(actions.wake_in)

    def begin(pod: Pod) -> None:
        check_deletion(ctx, ctx.object_of(pod))
        patch = ctx.handshake(pod).begin(ops.SET_ID, ops.SCALE_IN, deletes=True).advance().patch()
        obj = patch_metadata(ctx, ctx.object_of(pod), patch.get("metadata", {}))
        ctx.event("BeginScaleInLifecycle", "draining it to scale in", about=obj)

    def delete(pod: Pod) -> None:
        obj = ctx.object_of(pod)
        try:
            ctx.delete(obj)
        except ApiError as error:
            due = (pod.drained_at(ops.SET_ID) or 0.0) + ctx.spec.deletion_delay
            if ends_drain(error, ctx.time - due):
                record = failed_deletion.annotation_after(pod, str(error), ctx.time)
                patch_pod(ctx, obj, cancel_scale_in_patch(ctx, pod, record))
            raise
        ctx.event("PodScaleInLifecycle", "drained, and deleted to scale in", about=obj)

    def forget(pod: Pod) -> None:
        ctx.patch(ctx.object_of(pod), {"metadata": {"annotations": {names.FAILED_DELETION: None}}})

    held = held_deletions(ctx, actions.begin)
    writes.errors += held.values()
    marked = {names.TO_DELETE: ops.stamp(ctx.time)}
    writes.each(actions.cancel, lambda pod: ctx.patch(ctx.object_of(pod), cancel_scale_in_patch(ctx, pod)))
    writes.each(actions.restart, lambda pod: ctx.set_labels(pod, marked))
    writes.each(actions.forget, forget)
    begun = writes.each([pod for pod in actions.begin if pod.name not in held], begin)
    deleted = writes.each(actions.delete, delete)
    if begun:
        ctx.event("ScaleIn", f"draining {_some([pod.name for pod in begun])}")
    if deleted:
        ctx.event("PodDeleted", f"deleted {_some([pod.name for pod in deleted])}")
    return bool(begun or deleted)


def cancel_scale_in_patch(ctx: SetContext, pod: Pod, annotations: Mapping[str, str] | None = None) -> Json:
    """The patch that cancels a scale-in. If that had interrupted an in-place update, the update resumes."""
    handshake = ctx.handshake(pod)
    if in_place.in_flight(pod) and pod.drained_at(ops.SET_ID) is not None:
        return handshake.begin(ops.SET_ID, ops.UPDATE, deletes=False).advance().patch(annotations=annotations)
    return handshake.undo(ops.SET_ID).advance().patch(annotations=annotations)


def _some(pods: list[str]) -> str:
    if len(pods) == 1:
        return f"pod {pods[0]}"
    return f"{len(pods)} pods: {', '.join(pods[:_MAX_LISTED])}{', …' if len(pods) > _MAX_LISTED else ''}"
