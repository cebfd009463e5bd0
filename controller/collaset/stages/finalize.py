"""The cleanup of a deleted set: release kept claims, drain and delete pods, delete other claims, free the IDs."""

from controller.collaset.admitted import patch_metadata
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import checked_or_none
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide.claims import claim_deletion
from controller.collaset.decide.pod import blockers
from controller.collaset.stages.members.claims import announce_collected, delete_claims
from controller.collaset.stages.members.membership import release_patch
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Continue, StageResult, Stop
from informers import Object


def release_claims(ctx: SetContext) -> StageResult:
    announce_collected(ctx)
    keeps = claim_deletion.outlive_set(ctx.object)
    pool = ctx.pool_object

    def pooled(obj: Object) -> bool:
        return pool is not None and any(owner.uid == pool.uid for owner in obj.owners)

    def release(obj: Object) -> None:
        dropped = (names.RESOURCE_CONTEXTS, names.COLLA_SETS) if keeps else (names.RESOURCE_CONTEXTS,)
        metadata: Json = {"ownerReferences": owners_without(obj, *dropped)}
        if ctx.controls(obj):
            # The next set of this name finds its claims by this annotation.
            metadata["annotations"] = {names.CLAIM_OF: ctx.name}
        patch_metadata(ctx, obj, metadata)

    # The garbage collector may have taken our reference off already, leaving only the pool's.
    claims = [
        obj
        for obj in ctx.list(PERSISTENT_VOLUME_CLAIMS)
        if (ctx.controls(obj) and (keeps or pooled(obj))) or (obj.controller is None and pooled(obj))
    ]
    writes = Writes(ctx)
    writes.each(claims, release)
    return writes.result("ReclaimSubResourcesFailed")


def delete_pods(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    orphaning = claim_deletion.is_orphaning(ctx.object)
    valid = checked_or_none(ctx.object)
    # Pods that the garbage collector has orphaned already must not stay drained, or owned by a decoration.
    released = [obj for obj in ctx.list(PODS, valid.selector) if obj.controller is None] if valid else []
    left = [obj for obj in released + (ctx.owned(PODS) if orphaning else []) if _needs_release(obj)]
    writes.each(
        left,
        lambda obj: ctx.patch(obj, release_patch(ctx, obj, {}, owners_without(obj, names.POD_DECORATIONS))),
    )
    if orphaning:
        return writes.result("ReclaimOwnerReferencesFailed")

    def mark_for_deletion(obj: Object) -> None:
        pod = obj.derive(Pod)
        handshake = ctx.handshake(pod).begin(ops.DELETE_ID, ops.DELETE, deletes=True).advance()
        patch = handshake.patch({} if pod.to_delete else {names.TO_DELETE: ops.stamp(ctx.time)})
        owners = owners_without(obj, names.POD_DECORATIONS)
        patch_metadata(ctx, obj, {**patch.get("metadata", {}), "ownerReferences": owners})

    # All pods go at once: maxUnavailable only protects a service that is meant to continue.
    pods = [(obj, obj.derive(Pod)) for obj in ctx.owned(PODS) if not obj.deleting]
    writes.each(
        [obj for obj, pod in pods if not pod.to_delete or pod.awaits_deletion or _decorated(obj)],
        mark_for_deletion,
    )
    result = writes.result("ReclaimTargetsDeletionFailed")
    blocker = blockers.worst(ctx.pods, ctx.rule_sets, ctx.time)
    if blocker is not None and isinstance(result, Continue):
        return Stop("ReclaimingTargetsDeletion", f"pods left: {len(ctx.pods)}; {blocker}")
    return result


def _decorated(obj: Object) -> bool:
    return any(owner.kind == names.POD_DECORATIONS.kind for owner in obj.owners)


def _needs_release(obj: Object) -> bool:
    return not obj.deleting and (_decorated(obj) or bool(obj.derive(Pod).undergoing))


def delete_remaining_claims(ctx: SetContext) -> StageResult:
    """Deletes the claims that go with the set. The garbage collector would too, but without an event."""
    writes = Writes(ctx)
    claims = [obj.name for obj in ctx.owned(PERSISTENT_VOLUME_CLAIMS) if not obj.deleting]
    delete_claims(ctx, writes, claim_deletion.with_set(ctx.object, claims))
    return writes.result("ReclaimSubResourcesFailed")


def free_ids(ctx: SetContext) -> StageResult:
    ctx.save_pool(dict.fromkeys(ctx.pool.entries(ctx.name)))
    ctx.delete_unused_pool()
    return Continue()
