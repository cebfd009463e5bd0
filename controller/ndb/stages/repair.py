"""The stage that restarts a node which hangs or has lost contact."""

from controller.ndb import circuit_breaker
from controller.ndb.actions import deleting
from controller.ndb.actions.children import save_plan
from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import Management, ManagementError
from controller.ndb.clients.sql.port import SqlError, SqlLogin, SqlUnreachable
from controller.ndb.context import NdbContext
from controller.ndb.decide import repairs
from controller.ndb.decide.repairs import Fault
from controller.ndb.passwords import OPERATOR
from controller.ndb.state.observed import Pod
from controller.runtime import Continue, StageResult, Stop

# Also how long this process must itself have seen a fault, since the plan's note may be about an earlier one.
_RECHECK_SECONDS = 10


def repair_nodes(ctx: NdbContext) -> StageResult:
    """Restarts a faulty node once its repair is due. Until then the fault only shows in the Healthy condition."""
    found = ctx.faults()
    if (plan := repairs.with_suspects(ctx.plan, found, ctx.now())) != ctx.plan:
        save_plan(ctx, plan)
    if found:
        ctx.wake_after(_RECHECK_SECONDS)
    for fault in found:
        if _is_due(ctx, fault):
            return _repair(ctx, fault)
    return Continue()


def _is_due(ctx: NdbContext, fault: Fault) -> bool:
    watched = ctx.elapsed(f"fault of {fault.pod.uid} since {ctx.plan.suspects[fault.pod.uid]}")
    if fault.obstacle or watched < _RECHECK_SECONDS:
        return False
    if ctx.now() < repairs.due_at(ctx.plan, fault, ctx.observed, ctx.now()):
        return False
    if fault.needs_network_check and not any(_answers(ctx, pod) for pod in ctx.nodes(NodeType.SQL).pods):
        return False
    return fault.pod.name not in ctx.reports.errors or _is_still_silent(ctx, fault.pod)


def _is_still_silent(ctx: NdbContext, server: Pod) -> bool:
    """Asks the server again, past the circuit breaker, whose last error may be half a minute old."""
    try:
        ctx.port(Management).status(server.address)
    except ManagementError:
        return True
    return False


def _answers(ctx: NdbContext, server: Pod) -> bool:
    """Whether a SQL server can be reached. Even an unready one, or a refused login, shows that the network works."""
    if not server.running:
        return False
    login = SqlLogin(server.address, ctx.password_copies[OPERATOR])
    try:
        circuit_breaker.sql_server(ctx, server, login, lambda port: port.root_hosts(login))
    except SqlError as error:
        return not isinstance(error, SqlUnreachable)
    return True


def _repair(ctx: NdbContext, fault: Fault) -> StageResult:
    pod = fault.pod
    if deleting.has_unseen_failure(ctx, pod.node_type):
        return deleting.await_cache(pod.node_type)
    save_plan(ctx, repairs.with_repair(ctx.plan, pod, ctx.now()))
    deleting.remove_hung(ctx, pod)
    ctx.event("Repairing", f"Restarting {pod.name}: {fault.message}", action="Restart", warning=True)
    return Stop("Repairing", f"restarting {pod.name}: {fault.message}")
