"""What deploy tools are told about a set, where the stages' results do not say enough."""

from controller.collaset.context import SetContext
from controller.collaset.decide import stalls
from controller.collaset.decide.canary.steps import allowed_wait
from controller.collaset.decide.pod import blockers
from controller.runtime import Outcome, Readiness
from controller.runtime.readiness import is_stalled, unready_for


def readiness(ctx: SetContext, outcome: Outcome) -> Readiness | None:
    if outcome.converged or ctx.updated is None:
        return None
    was_stalled = is_stalled(ctx)
    for pod in ctx.pods:
        cause = pod.trouble and stalls.failure(pod, was_stalled=was_stalled)
        if cause and not stalls.is_due_for_change(ctx.rollout, pod):
            return Readiness("stalled", "PodFailing", cause)
    if outcome.failed:
        return None
    blocker = blockers.worst(ctx.pods, ctx.rule_sets, ctx.time)
    if ctx.spec.paused and blocker is None and not _has_lost_a_pod(ctx):
        return Readiness("ready", "Paused", "All pods serve, and spec.paused holds back further changes")
    # A rollout that is judged has a deadline of its own, which stops for its pauses.
    if (ctx.progress and ctx.progress.phase != "Resting") or not _is_overdue(ctx):
        return None
    return Readiness("stalled", "ProgressDeadlineExceeded", str(blocker or outcome.message))


def _has_lost_a_pod(ctx: SetContext) -> bool:
    """Whether an ID that had a pod has none. A pause holds back only the pods of new IDs."""
    return any(
        not (instance.pod or instance.entry.fresh or instance.removed) and instance.replacement_id is None
        for instance in ctx.rollout.staying
    )


def _is_overdue(ctx: SetContext) -> bool:
    """Whether nothing has happened to the pods for too long. If not, asks for a sync at the deadline."""
    left = allowed_wait(ctx.spec) - unready_for(ctx)
    if left <= 0:
        # A terminating pod has until its deletion timestamp, which is the end of its grace period.
        ends = (ctx.object_of(pod).deletion_timestamp for pod in ctx.pods if pod.terminating)
        latest = stalls.last_progress(ctx.pods, ctx.time)
        since = max([latest, ctx.left_out.last_progress, *(end.timestamp() for end in ends if end)])
        left = since + allowed_wait(ctx.spec) - ctx.time
    if left > 0:
        ctx.wake_after(left, routine=True)
    return left <= 0 and not any(map(stalls.is_starting, ctx.pods))
