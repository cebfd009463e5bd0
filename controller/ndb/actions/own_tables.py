"""Blocks the removal of a SQL server without a volume while it holds data that exists nowhere else."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from controller.ndb.actions import sql_servers, waiting
from controller.ndb.actions.children import save_plan
from controller.ndb.api.names import NodeType
from controller.ndb.clients.sql.port import SqlError
from controller.ndb.context import NdbContext
from controller.ndb.decide import consent, data_loss, restarts
from controller.ndb.state.observed import Pod
from controller.runtime import Continue, StageResult, Terminal


def allow_removal(ctx: NdbContext, pods: Sequence[Pod]) -> StageResult:
    """Continues if these pods may be restarted or scaled away, and otherwise asks for the user's consent."""
    is_given = consent.covers(ctx.plan, ctx.requests, consent.SQL_DATA_LOSS)
    given_up = ctx.plan.consent_servers if is_given else ()
    losses = _losses(ctx, [pod for pod in pods if pod.name not in given_up])
    if not losses:
        return Continue()
    # One consent covers the whole rollout, so the message also names the servers that are removed later.
    losses |= _losses(ctx, [pod for pod in _servers_to_remove(ctx) if pod.name not in losses])
    if is_given and not given_up:
        save_plan(ctx, consent.used_on(ctx.plan, NodeType.SQL, sorted(losses)))
        return Continue()
    if given_up:
        save_plan(ctx, consent.spent(ctx.plan, ctx.requests))  # It was given for other servers.
    command = consent.command(ctx.names, ctx.plan, consent.SQL_DATA_LOSS)
    return Terminal("ConsentNeeded", f"{'. '.join(losses.values())}. To give all that up, run: {command}")


def _servers_to_remove(ctx: NdbContext) -> list[Pod]:
    nodes = ctx.nodes(NodeType.SQL)
    due = restarts.outdated(ctx.plan, nodes) + restarts.broken(ctx.plan, nodes, ctx.now())
    names, count = {restart.pod.name for restart in due}, ctx.plan.spec.count(NodeType.SQL)
    return [pod for pod in nodes.pods if not pod.deleting and (pod.name in names or pod.ordinal >= count)]


def _losses(ctx: NdbContext, pods: Sequence[Pod]) -> dict[str, str]:
    """Describes, by pod name, what would be lost and how to keep it."""
    asked = (pod for pod in pods if data_loss.may_hold_own_tables(ctx.plan, pod, ctx.requests))
    return {pod.name: loss for pod in asked if (loss := ". ".join(_losses_of(ctx, pod)))}


def _losses_of(ctx: NdbContext, pod: Pod) -> Iterator[str]:
    try:
        tables = sql_servers.on(ctx, pod, lambda port, login: port.local_tables(login))
        definitions = _unshared_definitions(ctx, pod)
    except SqlError as error:
        yield (
            f"{pod.name} has no volume, and cannot be asked whether it holds tables, accounts, views or "
            f"routines outside NDB ({error})"
        )
        return
    if tables:
        yield (
            f"{pod.name} has no volume, and would lose its tables outside NDB: {waiting.listed(tables)}. "
            "To keep them, run ALTER TABLE ... ENGINE=NDB for each on that server"
        )
    if definitions:
        yield (
            f"{pod.name} has no volume, and would lose what no other ready server has: "
            f"{waiting.listed(definitions)}. To keep them, {_way_to_share(ctx, pod)}"
        )


def _unshared_definitions(ctx: NdbContext, pod: Pod) -> list[str]:
    servers = ctx.nodes(NodeType.SQL)
    if data_loss.restores_own_definitions(ctx.plan, pod, servers):
        return []
    unshared = set(_definitions(ctx, pod))
    for peer in data_loss.peers_to_copy_from(ctx.plan, pod, servers):
        if unshared:
            with suppress(SqlError):  # A server that does not answer cannot be copied from either.
                unshared -= set(_definitions(ctx, peer))
    return sorted(unshared)


def _definitions(ctx: NdbContext, pod: Pod) -> tuple[str, ...]:
    return sql_servers.on(ctx, pod, lambda port, login: port.local_definitions(login))


def _way_to_share(ctx: NdbContext, pod: Pod) -> str:
    if pod.ordinal == 0 and ctx.plan.spec.count(NodeType.SQL) == 1:
        return (
            "first raise spec.mysqlNode.nodeCount to 2: the new server copies them, and this change goes on"
        )
    return f"create them on {ctx.names.pod(NodeType.SQL, 0 if pod.ordinal else 1)} too"
