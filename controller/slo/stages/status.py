"""Writes the status and events, with upstream's wording where upstream has any."""

from collections.abc import Mapping
from datetime import UTC, datetime

from controller.kube.times import timestamp
from controller.runtime import Outcome
from controller.runtime.conditions import LONGEST_MESSAGE, shortened
from controller.slo.api.spec import DUPLICATE, NOT_OWNER, OWNED
from controller.slo.context import SloContext
from controller.slo.datadog.port import Slo
from controller.slo.decide import ownership
from controller.slo.decide.record import OwnerState
from controller.slo.decide.schedule import until_next_sync

INVALID_SPEC = "InvalidSpec"
TYPE_CHANGED = "TypeChanged"
AWAITING_OWNER = "AwaitingOwner"

_ERROR = "Error"
_INVALID = "error validating SLO"


def report(ctx: SloContext, outcome: Outcome) -> None:
    """Sets the status from this sync's outcome alone, so that undoing a bad edit clears the error at once."""
    ctx.status["observedGeneration"] = ctx.object.generation
    _report_ownership(ctx)
    if outcome.failed and not outcome.lost_a_race:
        verb = _failed_verb(ctx, outcome)
        ctx.status["syncStatus"] = f"error {verb} SLO"
        reason = f"{verb.title()}SLO"
        if (ctx.condition(_ERROR) or {}).get("reason") != reason:
            ctx.event("SyncError", outcome.message, action="Sync", warning=True)
        ctx.set_condition(_ERROR, True, reason, outcome.message)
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


def forget_identity(ctx: SloContext) -> None:
    """Drops all that the status says about an SLO which is not this resource's."""
    for field in ("id", "creator", "created", "currentHash", "lastForceSyncTime", "syncStatus"):
        ctx.status.pop(field, None)
    for condition in ("Created", "Updated", DUPLICATE, OWNED):
        ctx.remove_condition(condition)


def record_created(ctx: SloContext, slo: Slo) -> None:
    record_identity(ctx, slo)
    ctx.set_condition("Created", True, "CreatingSLO", "DatadogSLO Created", renew=True)


def record_sync_time(ctx: SloContext) -> None:
    ctx.status["lastForceSyncTime"] = timestamp(ctx.now())


def record_duplicates(ctx: SloContext, kept: Mapping[str, str]) -> None:
    if not kept:
        ctx.remove_condition(DUPLICATE)
        return
    message = (
        "Other SLOs have this resource's owner tag, and are left alone. "
        f"Delete them or remove that tag: {', '.join(sorted(kept))}"
    )
    if shortened(message, LONGEST_MESSAGE) != reported_duplicates(ctx):
        reasons = "; ".join(f"SLO {slo_id} is kept: {reason}" for slo_id, reason in sorted(kept.items()))
        ctx.event("DuplicateKept", reasons, action="Sweep", warning=True, once=True)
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


def deletion_note(ctx: SloContext) -> str:
    """What deleting the resource would do to its SLO."""
    if reason := ownership.reason_to_keep(ctx.record, ctx.object.annotations):
        return f"SLO {ctx.record.id} stays when this resource is deleted: {reason}"
    return f"SLO {ctx.record.id} is deleted with this resource"


def _report_ownership(ctx: SloContext) -> None:
    record = ctx.record
    if objection := ownership.objection_to_update(record):
        reason = NOT_OWNER if record.standing == OwnerState.DISPLACED else AWAITING_OWNER
        ctx.set_condition(OWNED, False, reason, objection)
    elif record.id and record.standing == OwnerState.OWNER:
        ctx.set_condition(OWNED, True, record.origin.value, deletion_note(ctx))
    else:
        ctx.remove_condition(OWNED)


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
    return "creating" if ctx.creating or not ctx.known.id else "updating"
