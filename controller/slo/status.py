"""The status and events, in upstream's words where it has any."""

from collections.abc import Mapping
from datetime import UTC, datetime

from controller.runtime import Outcome
from controller.runtime.conditions import timestamp
from controller.slo.context import SloContext
from controller.slo.datadog import Slo
from controller.slo.duplicates import DUPLICATE, reason_to_keep, report_of
from controller.slo.schedule import until_next_sync

INVALID_SPEC = "InvalidSpec"
TYPE_CHANGED = "TypeChanged"

_ERROR = "Error"
_INVALID = "error validating SLO"


def report(ctx: SloContext, outcome: Outcome) -> None:
    """Worked out afresh in every sync, so that undoing a bad edit recovers at once."""
    ctx.status["observedGeneration"] = ctx.object.generation
    if outcome.failed and not outcome.lost_a_race:
        verb = _failed_verb(ctx, outcome)
        ctx.status["syncStatus"] = f"error {verb} SLO"
        ctx.set_condition(_ERROR, True, f"{verb.title()}SLO", outcome.message)
    elif outcome.converged and not ctx.object.deleting:
        _report_success(ctx)
    elif ctx.known.sync_status == _INVALID:
        del ctx.status["syncStatus"]
        ctx.set_condition(_ERROR, False, "NoError")


def record_identity(ctx: SloContext, slo: Slo) -> None:
    created = datetime.fromtimestamp(slo.created_at, UTC) if slo.created_at else ctx.now()
    ctx.status.update(id=slo.id, creator=slo.made_by, created=timestamp(created))
    ctx.status.pop("currentHash", None)
    record_sync_time(ctx)


def record_created(ctx: SloContext, slo: Slo) -> None:
    record_identity(ctx, slo)
    ctx.set_condition("Created", True, "CreatingSLO", "DatadogSLO Created", renew=True)


def record_sync_time(ctx: SloContext) -> None:
    ctx.status["lastForceSyncTime"] = timestamp(ctx.now())


def record_duplicates(ctx: SloContext, kept: Mapping[str, str]) -> None:
    if not kept:
        ctx.remove_condition(DUPLICATE)
        return
    message = report_of(kept)
    if message != reported_duplicates(ctx):
        ctx.event("DuplicateKept", message, action="Sweep", warning=True)
    ctx.set_condition(DUPLICATE, True, "DuplicateKept", message)


def reported_duplicates(ctx: SloContext) -> str:
    return str((ctx.condition(DUPLICATE) or {}).get("message", ""))


def announce(ctx: SloContext, verb: str) -> None:
    ctx.event(f"{verb} DatadogSLO", ctx.object.key, action=verb)


def announce_created(ctx: SloContext, slo: Slo, lost_id: str) -> None:
    announce(ctx, "Create")
    if lost_id:
        message = f"SLO {lost_id} is gone from Datadog. The new id is {slo.id}: update dashboards and alerts"
        ctx.event("Recreated", message, action="Create", warning=True)


def _report_success(ctx: SloContext) -> None:
    ctx.status["syncStatus"] = "OK"
    ctx.set_condition(_ERROR, False, "NoError")
    if ctx.checking:
        ctx.set_checked(True)
        if ctx.force_sync_in <= 0:
            record_sync_time(ctx)
    ctx.wake_after(until_next_sync(ctx.force_sync_in), routine=True)


def _failed_verb(ctx: SloContext, outcome: Outcome) -> str:
    if ctx.object.deleting:
        return "deleting"
    if outcome.reason in (INVALID_SPEC, TYPE_CHANGED):
        return "validating"
    return "creating" if outcome.stage == "create" or not ctx.known.id else "updating"


def why_kept(ctx: SloContext, extra: Slo, creator: str) -> str | None:
    """Why a further SLO with our marker must stay, in the words of the `Duplicate` condition."""
    reported = reported_duplicates(ctx)
    return ctx.other_manager(extra) or reason_to_keep(extra, creator, ctx.claim, ctx.settings.sweep, reported)
