"""Running a list of stages, and turning whatever one raises into a result."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from controller.runtime import tracing
from controller.runtime.context import SyncContext
from controller.runtime.errors import DeadlineExceeded, NameTaken, NotLeading
from controller.runtime.logs import running_stage
from controller.runtime.ports import PortError
from controller.runtime.results import CONFLICT, Continue, Done, Retry, StageResult, StageRun, Terminal
from informers import AlreadyExists, ApiError, BadRequest, Conflict, Invalid, MalformedObject

C = TypeVar("C", bound=SyncContext)

# A function that takes the context and returns a result.
Stage = Callable[[C], StageResult]

INTERNAL_ERROR = "InternalError"


class independent(Generic[C]):
    """Marks a stage, in a controller's list, whose waiting or failing does not hold up the later ones."""

    def __init__(self, stage: Stage[C]) -> None:
        self._stage = stage
        self.__name__ = stage_name(stage)

    def __call__(self, ctx: C) -> StageResult:
        return self._stage(ctx)


def stage_name(stage: Stage[Any]) -> str:
    """A stage's name in status, logs and metrics: `scale_down` becomes "scale down"."""
    return str(getattr(stage, "__name__", type(stage).__name__)).strip("_").replace("_", " ")


def run_stages(stages: Sequence[Stage[C]], ctx: C, check_deadline: Callable[[], object]) -> list[StageRun]:
    runs = []
    for stage in stages:
        run = attempt(stage_name(stage), stage, ctx, check_deadline)
        runs.append(run)
        goes_on = isinstance(run.result, Continue) or isinstance(stage, independent)
        if not goes_on or isinstance(run.result, Done):
            break
    return runs


def attempt(name: str, stage: Stage[C], ctx: C, check_deadline: Callable[[], object]) -> StageRun:
    began, bug = time.perf_counter(), None
    token = running_stage.set(name)
    with tracing.span(name):
        try:
            check_deadline()
            result = stage(ctx)
            if not isinstance(result, StageResult):
                raise TypeError(f"the stage returned {result!r}, not a result such as Continue()")
        except Exception as error:  # the boundary between a controller's code and the worker
            result = result_of(error)
            bug = error if result.reason == INTERNAL_ERROR else None
        finally:
            running_stage.reset(token)
        if isinstance(result, Retry | Terminal):
            tracing.mark_failed(result.reason)
    return StageRun(name, result, time.perf_counter() - began, bug)


def result_of(error: Exception) -> Retry | Terminal:
    """The result that the runtime gives for an error. Use it for errors that `ctx.concurrently` returns."""
    if isinstance(error, Conflict | AlreadyExists):
        return Retry(CONFLICT, str(error))
    if isinstance(error, NameTaken):
        return Retry("ResourceExists", str(error))
    if isinstance(error, ApiError | PortError):
        # A condition's reason must begin with a letter, and a private class means nothing to users.
        reason = next(kind.__name__ for kind in type(error).__mro__ if not kind.__name__.startswith("_"))
        # Not `Forbidden`: a quota frees up, and new rights or a new service account take a moment to arrive.
        stalled = error.stalled if isinstance(error, PortError) else isinstance(error, Invalid | BadRequest)
        return Retry(reason, str(error), at_least=error.retry_after or 0.0, stalled=stalled)
    if isinstance(error, DeadlineExceeded | NotLeading):
        return Retry(type(error).__name__, str(error))
    if isinstance(error, MalformedObject):
        return Terminal("MalformedObject", str(error))
    return Retry(INTERNAL_ERROR, f"{type(error).__name__}: {error}")
