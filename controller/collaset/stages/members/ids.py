"""Stages that make pods, claims and the pool agree about IDs, and free the IDs that are no longer used."""

from controller.collaset.actions.dead_pods import delete_dead_pods
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import pool_name
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide import instance_ids, update_window
from controller.collaset.decide.claims import claim_deletion, naming
from controller.collaset.stages.members.claims import delete_claims, set_aside_replaced
from controller.collaset.stages.members.membership import claims_of_own_pods
from controller.collaset.state.id_pool import Edits, Entry
from controller.runtime import Continue, StageResult, Stop


def sync_ids(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    ctx.save_pool(_abandoned(ctx))
    _correct_ids(ctx, writes)
    if writes.errors or writes.unfinished:
        return writes.result("InstanceIDsNotRepaired")
    ctx.save_pool(instance_ids.recorded_again(ctx.state) | update_window.for_lost_pods(ctx.state))
    claims_of_own_pods(ctx, writes)
    writes.each(
        list(instance_ids.misfiled_claims(ctx.state)),
        lambda pair: ctx.set_labels(pair[0], {names.INSTANCE_ID: str(pair[1]), names.REPLACED_ID: None}),
    )
    writes.each(
        list(naming.mislabelled_claims(ctx.state, ctx.object.uid)),
        lambda pair: ctx.set_labels(pair[0], {names.CLAIM_TEMPLATE: pair[1]}),
    )
    ctx.save_pool(instance_ids.remembered_mounts(ctx.state))
    return writes.result("InstanceIDsNotRepaired")


def _abandoned(ctx: SetContext) -> Edits:
    """Frees other sets' entries in this set's private pool, unless those sets really use the pool."""
    if ctx.spec.scale_strategy.context or not ctx.state.foreign:
        return {}
    pool = ctx.pool
    sharing = {obj.name for obj in ctx.list(names.COLLA_SETS) if pool_name(obj) == ctx.name}
    return {
        instance_id: None for instance_id in ctx.state.foreign if pool.owner_of(instance_id) not in sharing
    }


def _correct_ids(ctx: SetContext, writes: Writes) -> None:
    state = ctx.state
    corrections = instance_ids.corrected_ids(state)
    ctx.save_pool(
        {
            instance_id: Entry(instance_id, state.buildable(pod.version), fresh=True)
            for pod, instance_id in corrections
            if instance_id not in state.entries
        }
    )

    def relabel(correction: tuple[Pod, int]) -> None:
        pod, instance_id = correction
        ctx.set_labels(pod, {names.INSTANCE_ID: str(instance_id), names.ORPHANED: None})

    for pod, instance_id in writes.each(corrections, relabel):
        if names.ORPHANED not in pod.labels:
            had = pod.labels.get(names.INSTANCE_ID)
            fault = "no instance ID" if had is None else f"the instance ID {had!r}, which is not its own"
            message = f"pod {pod.name} had {fault}; it now has {instance_id}"
            ctx.event("InstanceIDRepaired", message, warning=True)
            ctx.set_condition("InstanceIDsRepaired", True, "WrongInstanceID", message)


def clear_away(ctx: SetContext) -> StageResult:
    """Removes dead pods, duplicate pods and unused claims, and then frees the IDs that are left empty."""
    writes = Writes(ctx)
    duplicate_pods = list(instance_ids.duplicate_pods(ctx.state))
    messages = [
        f"pods {keeper.name} and {pod.name} both have instance ID {pod.id}" for pod, keeper in duplicate_pods
    ]
    marked = {names.TO_DELETE: ops.stamp(ctx.time)}
    unmarked = [
        (pod, text) for (pod, _), text in zip(duplicate_pods, messages, strict=True) if not pod.to_delete
    ]
    for pod, text in writes.each(unmarked, lambda pair: ctx.set_labels(pair[0], marked)):
        ctx.event("DuplicateInstanceID", f"{text}; removing {pod.name}", warning=True)
        ctx.set_condition(
            "InstanceIDsRepaired", True, "DuplicateInstanceID", f"{text}; {pod.name} was removed"
        )
    delete_dead_pods(ctx, writes)
    if claim_deletion.due(ctx.state):
        ctx.walk_all()  # no pod at all may mount a claim that is deleted
        delete_claims(ctx, writes, claim_deletion.due(ctx.state))
    set_aside_replaced(ctx, writes)
    ctx.save_pool(instance_ids.released(ctx.state))
    result = writes.result("ClearingFailed")
    return Stop("DuplicateInstanceID", messages[0]) if messages and isinstance(result, Continue) else result
