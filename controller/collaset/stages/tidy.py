"""What is left after scaling and updating: claims' owners, old revisions, handled names, and waiting."""

import msgspec

from controller.collaset import blockers, history, names
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext, owners_without
from controller.collaset.fields import Json
from controller.collaset.spec import retains_when_deleted
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Continue, StageResult, Stop
from informers import Object


def tidy(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    _protect_claims(ctx, writes)
    world = ctx.world
    in_use = {pod.version.revision for pod in world.pods}
    in_use |= {entry.version.revision for entry in world.entries.values()}
    history.prune(ctx, in_use | {world.history.current}, ctx.spec.history_limit)
    _reclaim_names(ctx, writes)
    return writes.result("TidyingFailed")


def _protect_claims(ctx: SetContext, writes: Writes) -> None:
    claims = [obj for obj in ctx.owned(PERSISTENT_VOLUME_CLAIMS) if not obj.deleting]
    if claims and ctx.pool_object is None and retains_when_deleted(ctx.object):
        ctx.create_pool([])
    owners = ctx.claim_owners()
    pools = [owner["uid"] for owner in owners[1:]]

    def reown(obj: Object) -> None:
        others = owners_without(obj, names.COLLA_SETS, names.RESOURCE_CONTEXTS)
        ctx.patch(obj, {"metadata": {"ownerReferences": [*owners, *others]}})

    kind = names.RESOURCE_CONTEXTS.kind
    writes.each(
        [obj for obj in claims if [each.uid for each in obj.owners if each.kind == kind] != pools], reown
    )
    pool = ctx.pool_object
    if pool is not None and not ctx.pool.owners and not pools[: len(claims)] and not ctx.pool_is_needed(pool):
        ctx.delete(pool, guard=True)


def _reclaim_names(ctx: SetContext, writes: Writes) -> None:
    strategy, world = ctx.spec.scale_strategy, ctx.world
    wanted = {"podToDelete": strategy.pod_to_delete}
    if strategy.pod_to_delete and ctx.settings.reclaim_pod_to_delete:
        present = {pod.name for pod in world.pods if not pod.terminating and world.named_for_deletion(pod)}
        wanted["podToDelete"] = tuple(name for name in strategy.pod_to_delete if name in present)
    if ctx.settings.reclaim_exclude_include:
        ours = {pod.name for pod in world.pods}
        outside = {name for name in strategy.pod_to_include if name not in ours and ctx.get(PODS, name)}
        wanted["podToExclude"] = tuple(name for name in strategy.pod_to_exclude if name in ours)
        wanted["podToInclude"] = tuple(name for name in strategy.pod_to_include if name in outside)
    listed: Json = msgspec.to_builtins(strategy)
    if edits := {field: list(kept) or None for field, kept in wanted.items() if kept != tuple(listed[field])}:
        # Guarded: after a conflict the next sync works the lists out again from the newer spec.
        ctx.patch(ctx.object, {"spec": {"scaleStrategy": edits}})
    writes.each(
        [
            pod
            for pod in world.pods
            if names.SUCCESSOR in pod.annotations and pod.name not in wanted["podToDelete"]
        ],
        lambda pod: ctx.patch(ctx.object_of(pod), {"metadata": {"annotations": {names.SUCCESSOR: None}}}),
    )


def await_pods(ctx: SetContext) -> StageResult:
    blocker = blockers.worst(ctx.pods, ctx.rule_sets, ctx.time)
    return Continue() if blocker is None else Stop("AwaitingPods", str(blocker))
