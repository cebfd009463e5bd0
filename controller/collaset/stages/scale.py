"""Making pods for IDs that have none, and draining and deleting those beyond `replicas`."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.batches import WRITES_LEFT, Writes
from controller.collaset.context import PoolFull, SetContext
from controller.collaset.decide import claim_changes, claim_deletion, in_place, scaling, template_checks
from controller.collaset.pod_manifests import pod_manifest
from controller.collaset.state.claims import claim_manifest
from controller.collaset.state.set_state import Member, World
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Continue, StageResult, Stop
from informers import AlreadyExists, Invalid

_LISTED = 5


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
    return WRITES_LEFT if inward.unfinished or outward.unfinished else _rest(ctx.world)


def _rest(world: World) -> StageResult:
    spec = world.spec
    if spec.paused and len(world.counted) != spec.replicas:
        return Stop("Paused", f"spec.paused holds the set at {len(world.counted)} of {spec.replicas} pods")
    for member in world.members.values():
        held = (
            member.claims
            if member.departed and not member.others and claim_deletion.with_id(world, member)
            else ()
        )
        for claim in (each for each in held if each.terminating):
            by = f", held by finalizer {', '.join(claim.finalizers)}" if claim.finalizers else ""
            return Stop("ScalingIn", f"instance ID {member.id} waits for claim {claim.name} to go{by}")
    extra = (
        len(world.members)
        - spec.replicas
        - sum(each.origin_id is not None for each in world.members.values())
    )
    if extra > 0:
        return Stop("ScalingIn", f"{extra} instance IDs beyond {spec.replicas} are still in use")
    empty = [each for each in world.counted if each.pod is None and each.replacement_id is None]
    for member in empty:
        if cause := scaling.hindrance(world, member):
            return Stop("ScalingOut", f"instance ID {member.id} waits for its pod: {cause}")
    if missing := len(empty) + spec.replicas - len(world.counted):
        return Stop("ScalingOut", f"{missing} pods wait for their predecessors to go")
    return Continue()


def _scale_out(ctx: SetContext, writes: Writes) -> bool:
    try:
        ctx.save_pool(scaling.allocated(ctx.world))
        if any(decoration.partition for decoration in ctx.decorations):
            ctx.save_pool(scaling.allocated(ctx.world))  # only stored IDs have a place in such a rollout
    except PoolFull as error:
        writes.errors.append(error)
    world, vacancies = ctx.world, scaling.vacancies(ctx.rollout)
    by_version: dict[Version, list[Member]] = defaultdict(list)
    lacking = []
    for member in vacancies:
        if left := scaling.lacking_consent(world, member):
            lacking.append(left)
        else:
            by_version[world.buildable(member.entry.version)].append(member)
    if lacking:
        writes.errors.append(Invalid(claim_changes.request_for_consent(world, lacking[0])))
    _record_substitutes(ctx, by_version)
    made: dict[int, str] = {}
    # Apart, so that a version which the API server refuses does not keep other pods from returning.
    for version, members in by_version.items():
        for member in writes.each(members, _PodMaker(ctx, world, version, made), creates=True):
            for warning in scaling.passed_over(world, member):
                ctx.event("ClaimPassedOver", warning, warning=True)
    if made:
        ctx.event("ScaleOut", f"created {_some([made[instance] for instance in sorted(made)])}")
    return bool(made)


def _record_substitutes(ctx: SetContext, by_version: Mapping[Version, list[Member]]) -> None:
    lost = {
        member.id: replace(member.entry, version=version)
        for version, members in by_version.items()
        for member in members
        if member.entry.version != version
    }
    if lost:
        gone = [
            instance for instance in lost if ctx.world.recipe(ctx.world.entries[instance].version) is None
        ]
        ctx.save_pool(dict(lost))
        if not gone:
            return  # a refused decoration was left out, which the stage that screens them reports
        message = f"a revision recorded for instance ID {min(gone)} is gone; using {lost[min(gone)].version.revision}"
        ctx.event("RevisionNotFound", message, warning=True)


class _PodMaker:
    """Creates the claims and the pod of one ID. Several threads call it, each for another ID."""

    def __init__(self, ctx: SetContext, world: World, version: Version, made: dict[int, str]) -> None:
        self._ctx, self._world, self._version, self._made = ctx, world, version, made
        self._claim_owners = ctx.claim_owners()
        self._stamp = ops.stamp(world.now)

    def __call__(self, member: Member) -> None:
        ctx, world = self._ctx, self._world
        strict = template_checks.is_strict(world, member)
        if strict and (refusal := template_checks.unknown_field(world, self._version)):
            raise Invalid(refusal)
        claims = scaling.claims_for(world, member, self._version)
        if not all(claim for _, claim in claims):
            # A pod that cannot be made gets no claims: empty ones would displace those of its name's holder.
            name = pod_manifest(world, self._version, member.id, {})["metadata"].get("name")
            if name and ctx.get(PODS, name):
                raise AlreadyExists(f"pod {name} already exists and does not belong to this set")
        mounts = {}
        for template, claim in claims:
            if claim is None:
                manifest = claim_manifest(template, world.name, member.id, world.checked.selected_labels)
                metadata = manifest["metadata"]
                metadata["ownerReferences"] = self._claim_owners
                mounts[template.name] = ctx.create(PERSISTENT_VOLUME_CLAIMS, manifest, strict=strict).name
            else:
                mounts[template.name] = claim.name
        pod = pod_manifest(world, self._version, member.id, mounts)
        metadata = pod["metadata"]
        metadata["labels"][names.CREATING if member.entry.fresh else names.COMPLETING] = self._stamp
        origin = None if member.origin_id is None else world.members[member.origin_id].pod
        if origin is not None:
            metadata["labels"][names.PAIR_ORIGIN_NAME] = origin.name
        if metadata.get("name") in world.spec.scale_strategy.pod_to_delete:
            metadata["annotations"][names.SUCCESSOR] = "true"
        self._made[member.id] = name = ctx.create(PODS, pod, strict=strict).name
        if origin is not None:
            ctx.event(
                "ReplacePod", f"created pod {name} to replace {origin.name}", about=ctx.object_of(origin)
            )


def _scale_in(ctx: SetContext, writes: Writes) -> bool:
    plan = scaling.plan_scale_in(ctx.rollout)
    ctx.save_pool(plan.entries)
    if plan.wake_in is not None:
        ctx.wake_after(plan.wake_in)

    def begin(pod: Pod) -> None:
        patch = ctx.handshake(pod).begin(ops.SET_ID, ops.SCALE_IN, deletes=True).advance().patch()
        ctx.event(
            "BeginScaleInLifecycle", "draining it to scale in", about=ctx.patch(ctx.object_of(pod), patch)
        )

    def delete(pod: Pod) -> None:
        obj = ctx.object_of(pod)
        ctx.delete(obj)
        ctx.event("PodScaleInLifecycle", "drained, and deleted to scale in", about=obj)

    restart = {"metadata": {"labels": {names.TO_DELETE: ops.stamp(ctx.time)}}}
    writes.each(plan.reprieve, lambda pod: ctx.patch(ctx.object_of(pod), reprieve_patch(ctx, pod)))
    writes.each(plan.restart, lambda pod: ctx.patch(ctx.object_of(pod), restart))
    begun = writes.each(plan.begin, begin)
    deleted = writes.each(plan.delete, delete)
    if begun:
        ctx.event("ScaleIn", f"draining {_some([pod.name for pod in begun])}")
    if deleted:
        ctx.event("PodDeleted", f"deleted {_some([pod.name for pod in deleted])}")
    return bool(begun or deleted)


def reprieve_patch(ctx: SetContext, pod: Pod) -> Json:
    """Ends a scale-in. If it had taken over an update in place, that update gets the pod back."""
    handshake = ctx.handshake(pod)
    if in_place.in_flight(pod) and pod.drained_at(ops.SET_ID) is not None:
        return handshake.begin(ops.SET_ID, ops.UPDATE, deletes=False).advance().patch()
    return handshake.undo(ops.SET_ID).advance().patch()


def _some(pods: list[str]) -> str:
    if len(pods) == 1:
        return f"pod {pods[0]}"
    return f"{len(pods)} pods: {', '.join(pods[:_LISTED])}{', …' if len(pods) > _LISTED else ''}"
