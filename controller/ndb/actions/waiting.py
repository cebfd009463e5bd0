"""Stage results that wait for nodes, with messages that say what is awaited."""

from collections.abc import Sequence

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.ndb import dry_runs
from controller.ndb.api.names import NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss, restarts
from controller.ndb.manifests import objects
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import StatefulSet
from controller.runtime import RequeueAfter, Retry, StageResult, Stop
from informers import ApiError

LAST_COPY = "KeepingLastCopy"

_REASONS = {
    NodeType.MANAGEMENT: "AwaitingManagementNodes",
    NodeType.DATA: "AwaitingDataNodes",
    NodeType.SQL: "AwaitingSQLServers",
}
# A StatefulSet makes its pods within a second or two, unless it cannot.
_CREATION_SECONDS = 20
_NAMED_AT_MOST = 6


def for_pods(ctx: NdbContext, node_type: NodeType, ordinals: Sequence[int]) -> StageResult:
    nodes = ctx.nodes(node_type)
    missing = [ordinal for ordinal in ordinals if nodes.pod(ordinal) is None]
    if missing and nodes.stateful_set:
        name = ctx.names.pod(node_type, missing[0])
        waited = ctx.elapsed(f"{name} from generation {nodes.stateful_set.object.generation}")
        if waited >= _CREATION_SECONDS and (
            error := _refusal(ctx, nodes.stateful_set, node_type, missing[0])
        ):
            return Retry("PodRejected", f"{name} cannot be created: {error}", at_least=_CREATION_SECONDS)
    pods = [ctx.names.pod(node_type, ordinal) for ordinal in ordinals]
    return Stop(_REASONS[node_type], f"not ready: {listed(pods)}")


def _refusal(
    ctx: NdbContext, stateful_set: StatefulSet, node_type: NodeType, ordinal: int
) -> ApiError | None:
    """Why a pod or its claim cannot be created. The StatefulSet gives the cause only in events.

    A dry run hits the same quota or admission rule. It is not strict, since a misspelt field never reaches the
    StatefulSet and cannot be the cause.
    """
    if stateful_set.claim and ctx.get(PERSISTENT_VOLUME_CLAIMS, ctx.names.claim(node_type, ordinal)) is None:
        claim = objects.claim_of(ctx.names, stateful_set, node_type, ordinal)
        if error := dry_runs.dry_run(ctx, PERSISTENT_VOLUME_CLAIMS, claim, strict=False):
            return error
    sample = objects.sample_pod(ctx.names, ctx.plan, node_type, ctx.settings)
    return dry_runs.dry_run(ctx, PODS, sample, strict=False)


def for_kubernetes(ctx: NdbContext, node_type: NodeType) -> StageResult:
    message = f"Kubernetes has not yet observed StatefulSet {ctx.names.workload(node_type)}"
    return Stop(_REASONS[node_type], message)


def for_data_nodes(ctx: NdbContext, groups: NodeGroups, ordinals: Sequence[int]) -> StageResult:
    unready = [ordinal for ordinal in groups.nodes.unready(max(ordinals) + 1) if ordinal in ordinals]
    if kept := _last_copies(ctx, groups):
        message = (
            f"{listed(kept)} cannot take the change: with no volume and no partner up, their files may be the last "
            "copy of the data; delete the pods yourself to give it up"
        )
        return poll(ctx, LAST_COPY, message)
    if unready:
        return for_pods(ctx, NodeType.DATA, unready)
    states = [f"node {groups.id(ordinal)} is {groups.state(ordinal)}" for ordinal in ordinals]
    server, _ = ctx.management_answer()
    return poll(ctx, _REASONS[NodeType.DATA], f"{server.name} reports that {listed(states)}")


def _last_copies(ctx: NdbContext, groups: NodeGroups) -> list[str]:
    failing = (restart.pod for restart in restarts.outdated(ctx.plan, groups.nodes) if restart.pod.failures)
    return [pod.name for pod in failing if data_loss.is_last_copy(pod, groups)]


def poll(ctx: NdbContext, reason: str, message: str) -> RequeueAfter:
    """Requeues to check something that no watch reports. The interval grows the longer the wait lasts."""
    return RequeueAfter(min(max(ctx.elapsed(message) / 4, 0.25), 15), reason, message)


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _NAMED_AT_MOST} more" if len(items) > _NAMED_AT_MOST else ""
    return ", ".join(items[:_NAMED_AT_MOST]) + more
