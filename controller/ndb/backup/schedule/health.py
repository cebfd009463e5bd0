"""The conditions and metrics that tell whether a schedule's backups, retention and rehearsals work."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from controller.ndb.api.backup_spec import Cause, Phase
from controller.ndb.api.schedule_spec import (
    BACKUPS_FAILING,
    REHEARSALS_FAILING,
    RETENTION_FAILING,
    ScheduleStatus,
)
from controller.ndb.backup.schedule.context import ScheduleContext
from controller.ndb.backup.schedule.cron import CronError
from controller.runtime import Gauge, Outcome
from informers import Object, View

# Whether it is failing, the reason, and the message.
_Finding = tuple[bool, str, str]
_SUSPENDED = False, "Suspended", "The schedule is suspended"


def report(ctx: ScheduleContext, outcome: Outcome) -> None:
    if ctx.object.deleting:
        return
    checks = {BACKUPS_FAILING: _backups, RETENTION_FAILING: _retention, REHEARSALS_FAILING: _rehearsals}
    for type, check in checks.items():
        with suppress(CronError):  # a stage has refused it
            if finding := check(ctx):
                ctx.set_condition(type, *finding)
            else:
                ctx.remove_condition(type)


def _backups(ctx: ScheduleContext) -> _Finding:
    if ctx.spec.suspend:
        return _SUSPENDED
    good, ended = ctx.state.last_good_backup, ctx.finished(Phase.COMPLETED, Phase.FAILED)
    last_good = f"The last good backup is from {good.time}" if good else "There is no good backup yet"
    failure = ""
    if ended and ended[-1].status.phase is Phase.FAILED:
        cause = ended[-1].status.cause or Cause("Failed")
        failure = f"NdbBackup {ended[-1].name} failed: {cause.message or cause.reason}"
    if _has_come(ctx, ctx.cron().overdue_at(datetime.fromisoformat(good.time) if good else ctx.created)):
        return True, "Overdue", "\n".join(filter(None, (f"{last_good}, and a later run is overdue", failure)))
    if failure:
        return True, "Failed", f"{failure}\n{last_good}"
    return False, "BackedUp" if good else "NoBackupYet", last_good


def _retention(ctx: ScheduleContext) -> _Finding | None:
    last = ctx.state.last_retention
    if ctx.spec.keep is None or last is None:
        return None
    if last.cause:
        return True, "Failed", f"{last.cause}\nIt is tried again after the next backup"
    return (
        False,
        "Applied",
        f"Backups kept: {last.kept}; removed: {last.removed}; left alone: {last.left_alone}",
    )


def _rehearsals(ctx: ScheduleContext) -> _Finding | None:
    state, wanted = ctx.state, ctx.spec.rehearsal
    if wanted is None or state.rehearsals_since is None:
        return None
    if ctx.spec.suspend:
        return _SUSPENDED
    good, last = state.last_good_rehearsal, state.last_rehearsal
    last_good = (
        f"The last good rehearsal ended at {good.completion_time}" if good else "No rehearsal has passed yet"
    )
    failure = ""
    if last and last.result == "Failed":
        failure = f"The rehearsal of backup {last.backup_id} failed: {last.message}"
    since = datetime.fromisoformat(max(good.completion_time if good else "", state.rehearsals_since))
    limit = (ctx.rehearsal_cron() or ctx.cron()).overdue_at(since) + timedelta(
        seconds=wanted.deadline_seconds
    )
    if _has_come(ctx, limit):
        return True, "Overdue", "\n".join(filter(None, (f"{last_good}, and a later one is overdue", failure)))
    if failure:
        return True, "Failed", f"{failure}\n{last_good}"
    return False, "Rehearsed" if good else "NoRehearsalYet", last_good


def _has_come(ctx: ScheduleContext, moment: datetime) -> bool:
    ctx.wake_at(moment)
    return moment <= ctx.now()


class _WithStatus(View, frozen=True):
    status: ScheduleStatus = ScheduleStatus()


def _gauge(name: str, description: str, read: Callable[[ScheduleStatus], str | int | None]) -> Gauge:
    def value(schedule: Object) -> float | None:
        found = read(schedule.view(_WithStatus).status)
        return datetime.fromisoformat(found).timestamp() if isinstance(found, str) else found

    return Gauge(f"kubestage_{name}_seconds", description, value)


GAUGES = (
    _gauge(
        "backup_last_success_timestamp",
        "The moment whose data the schedule's last good backup holds.",
        lambda status: status.last_good_backup.time if status.last_good_backup else None,
    ),
    _gauge(
        "rehearsal_last_success_timestamp",
        "When the schedule's last good rehearsal ended.",
        lambda status: status.last_good_rehearsal.completion_time if status.last_good_rehearsal else None,
    ),
    _gauge(
        "rehearsal_last_success_duration",
        "How long that rehearsal took.",
        lambda status: status.last_good_rehearsal.seconds if status.last_good_rehearsal else None,
    ),
)
