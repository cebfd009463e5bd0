"""Running SQL as the operator, on whichever ready servers will have it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from controller.ndb import reaching
from controller.ndb.context import NdbContext
from controller.ndb.names import NodeType
from controller.ndb.observed import Pod
from controller.ndb.passwords import OPERATOR
from controller.ndb.sql import Sql, SqlDenied, SqlError, SqlLogin, SqlUnreachable

T = TypeVar("T")

Action = Callable[[Sql, SqlLogin], T]


def on_any(ctx: NdbContext, action: Action[T]) -> T:
    return _first_to_succeed(partial(_on, ctx, pod, action) for pod in ctx.nodes(NodeType.SQL).ready)


def on_each(ctx: NdbContext, action: Action[None]) -> None:
    for pod in ctx.nodes(NodeType.SQL).ready:
        _on(ctx, pod, action)


def _first_to_succeed(attempts: Iterable[Callable[[], T]]) -> T:
    failure: SqlError = SqlUnreachable("no SQL server is ready")
    for attempt in attempts:
        try:
            return attempt()
        except (SqlUnreachable, SqlDenied) as error:
            failure = error
    raise failure


def _on(ctx: NdbContext, pod: Pod, action: Action[T]) -> T:
    credentials = login(ctx, pod)
    try:
        return reaching.sql_server(ctx, pod, credentials, lambda port: action(port, credentials))
    except SqlDenied as error:
        if NodeType.SQL not in ctx.plan.inherited:
            raise
        namespace = ctx.settings.operator_namespace
        raise SqlDenied(
            f"{error}; the Go operator's account accepts only the host name ndb-operator-pod.ndb-operator-svc "
            f"in that operator's namespace{f', and this one runs in {namespace}' if namespace else ''}"
        ) from None


def login(ctx: NdbContext, pod: Pod) -> SqlLogin:
    return SqlLogin(pod.address, ctx.copies[OPERATOR])
