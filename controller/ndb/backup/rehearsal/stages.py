"""The stages of a rehearsal. Each phase is stored in the schedule's status before it begins."""

from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from controller.kube.resources import NETWORK_POLICIES, PERSISTENT_VOLUME_CLAIMS, SECRETS
from controller.kube.times import timestamp
from controller.ndb.api.backup_spec import SCHEDULE_LABEL
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS
from controller.ndb.api.schedule_spec import (
    REMOVE_REHEARSAL,
    FinishedRehearsal,
    Rehearsal,
    RehearsalPhase,
    RunningRehearsal,
)
from controller.ndb.backup.rehearsal import restoring, throwaway
from controller.ndb.backup.rehearsal.checks import Inspector, Verdict
from controller.ndb.backup.rehearsal.login import operator_login
from controller.ndb.backup.schedule.context import Record, ScheduleContext
from controller.ndb.backup.schedule.cron import CronError
from controller.runtime import Continue, Sensitive, StageResult, Stop, Terminal
from informers import AlreadyExists, ApiError, Object

_RETRY_SECONDS = 10
_TOKEN_LENGTH = 5


def start_rehearsal(ctx: ScheduleContext) -> StageResult:
    since = ctx.state.rehearsals_since or timestamp(ctx.now())
    ctx.update(rehearsals_since=since if ctx.spec.rehearsal else None)
    try:
        backup = due_backup(ctx)
    except CronError as error:
        return Terminal("InvalidSpec", str(error))
    if backup is not None:
        name = throwaway.name_prefix(ctx.name) + ctx.token(_TOKEN_LENGTH)
        _set_finalizer(ctx, present=True)
        started = timestamp(ctx.now())
        ctx.update(
            rehearsal=RunningRehearsal(name, backup.name, backup.status.id, started, ctx.object.generation)
        )
        ctx.save_status()
        ctx.event("RehearsalStarted", f"Restoring backup {backup.status.id} into NdbCluster {name}")
    return Continue()


def due_backup(ctx: ScheduleContext) -> Record | None:
    """The backup to rehearse now, if any. Raises `CronError`."""
    state, cron, newest = ctx.state, ctx.rehearsal_cron(), ctx.newest
    if ctx.spec.rehearsal is None or ctx.spec.suspend:
        return None
    if cron:
        ctx.wake_at(cron.after(ctx.now()))
    if state.rehearsal or newest is None or ctx.cluster is None:
        return None
    last = state.last_rehearsal
    if last and last.result == "Failed" and last.generation != ctx.object.generation:
        return newest  # the new spec may be the fix
    if cron is None:
        return newest if last is None or last.backup_id != newest.status.id else None
    since = max(last.start_time if last else "", state.rehearsals_since or timestamp(ctx.now()))
    return newest if cron.due(datetime.fromisoformat(since), ctx.now()) else None


def rehearse(ctx: ScheduleContext) -> StageResult:
    """The schedule is in sync meanwhile, so that deploy tools do not wait. Its status tells what is awaited."""
    running, wanted = ctx.state.rehearsal, ctx.spec.rehearsal
    if running is None or running.phase == "Removing":
        return Continue()
    if wanted is None or not _is_of_this_cluster(ctx, running):
        _enter(ctx, "Removing")
        return Continue()
    deadline = datetime.fromisoformat(running.start_time) + timedelta(seconds=wanted.deadline_seconds)
    ctx.wake_at(deadline)
    verdict: Verdict | None
    if deadline <= ctx.now():
        problem = f"It was still {running.phase.lower()} after {wanted.deadline_seconds} s"
        verdict = Verdict(False, ": ".join(filter(None, (problem, running.waiting_for))))
    else:
        verdict = _advance(ctx, running, wanted)
    if verdict:
        _conclude(ctx, running, verdict)
    return Continue()


def remove_rehearsal(ctx: ScheduleContext) -> StageResult:
    running = ctx.state.rehearsal
    if running and (running.phase == "Removing" or ctx.object.deleting):
        if (cluster := _throwaway(ctx, running)) is not None:
            if not cluster.deleting:
                # In the foreground, so that nothing is left to create a claim once the cluster is gone.
                ctx.delete(cluster, propagation="Foreground")
            return Stop("RemovingRehearsal", f"NdbCluster {cluster.name} is being deleted")
        _delete_leftovers(ctx, running.cluster_name)
        ctx.update(rehearsal=None)
        ctx.save_status()
        ctx.wake_after(0)  # the next one may be due
    if ctx.state.rehearsal is None:
        # A schedule that was restored without its status may still own a cluster.
        ctx.prune(NDB_CLUSTERS, keep=())
        _set_finalizer(ctx, present=False)
    return Continue()


