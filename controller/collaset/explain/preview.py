"""The preview that `kubestage plan` prints for a set. It uses the same decisions as the stages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from controller.collaset import revision_store
from controller.collaset.actions import resizes
from controller.collaset.actions.node_labels import node_labels
from controller.collaset.api import names
from controller.collaset.api.decoration_spec import checked_decoration
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import Checked, InvalidSpec
from controller.collaset.context import SetContext
from controller.collaset.decide import (
    instance_ids,
    replacing,
    scaling,
    template_checks,
    update_order,
    updating,
)
from controller.collaset.decide.canary import messages as rollout_messages
from controller.collaset.decide.canary import steering
from controller.collaset.decide.claims import claim_changes, claim_deletion, displacement
from controller.collaset.decide.pod import transition_rules
from controller.collaset.decide.rollout import Change, Rollout, change_for
from controller.collaset.explain.refused_pods import refused_pods, refuses
from controller.collaset.stages.members.membership import (
    adoptable_claims,
    joining_pods,
    leaving_pods,
    takes_claims_along,
)
from controller.collaset.stages.prepare import matching_revision
from controller.collaset.stages.updates.canary import current_progress, follow
from controller.collaset.stages.updates.decorations import refusals, rejected_decorations
from controller.collaset.stages.updates.dry_runs import (
    DryRunResult,
    admission_effects,
    dry_run_target,
    dry_run_version,
    short_of_room,
    uncompared,
)
from controller.collaset.stages.upgrade import RETENTION_POLICY, request_to_confirm, unproven_deletes
from controller.collaset.state.claims import Claim
from controller.collaset.state.decoration_scope import Decorator, decoration_of
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates import revisions
from controller.collaset.templates.decoration_revisions import decoration_content, matching_decoration
from controller.collaset.templates.decoration_spelling import misspellings
from controller.collaset.templates.revisions import Revision
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from controller.runtime import Step
from informers import Forbidden, Object

_SET, _POD, _CLAIM = "CollaSet", "Pod", "PersistentVolumeClaim"
_ACTIONS = {"in-place": "update-in-place", "recreate": "recreate", "replace": "replace"}


def preview(ctx: SetContext) -> list[Step]:
    corrections = [*_corrected_retention(ctx)]
    try:
        content = ctx.object.derive_from_spec(revisions.set_content)
    except InvalidSpec as error:
        return [Step("refuse", _SET, ctx.name, str(error))]
    ctx.updated = matching_revision(ctx) or revision_store.unstored_revision(ctx, content)[0]
    notes, at_step = _steered(ctx)
    steps, state = _membership(ctx)
    given = ctx.object.annotations.get(names.GIVE_UP_CLAIMS)
    consented = {claim.name for claim in claim_changes.consented(state, given)}
    consented |= {pod.uid for pod in claim_changes.consented_pods(state, given)}
    state = replace(state, consented=frozenset(consented))
    state = replace(state, rejected_decorations=rejected_decorations(ctx, Rollout(state)))
    state = state.edited(scaling.allocated(replace(state, checked=at_step)))
    try:
        state = replace(state, node_labels=node_labels(ctx, Rollout(state)))
    except Forbidden:
        steps.append(
            Step("warn", _SET, ctx.name, "you may not get nodes, so other pods may be scaled in than these")
        )
    effects = admission_effects(ctx, state, uncompared(Rollout(state)), {})
    state = replace(state, admission_effects=effects)
    state = replace(state, resize_obstacles=resizes.obstacles(ctx, Rollout(state), counts=refuses))
    rollout, dry_run = Rollout(state), DryRunResult()
    steps += [Step("refuse", _SET, ctx.name, str(refusal)) for refusal in refusals(rollout)]
    targets = {
        (state.buildable(instance.entry.version), template_checks.is_strict(state, instance))
        for instance in scaling.needing_pods(rollout)
    }
    updates = {state.buildable(target) for target in updating.targets_to_dry_run(rollout)}
    for version, strict in sorted(targets - {(version, True) for version in updates}):
        dry_run_version(ctx, state, version, dry_run, strict=strict)
    for version in sorted(updates):
        dry_run_target(ctx, rollout, version, dry_run)
    if ctx.updated.name != ctx.status.get("updatedRevision"):
        steps += [Step("warn", _SET, ctx.name, text) for text in template_checks.unmounted_claims(state)]
    for version, answer in dry_run.refusals.items():
        steps.append(Step("refuse", _SET, ctx.name, f"pods of {version.revision} would be refused: {answer}"))
    steps += _scaling(rollout, dry_run)
    steps += _weakened_retention(ctx, state)
    steps += map(_deleted, claim_deletion.due(state))
    steps += _later_losses(rollout, dry_run)
    if not state.spec.paused:
        everyone = [obj.derive(Pod) for obj in ctx.list(PODS)] if state.rule_sets else []
        steps += _updates(ctx, rollout, dry_run, everyone)
    elif rollout.changes or len(state.counted) != state.spec.replicas:
        steps.append(Step("wait", _SET, ctx.name, "spec.paused holds back scaling and updating"))
    return _each_deletion_once(corrections + notes + steps)


def _steered(ctx: SetContext) -> tuple[list[Step], Checked]:
    """The notes on a judged rollout, and the spec at its present step, which new pods follow.

    Updates are listed as they happen if every step passes, so that no risk is hidden behind a pause.
    """
    progress = current_progress(ctx)
    if progress is None:
        return [], ctx.checked
    if progress.failed:
        message = rollout_messages.failure(progress, ctx.spec, ctx.name, ctx.state.history.current)
        follow(ctx, progress)
        return [Step("warn", _SET, ctx.name, message)], ctx.checked
    note = Step("update", _SET, ctx.name, rollout_messages.course(ctx.spec, progress.step))
    return [note], replace(ctx.checked, spec=steering.limited(ctx.spec, progress))


def _corrected_retention(ctx: SetContext) -> Iterator[Step]:
    """Gives the rest of the preview the retention policy that the first sync after an upgrade will store."""
    if fields := unproven_deletes(ctx):
        manifest = ctx.object.to_dict()
        manifest["spec"]["scaleStrategy"][RETENTION_POLICY] |= dict.fromkeys(fields, "Retain")
        ctx.object = Object.from_dict(names.COLLA_SETS, manifest)
        yield Step("warn", _SET, ctx.name, request_to_confirm(ctx.name, fields))


def _each_deletion_once(steps: Sequence[Step]) -> list[Step]:
    """Lists each claim's deletion once, though it may be due for several reasons."""
    kept: dict[int | str, Step] = {}
    for position, step in enumerate(steps):
        kept.setdefault(step.name if (step.action, step.kind) == ("delete", _CLAIM) else position, step)
    return list(kept.values())


