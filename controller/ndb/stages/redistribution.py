"""Spreading the tables over new node groups, one at a time, on a SQL server that takes no new clients."""

import msgspec
from msgspec.structs import replace

from controller.ndb.actions import sql_servers
from controller.ndb.actions.children import annotate, save_plan
from controller.ndb.actions.wanted_services import withdrawn_server
from controller.ndb.api.names import ADDING_NODES, NodeType
from controller.ndb.clients.sql.connection import identifier
from controller.ndb.clients.sql.port import NdbTable, Obstacle, Refusal, Sql, SqlLogin, SqlUnreachable
from controller.ndb.context import NdbContext
from controller.ndb.stages.services import keep_services
from controller.ndb.state.observed import Pod
from controller.runtime import Continue, RequeueAfter, Retry, StageResult, Stop
from informers import View

REDISTRIBUTING = "Redistributing"

_FAILED = "RedistributionFailed"
_PROGRESS = "redistribution"
# Time for proxies and load balancers to learn that the server has left the ready Service.
_WITHDRAWAL_SECONDS = 5
_RECONNECT_SECONDS = 15
# The pauses before each retry of the tables that failed. After the last retry they are left as they are.
_RETRY_SECONDS = (15, 60, 240)

_ADVICE = {
    Obstacle.OWN_PARTITIONS: "it names its own partitions, or their number: add partitions to it yourself",
    Obstacle.NOT_ONLINE: (
        "NDB cannot reorganize it online, as with any table that has MAX_ROWS ({error}): "
        "raise its MAX_ROWS, or copy it with ALTER TABLE {name} ALGORITHM=COPY, MAX_ROWS=0"
    ),
    Obstacle.OTHER: (
        "every try failed ({error}): remove the cause, then run "
        "ALTER TABLE {name} ALGORITHM=INPLACE, REORGANIZE PARTITION and OPTIMIZE TABLE {name}"
    ),
}


class _Progress(View, frozen=True, kw_only=True):
    """Progress through the list of tables. It is kept in memory: losing it only means listing the tables again."""

    #: The plan's generation. A newer one may remove the cause of a failure, so it resets the retries.
    generation: int
    nodes: int
    tables: tuple[NdbTable, ...]
    done: int = 0
    failed: tuple[NdbTable, ...] = ()
    retries: int = 0
    error: str = ""
    #: Times are on the monotonic clock.
    retry_at: float = 0
    withdrawn_at: float = 0
    last_server: str = ""


def redistribute_tables(ctx: NdbContext) -> StageResult:
    if not ctx.plan.redistributing:
        return Continue()
    while (progress := _progress(ctx)).done < len(progress.tables):
        if (left := progress.retry_at - ctx.monotonic()) > 0:
            _use_server(ctx, "")
            return Retry(_FAILED, progress.error, at_least=left)
        if not isinstance(result := _redistribute(ctx, progress), Continue):
            return result
    if stateful_set := ctx.nodes(NodeType.DATA).stateful_set:
        annotate(ctx, stateful_set.object, {ADDING_NODES: None})
    save_plan(ctx, ctx.plan.but(redistributing=False, redistributing_on=""))
    keep_services(ctx)
    ctx.remember(_PROGRESS, None)
    return Continue()


def _progress(ctx: NdbContext) -> _Progress:
    """The progress so far. Tables are listed only once, since one with fixed partitions would stay due for ever."""
    plan, progress = ctx.plan, ctx.recall(_PROGRESS, _Progress)
    if progress is None or (progress.generation, progress.nodes) != (plan.generation, plan.members):
        tables = sql_servers.on_any(ctx, lambda port, login: port.tables(login))
        due = tuple(table for table in tables if table.primaries < plan.members)
        progress = _Progress(generation=plan.generation, nodes=plan.members, tables=due)
    elif progress.done == len(progress.tables) and progress.failed:
        retry_at = ctx.monotonic() + _RETRY_SECONDS[progress.retries]
        progress = replace(
            progress,
            tables=progress.failed,
            done=0,
            failed=(),
            retries=progress.retries + 1,
            retry_at=retry_at,
        )
    ctx.remember(_PROGRESS, progress)
    return progress


def _redistribute(ctx: NdbContext, progress: _Progress) -> StageResult:
    """Redistributes the next table. Continues once the outcome is remembered."""
    table = progress.tables[progress.done]
    name = f"{identifier(table.schema)}.{identifier(table.name)}"
    where = f"table {progress.done + 1} of {len(progress.tables)}, {name}"
    server = _server(ctx, progress)
    if server.name != ctx.plan.redistributing_on or not progress.withdrawn_at:
        _use_server(ctx, server.name)
        progress = replace(progress, withdrawn_at=ctx.monotonic(), last_server=server.name)
        ctx.remember(_PROGRESS, progress)
    left = progress.withdrawn_at + _WITHDRAWAL_SECONDS - ctx.monotonic()
    if left > 0 and withdrawn_server(ctx.plan, ctx.nodes(NodeType.SQL)):
        return RequeueAfter(left, REDISTRIBUTING, f"{server.name} leaves the ready Service to spread {where}")
    port, login = ctx.port(Sql), sql_servers.login(ctx, server)
    job = ctx.job(f"redistribute {name} over {progress.nodes} nodes", lambda: _as_note(port, login, table))
    if not job.done:
        return Stop(REDISTRIBUTING, f"spreading {where}, over {progress.nodes} data nodes")
    if job.error:
        # The server was lost, which is not the table's fault.
        retry_at = ctx.monotonic() + _RECONNECT_SECONDS
        ctx.remember(_PROGRESS, replace(progress, error=f"{where}: {job.error}", retry_at=retry_at))
        return Continue()
    refusal = msgspec.json.decode(job.note, type=Refusal) if job.note else None
    if refusal and refusal.obstacle is Obstacle.OTHER and progress.retries < len(_RETRY_SECONDS):
        progress = replace(progress, failed=(*progress.failed, table), error=f"{where}: {refusal.error}")
    elif refusal:
        advice = _ADVICE[refusal.obstacle].format(name=name, error=refusal.error)
        ctx.event(
            "TableNotRedistributed", f"{name} stays on its old data nodes, since {advice}", warning=True
        )
    ctx.remember(_PROGRESS, replace(progress, done=progress.done + 1))
    return Continue()


def _as_note(port: Sql, login: SqlLogin, table: NdbTable) -> str:
    """Redistributes a table and returns any refusal as JSON, since a job can return only text."""
    refusal = port.redistribute(login, table)
    return msgspec.json.encode(refusal).decode() if refusal else ""


def _server(ctx: NdbContext, progress: _Progress) -> Pod:
    """The SQL server to use: the one in the plan, where a statement may still be running, or else the next in turn."""
    ready = ctx.nodes(NodeType.SQL).ready[::-1]
    if not ready:
        raise SqlUnreachable("no SQL server is ready")
    names = [pod.name for pod in ready]
    if ctx.plan.redistributing_on in names:
        return ready[names.index(ctx.plan.redistributing_on)]
    following = names.index(progress.last_server) + 1 if progress.last_server in names else 0
    return ready[following % len(ready)]


def _use_server(ctx: NdbContext, name: str) -> None:
    save_plan(ctx, ctx.plan.but(redistributing_on=name))
    keep_services(ctx)
