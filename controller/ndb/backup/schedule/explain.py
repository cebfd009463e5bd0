"""What `kubestage status` and `kubestage plan` show of a schedule."""

from collections.abc import Iterator
from datetime import datetime

from controller.kube.times import timestamp
from controller.ndb.api.backup_spec import NDB_BACKUPS, Phase
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.schedule_spec import NDB_BACKUP_SCHEDULES, RETENTION_FAILING, NdbBackupSchedule
from controller.ndb.backup.explain import BACKUP_COLUMNS, backup_row
from controller.ndb.backup.rehearsal import throwaway
from controller.ndb.backup.schedule import pruning, runs
from controller.ndb.backup.schedule.context import ScheduleContext
from controller.ndb.backup.schedule.cron import Cron, CronError
from controller.ndb.backup.schedule.retention import oldest_kept
from controller.runtime import Step, Table

_BACKUPS_SHOWN = 10


def describe(ctx: ScheduleContext) -> list[Table]:
    backups = tuple(backup_row(record.object) for record in ctx.records[-_BACKUPS_SHOWN:])
    tables = [Table("Schedule", ("What", "When", "Details"), tuple(_facts(ctx)))]
    return [*tables, Table("Latest backups", BACKUP_COLUMNS, backups)] if backups else tables


def _facts(ctx: ScheduleContext) -> Iterator[tuple[str, str, str]]:
    spec, state = ctx.spec, ctx.state
    upcoming = "suspended" if spec.suspend else state.next_schedule_time or ""
    yield "Next backup", upcoming, f"{spec.schedule} in {spec.time_zone}"
    good = state.last_good_backup
    yield "Last good backup", good.time if good else "never", good.id if good else ""
    if (last := state.last_retention) and (condition := ctx.condition(RETENTION_FAILING)):
        yield "Last retention", last.time, condition["message"]
    if running := state.rehearsal:
        details = f"{running.phase} {running.cluster_name}: {running.waiting_for}"
        yield "Running rehearsal", running.start_time, details.removesuffix(": ")
    ended = {state.last_good_rehearsal: "Last good rehearsal", state.last_rehearsal: "Last rehearsal"}
    for each, title in ended.items():
        if each:
            details = f"{each.result} in {each.seconds} s, on {each.backup_id}: {each.message}"
            yield title, each.completion_time, details


def preview(ctx: ScheduleContext) -> list[Step]:
    """Tells only what the change brings about, and not the runs that would come anyway."""
    try:
        cron = ctx.cron()
        ctx.rehearsal_cron()
    except CronError as error:
        return [Step("refuse", NDB_BACKUP_SCHEDULES.kind, ctx.name, str(error))]
    stored = ctx.get(NDB_BACKUP_SCHEDULES, ctx.name)
    before = stored.view(NdbBackupSchedule).spec if stored else None
    if before == ctx.spec:
        return []
    steps = [] if ctx.spec.suspend else [_next_backup(ctx, cron), *_removals(ctx)]
    kind, name = NDB_CLUSTERS.kind, f"{throwaway.name_prefix(ctx.name)}*"
    if ctx.spec.rehearsal and not ctx.spec.suspend and not (before and before.rehearsal):
        size = f"a copy of {ctx.spec.cluster_name} with as many data nodes, for the length of each rehearsal"
        steps.append(Step("create", kind, name, size))
    if (running := ctx.state.rehearsal) and not ctx.spec.rehearsal:
        steps.append(Step("delete", kind, running.cluster_name, "its rehearsal is no longer wanted"))
    return steps


def _next_backup(ctx: ScheduleContext, cron: Cron) -> Step:
    if wait := runs.obstacle(ctx):
        return Step("wait", NDB_BACKUP_SCHEDULES.kind, ctx.name, wait.message)
    upcoming = cron.after(ctx.now())
    if due := runs.due_time(ctx, cron):
        reason = f"a run is due at once, and the next at {timestamp(upcoming)}"
        return Step("create", NDB_BACKUPS.kind, runs.backup_name(ctx, due), reason)
    reason = f"the next run is at {timestamp(upcoming)}"
    return Step("create", NDB_BACKUPS.kind, runs.backup_name(ctx, upcoming), reason)


def _removals(ctx: ScheduleContext) -> Iterator[Step]:
    """The backups that the new `keep` gives up. The store may hold more than the NdbBackups show."""
    stored = ctx.get(NDB_BACKUP_SCHEDULES, ctx.name)
    before, after = stored.view(NdbBackupSchedule).spec.keep if stored else None, ctx.spec.keep
    good = [record for record in ctx.finished(Phase.COMPLETED) if record.status.snapshot_time]
    if after is None or not good:
        return
    times = [datetime.fromisoformat(record.status.snapshot_time or "") for record in good]
    spared = pruning.spared_ids(ctx)
    created = good[-1].object.created
    first = oldest_kept(times, before, created) if before else 0
    for record in good[first : oldest_kept(times, after, created)]:
        if record.status.id not in spared:
            reason = (
                "spec.keep no longer covers it, so it leaves the store, by the next good backup at the latest"
            )
            yield Step("delete", NDB_BACKUPS.kind, record.name, reason, "data")