def _with_proposed_decorations(ctx: SetContext) -> SetState:
    """The state with the revisions that the decorations in the same files would get once applied."""
    decorations, unstored = [], {}
    for obj in ctx.list(names.POD_DECORATIONS):
        decoration = obj.derive(decoration_of)
        if decoration.selector is not None:
            content = obj.derive(decoration_content)
            known = [
                stored.derive(revisions.revision_of)
                for stored in ctx.list(CONTROLLER_REVISIONS)
                if stored.controller and stored.controller.uid == obj.uid
            ]
            revision = matching_decoration(known, content, decoration.updated)
            template = obj.derive(checked_decoration).template
            if revision is None and (misspelt := misspellings(ctx, obj.name, template)):
                decorations.append(replace(decoration, problem=misspelt))
                continue
            revision = revision or Revision(revisions.name_for(obj.name, content, 0), content)
            unstored[revision.name] = revision
            decoration = replace(decoration, updated=revision.name)
        decorations.append(decoration)
    state = ctx.state
    past = replace(
        state.history, decoration_revision=lambda name: unstored.get(name) or ctx.decoration_revision(name)
    )
    return replace(state, history=past, decorator=Decorator(ctx.name, decorations, ctx.rollout_slots))


def _membership(ctx: SetContext) -> tuple[list[Step], SetState]:
    state, leaving, joining = _with_proposed_decorations(ctx), leaving_pods(ctx), joining_pods(ctx)
    excluded = [pod for pod in leaving if takes_claims_along(ctx, pod)]
    steps = [
        Step("update", _SET, ctx.name, f"lets go of pod {pod.name}{' and its claims' * (pod in excluded)}")
        for pod in leaving
    ]
    steps += [Step("update", _SET, ctx.name, f"takes in pod {obj.name} and its claims") for obj in joining]
    gone = {name for pod in excluded for name in pod.claims.values()}
    pods = [pod for pod in state.pods if pod not in leaving]
    claims = [claim for claim in state.claims if claim.name not in gone]
    for claim in (obj.derive(Claim) for obj in adoptable_claims(ctx)):
        steps.append(Step("update", _CLAIM, claim.name, f"was retained; taken in for instance ID {claim.id}"))
        claims.append(claim)
    state = replace(state, pods=pods, claims=claims)
    for obj, instance_id in zip(joining, state.unused_ids(), strict=False):
        manifest = obj.to_dict()
        manifest["metadata"]["labels"][names.INSTANCE_ID] = str(instance_id)
        pods.append(Pod(Object.from_dict(obj.resource, manifest)))
    state = replace(state, pods=pods)
    return steps, state.edited(instance_ids.recorded_again(state))


