"""Bringing outdated pods to their target: tried on the API server, drained, changed, and put back."""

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
from controller.collaset.stages.dry_runs import Trial, try_version
from controller.collaset.stages.scale import reprieve_patch
from controller.collaset.state.claims import best_for
from controller.collaset.state.set_state import World
from controller.runtime import Continue, Retry, StageResult, Stop, Terminal
from informers import Forbidden, Object

_ACCEPTED = "accepted versions"
_NO_NOTES = dict.fromkeys((names.LAST_POD_STATUS, names.LAST_CONTAINERS))


def update(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    trial = _try_targets(ctx)
    held = _amend_claims(ctx, writes, trial) | _short_of_claims(ctx, writes, trial)
    restraints = updating.Restraints(trial.refusals, held, trial.quota_is_full)
    rollout = ctx.rollout
    plan = updating.plan_update(rollout, restraints)
    ctx.save_pool(plan.entries)
    if plan.wake_in is not None:
        ctx.wake_after(plan.wake_in)
    world = rollout.world
    writes.each(plan.cancel, lambda pod: _cancel(ctx, pod))
    writes.each(plan.finish, lambda pod: _finish(ctx, pod))
    writes.each(plan.apply, lambda change: _apply(ctx, world, change))
    writes.each(plan.relabel, lambda change: _relabel(ctx, world, change))
    writes.each(plan.replace, lambda change: _ask_for_replacement(ctx, change))
    writes.each(plan.begin, lambda change: _begin(ctx, change))
    if lack := updating.lack_of_room(rollout, restraints):
        writes.errors.append(Forbidden(lack))
    return _conclude(ctx, writes, trial, rollout.changes.values())


def _conclude(ctx: SetContext, writes: Writes, trial: Trial, changes: Collection[Change]) -> StageResult:
    refused = [change for change in changes if change.method == "refuse"]
    result = writes.result("UpdateFailed")
    if trial.refusals and not writes.errors:
        version, answer = next(iter(trial.refusals.items()))
        result = Retry("UpdateFailed", f"no pod is updated to {version.revision}, which is refused: {answer}")
    elif refused and not writes.errors:
        others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
        result = Terminal("UpdateFailed", f"pod {refused[0].pod.name}{others} left as is: {refused[0].cause}")
    elif not writes.errors and (request := updating.consent_needed(ctx.rollout)):
        result = Terminal("ClaimsNeedConsent", request)
    if isinstance(result, Retry | Terminal):
        ctx.set_condition("Update", False, result.reason, result.message)
        ctx.warn_once(result.reason, result.message)
        return result
    ctx.set_condition("Update", True, "Updated")
    if not changes or not isinstance(result, Continue):
        return result
    if ctx.spec.paused:
        return Stop("Paused", f"spec.paused holds back the update of {len(changes)} pods")
    return Stop("Updating", f"{len(changes)} of {ctx.spec.replicas} pods are still to be updated")


def _try_targets(ctx: SetContext) -> Trial:
    """No pod is drained for a version that the API server would not take."""
    rollout = ctx.rollout
    targets = updating.targets_to_try(rollout)
    targets |= {target for _, target in updating.placeholder_targets(rollout)}
    if ctx.spec.paused:
        return Trial()
    accepted = targets.intersection(ctx.recall(_ACCEPTED, list[Version]) or ())
    accepted = {each for each in accepted if not template_checks.unknown_field(rollout.world, each)}
    trial = Trial()
    for version in sorted(targets - accepted):
        if try_version(ctx, rollout.world, version, trial):
            accepted.add(version)
    ctx.remember(_ACCEPTED, sorted(accepted) or None)
    return trial


def _amend_claims(ctx: SetContext, writes: Writes, trial: Trial) -> set[int]:
    """Returns the IDs whose claims are still not as their pod's target has them."""
    changes = ctx.rollout.changes
    amendments = [
        (member.id, claim, patch)
        for member, claim, patch in updating.claim_amendments(ctx.rollout)
        if member.id not in changes or changes[member.id].target not in trial.refusals
    ]
    amended = writes.each(amendments, lambda each: ctx.patch(ctx.object_of(each[1]), each[2]))
    done = {claim.name for _, claim, _ in amended}
    return {instance for instance, claim, _ in amendments if claim.name not in done}


def _short_of_claims(ctx: SetContext, writes: Writes, trial: Trial) -> set[int]:
    """The IDs whose next pod needs a claim that a quota refuses. Deleting their pods would make no room."""
    world, short = ctx.world, set()
    for (version, name), answer in trial.unaffordable.items():
        template = world.history.revisions[version.revision].content.claim_templates[name]
        for instance, change in ctx.rollout.changes.items():
            own = (claim for claim in change.member.claims if claim.template(world.name) == name)
            if change.method == "recreate" and change.target == version and not best_for(template, own, ()):
                short.add(instance)
                writes.errors.append(Forbidden(f"no pod is deleted while its new claim is refused: {answer}"))
    return short


def _begin(ctx: SetContext, change: Change) -> None:
    handshake = ctx.handshake(change.pod).begin(ops.SET_ID, ops.UPDATE, deletes=change.method == "recreate")
    ctx.patch(ctx.object_of(change.pod), handshake.advance().patch(annotations=_NO_NOTES))


def _apply(ctx: SetContext, world: World, change: Change) -> None:
    obj, revision = ctx.object_of(change.pod), change.target.revision
    if change.method == "recreate" or change.difference is None:
        ctx.delete(obj)
        ctx.event("PodDeleted", f"deleted pod {obj.name} to make it again as {revision}, for {change.cause}")
        return
    containers = obj.to_dict()["spec"]["containers"] if change.difference.images else []
    patch = in_place.update_patch(change.pod, containers, change.difference)
    ctx.patch(obj, _with_decoration_owners(patch, obj, world, change))
    ctx.event("WaitingUpdateReady", f"updated in place to {revision}, for {change.cause}", about=obj)


def _relabel(ctx: SetContext, world: World, change: Change) -> None:
    assert change.difference is not None
    obj = ctx.object_of(change.pod)
    metadata = in_place.metadata_patch(change.pod, change.difference)
    metadata["labels"][names.UPDATE_INCLUDED] = None
    ctx.patch(obj, _with_decoration_owners({"metadata": metadata}, obj, world, change))
    ctx.event("UpdatePodFinished", f"now on {change.target.revision}, which needed no restart", about=obj)


def _with_decoration_owners(patch: Json, obj: Object, world: World, change: Change) -> Json:
    if change.target.decorations != change.pod.version.decorations:
        others = owners_without(obj, names.POD_DECORATIONS)
        patch["metadata"]["ownerReferences"] = others + decoration_owners(world, change.target.decorations)
    return patch


def _ask_for_replacement(ctx: SetContext, change: Change) -> None:
    labels = {names.TO_REPLACE: ops.stamp(ctx.time), names.REPLACE_UPDATE: change.target.revision}
    ctx.patch(ctx.object_of(change.pod), {"metadata": {"labels": labels}})


def _finish(ctx: SetContext, pod: Pod) -> None:
    # A label that asks for a newer revision than the one just applied has not been served yet.
    served = ctx.updated is not None and pod.version.revision == ctx.updated.name
    labels = {names.UPDATE_INCLUDED: None} if served else {}
    obj = ctx.patch(
        ctx.object_of(pod), ctx.handshake(pod).finish(ops.SET_ID).advance().patch(labels, _NO_NOTES)
    )
    ctx.event("UpdatePodFinished", f"now runs {pod.version.revision}", about=obj)


def _cancel(ctx: SetContext, pod: Pod) -> None:
    patch = ctx.handshake(pod).undo(ops.SET_ID).advance().patch(annotations=_NO_NOTES)
    ctx.event(
        "UpdatePodCanceled", "put back into service unchanged", about=ctx.patch(ctx.object_of(pod), patch)
    )


def wind_down(ctx: SetContext, writes: Writes, pods: Sequence[Pod]) -> None:
    """Puts drained pods back into service. It needs no valid spec."""
    updated = [(updating.ending(pod), pod) for pod in pods if pod.live and pod.undergoing == ops.UPDATE]
    writes.each([pod for step, pod in updated if step == "cancel"], lambda pod: _cancel(ctx, pod))
    writes.each([pod for step, pod in updated if step == "finish"], lambda pod: _finish(ctx, pod))
    scaled = [pod for pod in pods if pod.live and pod.undergoing == ops.SCALE_IN]
    writes.each(scaled, lambda pod: ctx.patch(ctx.object_of(pod), reprieve_patch(ctx, pod)))
