"""One sync of one object: add the finalizer, run the stages, write the status."""

# Otherwise the annotations of inner functions are evaluated at every sync.
from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic

from controller.runtime.context import SyncContext
from controller.runtime.definition import Controller
from controller.runtime.effects.dependencies import SyncDependencies
from controller.runtime.loop import outcome_status, ready_conditions
from controller.runtime.readiness import Readiness
from controller.runtime.results import Continue, Outcome, RequeueAfter, Retry, StageResult, StageRun, Terminal
from controller.runtime.stages import C, Stage, attempt, run_stages
from informers import NotFound, Object

# A status write after a conflict would probably conflict too, so skip it until this many occur in a row.
_MAX_UNREPORTED_CONFLICTS = 5
# A wait with no timer is checked again this often if its sync asked a server, whose answer may change with no event.
_RECHECK_SECONDS = 300.0
REMOVE_FINALIZER = "remove finalizer"
_REPORT = "report"
_NO_STATUS = "kubestage/no status"
_NOTHING_YET = Outcome(())


def stages_for(controller: Controller[C], obj: Object) -> Sequence[Stage[C]]:
    """The stages to run. Empty for a terminating object that lacks our finalizer, so nothing is recreated for it."""
    if not obj.deleting:
        return controller.stages
    return controller.cleanup if controller.finalizer in ("", *obj.finalizers) else ()


def has_work(controller: Controller[Any], obj: Object) -> bool:
    return bool(stages_for(controller, obj)) or controller.finalizer in obj.finalizers


def sync(controller: Controller[C], ctx: C, dependencies: SyncDependencies, failures: int) -> Outcome:
    """Runs one sync. `failures` is how many syncs of this object have just failed in a row."""

    def after(outcome: Outcome, name: str, step: Callable[[], None]) -> Outcome:
        """Runs one of the runtime's own steps, and adds it to the outcome only if it fails."""
        run = attempt(name, partial(_as_stage, step), ctx, dependencies.gateway.allow_one_more_request)
        return outcome if isinstance(run.result, Continue) else Outcome([*outcome.runs, run])

    def after_status(outcome: Outcome) -> Outcome:
        return after(outcome, "write status", partial(status.write, outcome))

    status = _Status(controller, ctx)
    finalizer, deleting, outcome = controller.finalizer, ctx.object.deleting, _NOTHING_YET
    if finalizer and not deleting:
        outcome = after(outcome, "add finalizer", partial(_set_finalizer, ctx, finalizer, present=True))
    if outcome.converged:
        outcome = _run(stages_for(controller, ctx.object), ctx, dependencies)
    if outcome.lost_a_race and failures < _MAX_UNREPORTED_CONFLICTS:
        return outcome
    if controller.report or controller.readiness:
        outcome = after(outcome, _REPORT, partial(status.report, outcome))
    if dependencies.state.memory:
        stages_run = {_REPORT, *(run.stage for run in outcome.runs)}
        dependencies.memory.forget_ended_events(stages_run, converged=outcome.converged)
    removing_finalizer = bool(finalizer) and deleting and outcome.converged
    # If removing the finalizer failed last time, writing "all passed" before each retry would flap the status.
    status_waits = removing_finalizer and outcome_status.stopped_at(ctx, REMOVE_FINALIZER)
    if not status_waits:
        outcome = after_status(outcome)
    if outcome.converged:
        dependencies.forget_unused()
        if removing_finalizer:
            outcome = after(outcome, REMOVE_FINALIZER, partial(_set_finalizer, ctx, finalizer, present=False))
            if (status_waits or outcome.failed) and not outcome.lost_a_race:
                outcome = after_status(outcome)
    _set_fallback_timer(outcome, dependencies)
    return outcome


def _set_fallback_timer(outcome: Outcome, dependencies: SyncDependencies) -> None:
    output = dependencies.output
    if outcome.converged or output.wake_in is not None or not dependencies.gateway.asked_a_server:
        return
    if not any(isinstance(run.result, RequeueAfter | Retry) for run in outcome.runs):
        output.wake_in, output.wake_is_fallback = _RECHECK_SECONDS, True


def _run(stages: Sequence[Stage[C]], ctx: C, dependencies: SyncDependencies) -> Outcome:
    """Runs the stages. Even if all pass, the sync fails for a child that `ctx.ensure` left with old content."""
    outcome = Outcome(run_stages(stages, ctx, dependencies.gateway.check_deadline))
    if not (outcome.converged and dependencies.output.outdated_children):
        return outcome
    (resource, key), field = next(iter(dependencies.output.outdated_children.items()))
    remedy = "use ctx.apply to update it, or pass keep_existing=True to ctx.ensure"
    result = Terminal(
        "ChildOutdated", f"{resource.kind} {key} differs from its manifest in {field}: {remedy}"
    )
    return Outcome([*outcome.runs, StageRun("compare children", result)])


def _as_stage(step: Callable[[], None], ctx: SyncContext) -> StageResult:
    step()
    return Continue()


class _Status(Generic[C]):
    """Fills in and writes one sync's status. These are two steps, so that a failure of the first is written too."""

    def __init__(self, controller: Controller[C], ctx: C) -> None:
        self._controller = controller
        self._ctx = ctx
        self._keeps_ready = ready_conditions.are_kept_by(controller)
        self._readiness: Readiness | None = None

    def report(self, outcome: Outcome) -> None:
        controller, ctx = self._controller, self._ctx
        if controller.report:
            controller.report(ctx, outcome)
        is_decided = ctx.object.deleting or ready_conditions.refusal(outcome)
        if controller.readiness and self._keeps_ready and not is_decided:
            self._readiness = controller.readiness(ctx, outcome)

    def write(self, outcome: Outcome) -> None:
        controller, ctx = self._controller, self._ctx
        has_own_status = not controller.synced_condition or bool(ctx.status)
        if not has_own_status and ctx.recall(_NO_STATUS, bool):
            return
        if controller.synced_condition:
            outcome_status.record(ctx, outcome)
        if self._keeps_ready:
            ready_conditions.record(controller, ctx, outcome, self._readiness)
        try:
            ctx.save_status()
        except NotFound:
            if not ctx.refresh():
                return
            # The object is there, so its kind has no status. That is a fault only if the controller wants one.
            if has_own_status:
                raise
            ctx.remember(_NO_STATUS, True)


def _set_finalizer(ctx: SyncContext, finalizer: str, *, present: bool) -> None:
    finalizers = ctx.object.finalizers
    if (finalizer in finalizers) != present:
        wanted = (
            [*finalizers, finalizer] if present else [other for other in finalizers if other != finalizer]
        )
        # The patch replaces the whole list. Its version precondition protects other controllers' finalizers.
        ctx.patch(ctx.object, {"metadata": {"finalizers": wanted}})
