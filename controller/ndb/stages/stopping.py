"""Stops data nodes gracefully for pods that lack the stop script, where deleting the pod would crash the node.

The plan names the pods meanwhile. That keeps the disruption budget closed, since they stay ready to the end.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from controller.kube.pods import PodAddress
from controller.ndb.actions import deleting, waiting
from controller.ndb.actions.children import save_plan
from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import Management, ManagementRefused
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss, restarts
from controller.ndb.decide.restarts import Restart
from controller.ndb.plan.stored import Stopping
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Pod
from controller.runtime import Continue, RequeueAfter, Retry, StageResult
from informers import View

# As long as the grace period of a pod that stops its own node.
_STOP_TIMEOUT = timedelta(minutes=5)
# The data nodes take up to 2 seconds to choose an arbitrator after a management server has come or gone.
_ARBITRATOR_SECONDS = 3
# A starting node joins the transactions in phase 5, and the phase before may end while its pod is being deleted.
_JOINING_PHASE = 4
_POLL_SECONDS = 1
_RETRY_SECONDS = 30
_LAST_FAILURE = "stop that failed"


class _Failure(View, frozen=True):
    """A failed stop, and when to retry. The queue's back-off would not hold, since each attempt writes the plan."""

    message: str
    retry_at: float


def back_off(ctx: NdbContext) -> StageResult:
    """Continues unless a stop has just failed."""
    failure = ctx.recall(_LAST_FAILURE, _Failure)
    return _retry(ctx, failure) if failure and ctx.monotonic() < failure.retry_at else Continue()


def begin(ctx: NdbContext, wave: Sequence[Restart]) -> StageResult:
    """Records in the plan which pods to stop. `stop_data_nodes` takes over in the next sync."""
    save_plan(ctx, ctx.plan.but(stopping=Stopping(tuple(restart.pod.uid for restart in wave), ctx.now())))
    deleting.announce(ctx, wave)
    return _wait([restart.pod for restart in wave])


def stop_data_nodes(ctx: NdbContext) -> StageResult:
    """Stops the nodes that the plan names, and deletes their pods as soon as the nodes are down.

    The kubelet restarts the containers at once. A node that has got too far by then is left to start, and is
    stopped once more.
    """
    stopping = ctx.plan.stopping
    if stopping is None:
        return Continue()
    pods = [pod for pod in ctx.nodes(NodeType.DATA).pods if pod.uid in stopping.pods and not pod.deleting]
    reports, overdue = ctx.reports, ctx.now() - stopping.since >= _STOP_TIMEOUT
    if not pods or (overdue and not reports.answers):
        return _end(ctx)
    if not reports.answers:
        return _wait(pods)
    groups = ctx.node_groups()
    states = {state for pod in pods for state in reports.states(groups.id(pod.ordinal)).values()}
    if "SHUTTING_DOWN" in states:
        return _replace(ctx, groups, pods) if overdue else _wait(pods)
    if _is_joining(groups, pods):
        return _end(ctx) if overdue else _wait(pods)
    if "STARTED" not in states:
        return _replace(ctx, groups, pods)
    # The servers or the kubelet are behind, and will soon agree whether the nodes are down or back.
    if not overdue and not all(pod.ready for pod in pods):
        return _wait(pods)
    # Either the request is yet to take effect, or the nodes are back. The rollout decides again if in doubt.
    if overdue or restarts.required_nodes_down(groups) or ctx.faults():
        return _end(ctx)
    return _stop(ctx, groups, pods, stopping)


def _is_joining(groups: NodeGroups, pods: Sequence[Pod]) -> bool:
    nodes = (groups.status.node(groups.id(pod.ordinal)) for pod in pods)
    return any(node and node.status == "STARTING" and node.start_phase >= _JOINING_PHASE for node in nodes)


def _stop(ctx: NdbContext, groups: NodeGroups, pods: Sequence[Pod], stopping: Stopping) -> StageResult:
    port, server = ctx.port(Management), ctx.management_answer()[0].address
    if ctx.plan.spec.redundancy_level == 1:
        if not data_loss.may_restart_only_copy(ctx.plan, ctx.requests):
            return _end(ctx)
        work = partial(port.stop_all, server)
    else:
        servers = [f"{pod.uid} {pod.ready_since}" for pod in ctx.nodes(NodeType.MANAGEMENT).ready]
        if ctx.elapsed(f"arbitrator among {servers}") < _ARBITRATOR_SECONDS:
            return _wait(pods)
        if deleting.has_unseen_failure(ctx, NodeType.DATA):
            return deleting.await_cache(NodeType.DATA)
        # A node that is being added may be unable to finish its start before this one has restarted.
        starting = [node.id for node in groups.status.data_nodes if node.status == "STARTING"]
        work = partial(_stop_node, port, server, groups.id(pods[0].ordinal), starting)
    job = ctx.job(f"stop {pods[0].name} as of {stopping.since}", work)
    if job.error:
        failure = _Failure(
            f"{_names(pods)} could not be stopped: {job.error}", ctx.monotonic() + _RETRY_SECONDS
        )
        ctx.remember(_LAST_FAILURE, failure)
        _end(ctx)
        return _retry(ctx, failure)
    # Only the servers' reports show that the nodes are down: the job may have ended long ago.
    return _wait(pods)


def _stop_node(port: Management, server: PodAddress, node: int, starting: Sequence[int]) -> None:
    """Stops `node`. The master refuses that during a start, so `starting` nodes, which hold no data yet, stop first."""
    for other in starting:
        with suppress(ManagementRefused):  # It may have ended by itself.
            port.stop_node(server, other, force=True)
    # The kubelet starts them again at once, and without `force` that alone would be a reason to refuse.
    port.stop_node(server, node, force=bool(starting))


def _replace(ctx: NdbContext, groups: NodeGroups, pods: Sequence[Pod]) -> StageResult:
    # If the partner has failed meanwhile, the files in this pod may be needed.
    for pod in pods:
        if groups.partners(pod.ordinal) or data_loss.may_restart_only_copy(ctx.plan, ctx.requests):
            deleting.remove_stopped(ctx, pod)
    return _end(ctx)


def _end(ctx: NdbContext) -> StageResult:
    save_plan(ctx, ctx.plan.but(stopping=None))
    return Continue()


def _retry(ctx: NdbContext, failure: _Failure) -> StageResult:
    ctx.wake_after(failure.retry_at - ctx.monotonic())
    return Retry("StopFailed", failure.message)


def _wait(pods: Sequence[Pod]) -> StageResult:
    return RequeueAfter(_POLL_SECONDS, "StoppingDataNodes", f"stopping {_names(pods)} in order")


def _names(pods: Sequence[Pod]) -> str:
    return waiting.listed([pod.name for pod in pods])
