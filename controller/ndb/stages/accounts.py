"""Noticing that the data nodes have started empty, and bringing back the accounts that were lost with the data.

An account with all rights is stored in NDB, and each server drops it once it finds that NDB no longer has it.
So the operator has a second account, which every server keeps for itself, and a marker: a locked account
that is stored in NDB only so that its loss shows.
"""

from controller.ndb.actions import sql_servers, waiting
from controller.ndb.actions.children import save_plan
from controller.ndb.api.names import ACKNOWLEDGE_EMPTY_START, NodeType
from controller.ndb.clients.sql.port import (
    LOCAL_USER,
    OPERATOR_USER,
    Accounts,
    SqlDenied,
    SqlFailed,
    SqlUnreachable,
)
from controller.ndb.context import NdbContext
from controller.ndb.decide import health
from controller.ndb.plan.stored import digest
from controller.ndb.stages import credentials
from controller.ndb.state.observed import Pod
from controller.runtime import Continue, Retry, StageResult
from informers import View

_LAST_CHECK = "last check of the accounts"
# An empty start changes the pods, which triggers a check. These intervals catch the rest, such as a dropped account.
_CHECK_SECONDS = 600
_RETRY_SECONDS = 30
# A server that runs is ready within seconds, unless it is broken.
_JOIN_SECONDS = 30


class _Check(View, frozen=True):
    pods: str
    #: On the monotonic clock.
    valid_until: float


class _Answer(View, frozen=True):
    #: The account that the server let in.
    user: str
    accounts: Accounts


def check_accounts(ctx: NdbContext) -> StageResult:
    """Detects an empty start and restores lost accounts. Servers that cannot answer yet do not block the sync."""
    acknowledged = ctx.object.annotations.get(ACKNOWLEDGE_EMPTY_START)
    if acknowledged and acknowledged == ctx.plan.started_empty_at:
        save_plan(ctx, ctx.plan.but(started_empty_at=""))
    data_nodes, servers = ctx.nodes(NodeType.DATA).ready, ctx.nodes(NodeType.SQL).ready
    if not data_nodes or not servers:
        return Continue()
    # An empty start restarts every data node, so watching one of them is enough.
    pods = digest([data_nodes[0].uid, data_nodes[0].resource_version, [pod.uid for pod in servers]])
    last = ctx.recall(_LAST_CHECK, _Check)
    if last and last.pods == pods and ctx.monotonic() < last.valid_until:
        return Continue()
    answers, refusal = _ask_each(ctx, servers)
    is_joining = _a_server_is_joining(ctx)
    if answers:
        _detect_empty_start(ctx, answers)
        if not is_joining:
            _repair(ctx, answers)
    # An account that was just made again on one server reaches the others through NDB.
    if refusal and all(answer.user == OPERATOR_USER for answer in answers.values()):
        return Retry("SqlLoginRefused", refusal, at_least=_RETRY_SECONDS)
    if is_joining or len(answers) < len(servers):
        ctx.wake_after(waiting.poll(ctx, "", f"the accounts of {pods}").seconds)
    else:
        seconds = _CHECK_SECONDS if ctx.plan.marked else _RETRY_SECONDS
        ctx.remember(_LAST_CHECK, _Check(pods, ctx.monotonic() + seconds))
    return Continue()


def _ask_each(ctx: NdbContext, servers: list[Pod]) -> tuple[dict[str, _Answer], str]:
    """The answers, by pod, of the servers that are in step with NDB, and the error of any failed login."""
    answers, refusal = {}, ""
    for pod in servers:
        try:
            answer = _ask(ctx, pod)
        except SqlUnreachable:
            continue
        except (SqlDenied, SqlFailed) as error:
            refusal = refusal or str(error)
        else:
            if answer.accounts.are_current:
                answers[pod.name] = answer
    return answers, refusal


def _ask(ctx: NdbContext, pod: Pod) -> _Answer:
    def ask_as(user: str) -> _Answer:
        return _Answer(user, sql_servers.on(ctx, pod, lambda port, login: port.accounts(login), user))

    try:
        return ask_as(OPERATOR_USER)
    # A statement fails where an earlier repair was cut off between making the account and granting its rights.
    except (SqlDenied, SqlFailed) as error:
        try:
            return ask_as(LOCAL_USER)
        except SqlDenied:
            raise error from None


def _a_server_is_joining(ctx: NdbContext) -> bool:
    """A server can miss a change of a stored account while it joins. NDB then blocks all such changes for 2 min."""
    joining = [
        pod.uid for pod in ctx.nodes(NodeType.SQL).pods if pod.running and not (pod.ready or pod.deleting)
    ]
    return bool(joining) and ctx.elapsed("SQL servers joining", digest(joining)) < _JOIN_SECONDS


def _detect_empty_start(ctx: NdbContext, answers: dict[str, _Answer]) -> None:
    if ctx.plan.marked and not any(answer.accounts.has_marker for answer in answers.values()):
        # Stored before the marker is made again, which removes the evidence.
        found = ctx.plan.but(marked=False, started_empty_at=f"{ctx.now():%Y-%m-%dT%H:%M:%SZ}")
        save_plan(ctx, found.but(empty_starts=found.empty_starts + 1))
        message = health.empty_start_message(ctx.names, ctx.plan)
        ctx.event(health.STARTED_EMPTY, message, action="None", warning=True)


def _repair(ctx: NdbContext, answers: dict[str, _Answer]) -> None:
    pods = [pod for pod in ctx.nodes(NodeType.SQL).ready if pod.name in answers]
    complete = [_complete_own_accounts(ctx, pod, answers[pod.name]) for pod in pods]
    if any(complete) and not ctx.plan.marked:
        save_plan(ctx, ctx.plan.but(marked=True))
    hosts = set.intersection(*(set(answer.accounts.root_hosts) for answer in answers.values()))
    credentials.restore_root(ctx, pods, hosts)


def _complete_own_accounts(ctx: NdbContext, pod: Pod, answer: _Answer) -> bool:
    """Creates the operator's two accounts and the marker where missing. Returns whether the server has all three."""
    if answer.user == OPERATOR_USER and answer.accounts.has_marker and answer.accounts.has_local_user:
        return True
    try:
        sql_servers.on(ctx, pod, lambda port, login: port.ensure_own_accounts(login), answer.user)
    except SqlFailed as error:
        if answer.user != OPERATOR_USER:
            raise
        # A read-only server refuses this for ever, and works all the same.
        message = f"The accounts that detect and repair an empty start were not made: {error}"
        ctx.event("AccountsNotMade", message, action="None", warning=True)
        return False
    return True
