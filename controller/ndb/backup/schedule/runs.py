"""The stages that create a schedule's NdbBackups, note how they ended, and delete the old resources."""

from collections.abc import Iterable
from datetime import datetime

from controller.kube.jsondiff import round_trip
from controller.kube.times import timestamp
from controller.ndb.api.backup_spec import (
    NDB_BACKUPS,
    SCHEDULE_LABEL,
    Deadlines,
    NdbBackup,
    NdbBackupSpec,
    Phase,
)
from controller.ndb.api.schedule_spec import SCHEDULED_AT, GoodBackup
from controller.ndb.api.spec import NdbCluster
from controller.ndb.backup.schedule.context import Record, ScheduleContext
from controller.ndb.backup.schedule.cron import Cron, CronError
from controller.runtime import Continue, StageResult, Stop, Terminal
from controller.runtime.conditions import stored_status
from controller.runtime.monitoring import UNMONITORED

# How many NdbBackups stay. The ids of the complete ones must fit into the report of a retention Job.
MOST_RECORDS = {Phase.COMPLETED: 50, Phase.FAILED: 3}


def note_backups(ctx: ScheduleContext) -> StageResult:
    if ctx.state.cluster_name != ctx.spec.cluster_name:
        # What was achieved for another cluster says nothing about this one.
        ctx.update(last_good_backup=None, last_retention=None, last_rehearsal=None, last_good_rehearsal=None)
        ctx.update(cluster_name=ctx.spec.cluster_name)
    if newest := ctx.newest:
        time = newest.status.snapshot_time or newest.status.completion_time or timestamp(ctx.now())
        ctx.update(last_good_backup=GoodBackup(newest.name, newest.status.id, time))
    # A crash may have come between creating a backup and storing its time.
    times = [record.object.annotations.get(SCHEDULED_AT, "") for record in ctx.records]
    ctx.update(last_schedule_time=max(ctx.state.last_schedule_time or "", *times, "") or None)
    return Continue()


def take_backup(ctx: ScheduleContext) -> StageResult:
    ctx.update(next_schedule_time=None)
    try:
        cron = ctx.cron()
    except CronError as error:
        return Terminal("InvalidSpec", str(error))
    if ctx.spec.suspend:
        return Continue()
    upcoming = cron.after(ctx.now())
    ctx.update(next_schedule_time=timestamp(upcoming))
    ctx.wake_at(upcoming)
    if wait := obstacle(ctx):
        return wait
    if (due := due_time(ctx, cron)) is None:
        return Continue()
    if running := [record.name for record in ctx.records if not record.status.phase.is_final]:
        return Stop("BackupRunning", f"The run of {timestamp(due)} waits for NdbBackup {running[0]} to end")
    _create(ctx, due)
    return Continue()


def obstacle(ctx: ScheduleContext) -> Stop | Terminal | None:
    """What about the cluster keeps any backup from being taken."""
    name = ctx.spec.cluster_name
    if ctx.cluster is None:
        return Stop("ClusterNotFound", f"There is no NdbCluster {name} in this namespace")
    if ctx.cluster.view(NdbCluster).spec.backup is None:
        return Terminal("NoStorage", f"NdbCluster {name} has no spec.backup.storage to keep backups in")
    if not stored_status(ctx.cluster).get("processedGeneration"):
        return Stop("ClusterStarting", f"NdbCluster {name} has not come up yet")
    return None


def due_time(ctx: ScheduleContext, cron: Cron) -> datetime | None:
    if last := ctx.state.last_schedule_time:
        return cron.due(datetime.fromisoformat(last), ctx.now())
    return cron.due(ctx.created, ctx.now()) or (ctx.created if ctx.spec.immediate else None)


def backup_name(ctx: ScheduleContext, due: datetime) -> str:
    return f"{ctx.name}-{due:%Y%m%d-%H%M}"


def _create(ctx: ScheduleContext, due: datetime) -> None:
    metadata = {
        "name": backup_name(ctx, due),
        # The schedule raises the alerts. A failed NdbBackup would raise one for as long as it exists.
        "labels": {SCHEDULE_LABEL: ctx.name, UNMONITORED: "true"},
        "annotations": {SCHEDULED_AT: timestamp(due)},
    }
    spec = round_trip(NdbBackupSpec(ctx.spec.cluster_name, deadlines=ctx.spec.deadlines or Deadlines()))
    backup = ctx.create(NDB_BACKUPS, {"metadata": metadata, "spec": spec})
    ctx.update(last_schedule_time=timestamp(due))
    ctx.event("BackupCreated", f"Created NdbBackup {backup.name}", action="Create")


def delete_old_resources(ctx: ScheduleContext) -> StageResult:
    """Keeps the NdbBackups few. Their stored data stays until retention removes it."""
    for phase, most in MOST_RECORDS.items():
        delete_records(ctx, [record for record in ctx.records if record.status.phase is phase][:-most])
    # A failure that a success has followed would keep `kubestage status` reporting trouble.
    if newest := ctx.newest:
        delete_records(ctx, [record for record in ctx.finished(Phase.FAILED) if record.name < newest.name])
    return Continue()


def recorded_ids(ctx: ScheduleContext) -> tuple[str, ...]:
    return tuple(
        record.status.id for record in ctx.finished(Phase.COMPLETED)[-MOST_RECORDS[Phase.COMPLETED] :]
    )


def delete_records(ctx: ScheduleContext, records: Iterable[Record]) -> None:
    """Leaves one that is being rehearsed, and one whose policy a user has changed, since its data would go too."""
    rehearsal = ctx.state.rehearsal
    for record in records:
        retains = record.object.view(NdbBackup).spec.deletion_policy == "Retain"
        if (
            retains
            and not record.object.deleting
            and not (rehearsal and rehearsal.backup_name == record.name)
        ):
            ctx.delete(record.object, if_unchanged=True)
