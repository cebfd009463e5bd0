"""Adding data nodes online, once every other node knows them: start them, group them, spread the tables."""

from controller.ndb import reaching
from controller.ndb.context import NdbContext
from controller.ndb.management import ManagementRefused
from controller.ndb.names import ADDING_NODES, NodeType
from controller.ndb.sql import NdbTable
from controller.ndb.stages import sql_servers, stateful_sets, waiting
from controller.ndb.stages.children import annotate, save_plan
from controller.runtime import Continue, Retry, StageResult, Stop
from informers import View

REDISTRIBUTING = "Redistributing"

_PROGRESS = "redistribution"
_ALREADY_IN_A_GROUP = "322"
_RETRY_SECONDS = 15


class _Progress(View, frozen=True):
    """Losing it only means listing the tables again."""

    nodes: int
    tables: tuple[NdbTable, ...]
    done: int = 0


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
    nodes = waiting.listed([str(each) for each in ids])
    return waiting.poll(ctx, "CreatingNodeGroups", f"nodes {nodes} do not show their node groups yet")


def redistribute_tables(ctx: NdbContext) -> StageResult:
    if not ctx.plan.redistributing:
        return Continue()
    progress = _progress(ctx)
    while progress.done < len(progress.tables):
        if not isinstance(result := _redistribute(ctx, progress), Continue):
            return result
        progress = _Progress(progress.nodes, progress.tables, progress.done + 1)
        ctx.remember(_PROGRESS, progress)
    if stateful_set := ctx.nodes(NodeType.DATA).stateful_set:
        annotate(ctx, stateful_set.object, {ADDING_NODES: None})
    save_plan(ctx, ctx.plan.but(redistributing=False))
    ctx.remember(_PROGRESS, None)
    return Continue()


def _create_group(ctx: NdbContext, ids: tuple[int, ...]) -> None:
    server, _ = ctx.management_answer()
    try:
        group = reaching.management_server(
            ctx, server, lambda port: port.create_node_group(server.address, ids)
        )
    except ManagementRefused as error:
        # Either the status lags behind an earlier attempt or a node has just failed. The next one tells which.
        if _ALREADY_IN_A_GROUP not in str(error):
            raise
    else:
        ctx.event("NodeGroupCreated", f"Nodes {', '.join(map(str, ids))} form node group {group}")


def _progress(ctx: NdbContext) -> _Progress:
    """The list is gone through once: a table with a fixed number of partitions never reaches every node."""
    progress = ctx.recall(_PROGRESS, _Progress)
    if progress is None or progress.nodes != ctx.plan.members:
        tables = sql_servers.on_any(ctx, lambda port, login: port.tables(login))
        progress = _Progress(
            ctx.plan.members, tuple(each for each in tables if each.primaries < ctx.plan.members)
        )
        ctx.remember(_PROGRESS, progress)
    return progress


def _redistribute(ctx: NdbContext, progress: _Progress) -> StageResult:
    table = progress.tables[progress.done]
    name = f"`{table.schema}`.`{table.name}`"
    work = sql_servers.for_a_job(ctx, lambda port, login: port.redistribute(login, table))
    job = ctx.job(f"redistribute {name} over {progress.nodes} nodes", work)
    where = f"table {progress.done + 1} of {len(progress.tables)}, {name}"
    if job.error:
        return Retry("RedistributionFailed", f"{where}: {job.error}", at_least=_RETRY_SECONDS)
    if job.note:
        advice = f"{name} stays on its old data nodes, since {job.note}: add partitions to it yourself"
        ctx.event("TableNotRedistributed", advice, warning=True)
    return (
        Continue()
        if job.done
        else Stop(REDISTRIBUTING, f"spreading {where}, over {progress.nodes} data nodes")
    )
