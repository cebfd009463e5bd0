"""A circuit breaker for calls to a cluster's servers, so that an unresponsive one does not tie up a worker.

A call to a silent server takes seconds. After one such call, further calls fail at once with the last error.
A background job probes the server, with growing pauses, until it answers again.
"""

from collections.abc import Callable
from typing import TypeVar

from controller.ndb.clients.mgm.port import (
    Management,
    ManagementProtocolError,
    ManagementSilent,
    ManagementUnreachable,
)
from controller.ndb.clients.sql.port import Sql, SqlError, SqlLogin, SqlUnreachable
from controller.ndb.state.observed import Pod
from controller.runtime import PortError, SyncContext
from informers import View
from workqueue import Backoff

T = TypeVar("T")

_PAUSES = Backoff(base=1.0, cap=30.0, jitter=0)


class _Failure(View, frozen=True):
    pod_uid: str
    error: str
    probe_at: float
    #: Whether the server accepted the connection and then said nothing.
    hangs: bool = False
    #: How many failures in a row came before this one.
    earlier: int = 0


def management_server(ctx: SyncContext, pod: Pod, call: Callable[[Management], T]) -> T:
    port = ctx.port(Management)
    failure_types = (ManagementUnreachable, ManagementProtocolError)
    return _guarded_call(
        ctx, pod, lambda: port.status(pod.address), lambda: call(port), failure_types, ManagementSilent
    )


def sql_server(ctx: SyncContext, pod: Pod, login: SqlLogin, call: Callable[[Sql], T]) -> T:
    port = ctx.port(Sql)

    def probe() -> None:
        try:
            port.root_hosts(login)
        except SqlError as error:
            if isinstance(error, SqlUnreachable):
                raise  # Any other error is an answer.

    return _guarded_call(ctx, pod, probe, lambda: call(port), (SqlUnreachable,), SqlUnreachable)


def _guarded_call(
    ctx: SyncContext,
    pod: Pod,
    probe: Callable[[], object],
    call: Callable[[], T],
    failure_types: tuple[type[PortError], ...],
    hang: type[PortError],
) -> T:
    memory_key = f"silence of {pod.name}"

    def note(error: str, last: _Failure | None, *, hangs: bool) -> _Failure:
        earlier = last.earlier + 1 if last else 0
        pause = _PAUSES.delay(earlier)
        failure = _Failure(pod.uid, error, ctx.monotonic() + pause, hangs, earlier)
        ctx.remember(memory_key, failure)
        ctx.wake_after(pause)
        return failure

    def error_of(failure: _Failure) -> PortError:
        return (hang if failure.hangs else failure_types[0])(failure.error)

    def probe_for_a_hang() -> str:
        """Returns a hang as the job's note, since a job's error does not keep its exception class."""
        try:
            probe()
        except hang as error:
            return str(error) or "no reply"
        return ""

    failure = ctx.recall(memory_key, _Failure)
    if failure and failure.pod_uid == pod.uid:
        if (left := failure.probe_at - ctx.monotonic()) > 0:
            ctx.wake_after(left)
            raise error_of(failure)
        job = ctx.job(f"probe {pod.name}", probe_for_a_hang)
        if problem := job.error or job.note:
            raise error_of(note(problem, failure, hangs=bool(job.note)))
        if not job.done:
            raise error_of(failure)
    ctx.remember(memory_key, None)
    try:
        return call()
    except failure_types as error:
        # Keep doubling the pause for a server that answers the probes but fails the real calls.
        note(str(error), failure, hangs=isinstance(error, hang))
        raise
