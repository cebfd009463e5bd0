"""Running SQL with the operator's account, on one ready server or on all of them."""

from collections.abc import Callable
from typing import TypeVar

from controller.ndb import circuit_breaker
from controller.ndb.api.names import NodeType
from controller.ndb.clients.sql.port import OPERATOR_USER, Sql, SqlDenied, SqlError, SqlLogin, SqlUnreachable
from controller.ndb.context import NdbContext
from controller.ndb.passwords import OPERATOR
from controller.ndb.state.observed import Pod

T = TypeVar("T")

Action = Callable[[Sql, SqlLogin], T]


def on_any(ctx: NdbContext, action: Action[T]) -> T:
    failure: SqlError = SqlUnreachable("no SQL server is ready")
    for pod in ctx.nodes(NodeType.SQL).ready:
        try:
            return on(ctx, pod, action)
        except (SqlUnreachable, SqlDenied) as error:
            failure = error
    raise failure


def on_each(ctx: NdbContext, action: Action[None]) -> None:
    for pod in ctx.nodes(NodeType.SQL).ready:
        on(ctx, pod, action)


def on(ctx: NdbContext, pod: Pod, action: Action[T], user: str = OPERATOR_USER) -> T:
    account = login(ctx, pod, user)
    try:
        return circuit_breaker.sql_server(ctx, pod, account, lambda port: action(port, account))
    except SqlDenied as error:
        raise SqlDenied(f"{error}; {_remedy(ctx)}") from None


def login(ctx: NdbContext, pod: Pod, user: str = OPERATOR_USER) -> SqlLogin:
    return SqlLogin(pod.address, ctx.password_copies[OPERATOR], user)


def _remedy(ctx: NdbContext) -> str:
    """Advice for a refused login. It follows the server's own error, which names the host that the server saw."""
    remedy = (
        f"as root on a SQL server, give '{OPERATOR_USER}'@'%' all rights and the password in "
        f"Secret {ctx.names.operator_secret}"
    )
    if NodeType.SQL not in ctx.plan.inherited:
        return remedy
    namespace = ctx.settings.operator_namespace
    return (
        "the Go operator's account accepts only the host name ndb-operator-pod.ndb-operator-svc in that "
        f"operator's namespace{f' (this one runs in {namespace})' if namespace else ''}, and reverse DNS "
        f"gave the server the host in this error instead; {remedy}, as docs/migrating-ndbcluster.md shows"
    )