def _weakened_retention(ctx: SetContext, state: SetState) -> Iterator[Step]:
    """Warns when a retention policy becomes `Delete`. The later scale-in or deletion may get no preview."""
    stored = ctx.read(names.COLLA_SETS, ctx.name) if state.claims else None
    for field in claim_deletion.newly_deleting(stored, ctx.object) if stored else ():
        yield Step(
            "warn", _SET, ctx.name, f"{field} becomes Delete, so claims will no longer be kept", "data"
        )


def _scaling(rollout: Rollout, dry_run: DryRunResult) -> Iterator[Step]:
    state = rollout.state
    for instance in scaling.to_scale_in(rollout):
        if instance.pod is not None:
            risky = instance.pod.serving and not state.spec.replicas
            reason = f"scaling in to {state.spec.replicas}"
            yield Step("delete", _POD, instance.pod.name, reason, "availability" if risky else None)
        yield from map(_deleted, claim_deletion.with_id(state, instance))
    for pod in scaling.scale_in_actions(rollout).restart:
        yield Step("recreate", _POD, pod.name, "it is named in podToDelete")
    for instance in scaling.needing_pods(rollout):
        version = state.buildable(instance.entry.version)
        if left := scaling.lacking_consent(state, instance):
            yield Step("refuse", _SET, state.name, claim_changes.request_for_consent(state, left))
        elif version not in dry_run.refusals:
            name = f"{state.name}-{instance.id if state.spec.sequential else '*'}"
            yield Step("create", _POD, name, f"instance ID {instance.id}, on revision {version.revision}")
            yield from (Step("warn", _SET, state.name, text) for text in scaling.passed_over(state, instance))
    for instance in (instance for instance in state.counted if instance.pod is None):
        if cause := scaling.why_pod_waits(state, instance):
            yield Step("wait", _SET, state.name, f"instance ID {instance.id} waits for its pod: {cause}")


