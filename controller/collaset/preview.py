"""What applying a set would do, worked out by the decisions that the stages use."""

from collections.abc import Iterator
from dataclasses import replace

from controller.collaset import history, identities, names, replacing, revisions, rules, scaling, updating
from controller.collaset.claims import Claim, best_for
from controller.collaset.context import SetContext
from controller.collaset.decoration_scope import Decorator, decoration_of
from controller.collaset.decoration_spec import decoration_content, matching_decoration
from controller.collaset.pods import Pod, Version
from controller.collaset.pool import free_ids
from controller.collaset.revisions import Revision
from controller.collaset.rollout import Change, Rollout, change_for
from controller.collaset.spec import InvalidSpec
from controller.collaset.stages.membership import joining_pods, leaving_pods
from controller.collaset.stages.prepare import matching_revision
from controller.collaset.stages.update import Trial, try_version
from controller.collaset.world import Member, World
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.runtime import Step
from informers import Object

_SET, _POD, _CLAIM = "CollaSet", "Pod", "PersistentVolumeClaim"
_ACTIONS = {"in-place": "update-in-place", "recreate": "recreate", "replace": "replace"}


def preview(ctx: SetContext) -> list[Step]:
    try:
        content = ctx.object.derive(revisions.set_content)
    except InvalidSpec as error:
        return [Step("refuse", _SET, ctx.name, str(error))]
    ctx.updated = matching_revision(ctx) or history.unstored_revision(ctx, content)[0]
    steps, world = _membership(ctx)
    rollout = Rollout(world.edited(scaling.allocated(world)))
    trial = Trial()
    targets = {member.entry.version for member in scaling.vacancies(rollout)}
    targets |= {
        change.target for change in rollout.changes.values() if change.method not in ("relabel", "refuse")
    }
    for version in sorted({world.buildable(target) for target in targets}):
        try_version(ctx, world, version, trial)
    for version, answer in trial.refusals.items():
        steps.append(Step("refuse", _SET, ctx.name, f"pods of {version.revision} would be refused: {answer}"))
    steps += _scaling(rollout, trial)
    if not world.spec.paused:
        return [*steps, *_updates(rollout, trial)]
    if rollout.changes or len(world.counted) != world.spec.replicas:
        steps.append(Step("wait", _SET, ctx.name, "spec.paused holds back scaling and updating"))
    return steps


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
    steps = [Step("update", _SET, ctx.name, f"lets go of pod {pod.name} and its claims") for pod in leaving]
    steps += [Step("update", _SET, ctx.name, f"takes in pod {obj.name} and its claims") for obj in joining]
    gone = {name for pod in leaving for name in pod.claims.values()}
    pods = [pod for pod in world.pods if pod not in leaving]
    claims = [claim for claim in world.claims if claim.name not in gone]
    world = replace(world, pods=pods, claims=claims)
    for obj, instance in zip(joining, free_ids(world.ids_in_use, world.claims_by_id), strict=False):
        manifest = obj.to_dict()
        manifest["metadata"]["labels"][names.INSTANCE_ID] = str(instance)
        pods.append(Pod(Object.from_dict(obj.resource, manifest)))
    world = replace(world, pods=pods)
    return steps, world.edited(identities.recorded_again(world))


def _scaling(rollout: Rollout, trial: Trial) -> Iterator[Step]:
    world = rollout.world
    for member in scaling.victims(rollout):
        if member.pod is not None:
            risky = member.pod.serving and not world.spec.replicas
            reason = f"scaling in to {world.spec.replicas}"
            yield Step("delete", _POD, member.pod.name, reason, "availability" if risky else None)
        for claim in identities.doomed_claims(world, member):
            yield _deleted(claim, f"instance ID {member.id} is scaled in, and whenScaled is Delete")
    for pod in scaling.plan_scale_in(rollout).restart:
        yield Step("recreate", _POD, pod.name, "it is named in podToDelete")
    for member in scaling.vacancies(rollout):
        version = world.buildable(member.entry.version)
        if version not in trial.refusals:
            name = f"{world.name}-{member.id if world.spec.sequential else '*'}"
            yield Step("create", _POD, name, f"instance ID {member.id}, on revision {version.revision}")


def _updates(rollout: Rollout, trial: Trial) -> Iterator[Step]:
    world = rollout.world
    changes = [change for change in rollout.changes.values() if change.target not in trial.refusals]
    for member, claim, patch in updating.claim_amendments(rollout):
        if rollout.target(member) not in trial.refusals:
            size = patch.get("spec", {}).get("resources", {}).get("requests", {}).get("storage")
            other = "its attributes class changes" if "spec" in patch else "its metadata changes"
            yield Step("update", _CLAIM, claim.name, f"grown to {size}" if size else other)
    outage = _outage(rollout, changes)
    for change in updating.in_order(rollout, changes):
        if change.method == "refuse":
            yield Step("refuse", _SET, world.name, f"pod {change.pod.name} is left as is: {change.cause}")
        elif change.method != "relabel":
            reason = f"{change.cause} changes" + (f"; {outage}" if outage and change.drains else "")
            risky = bool(outage) and change.drains
            yield Step(
                _ACTIONS[change.method], _POD, change.pod.name, reason, "availability" if risky else None
            )
            yield from _lost_claims(world, change.member, change.target, replaced=change.method == "replace")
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
            yield from _lost_claims(world, member, target, replaced=True)


def _outage(rollout: Rollout, changes: list[Change]) -> str:
    world = rollout.world
    draining = [change for change in changes if change.drains and change.pod.serving]
    if not draining or any(rules.holds(change.pod, "PreCheck", world.rule_sets) for change in draining):
        return ""
    limit = world.spec.max_unavailable
    at_once = len(draining) if limit is None else min(limit, len(draining))
    serving = sum(member.pod is not None and member.pod.serving for member in rollout.staying)
    return "no pod would serve meanwhile (see maxUnavailable)" if at_once >= serving else ""


def _lost_claims(world: World, member: Member, target: Version, *, replaced: bool) -> Iterator[Step]:
    if replaced:
        for claim in member.claims:
            yield _deleted(claim, "a replaced pod's claims go with it, whatever the retention policy")
        return
    templates = world.history.revisions[target.revision].content.claim_templates
    for name, claim in world.mounted(member.pod).items() if member.pod else ():
        template = templates.get(name)
        if template is not None and best_for(template, [claim], ()):
            continue
        reason = (
            f"claim template {name} is removed" if template is None else f"it no longer fits template {name}"
        )
        if world.spec.retains_when_scaled:
            yield Step("update", _CLAIM, claim.name, f"kept, but no longer mounted: {reason}")
        else:
            yield _deleted(claim, reason)


def _deleted(claim: Claim, reason: str) -> Step:
    return Step("delete", _CLAIM, claim.name, reason, "data")
