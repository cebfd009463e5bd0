"""The last stages: remove an unused pool, old revisions and handled pod names, then wait for the pods."""

import msgspec

from controller.collaset import revision_store
from controller.collaset.admitted import ChangedByAdmission
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide.pod import blockers
from controller.kube.resources import PODS
from controller.runtime import Continue, StageResult, Stop


def tidy(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    ctx.delete_unused_pool()
    state = ctx.state
    in_use = {pod.version.revision for pod in state.pods}
    in_use |= {entry.version.revision for entry in state.entries.values()}
    in_use |= {version.revision for version in state.left_out.versions}
    revision_store.prune(ctx, in_use | {state.history.current}, ctx.spec.history_limit)
    _reclaim_names(ctx, writes)
    return writes.result("TidyingFailed")


def _reclaim_names(ctx: SetContext, writes: Writes) -> None:
    strategy, state = ctx.spec.scale_strategy, ctx.state
    wanted = {"podToDelete": strategy.pod_to_delete}
    if strategy.pod_to_delete and ctx.settings.reclaim_pod_to_delete:
        present = {pod.name for pod in state.pods if not pod.terminating and state.named_for_deletion(pod)}
        wanted["podToDelete"] = tuple(name for name in strategy.pod_to_delete if name in present)
    if ctx.settings.reclaim_exclude_include:
        ours = {pod.name for pod in state.pods}
        outside = {name for name in strategy.pod_to_include if name not in ours and ctx.get(PODS, name)}
        wanted["podToExclude"] = tuple(name for name in strategy.pod_to_exclude if name in ours)
        wanted["podToInclude"] = tuple(name for name in strategy.pod_to_include if name in outside)
    listed: Json = msgspec.to_builtins(strategy)
    if edits := {field: list(kept) or None for field, kept in wanted.items() if kept != tuple(listed[field])}:
        # After a conflict, the next sync computes the lists again from the newer spec.
        stored = ctx.patch(ctx.object, {"spec": {"scaleStrategy": edits}}).to_dict()["spec"]["scaleStrategy"]
        for field, kept in edits.items():
            if set(stored.get(field) or ()) & (set(listed[field]) - set(kept or ())):
                fault = f"spec.scaleStrategy.{field} keeps a name that has been handled"
                raise ChangedByAdmission.of(f"CollaSet {ctx.name}", fault)
    successors = (pod for pod in state.pods if names.SUCCESSOR in pod.annotations)
    writes.each(
        [pod for pod in successors if pod.name not in wanted["podToDelete"]],
        lambda pod: ctx.patch(ctx.object_of(pod), {"metadata": {"annotations": {names.SUCCESSOR: None}}}),
    )


def await_pods(ctx: SetContext) -> StageResult:
    state = ctx.state
    # Updates, replacements and the deletion of old claims wait for pods to have served long enough.
    if (
        ctx.rollout.changes
        or len(state.pods) + state.left_out.count > ctx.spec.replicas
        or state.claims
        or ctx.rollout.queued_for_deletion
    ) and (wait := state.time_until_next_stable()):
        ctx.wake_after(wait)
    blocker = blockers.worst(ctx.pods, ctx.rule_sets, ctx.time)
    return Continue() if blocker is None else Stop("AwaitingPods", str(blocker))
