"""What deploy tools are told about a cluster, where the stages' results do not say enough."""

from controller.kube.pod_status import PodStatus
from controller.ndb.actions import deleting, storage_status, waiting
from controller.ndb.context import NdbContext
from controller.ndb.decide import health, restarts
from controller.ndb.stages.status import HEALTHY
from controller.ndb.state.observed import Pod
from controller.runtime import Outcome, Readiness
from controller.runtime.readiness import PROGRESS_DEADLINE, is_stalled, unready_for
from informers import View


class _WithStatus(View, frozen=True):
    status: PodStatus = PodStatus()


def readiness(ctx: NdbContext, outcome: Outcome) -> Readiness | None:
    if ctx.requests.paused:
        return _while_paused(ctx, outcome)
    if outcome.converged:
        return _trouble(ctx)
    if outcome.reason == waiting.LAST_COPY:
        return Readiness("stalled", outcome.reason, outcome.message)
    if not ctx.has_plan:
        return None
    if problems := storage_status.missing_classes(ctx):
        return Readiness("stalled", "NoStorageClass", problems[0])
    return _failing_pod(ctx)


def _while_paused(ctx: NdbContext, outcome: Outcome) -> Readiness:
    """Nothing gets better during a pause, so a deploy tool is told at once whether the cluster serves."""
    if trouble := _trouble(ctx):
        return Readiness("stalled", trouble.reason, f"{trouble.message}\n{outcome.message}")
    return Readiness("ready" if ctx.was_up else "stalled", "Paused", outcome.message)


def _trouble(ctx: NdbContext) -> Readiness | None:
    healthy, at_risk = ctx.condition(HEALTHY), ctx.condition(storage_status.DATA_AT_RISK)
    if healthy and healthy["status"] == "False":
        # The operator repairs nodes, but cannot bring back data.
        is_lost = healthy["reason"] == health.STARTED_EMPTY
        return Readiness("stalled" if is_lost else "reconciling", healthy["reason"], healthy["message"])
    if at_risk and at_risk["status"] == "True":
        return Readiness("stalled", at_risk["reason"], at_risk["message"])
    return None


def _failing_pod(ctx: NdbContext) -> Readiness | None:
    """Looks only at the first node type that has a pod down, since the later ones may fail because of it."""
    for node_type, nodes in ctx.observed.items():
        count = ctx.plan.spec.count(node_type)
        down = [pod for pod in nodes.pods if not pod.ready and pod.ordinal < count]
        for pod in down:
            # A pod that differs from the plan is going to be replaced, which may be the fix.
            errors = [] if restarts.changed_fields(ctx.plan, pod) else pod.errors(ctx.now())
            if errors and _keeps_failing(ctx, pod):
                return Readiness("stalled", "PodFailing", f"Pod {pod.name}: {errors[0]}")
        if nodes.unready(count):
            break
    return None


def _keeps_failing(ctx: NdbContext, pod: Pod) -> bool:
    containers = deleting.pod_object(ctx, pod).view(_WithStatus).status.all_containers
    if any(container.lasting_failure(was_stalled=is_stalled(ctx)) for container in containers):
        return True
    # A node that runs may be recovering its data, while its last crash still shows.
    down_for = min(pod.down_for(ctx.now()).total_seconds(), unready_for(ctx))
    return not pod.running and down_for >= PROGRESS_DEADLINE
