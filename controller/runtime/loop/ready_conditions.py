"""Recording a sync's outcome for deploy tools, in the form that Helm and Flux read through kstatus."""

from collections.abc import Mapping
from typing import Any

from controller.runtime.conditions import (
    KEEPS_GENERATION,
    READY,
    READY_CONDITIONS,
    RECONCILING,
    STALLED,
    SYNCED,
    find_condition,
    stored_status,
)
from controller.runtime.context import SyncContext
from controller.runtime.definition import Controller
from controller.runtime.readiness import PROGRESS_DEADLINE, Readiness, seconds_since, unready_for
from controller.runtime.results import Outcome, Retry, StageRun, Terminal
from controller.runtime.stopped_stages import stopped_in

_ROLLED_OUT = "The spec is rolled out"


def are_kept_by(controller: Controller[Any]) -> bool:
    return controller.synced_condition and controller.ready_conditions


def refusal(outcome: Outcome) -> StageRun | None:
    """The first stage that says that a person must act."""
    for run in outcome.runs:
        if isinstance(run.result, Terminal) or (isinstance(run.result, Retry) and run.result.stalled):
            return run
    return None


def record(controller: Controller[Any], ctx: SyncContext, outcome: Outcome, own: Readiness | None) -> None:
    """Sets the conditions, once `Synced` is set. `own` is what the controller's `readiness` hook returned."""
    if ctx.status.get(KEEPS_GENERATION):
        ctx.status["observedGeneration"] = ctx.object.generation
    authors = _authors_types(ctx)
    if authors - {READY}:
        # The author reports progress, and ours could contradict that.
        for type in set(READY_CONDITIONS) - authors:
            ctx.remove_condition(type)
        return
    state, reason, message = _readiness(controller, ctx, outcome, own)
    message, generation = message or reason, ctx.object.generation
    if READY not in authors:
        # Each generation starts the time anew, so that a fix is not stalled by how long the fault has lasted.
        is_new = (ctx.condition(READY) or {}).get("observedGeneration", generation) != generation
        ctx.set_condition(READY, state == "ready", reason, message, renew=is_new and state != "ready")
    for type in (RECONCILING, STALLED):
        holds = state == type.lower()
        ctx.set_condition(type, holds, reason if holds else f"Not{type}", message)


def _readiness(
    controller: Controller[Any], ctx: SyncContext, outcome: Outcome, own: Readiness | None
) -> Readiness:
    if run := refusal(outcome):
        return Readiness("stalled", *_told(Outcome([run])))
    if own and not (own.state == "ready" and outcome.failed):
        found = own
    elif not outcome.converged:
        found = Readiness("stalled" if _keeps_failing(ctx, outcome) else "reconciling", *_told(outcome))
    elif ctx.object.deleting:
        found = Readiness("reconciling", "Deleting", "The resource is being deleted")
    else:
        found = Readiness("ready", outcome.reason, outcome.message or _ROLLED_OUT)
    if found.state == "ready":
        for type, bad in controller.trouble.items():
            if (condition := ctx.condition(type)) and condition["status"] == str(bad):
                return Readiness("unready", condition.get("reason") or type, condition.get("message", ""))
    return found


def _told(outcome: Outcome) -> tuple[str, str]:
    return outcome.reason, next(str(stop) for stop in stopped_in(outcome) if stop.stage == outcome.stage)


def _keeps_failing(ctx: SyncContext, outcome: Outcome) -> bool:
    """Whether this generation's syncs have failed in the same way for too long to be a passing error."""
    since = (ctx.condition(SYNCED) or {}).get("lastTransitionTime")
    return outcome.failed and min(seconds_since(ctx, since), unready_for(ctx)) >= PROGRESS_DEADLINE


def _authors_types(ctx: SyncContext) -> set[str]:
    """Those of the three conditions that the controller or another program has set, now or in an earlier sync."""
    ours = _our_message(ctx.status) or _our_message(stored_status(ctx.object))
    found = ((type, ctx.condition(type)) for type in READY_CONDITIONS)
    return {type for type, condition in found if condition and (not ours or condition.get("message") != ours)}


def _our_message(status: Mapping[str, Any]) -> str:
    """The message that the runtime's conditions share, or "" if the status has none of them.

    They carry no mark of their own, since another operator's CRD would prune it. But `Reconciling` and `Stalled`
    are never both true, and a false one has a fixed reason.
    """
    pair = [find_condition(status, type) or {} for type in (RECONCILING, STALLED)]
    has_our_reason = any(condition.get("reason") == f"Not{condition.get('type')}" for condition in pair)
    first, second = (str(condition.get("message", "")) for condition in pair)
    return first if has_our_reason and first == second else ""
