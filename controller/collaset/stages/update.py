"""Updates outdated pods: dry-runs the target, drains each pod, changes it, and returns it to service."""

from collections.abc import Collection, Sequence

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide import in_place, template_checks, updating
from controller.collaset.decide.rollout import Change
from controller.collaset.pod_manifests import decoration_owners
from controller.collaset.stages.dry_runs import DryRunResult, dry_run_version
from controller.collaset.stages.scale import cancel_scale_in_patch
from controller.collaset.state.claims import best_for
from controller.collaset.state.set_state import SetState
from controller.runtime import Continue, Retry, StageResult, Stop, Terminal
from informers import Forbidden, Object

_ACCEPTED = "accepted versions"
_CLEAR_IN_PLACE_ANNOTATIONS = dict.fromkeys((names.LAST_POD_STATUS, names.LAST_CONTAINERS))


def update(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    dry_run = _dry_run_targets(ctx)
    held = _amend_claims(ctx, writes, dry_run) | _short_of_claims(ctx, writes, dry_run)
    restrictions = updating.UpdateRestrictions(dry_run.refusals, held, dry_run.quota_is_full)
    rollout = ctx.rollout
    actions = updating.update_actions(rollout, restrictions)
    ctx.save_pool(actions.entries)
    if actions.wake_in is not None:
        ctx.wake_after(actions.wake_in)
    state = rollout.state
    writes.each(actions.cancel, lambda pod: _cancel(ctx, pod))
    writes.each(actions.finish, lambda pod: _finish(ctx, pod))
    writes.each(actions.apply, lambda change: _apply(ctx, state, change))
    writes.each(actions.relabel, lambda change: _relabel(ctx, state, change))
    writes.each(actions.replace, lambda change: _ask_for_replacement(ctx, change))
    writes.each(actions.begin, lambda change: _begin(ctx, change))
    if lack := updating.lack_of_room(rollout, restrictions):
        writes.errors.append(Forbidden(lack))
    return _conclude(ctx, writes, dry_run, rollout.changes.values())


def _conclude(
    ctx: SetContext, writes: Writes, dry_run: DryRunResult, changes: Collection[Change]
) -> StageResult:
    refused = [change for change in changes if change.method == "refuse"]
    result = writes.result("UpdateFailed")
    if dry_run.refusals and not writes.errors:
        version, answer = next(iter(dry_run.refusals.items()))
        result = Retry("UpdateFailed", f"no pod is updated to {version.revision}, which is refused: {answer}")
    elif refused and not writes.errors:
        others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
        result = Terminal("UpdateFailed", f"pod {refused[0].pod.name}{others} left as is: {refused[0].cause}")
    elif not writes.errors and (request := updating.consent_needed(ctx.rollout)):
        result = Terminal("ClaimsNeedConsent", request)
    if isinstance(result, Retry | Terminal):
        ctx.set_condition("Update", False, result.reason, result.message)
        ctx.event(result.reason, result.message, warning=True, once=True)
        return result
    ctx.set_condition("Update", True, "Updated")
    if not changes or not isinstance(result, Continue):
        return result
    if ctx.spec.paused:
        return Stop("Paused", f"spec.paused holds back the update of {len(changes)} pods")
    return Stop("Updating", f"{len(changes)} of {ctx.spec.replicas} pods are still to be updated")


def _dry_run_targets(ctx: SetContext) -> DryRunResult:
    """Dry-runs the target versions, so that no pod is drained for one that the API server would refuse."""
    rollout = ctx.rollout
    targets = updating.targets_to_dry_run(rollout)
    targets |= {target for _, target in updating.placeholder_targets(rollout)}
    if ctx.spec.paused:
        return DryRunResult()
    accepted = targets.intersection(ctx.recall(_ACCEPTED, list[Version]) or ())
    accepted = {version for version in accepted if not template_checks.unknown_field(rollout.state, version)}
    dry_run = DryRunResult()
    for version in sorted(targets - accepted):
        if dry_run_version(ctx, rollout.state, version, dry_run):
            accepted.add(version)
    ctx.remember(_ACCEPTED, sorted(accepted) or None)
    return dry_run


def _amend_claims(ctx: SetContext, writes: Writes, dry_run: DryRunResult) -> set[int]:
    """Grows and relabels claims for their target versions. Returns the IDs for which that is not done yet."""
    changes = ctx.rollout.changes
    amendments = [
        (instance.id, claim, patch)
        for instance, claim, patch in updating.claim_amendments(ctx.rollout)
        if instance.id not in changes or changes[instance.id].target not in dry_run.refusals
    ]
    amended = writes.each(amendments, lambda item: ctx.patch(ctx.object_of(item[1]), item[2]))
    done = {claim.name for _, claim, _ in amended}
    return {instance_id for instance_id, claim, _ in amendments if claim.name not in done}


def _short_of_claims(ctx: SetContext, writes: Writes, dry_run: DryRunResult) -> set[int]:
    """The IDs whose next pod needs a claim that a quota refuses. Deleting their pods would make no room."""
    state, short = ctx.state, set()
    for (version, name), answer in dry_run.claims_over_quota.items():
        template = state.history.revisions[version.revision].content.claim_templates[name]
        for instance_id, change in ctx.rollout.changes.items():
            own = (claim for claim in change.instance.claims if claim.template(state.name) == name)
            if change.method == "recreate" and change.target == version and not best_for(template, own, ()):
                short.add(instance_id)
                writes.errors.append(Forbidden(f"no pod is deleted while its new claim is refused: {answer}"))
    return short


def _begin(ctx: SetContext, change: Change) -> None:
    handshake = ctx.handshake(change.pod).begin(ops.SET_ID, ops.UPDATE, deletes=change.method == "recreate")
    ctx.patch(ctx.object_of(change.pod), handshake.advance().patch(annotations=_CLEAR_IN_PLACE_ANNOTATIONS))


def _apply(ctx: SetContext, state: SetState, change: Change) -> None:
    obj, revision = ctx.object_of(change.pod), change.target.revision
    if change.method == "recreate" or change.difference is None:
        ctx.delete(obj)
        ctx.event("PodDeleted", f"deleted pod {obj.name} to make it again as {revision}, for {change.cause}")
        return
    containers = obj.to_dict()["spec"]["containers"] if change.difference.images else []
    patch = in_place.update_patch(change.pod, containers, change.difference)
    ctx.patch(obj, _with_decoration_owners(patch, obj, state, change))
    ctx.event("WaitingUpdateReady", f"updated in place to {revision}, for {change.cause}", about=obj)


def _relabel(ctx: SetContext, state: SetState, change: Change) -> None:
    assert change.difference is not None
    obj = ctx.object_of(change.pod)
    metadata = in_place.metadata_patch(change.pod, change.difference)
    metadata["labels"][names.UPDATE_INCLUDED] = None
    ctx.patch(obj, _with_decoration_owners({"metadata": metadata}, obj, state, change))
    ctx.event("UpdatePodFinished", f"now on {change.target.revision}, which needed no restart", about=obj)


def _with_decoration_owners(patch: Json, obj: Object, state: SetState, change: Change) -> Json:
    if change.target.decorations != change.pod.version.decorations:
        others = owners_without(obj, names.POD_DECORATIONS)
        patch["metadata"]["ownerReferences"] = others + decoration_owners(state, change.target.decorations)
    return patch


def _ask_for_replacement(ctx: SetContext, change: Change) -> None:
    labels = {names.TO_REPLACE: ops.stamp(ctx.time), names.REPLACE_UPDATE: change.target.revision}
    ctx.set_labels(change.pod, labels)


def _finish(ctx: SetContext, pod: Pod) -> None:
    # Keep the update-included label if a newer revision than the one just applied is waiting.
    served = ctx.updated is not None and pod.version.revision == ctx.updated.name
    labels = {names.UPDATE_INCLUDED: None} if served else {}
    patch = ctx.handshake(pod).finish(ops.SET_ID).advance().patch(labels, _CLEAR_IN_PLACE_ANNOTATIONS)
    obj = ctx.patch(ctx.object_of(pod), patch)
    ctx.event("UpdatePodFinished", f"now runs {pod.version.revision}", about=obj)


def _cancel(ctx: SetContext, pod: Pod) -> None:
    patch = ctx.handshake(pod).undo(ops.SET_ID).advance().patch(annotations=_CLEAR_IN_PLACE_ANNOTATIONS)
    obj = ctx.patch(ctx.object_of(pod), patch)
    ctx.event("UpdatePodCanceled", "put back into service unchanged", about=obj)


def return_to_service(ctx: SetContext, writes: Writes, pods: Sequence[Pod]) -> None:
    """Puts drained pods back into service. Works on an invalid spec."""
    updated = [(updating.ending(pod), pod) for pod in pods if pod.live and pod.undergoing == ops.UPDATE]
    writes.each([pod for step, pod in updated if step == "cancel"], lambda pod: _cancel(ctx, pod))
    writes.each([pod for step, pod in updated if step == "finish"], lambda pod: _finish(ctx, pod))
    scaled = [pod for pod in pods if pod.live and pod.undergoing == ops.SCALE_IN]
    writes.each(scaled, lambda pod: ctx.patch(ctx.object_of(pod), cancel_scale_in_patch(ctx, pod)))
