"""The set's status."""

from typing import Annotated

from controller.collaset import admitted
from controller.collaset.api.canary import Progress
from controller.collaset.api.fields import Count, about
from controller.collaset.api.spec import checked_or_none
from controller.collaset.context import SetContext
from controller.collaset.decide.claims import displacement
from controller.collaset.decide.pod import blockers, dead_pods, rewrites
from controller.collaset.stages.working_set import remember_working_set
from controller.runtime import Conditions, Outcome, Retry
from controller.runtime.conditions import READY_CONDITIONS, SYNCED
from informers import View

_REPAIRED = "InstanceIDsRepaired"


class Status(View, frozen=True):
    """What the controller last saw. Counts leave out finished and terminating pods, unless names are sequential."""

    observed_generation: Annotated[int, about("The generation last handled, successfully or not.")] = 0
    collision_count: Annotated[Count, about("Salts the hash in revisions' names.")] = 0
    current_revision: Annotated[str, about("The last revision that was fully rolled out.")] = ""
    updated_revision: Annotated[str, about("The revision of the present template.")] = ""
    selector: Annotated[str, about("The selector as text, for autoscalers.")] = ""
    replicas: Annotated[Count, about("Pods, replacements and surge included.")] = 0
    terminating_replicas: Annotated[Count, about("Pods being deleted.")] = 0
    scheduled_replicas: Annotated[Count, about("Pods on a node.")] = 0
    ready_replicas: Annotated[Count, about("Ready pods.")] = 0
    available_replicas: Annotated[Count, about("Pods that are ready and get traffic.")] = 0
    operating_replicas: Annotated[Count, about("Pods being updated or scaled in.")] = 0
    updated_replicas: Annotated[Count, about("Pods on the updated revision.")] = 0
    updated_ready_replicas: Annotated[Count, about("Of those, the ready ones.")] = 0
    updated_available_replicas: Annotated[Count, about("Of those, the available ones.")] = 0
    rollout: Progress | None = None
    failed_revisions: Annotated[
        tuple[str, ...], about("The stored revisions whose last rollout failed.")
    ] = ()
    never_served: Annotated[bool, about("No pod of this new set has served, so no rollout is judged.")] = (
        False
    )
    conditions: Conditions = ()


def report(ctx: SetContext, outcome: Outcome) -> None:
    remember_working_set(ctx, outcome)
    ctx.status["observedGeneration"] = ctx.object.generation
    _count(ctx)
    if not (_report_admission(ctx, outcome) or _report_dead_pods(ctx)):
        _report_stuck(ctx, blockers.worst(ctx.pods, ctx.rule_sets, ctx.time))
    if ctx.object.deleting:
        reason = "Deleted" if outcome.converged else outcome.reason
        ctx.set_condition("Terminating", outcome.converged, reason, outcome.message)
    repaired = ctx.condition(_REPAIRED)
    if repaired and repaired.get("observedGeneration", ctx.object.generation) != ctx.object.generation:
        ctx.remove_condition(_REPAIRED)
    if ctx.condition(SYNCED) is None:
        ctx.set_condition(SYNCED, outcome.converged, outcome.reason)  # takes its place in the order
    # The runtime appends the conditions for deploy tools. Moving them later would cost a write.
    ctx.status["conditions"].sort(key=lambda each: (each["type"] in READY_CONDITIONS, each["type"]))


def _count(ctx: SetContext) -> None:
    status, valid, everyone = ctx.status, checked_or_none(ctx.object), ctx.pods
    pods = [pod for pod in everyone if pod.live or (valid and valid.spec.sequential)]
    revision = status.get("updatedRevision")
    updated = reached = [pod for pod in pods if pod.version.revision == revision]
    if valid is not None and ctx.updated is not None and (undone := rewrites.undone(ctx.state, updated)):
        updated = [pod for pod in updated if pod.uid not in undone]
        reached = [
            pod
            for pod in reached
            if pod.uid not in undone or not rewrites.undoes_rollout(ctx.state, pod, undone[pod.uid])
        ]
    others, others_updated = ctx.left_out.count, ctx.left_out.on(revision)
    status.update(
        replicas=others + len(pods),
        terminatingReplicas=sum(pod.terminating for pod in everyone),
        scheduledReplicas=others + sum(pod.scheduled for pod in pods),
        readyReplicas=others + sum(pod.ready for pod in pods),
        availableReplicas=others + sum(pod.available for pod in pods),
        operatingReplicas=sum(bool(pod.undergoing) for pod in pods),
        updatedReplicas=others_updated + len(updated),
        updatedReadyReplicas=others_updated + sum(pod.ready for pod in updated),
        updatedAvailableReplicas=others_updated + sum(pod.available for pod in updated),
    )
    if valid is not None and ctx.updated is not None:
        status["selector"] = str(valid.selector)
        # A pod that is being updated in place has the new label while its old container is still ready.
        done = others_updated + sum(pod.ready and pod.live and not pod.undergoing for pod in reached)
        settled = (
            done >= ctx.spec.replicas and "rollout" not in status and not displacement.awaits_pods(ctx.state)
        )
        status["currentRevision"] = revision if settled else ctx.state.history.current


def _report_admission(ctx: SetContext, outcome: Outcome) -> bool:
    for result in (run.result for run in outcome.runs):
        if isinstance(result, Retry) and result.reason == admitted.REASON:
            ctx.set_condition("Stuck", True, result.reason, result.message)
            ctx.event(result.reason, result.message, warning=True, once=True)
            return True
    return False


def _report_dead_pods(ctx: SetContext) -> bool:
    if ctx.updated is None:
        return False
    if blocker := dead_pods.blocker(ctx.state):
        _report_stuck(ctx, blocker)
        return True
    # The condition stays while the next pod is tried. Otherwise it would turn False for a moment each time.
    was_failing = (ctx.condition("Stuck") or {}).get("reason") == dead_pods.KEEP_FAILING
    return was_failing and dead_pods.is_trying_again(ctx.state) and not any(pod.trouble for pod in ctx.pods)


def _report_stuck(ctx: SetContext, blocker: blockers.Blocker | None) -> None:
    left = 0.0 if blocker is None or blocker.definite else blocker.since + blockers.STUCK_AFTER - ctx.time
    if blocker is not None and left <= 0:
        ctx.set_condition("Stuck", True, blocker.reason, str(blocker))
        return
    ctx.set_condition("Stuck", False, "NothingHeldUp")
    if left > 0:
        ctx.wake_after(left)
