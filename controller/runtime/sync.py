"""One sync of one object: its stages, and then, always, its status."""

# Otherwise the annotations of inner functions are evaluated at every sync.
from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from controller.runtime import checklist
from controller.runtime.context import SyncContext
from controller.runtime.definition import Controller
from controller.runtime.results import Continue, Outcome, StageResult, StageRun
from controller.runtime.stages import C, Stage, attempt, run_stages
from controller.runtime.wiring import Wiring
from informers import NotFound, Object

# A lost race is not worth a status write, which would probably lose too. This many in a row are.
_QUIET_CONFLICTS = 5
REMOVE_FINALIZER = "remove finalizer"


def stages_for(controller: Controller[C], obj: Object) -> Sequence[Stage[C]]:
    """Empty for an object that is being deleted and does not wait for us: nothing must be made again for it."""
    if not obj.deleting:
        return controller.stages
    return controller.cleanup if controller.finalizer in ("", *obj.finalizers) else ()


def has_work(controller: Controller[Any], obj: Object) -> bool:
    return bool(stages_for(controller, obj)) or controller.finalizer in obj.finalizers


def sync(controller: Controller[C], ctx: C, wiring: Wiring, failures: int) -> Outcome:
    """`failures` counts the syncs of this object that failed just before."""

    def chore(name: str, stage: Stage[C]) -> list[StageRun]:
        """The runtime's own steps show in the outcome only when they fail."""
        run = attempt(name, stage, ctx, wiring.channel.allow_one_more_request)
        return [] if isinstance(run.result, Continue) else [run]

    deleting = ctx.object.deleting
    runs: list[StageRun] = []
    if controller.finalizer and not deleting:
        runs += chore("add finalizer", lambda ctx: _set_finalizer(ctx, controller.finalizer, present=True))
    if not runs:
        runs += run_stages(stages_for(controller, ctx.object), ctx, wiring.channel.check_deadline)
    staged = Outcome(runs)
    if staged.lost_a_race and failures < _QUIET_CONFLICTS:
        return staged

    def outcome() -> Outcome:
        return staged if len(runs) == len(staged.runs) else Outcome(runs)

    def write_status() -> list[StageRun]:
        return chore("write status", lambda ctx: _write_status(controller, ctx, outcome()))

    if report := controller.report:
        runs += chore("report", lambda ctx: _report(report, ctx, staged))
    releasing = bool(controller.finalizer) and deleting and outcome().converged
    # Once a release has been refused, saying "all passed" before each new try would make the status flap.
    status_waits = releasing and checklist.stopped_at(ctx, REMOVE_FINALIZER)
    if not status_waits:
        runs += write_status()
    if outcome().converged:
        wiring.forget_unused()
        if releasing:
            runs += chore(
                REMOVE_FINALIZER, lambda ctx: _set_finalizer(ctx, controller.finalizer, present=False)
            )
            if (status_waits or outcome().failed) and not outcome().lost_a_race:
                runs += write_status()
    return outcome()


def _report(report: Callable[[C, Outcome], None], ctx: C, outcome: Outcome) -> StageResult:
    report(ctx, outcome)
    return Continue()


def _write_status(controller: Controller[C], ctx: C, outcome: Outcome) -> StageResult:
    if controller.synced_condition:
        checklist.record(ctx, outcome)
    try:
        ctx.save_status()
    except NotFound:
        if ctx.refresh():
            raise  # the object is there, so its CRD has no status subresource
    return Continue()


def _set_finalizer(ctx: SyncContext, finalizer: str, *, present: bool) -> StageResult:
    finalizers = ctx.object.finalizers
    if (finalizer in finalizers) != present:
        wanted = (
            [*finalizers, finalizer] if present else [other for other in finalizers if other != finalizer]
        )
        # The patch replaces the whole list, so its guard is what keeps other controllers' entries safe.
        ctx.patch(ctx.object, {"metadata": {"finalizers": wanted}})
    return Continue()
