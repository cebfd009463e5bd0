"""Calling a cluster's servers without letting a sick one tie up a worker.

A silent server costs seconds a call. After one such call it is only probed, beside the workers and less and
less often, until it answers again. Meanwhile calls fail at once, with the last error.
"""

from collections.abc import Callable
from typing import TypeVar

from controller.ndb.management import Management, ManagementProtocolError, ManagementUnreachable
from controller.ndb.observed import Pod
from controller.ndb.sql import Sql, SqlError, SqlLogin, SqlUnreachable
from controller.runtime import PortError, SyncContext
from informers import View

T = TypeVar("T")

_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0


class _Failure(View, frozen=True):
    pod_uid: str
    error: str
    pause: float
    probe_at: float


def management_server(ctx: SyncContext, pod: Pod, call: Callable[[Management], T]) -> T:
    port = ctx.port(Management)
    silences = (ManagementUnreachable, ManagementProtocolError)
    return _reach(ctx, pod, lambda: port.status(pod.address), lambda: call(port), silences)


def sql_server(ctx: SyncContext, pod: Pod, login: SqlLogin, call: Callable[[Sql], T]) -> T:
    port = ctx.port(Sql)

    def probe() -> None:
        try:
            port.root_hosts(login)
        except SqlError as error:
            if isinstance(error, SqlUnreachable):
                raise  # Any other error is an answer.

    return _reach(ctx, pod, probe, lambda: call(port), (SqlUnreachable,))


def _reach(
    ctx: SyncContext,
    pod: Pod,
    probe: Callable[[], object],
    call: Callable[[], T],
    silences: tuple[type[PortError], ...],
) -> T:
    memory = f"silence of {pod.name}"

    def note(error: str, pause: float) -> None:
        ctx.remember(memory, _Failure(pod.uid, error, pause, ctx.monotonic() + pause))
        ctx.wake_after(pause)

    failure = ctx.recall(memory, _Failure)
    if failure and failure.pod_uid == pod.uid:
        if (left := failure.probe_at - ctx.monotonic()) > 0:
            ctx.wake_after(left)
            raise silences[0](failure.error)
        job = ctx.job(f"probe {pod.name}", probe)
        if job.error:
            note(job.error, min(failure.pause * 2, _LONGEST_PAUSE))
        if job.error or not job.done:
            raise silences[0](job.error or failure.error)
    ctx.remember(memory, None)
    try:
        return call()
    except silences as error:
        # A server that answers probes and nothing else must not get the first pause for ever.
        note(str(error), min(failure.pause * 2, _LONGEST_PAUSE) if failure else _FIRST_PAUSE)
        raise
