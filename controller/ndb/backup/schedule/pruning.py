"""The stage that applies `spec.keep`, by one Job after each good backup."""

from datetime import timedelta

from rich.filesize import decimal

from controller.kube.resources import JOBS, PODS
from controller.kube.times import timestamp
from controller.ndb.api.backup_spec import SCHEDULE_LABEL, Phase
from controller.ndb.api.names import NDB_CLUSTERS, Names
from controller.ndb.api.schedule_spec import Keep, LastRetention
from controller.ndb.api.spec import NdbCluster
from controller.ndb.backup.jobs.builder import Builder, job_name
from controller.ndb.backup.jobs.contract import Place
from controller.ndb.backup.jobs.outcome import JobState, follow
from controller.ndb.backup.rehearsal import restoring
from controller.ndb.backup.schedule import runs
from controller.ndb.backup.schedule.context import Record, ScheduleContext
from controller.ndb.backup.schedule.retention import Pruned, PruneRequest
from controller.runtime import Continue, RequeueAfter, StageResult, Stop
from informers import Manifest, Object

# On the Job: the id of the backup that it follows.
_AFTER = "kubestage.io/after-backup"
_DEADLINE_SECONDS = 3600
# Its log names everything that it removed. Meanwhile its name also refuses a create that arrives late.
_JOB_STAYS = timedelta(minutes=10)
_LOOK_AGAIN_SECONDS = 300


def apply_retention(ctx: ScheduleContext) -> StageResult:
    keep = ctx.spec.keep
    for job in ctx.owned(JOBS):
        if keep and job.annotations.get(_AFTER, "") > _applied_after(ctx):
            state = follow(ctx, job, ctx.list(PODS, {SCHEDULE_LABEL: ctx.name}), Pruned)
            if not state.ended:
                return Stop("RemovingBackups", state.waiting or f"Job {job.name} is removing old backups")
            _note(ctx, job, state)
        expires = (job.created or ctx.now()) + _JOB_STAYS
        if keep and expires > ctx.now():
            ctx.wake_at(expires)
        elif not job.deleting:
            ctx.delete(job)
    newest = ctx.newest
    if keep is None or newest is None or ctx.spec.suspend or newest.status.id <= _applied_after(ctx):
        return Continue()
    if reader := _restore_without_name(ctx):
        message = f"No backup is removed until NdbCluster {reader} is restored"
        return RequeueAfter(_LOOK_AGAIN_SECONDS, "AwaitingRestore", message)
    job = ctx.create(JOBS, _job(ctx, keep, newest))
    return Stop("RemovingBackups", f"Job {job.name} is removing old backups")


def _applied_after(ctx: ScheduleContext) -> str:
    last = ctx.state.last_retention
    return last.after if last else ""


def spared_ids(ctx: ScheduleContext) -> tuple[str, ...]:
    """The backups that restores in this namespace name, and the last that a rehearsal has proved."""
    state = ctx.state
    proved = state.last_good_rehearsal if ctx.spec.rehearsal else None
    ids = {rehearsal.backup_id for rehearsal in (state.rehearsal, proved) if rehearsal}
    for restore in filter(None, map(restoring.unfinished, ctx.list(NDB_CLUSTERS))):
        ids |= {
            restore.backup_id,
            *(each.status.id for each in ctx.records if each.name == restore.backup_name),
        }
    return tuple(sorted(ids - {""}))


def _restore_without_name(ctx: ScheduleContext) -> str:
    """A cluster that is being restored from these backups, where only its pod knows which one it has chosen."""
    source = f"{ctx.namespace}/{ctx.spec.cluster_name}"
    for cluster in ctx.list(NDB_CLUSTERS):
        restore = restoring.under_way(cluster)
        if restore is None or restore.backup_id or restore.backup_name:
            continue
        if (restore.cluster or cluster.key) == source:
            return cluster.name
    return ""


def _job(ctx: ScheduleContext, keep: Keep, newest: Record) -> Manifest:
    backup, cluster = newest.status, ctx.spec.cluster_name
    assert backup.storage, "a complete backup records its storage"
    builder = Builder(
        Names(ctx.namespace, cluster),
        ctx.settings,
        ctx.cluster.view(NdbCluster).spec if ctx.cluster else None,
        backup.service_account_name,
        {SCHEDULE_LABEL: ctx.name},
    )
    elsewhere = {record.status.id for record in ctx.records if record.status.storage != backup.storage}
    recorded = tuple(id for id in runs.recorded_ids(ctx) if id not in elsewhere)
    request = PruneRequest(ctx.name, keep, backup.id, spared_ids(ctx), recorded, newest.object.created)
    helper = builder.helper("prune", request, place=Place(backup.storage, f"{ctx.namespace}/{cluster}"))
    pod = builder.pod("backup-retention", [helper])
    job = builder.job(job_name(newest.name, "retention"), pod, seconds=_DEADLINE_SECONDS)
    return job | {"metadata": job["metadata"] | {"annotations": {_AFTER: backup.id}}}


def _note(ctx: ScheduleContext, job: Object, state: JobState[Pruned]) -> None:
    """Stores the Job's result, which goes with its pod."""
    after, now, result = job.annotations.get(_AFTER, ""), timestamp(ctx.now()), state.result
    if state.failure:
        cause = f"{state.failure.reason}: {state.failure.message}"
        ctx.update(last_retention=LastRetention(after, now, cause=cause))
        ctx.event("RetentionFailed", cause, action="Delete", warning=True)
    elif result:
        counts = result.kept, result.removed, result.removed_bytes, result.left_alone
        ctx.update(last_retention=LastRetention(after, now, *counts))
        runs.delete_records(ctx, [r for r in ctx.finished(Phase.COMPLETED) if r.status.id in result.gone])
        if result.removed or result.log_files:
            ctx.event("BackupsRemoved", _told(result), action="Delete")
    else:
        ctx.update(last_retention=LastRetention(after, now))
    ctx.save_status()


def _told(result: Pruned) -> str:
    more = result.removed - len(result.examples)
    backups = ", ".join(result.examples) + (f" and {more} more" if more else "")
    parts = [backups, f"{result.log_files} log files" if result.log_files else ""]
    return (
        f"Removed {' and '.join(filter(None, parts))} from the store, {decimal(result.removed_bytes)} in all"
    )