def _is_of_this_cluster(ctx: ScheduleContext, running: RunningRehearsal) -> bool:
    """False once the spec names another cluster. If the NdbBackup is gone, the restore reports that."""
    specs = (record.object.to_dict()["spec"] for record in ctx.records if record.name == running.backup_name)
    return all(spec["clusterName"] == ctx.spec.cluster_name for spec in specs)


def _advance(ctx: ScheduleContext, running: RunningRehearsal, wanted: Rehearsal) -> Verdict | None:
    cluster = _throwaway(ctx, running)
    if running.phase == "Creating" and ctx.cluster is None:
        return Verdict(False, f"NdbCluster {ctx.spec.cluster_name} was deleted")
    if running.phase == "Creating" and ctx.cluster is not None:
        cluster = _create(ctx, ctx.cluster, running)
    if cluster is None or cluster.deleting:
        return Verdict(False, f"NdbCluster {running.cluster_name} was deleted")
    progress = restoring.progress(cluster)
    if progress.refused:
        return Verdict(False, progress.message)
    if not progress.done:
        _enter(ctx, "Restoring", progress.message)
        return None
    return _check(ctx, cluster, wanted)


def _create(ctx: ScheduleContext, source: Object, running: RunningRehearsal) -> Object:
    try:
        cluster = _throwaway(ctx, running) or ctx.create(
            NDB_CLUSTERS, throwaway.cluster(source, ctx.name, running)
        )
        with suppress(AlreadyExists):
            ctx.create(NETWORK_POLICIES, throwaway.sql_policy(cluster, ctx.settings), owned=False)
    except ApiError as error:
        _enter(ctx, "Creating", str(error))  # for the result, should the deadline come first
        raise
    return cluster


def _check(ctx: ScheduleContext, cluster: Object, wanted: Rehearsal) -> Verdict | None:
    login, inspector = operator_login(ctx, cluster), ctx.port(Inspector)
    problem = "its SQL server is not ready"
    if login is not None:

        def inspect() -> str:
            verdict = inspector.inspect(login, Sensitive(wanted.query), wanted.deadline_seconds)
            return msgspec.json.encode(verdict).decode()

        job = ctx.job(f"check {cluster.name}", inspect)
        if job.done and job.error is None:
            return msgspec.json.decode(job.note, type=Verdict)
        problem = job.error or ""
    if problem:
        ctx.wake_after(_RETRY_SECONDS)
    running = ctx.state.rehearsal
    earlier = running.waiting_for if running and running.phase == "Checking" else ""
    _enter(ctx, "Checking", problem or earlier)
    return None


def _conclude(ctx: ScheduleContext, running: RunningRehearsal, verdict: Verdict) -> None:
    finished = FinishedRehearsal(
        result="Passed" if verdict.passed else "Failed",
        backup_id=running.backup_id,
        start_time=running.start_time,
        completion_time=timestamp(ctx.now()),
        seconds=int((ctx.now() - datetime.fromisoformat(running.start_time)).total_seconds()),
        generation=running.generation,
        message=verdict.message,
    )
    ctx.update(last_rehearsal=finished, **({"last_good_rehearsal": finished} if verdict.passed else {}))
    _enter(ctx, "Removing")
    ctx.save_status()
    message = f"Backup {finished.backup_id}, after {finished.seconds} s: {finished.message}"
    ctx.event(f"Rehearsal{finished.result}", message, warning=not verdict.passed)


def _enter(ctx: ScheduleContext, phase: RehearsalPhase, waiting_for: str = "") -> None:
    if running := ctx.state.rehearsal:
        ctx.update(rehearsal=replace(running, phase=phase, waiting_for=waiting_for))


def _throwaway(ctx: ScheduleContext, running: RunningRehearsal) -> Object | None:
    """Known by its label, since a deletion with `--cascade=orphan` takes its owner away."""
    found = ctx.get(NDB_CLUSTERS, running.cluster_name)
    return found if found and found.labels.get(SCHEDULE_LABEL) == ctx.name else None


def _delete_leftovers(ctx: ScheduleContext, name: str) -> None:
    """`volumeRetention: Delete` keeps the claims that no node has started on, and the Secrets with them."""
    if name.startswith(throwaway.name_prefix(ctx.name)) and ctx.read(NDB_CLUSTERS, name) is None:
        for resource in (PERSISTENT_VOLUME_CLAIMS, SECRETS):
            for leftover in ctx.read_all(resource, {CLUSTER_LABEL: name}):
                if not leftover.deleting:
                    ctx.delete(leftover)


def _set_finalizer(ctx: ScheduleContext, *, present: bool) -> None:
    if (REMOVE_REHEARSAL in ctx.object.finalizers) != present:
        others = [finalizer for finalizer in ctx.object.finalizers if finalizer != REMOVE_REHEARSAL]
        ctx.patch(
            ctx.object, {"metadata": {"finalizers": [*others, REMOVE_REHEARSAL] if present else others}}
        )
