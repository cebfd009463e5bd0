"""Deleting pods so that their StatefulSets recreate them. No other module deletes a pod."""

from collections.abc import Sequence

from controller.kube.resources import PODS
from controller.ndb.actions import own_tables, waiting
from controller.ndb.api.names import NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss
from controller.ndb.decide.restarts import Restart
from controller.ndb.state.observed import Pod, read_pod
from controller.runtime import Continue, RequeueAfter, StageResult, Stop
from informers import Conflict, Object

# A process that hangs does not act on SIGTERM, and its pod would stay for the whole grace period.
_HUNG_GRACE_SECONDS = 5


def restart(ctx: NdbContext, wave: Sequence[Restart]) -> StageResult:
    if not isinstance(result := own_tables.allow_removal(ctx, [restart.pod for restart in wave]), Continue):
        return result
    for restart in wave:
        # The pod may be older than the spec's grace period.
        given = ctx.plan.spec.section(restart.pod.node_type).ndb_pod_spec
        pod = pod_object(ctx, restart.pod)
        # Only if unchanged: a pod that was down may have come up, and must then wait for its turn.
        ctx.delete(pod, if_unchanged=True, grace_seconds=given.termination_grace_period_seconds)
        report_lost_files(ctx, restart.pod)
    return announce(ctx, wave)


def restart_running(ctx: NdbContext, wave: Sequence[Restart]) -> StageResult:
    node_type = wave[0].pod.node_type
    return await_cache(node_type) if has_unseen_failure(ctx, node_type) else restart(ctx, wave)


def remove_stopped(ctx: NdbContext, pod: Pod) -> None:
    """Deletes a stopped pod even if it has changed, since the kubelet is restarting its container just now."""
    ctx.delete(pod_object(ctx, pod))
    report_lost_files(ctx, pod)


def remove_hung(ctx: NdbContext, pod: Pod) -> None:
    ctx.delete(pod_object(ctx, pod), if_unchanged=True, grace_seconds=_HUNG_GRACE_SECONDS)
    report_lost_files(ctx, pod)


def report_lost_files(ctx: NdbContext, pod: Pod) -> None:
    if data_loss.loses_files(ctx.plan, pod):
        loss = data_loss.lost_with(ctx.plan, pod)
        detail = loss or "it has no volume, so its successor copies the data from a partner"
        ctx.event("FilesDiscarded", f"Removing {pod.name}: {detail}", action="Delete", warning=bool(loss))


def announce(ctx: NdbContext, wave: Sequence[Restart]) -> StageResult:
    causes = dict.fromkeys(reason for restart in wave for reason in restart.reasons)
    message = (
        f"restarting {waiting.listed([restart.pod.name for restart in wave])} because of: {', '.join(causes)}"
    )
    ctx.event("Restarting", message[0].upper() + message[1:], action="Restart")
    return Stop("Restarting", message)


def has_unseen_failure(ctx: NdbContext, node_type: NodeType) -> bool:
    """Whether a pod that the cache shows as ready is no longer ready on the API server."""
    cached = {pod.uid for pod in ctx.nodes(node_type).ready}
    live = (pod for pod in ctx.read_all(PODS, ctx.names.pod_labels(node_type)) if pod.uid in cached)
    return {pod.uid for pod in map(read_pod, live) if pod.ready or pod.only_sidecars_fail} != cached


def await_cache(node_type: NodeType) -> StageResult:
    return RequeueAfter(1, "AwaitingCache", f"one of the {node_type.plural} has just gone down")


def pod_object(ctx: NdbContext, pod: Pod) -> Object:
    found = ctx.get(PODS, pod.name)
    if found is None or found.uid != pod.uid:
        raise Conflict(f"pod {pod.name} is gone")
    return found
