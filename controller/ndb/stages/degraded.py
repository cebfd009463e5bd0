"""Changing the SQL servers of a cluster that still serves, although a management or data pod stays down."""

from collections.abc import Iterator

from msgspec.structs import replace

from controller.ndb.actions import waiting
from controller.ndb.api.names import NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import restarts
from controller.ndb.stages import credentials, rollout
from controller.runtime import Continue, RequeueAfter, StageResult, Stop

_EARLIER_TYPES = (NodeType.MANAGEMENT, NodeType.DATA)


def change_sql_servers_early(ctx: NdbContext) -> StageResult:
    """Rolls out the SQL servers despite a pod that stays down. `readiness` still waits for that pod afterwards."""
    down = [name for node_type in _EARLIER_TYPES for name in _staying_down(ctx, node_type)]
    if not ctx.was_up or not down:
        return Continue()
    if not all(rollout.follows_plan(ctx, node_type) for node_type in _EARLIER_TYPES):
        return Continue()
    if not restarts.changes_only_sql_servers(ctx.plan, ctx.nodes(NodeType.SQL)):
        return Continue()
    if not ctx.reports.answers or not ctx.node_groups().each_has_a_node_up:
        return Continue()
    result = rollout.reconcile_sql_servers(ctx)
    if isinstance(result, Stop | RequeueAfter):
        # The status shows only the first stage that waits.
        return replace(result, message=f"{result.message}; also waiting for {waiting.listed(down)}")
    return credentials.reconcile_root_account(ctx) if isinstance(result, Continue) else result


def _staying_down(ctx: NdbContext, node_type: NodeType) -> Iterator[str]:
    """The pods that have been down too long to be just restarting. Others are awaited: one thing at a time."""
    nodes = ctx.nodes(node_type)
    for ordinal in nodes.unready(rollout.required_count(ctx, node_type)):
        pod, name = nodes.pod(ordinal), ctx.names.pod(node_type, ordinal)
        seconds = pod.down_for(ctx.now()).total_seconds() if pod else ctx.elapsed(f"absence of {name}")
        if seconds >= restarts.RECOVERY_TIMEOUT.total_seconds():
            yield name
