"""The stages that add data nodes online: once all other nodes know them, they are started and put in node groups."""

from controller.ndb import circuit_breaker
from controller.ndb.actions import stateful_sets, waiting
from controller.ndb.actions.children import save_plan
from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import ManagementRefused
from controller.ndb.context import NdbContext
from controller.ndb.state.node_groups import NodeGroups
from controller.runtime import Continue, StageResult

_ALREADY_IN_A_GROUP = 322


def note_ungrouped_nodes(ctx: NdbContext) -> StageResult:
    """Finds data nodes that still need a group because the cluster was recreated on the volumes of a smaller one."""
    plan, nodes = ctx.plan, ctx.nodes(NodeType.DATA)
    views = [NodeGroups(plan, nodes, status) for status in ctx.reports.answers.values()]
    # A server can lag behind a group that was just created, so all of them must agree.
    if not views or ctx.reports.errors or any(view.ungrouped != views[0].ungrouped for view in views):
        return Continue()
    members = min(views[0].ungrouped, default=plan.members)
    rest = set(range(members, plan.members))
    are_whole_groups = members % plan.spec.redundancy_level == 0 and set(views[0].ungrouped) >= rest
    if 0 < members < plan.members and are_whole_groups and not plan.redistributing:
        save_plan(ctx, plan.but(members=members, complete=False))
    return Continue()


def add_node_groups(ctx: NdbContext) -> StageResult:
    count, copies = ctx.plan.spec.count(NodeType.DATA), ctx.plan.spec.redundancy_level
    if ctx.plan.members >= count:
        return Continue()
    stateful_sets.write(ctx, NodeType.DATA, count)
    if unready := ctx.nodes(NodeType.DATA).unready(count):
        return waiting.for_pods(ctx, NodeType.DATA, unready)
    groups = ctx.node_groups()
    # The server would also make a group of a node that is down, and leave its data with one copy.
    if down := [ordinal for ordinal in range(count) if not groups.is_up(ordinal)]:
        return waiting.for_data_nodes(ctx, groups, down)
    ids = [groups.id(ordinal) for ordinal in groups.ungrouped]
    if not ids:
        save_plan(ctx, ctx.plan.but(members=count, committed=count, redistributing=True))
        return Continue()
    # From here these nodes may hold data, so they can no longer be taken back.
    save_plan(ctx, ctx.plan.but(committed=count))
    for first in range(0, len(ids) - copies + 1, copies):
        _create_group(ctx, tuple(ids[first : first + copies]))
    nodes = waiting.listed([str(node_id) for node_id in ids])
    return waiting.poll(ctx, "CreatingNodeGroups", f"nodes {nodes} do not show their node groups yet")


def _create_group(ctx: NdbContext, ids: tuple[int, ...]) -> None:
    server, _ = ctx.management_answer()
    try:
        group = circuit_breaker.management_server(
            ctx, server, lambda port: port.create_node_group(server.address, ids)
        )
    except ManagementRefused as error:
        # Either the status lags behind an earlier attempt, or a node has just failed. The next status tells which.
        if error.code != _ALREADY_IN_A_GROUP:
            raise
    else:
        ctx.event("NodeGroupCreated", f"Nodes {', '.join(map(str, ids))} form node group {group}")
