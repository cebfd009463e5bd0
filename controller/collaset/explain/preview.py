"""What applying a set would do, worked out by the decisions that the stages use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from controller.collaset import revision_store
from controller.collaset.api import names
from controller.collaset.api.decoration_spec import checked_decoration
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import InvalidSpec
from controller.collaset.context import SetContext
from controller.collaset.decide import (
    claim_changes,
    claim_deletion,
    displacement,
    instance_ids,
    replacing,
    scaling,
    template_checks,
    transition_rules,
    updating,
)
from controller.collaset.decide.rollout import Change, Rollout, change_for
from controller.collaset.stages.decorations import refusals, rejected_decorations
from controller.collaset.stages.dry_runs import Trial, admission_effects, try_version, uncompared
from controller.collaset.stages.membership import (
    adoptable_claims,
    joining_pods,
    leaving_pods,
    takes_claims_along,
)
from controller.collaset.stages.prepare import matching_revision
from controller.collaset.state.claims import Claim
from controller.collaset.state.decoration_scope import Decorator, decoration_of
from controller.collaset.state.id_pool import free_ids
from controller.collaset.state.set_state import Member, World
from controller.collaset.templates import revisions
from controller.collaset.templates.decoration_revisions import decoration_content, matching_decoration
from controller.collaset.templates.decoration_spelling import misspellings
from controller.collaset.templates.revisions import Revision
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from controller.runtime import Step
from informers import Object

_SET, _POD, _CLAIM = "CollaSet", "Pod", "PersistentVolumeClaim"
_ACTIONS = {"in-place": "update-in-place", "recreate": "recreate", "replace": "replace"}


def preview(ctx: SetContext) -> list[Step]:
    try:
        content = ctx.object.derive(revisions.set_content)
    except InvalidSpec as error:
        return [Step("refuse", _SET, ctx.name, str(error))]
    ctx.updated = matching_revision(ctx) or revision_store.unstored_revision(ctx, content)[0]
    steps, world = _membership(ctx)
    given = ctx.object.annotations.get(names.GIVE_UP_CLAIMS)
    consented = {claim.name for claim in claim_changes.consented(world, given)}
    consented |= {pod.uid for pod in claim_changes.consented_pods(world, given)}
    world = replace(world, consented=frozenset(consented))
    world = replace(world, rejected_decorations=rejected_decorations(ctx, Rollout(world)))
    world = world.edited(scaling.allocated(world))
    effects = admission_effects(ctx, world, uncompared(Rollout(world)), {})
    world = replace(world, admission_effects=effects)
    rollout, trial = Rollout(world), Trial()
    steps += [Step("refuse", _SET, ctx.name, str(refusal)) for refusal in refusals(rollout)]
    targets = {
        (world.buildable(member.entry.version), template_checks.is_strict(world, member))
        for member in scaling.vacancies(rollout)
    }
    targets |= {(world.buildable(target), True) for target in updating.targets_to_try(rollout)}
    for version, strict in sorted(targets):
        try_version(ctx, world, version, trial, strict=strict)
    if ctx.updated.name != ctx.status.get("updatedRevision"):
        steps += [Step("warn", _SET, ctx.name, text) for text in template_checks.unmounted_claims(world)]
    for version, answer in trial.refusals.items():
        steps.append(Step("refuse", _SET, ctx.name, f"pods of {version.revision} would be refused: {answer}"))
    steps += _scaling(rollout, trial)
    steps += _weakened_retention(ctx, world)
    steps += map(_deleted, claim_deletion.due(world))
    steps += _later_losses(rollout, trial)
    if not world.spec.paused:
        everyone = [obj.derive(Pod) for obj in ctx.list(PODS)] if world.rule_sets else []
        steps += _updates(rollout, trial, everyone)
    elif rollout.changes or len(world.counted) != world.spec.replicas:
        steps.append(Step("wait", _SET, ctx.name, "spec.paused holds back scaling and updating"))
    return _each_deletion_once(steps)


def _each_deletion_once(steps: Sequence[Step]) -> list[Step]:
    """A claim can be due for deletion for more than one cause."""
    kept: dict[int | str, Step] = {}
    for position, step in enumerate(steps):
        kept.setdefault(step.name if (step.action, step.kind) == ("delete", _CLAIM) else position, step)
    return list(kept.values())


def _with_proposed_decorations(ctx: SetContext) -> World:
    """A decoration in the same files has no revision yet; this is the one that its controller would record."""
    decorations, unstored = [], {}
    for obj in ctx.list(names.POD_DECORATIONS):
        decoration = obj.derive(decoration_of)
        if decoration.selector is not None:
            content = obj.derive(decoration_content)
            known = [
                each.derive(revisions.revision_of)
                for each in ctx.list(CONTROLLER_REVISIONS)
                if each.controller and each.controller.uid == obj.uid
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
    world = ctx.world
    past = replace(
        world.history, decoration_revision=lambda name: unstored.get(name) or ctx.decoration_revision(name)
    )
    return replace(world, history=past, decorator=Decorator(ctx.name, decorations, ctx.seats))


def _membership(ctx: SetContext) -> tuple[list[Step], World]:
    world, leaving, joining = _with_proposed_decorations(ctx), leaving_pods(ctx), joining_pods(ctx)
    excluded = [pod for pod in leaving if takes_claims_along(ctx, pod)]
    steps = [
        Step("update", _SET, ctx.name, f"lets go of pod {pod.name}{' and its claims' * (pod in excluded)}")
        for pod in leaving
    ]
    steps += [Step("update", _SET, ctx.name, f"takes in pod {obj.name} and its claims") for obj in joining]
    gone = {name for pod in excluded for name in pod.claims.values()}
    pods = [pod for pod in world.pods if pod not in leaving]
    claims = [claim for claim in world.claims if claim.name not in gone]
    for claim in (obj.derive(Claim) for obj in adoptable_claims(ctx)):
        steps.append(Step("update", _CLAIM, claim.name, f"was retained; taken in for instance ID {claim.id}"))
        claims.append(claim)
    world = replace(world, pods=pods, claims=claims)
    for obj, instance in zip(joining, free_ids(world.ids_in_use, world.claims_by_id), strict=False):
        manifest = obj.to_dict()
        manifest["metadata"]["labels"][names.INSTANCE_ID] = str(instance)
        pods.append(Pod(Object.from_dict(obj.resource, manifest)))
    world = replace(world, pods=pods)
    return steps, world.edited(instance_ids.recorded_again(world))


def _weakened_retention(ctx: SetContext, world: World) -> Iterator[Step]:
    """Nothing may be deleted yet, but the scaling or deletion that then does it has no plan of its own."""
    stored = ctx.read(names.COLLA_SETS, ctx.name) if world.claims else None
    for field in claim_deletion.newly_deleting(stored, ctx.object) if stored else ():
        yield Step(
            "warn", _SET, ctx.name, f"{field} becomes Delete, so claims will no longer be kept", "data"
        )


def _scaling(rollout: Rollout, trial: Trial) -> Iterator[Step]:
    world = rollout.world
    for member in scaling.victims(rollout):
        if member.pod is not None:
            risky = member.pod.serving and not world.spec.replicas
            reason = f"scaling in to {world.spec.replicas}"
            yield Step("delete", _POD, member.pod.name, reason, "availability" if risky else None)
        yield from map(_deleted, claim_deletion.with_id(world, member))
    for pod in scaling.plan_scale_in(rollout).restart:
        yield Step("recreate", _POD, pod.name, "it is named in podToDelete")
    for member in scaling.vacancies(rollout):
        version = world.buildable(member.entry.version)
        if left := scaling.lacking_consent(world, member):
            yield Step("refuse", _SET, world.name, claim_changes.request_for_consent(world, left))
        elif version not in trial.refusals:
            name = f"{world.name}-{member.id if world.spec.sequential else '*'}"
            yield Step("create", _POD, name, f"instance ID {member.id}, on revision {version.revision}")
            yield from (Step("warn", _SET, world.name, text) for text in scaling.passed_over(world, member))
    for member in (each for each in world.counted if each.pod is None):
        if cause := scaling.hindrance(world, member):
            yield Step("wait", _SET, world.name, f"instance ID {member.id} waits for its pod: {cause}")


def _later_losses(rollout: Rollout, trial: Trial) -> Iterator[Step]:
    """Claims that no pod mounts now, and that are passed over or deleted once their ID has a pod that serves."""
    world = rollout.world
    for member in (each for each in world.members.values() if each.departed):
        yield from map(_deleted, claim_deletion.with_id(world, member))
    for member in (each for each in rollout.staying if each.claims):
        new = member.pod is None and member.entry.fresh
        target = world.buildable(member.entry.version) if new else rollout.target(member)
        if target in trial.refusals or claim_changes.obstacle(world, member, target.revision):
            continue
        exchange = claim_changes.of_member(world, member, target.revision)
        mounts = [*exchange.mounts.values()]
        if member.pod is None:
            yield from _left_claims(world, exchange)
        else:
            mounts += world.mounted(member.pod).values()
            mounts += claim_changes.of_member(world, member, world.history.updated).mounts.values()
        yield from map(_deleted, claim_deletion.foreseen(world, member, mounts))


def _updates(rollout: Rollout, trial: Trial, everyone: Sequence[Pod]) -> Iterator[Step]:
    world = rollout.world
    changes = [change for change in rollout.changes.values() if change.target not in trial.refusals]
    for member, claim, patch in updating.claim_amendments(rollout):
        if rollout.target(member) not in trial.refusals:
            size = patch.get("spec", {}).get("resources", {}).get("requests", {}).get("storage")
            other = "its attributes class changes" if "spec" in patch else "its metadata changes"
            yield Step("update", _CLAIM, claim.name, f"grown to {size}" if size else other)
    if not trial.refusals and (request := updating.consent_needed(rollout)):
        yield Step("refuse", _SET, world.name, request)
    if lack := updating.lack_of_room(rollout, updating.Restraints(quota_is_full=trial.quota_is_full)):
        yield Step("wait", _SET, world.name, lack)
    if patched := [change for change in changes if change.method == "relabel" and change.cause]:
        reason = f"{patched[0].cause} is patched into {len(patched)} pods, with no drain and no restart"
        yield Step("update", _SET, world.name, reason)
    draining = [change.pod for change in changes if change.drains and change.pod.serving]
    fewest = _fewest_serving(rollout, draining, everyone) if draining else None
    if fewest is not None:
        reason = f"as few as {fewest} of {world.spec.replicas} pods will serve during the update"
        yield Step("update", _SET, world.name, reason)
        yield from _surge_claims(world, len(draining))
    for change in updating.in_order(rollout, changes):
        if change.method == "refuse":
            yield Step("refuse", _SET, world.name, f"pod {change.pod.name} is left as is: {change.cause}")
        elif change.method in _ACTIONS:
            risky = fewest == 0 and change.drains
            reason = f"{change.cause} changes{'; no pod would serve meanwhile (see maxUnavailable)' * risky}"
            yield Step(
                _ACTIONS[change.method], _POD, change.pod.name, reason, "availability" if risky else None
            )
            yield from _displaced_volume(world, change)
            if change.method == "replace":
                yield from _replaced_claims(world, change.member)
            else:
                yield from _exchanged_claims(world, change)
    yield from _replacements(rollout)


def _replacements(rollout: Rollout) -> Iterator[Step]:
    """Those that were asked for earlier, and that this spec would still want."""
    world = rollout.world
    for member in rollout.staying:
        pod = member.pod
        if pod is not None and replacing.wants_replacing(rollout, member, pod):
            target = rollout.target(member)
            cause = change_for(world, member, pod, target).cause if target != pod.version else ""
            yield Step(
                "replace", _POD, pod.name, f"{cause} changes" if cause else "it is labelled to-replace"
            )
            yield from _replaced_claims(world, member)


def _fewest_serving(rollout: Rollout, draining: Sequence[Pod], everyone: Sequence[Pod]) -> int:
    world = rollout.world
    serving = sum(member.pod is not None and member.pod.serving for member in rollout.staying)
    by_rules = serving - transition_rules.most_at_once(world.rule_sets, draining, everyone)
    return max(by_rules, min(world.spec.replicas - world.spec.max_unavailable, serving))


def _surge_claims(world: World, draining: int) -> Iterator[Step]:
    """Temporary pods get traffic like any other, but not the data of the pods that they stand in for."""
    count = min(world.spec.max_surge or 0, draining - world.spec.max_unavailable)
    if count > 0 and world.spec.volume_claim_templates:
        fate = "stays behind on them" if claim_deletion.outlive_ids(world) else "is deleted with them"
        reason = (
            f"maxSurge puts {count} temporary pods into service on empty claims, or on those of idle IDs; "
            f"what they store {fate}"
        )
        yield Step("warn", _SET, world.name, reason, "data")


def _replaced_claims(world: World, member: Member) -> Iterator[Step]:
    deletions = claim_deletion.with_id(world, member, replaced=True)
    yield from map(_deleted, deletions)
    for claim in () if deletions else member.claims:
        yield _unmounted(claim, "the pod's replacement starts on an empty claim")


def _exchanged_claims(world: World, change: Change) -> Iterator[Step]:
    exchange = claim_changes.of_pod(world, change.member, change.pod, change.target.revision)
    yield from _left_claims(world, exchange)
    mounted = world.mounted(change.pod)
    for volume, name in change.pod.claims.items():
        if volume in exchange.mounts and volume not in mounted:
            reason = f"kept, but no longer mounted: volumeClaimTemplates[{volume}] takes its volume's place"
            yield Step("update", _CLAIM, name, reason, "data")


def _displaced_volume(world: World, change: Change) -> Iterator[Step]:
    displaced = displacement.of_member(world, change.member, change.target.revision)
    # A claim that a recreated pod leaves is listed by its own name.
    if displaced and (change.method == "replace" or displaced.volume not in change.pod.claims):
        reason = f"{displaced.field} takes the place of volume {displaced.volume} in pod {change.pod.name}"
        yield Step("warn", _SET, world.name, reason, "data")


def _left_claims(world: World, exchange: claim_changes.Exchange) -> Iterator[Step]:
    for claim, field, _ in exchange.left:
        deletion = claim_deletion.after_exchange(world, claim)
        yield _deleted(deletion) if deletion else _unmounted(claim, f"{field} changes")


def _unmounted(claim: Claim, reason: str) -> Step:
    risk: Literal["data"] | None = None if claim.blank else "data"
    return Step("update", _CLAIM, claim.name, f"kept, but no longer mounted: {reason}", risk)


def _deleted(deletion: claim_deletion.Deletion) -> Step:
    return Step("delete", _CLAIM, deletion.claim, deletion.cause, "data")
