"""Keeping a SQL server that has no volume for as long as it holds tables outside NDB."""

from collections.abc import Iterable

from controller.ndb import consent, data_loss
from controller.ndb.context import NdbContext
from controller.ndb.names import NodeType
from controller.ndb.observed import Pod
from controller.ndb.sql import SqlError
from controller.ndb.stages import sql_servers, waiting
from controller.ndb.stages.children import save_plan
from controller.runtime import Continue, StageResult, Terminal


def allow_removal(ctx: NdbContext, pods: Iterable[Pod]) -> StageResult:
    """Passes if these pods may be restarted or scaled away."""
    asked = (pod for pod in pods if data_loss.may_hold_own_tables(ctx.plan, pod, ctx.requests))
    obstacle = next(filter(None, (_obstacle(ctx, pod) for pod in asked)), "")
    if not obstacle:
        return Continue()
    if consent.covers(ctx.plan, ctx.requests, consent.DATA_LOSS):
        save_plan(ctx, consent.used_on(ctx.plan, NodeType.SQL))
        return Continue()
    command = consent.command(ctx.names, ctx.plan, consent.DATA_LOSS)
    return Terminal("ConsentNeeded", f"{obstacle}. To give them up, run: {command}")


def _obstacle(ctx: NdbContext, pod: Pod) -> str:
    try:
        tables = sql_servers.on(ctx, pod, lambda port, login: port.local_tables(login))
    except SqlError as error:
        return f"{pod.name} has no volume, and cannot be asked whether it holds tables outside NDB ({error})"
    if not tables:
        return ""
    return (
        f"{pod.name} has no volume, and would lose its tables outside NDB: {waiting.listed(tables)}. "
        "To keep them, run ALTER TABLE ... ENGINE=NDB for each on that server"
    )