def _later_losses(rollout: Rollout, dry_run: DryRunResult) -> Iterator[Step]:
    """Claims that no pod mounts now, and that are passed over or deleted once their ID has a pod that serves."""
    state = rollout.state
    for instance in (instance for instance in state.instances.values() if instance.removed):
        yield from map(_deleted, claim_deletion.with_id(state, instance))
    for instance in (instance for instance in rollout.staying if instance.claims):
        new = instance.pod is None and instance.entry.fresh
        target = state.buildable(instance.entry.version) if new else rollout.target(instance)
        if target in dry_run.refusals or claim_changes.obstacle(state, instance, target.revision):
            continue
        mount_change = claim_changes.of_instance(state, instance, target.revision)
        mounts = [*mount_change.mounts.values()]
        if instance.pod is None:
            yield from _left_claims(state, mount_change)
        else:
            mounts += state.mounted(instance.pod).values()
            mounts += claim_changes.of_instance(state, instance, state.history.updated).mounts.values()
        yield from map(_deleted, claim_deletion.foreseen(state, instance, mounts))


def _updates(
    ctx: SetContext, rollout: Rollout, dry_run: DryRunResult, everyone: Sequence[Pod]
) -> Iterator[Step]:
    state = rollout.state
    changes = [change for change in rollout.changes.values() if change.target not in dry_run.refusals]
    for instance, claim, patch in updating.claim_amendments(rollout):
        if rollout.target(instance) not in dry_run.refusals:
            size = patch.get("spec", {}).get("resources", {}).get("requests", {}).get("storage")
            other = "its attributes class changes" if "spec" in patch else "its metadata changes"
            yield Step("update", _CLAIM, claim.name, f"grown to {size}" if size else other)
    if not dry_run.refusals and (request := updating.consent_needed(rollout)):
        yield Step("refuse", _SET, state.name, request)
    short = short_of_room(ctx, rollout, dry_run)
    if lack := next(iter(short.values()), "") or updating.lack_of_room(rollout, dry_run.over_quota):
        yield Step("wait", _SET, state.name, lack)
    refused, messages = refused_pods(ctx, rollout, changes)
    yield from (Step("refuse", _SET, state.name, message) for message in messages)
    changes = [change for change in changes if change.instance.id not in refused]
    if patched := [change for change in changes if change.method == "relabel" and change.cause]:
        reason = f"{patched[0].cause} is patched into {len(patched)} pods, with no drain and no restart"
        yield Step("update", _SET, state.name, reason)
    draining = [change.pod for change in changes if change.drains and change.pod.serving]
    fewest = _fewest_serving(rollout, draining, everyone) if draining else None
    if fewest is not None:
        reason = f"as few as {fewest} of {state.spec.replicas} pods will serve during the update"
        yield Step("update", _SET, state.name, reason)
        yield from _surge_claims(state, len(draining))
    yield from _webhook_waits(state, [change.pod for change in changes if change.drains])
    for change in update_order.in_order(rollout, changes):
        if change.method == "refuse":
            yield Step("refuse", _SET, state.name, f"pod {change.pod.name} is left as is: {change.cause}")
        elif change.method == "resize":
            reason = f"{change.cause} changes; resized with no drain and no restart, if its node has room"
            yield Step("update", _POD, change.pod.name, reason)
        elif change.method in _ACTIONS:
            risky = fewest == 0 and change.drains
            reason = f"{change.cause} changes{'; no pod would serve meanwhile (see maxUnavailable)' * risky}"
            yield Step(
                _ACTIONS[change.method], _POD, change.pod.name, reason, "availability" if risky else None
            )
            yield from _displaced_volume(state, change)
            if change.method == "replace":
                yield from _replaced_claims(state, change.instance, change.target.revision)
            else:
                yield from _claims_left_by_update(state, change)
    yield from _replacements(rollout)


def _replacements(rollout: Rollout) -> Iterator[Step]:
    """Steps for the replacements that were requested earlier and that this spec still wants."""
    state = rollout.state
    for instance in rollout.staying:
        pod = instance.pod
        if pod is not None and replacing.wants_replacing(rollout, instance, pod):
            target = rollout.target(instance)
            cause = change_for(state, instance, pod, target).cause if target != pod.version else ""
            yield Step(
                "replace", _POD, pod.name, f"{cause} changes" if cause else "it is labelled to-replace"
            )
            yield from _replaced_claims(state, instance, target.revision)


