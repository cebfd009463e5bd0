"""Checks that every wait names its cause, and that a watch or a timer can end it."""

from controller.kube.client import Request
from controller.runtime import Continue, Done, RequeueAfter, Retry
from controller.runtime.effects.jobs import in_job
from controller.runtime.logs import running_sync
from controller.runtime.loop.reconciler import SyncReport
from controller.testing.cluster import FakeCluster
from controller.testing.fault_injector import Act
from informers import AlreadyExists, ApiError, Conflict, NotFound


def enforce_waits(cluster: FakeCluster) -> None:
    """From now on, a wait that has no message, or that nothing may end, fails the test.

    A sync that ends in `Stop` or `Terminal` must set a timer if it got an answer that can change with no event:
    a refused request, a read of a kind that is not watched, or the reply to a port's query.
    """
    check = _WaitCheck(cluster)
    cluster.injector.interceptors.insert(0, check.note_act)  # first, since another may raise
    cluster.injector.on_error.append(check.note_error)
    cluster.after_sync.append(check.synced)


class _WaitCheck:
    def __init__(self, cluster: FakeCluster) -> None:
        self._watched = {
            controller.name: {controller.resource, *(watch.resource for watch in controller.watches)}
            for controller in cluster.controllers
        }
        # The last sync that got an unwatched answer, and that answer. A fake cluster runs one sync at a time.
        self._sync: tuple[str, str, int] | None = None
        self._answer = ""

    def note_act(self, act: Act) -> None:
        if (sync := running_sync.get()) is None:
            return
        if sync != self._sync:  # that one was killed
            self._sync = None
        if isinstance(act, Request):
            is_unwatched = act.verb in ("get", "list") and act.resource not in self._watched[sync[0]]
        else:
            is_unwatched = not act.is_effect and not in_job.get()  # the end of a job starts a sync
        if is_unwatched:
            self._sync, self._answer = sync, f"the reply to {act!r}"

    def note_error(self, request: Request, error: ApiError) -> None:
        # These three tell of an object's state, which a watch reports.
        if (sync := running_sync.get()) and not isinstance(error, NotFound | AlreadyExists | Conflict):
            self._sync, self._answer = sync, f"the refusal of {request!r}"

    def synced(self, report: SyncReport) -> None:
        outcome, where = report.outcome, f"{report.object.resource.kind} {report.object.key}"
        for run in outcome.runs:
            if not isinstance(run.result, Continue | Done) and not (run.result.reason and run.result.message):
                raise AssertionError(f"{where}: the stage {run.stage!r} does not say why: {run.result!r}")
        got_answer = self._sync and self._sync[:2] == (report.controller.name, report.object.key)
        self._sync = None
        has_timer = (report.output.wake_in is not None and not report.output.wake_is_fallback) or any(
            isinstance(run.result, RequeueAfter | Retry) for run in outcome.runs
        )
        if got_answer and not outcome.converged and not has_timer:
            raise AssertionError(
                f"{where}: the stage {outcome.stage!r} returned {outcome.result!r} with no timer, after "
                f"{self._answer}. No watch reports when that changes: return RequeueAfter, or call ctx.wake_after"
            )