def _fewest_serving(rollout: Rollout, draining: Sequence[Pod], everyone: Sequence[Pod]) -> int:
    state = rollout.state
    serving = sum(instance.pod is not None and instance.pod.serving for instance in rollout.staying)
    by_rules = serving - transition_rules.most_at_once(state.rule_sets, draining, everyone)
    return max(by_rules, min(state.spec.replicas - state.spec.max_unavailable, serving))


def _webhook_waits(state: SetState, draining: Sequence[Pod]) -> Iterator[Step]:
    for stage, before in (("PreCheck", "they are drained"), ("PostCheck", "they serve again")):
        for rule_set, rule in transition_rules.webhooks_of(draining, stage, state.rule_sets):
            reason = f"pods wait for the webhook {rule!r} of PodTransitionRule {rule_set} before {before}"
            yield Step("update", _SET, state.name, reason)


def _surge_claims(state: SetState, draining: int) -> Iterator[Step]:
    """Warns that surge pods get traffic, but not the data of the pods that they stand in for."""
    count = min(state.spec.max_surge or 0, draining - state.spec.max_unavailable)
    if count > 0 and state.spec.volume_claim_templates:
        fate = "stays behind on them" if claim_deletion.outlive_ids(state) else "is deleted with them"
        reason = (
            f"maxSurge puts {count} temporary pods into service on empty claims, or on those of idle IDs; "
            f"what they store {fate}"
        )
        yield Step("warn", _SET, state.name, reason, "data")


def _replaced_claims(state: SetState, instance: Instance, revision: str) -> Iterator[Step]:
    deletions = claim_deletion.with_id(state, instance, replaced=True)
    yield from map(_deleted, deletions)
    former = ", ".join(claim.name for claim in claim_changes.former_claims(state, instance, revision))
    for claim in () if deletions else instance.claims:
        yield _unmounted(claim, f"the pod's replacement starts on {former or 'an empty claim'}")


def _claims_left_by_update(state: SetState, change: Change) -> Iterator[Step]:
    mount_change = claim_changes.of_pod(state, change.instance, change.pod, change.target.revision)
    yield from _left_claims(state, mount_change)
    mounted = state.mounted(change.pod)
    for volume, name in change.pod.claims.items():
        if volume in mount_change.mounts and volume not in mounted:
            reason = f"kept, but no longer mounted: volumeClaimTemplates[{volume}] takes its volume's place"
            yield Step("update", _CLAIM, name, reason, "data")


def _displaced_volume(state: SetState, change: Change) -> Iterator[Step]:
    displaced = displacement.of_instance(state, change.instance, change.target.revision)
    # A claim that a recreated pod leaves is listed by its own name.
    if displaced and (change.method == "replace" or displaced.volume not in change.pod.claims):
        reason = f"{displaced.field} takes the place of volume {displaced.volume} in pod {change.pod.name}"
        yield Step("warn", _SET, state.name, reason, "data")


def _left_claims(state: SetState, mount_change: claim_changes.MountChange) -> Iterator[Step]:
    for claim, field, _ in mount_change.left:
        deletion = claim_deletion.after_unmount(state, claim)
        yield _deleted(deletion) if deletion else _unmounted(claim, f"{field} changes")


def _unmounted(claim: Claim, reason: str) -> Step:
    risk: Literal["data"] | None = None if claim.blank else "data"
    return Step("update", _CLAIM, claim.name, f"kept, but no longer mounted: {reason}", risk)


def _deleted(deletion: claim_deletion.Deletion) -> Step:
    return Step("delete", _CLAIM, deletion.claim, deletion.cause, "data")
