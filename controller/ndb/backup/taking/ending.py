"""The stages that end a backup: cleaning up after a failure, making way for others, and deletion."""

from controller.kube.pod_status import PodStatus
from controller.kube.resources import CONFIG_MAPS, JOBS, PODS
from controller.ndb.api.backup_spec import Cause, Phase
from controller.ndb.backup.jobs.outcome import JobState
from controller.ndb.backup.jobs.taking_contract import Summary
from controller.ndb.backup.taking import manifests
from controller.ndb.backup.taking.context import BackupContext, stamp
from controller.ndb.decide.backup_turn import TURN, mark_of
from controller.runtime import Continue, Done, Outcome, Readiness, RequeueAfter, StageResult, Stop
from informers import ApiError, Forbidden, Manifest, Object, View

#: Held while the backup runs, and afterwards only for `deletionPolicy: Delete`.
FINALIZER = "kubestage.io/backup"

_RETRY_SECONDS = 60


class _Pod(View, frozen=True):
    status: PodStatus = PodStatus()


def fail(ctx: BackupContext, cause: Cause) -> StageResult:
    if ctx.state.may_have_files:
        ctx.enter(Phase.CLEANING_UP, cause=cause)
        ctx.save_status()
    else:
        _failed(ctx, cause)
    return Continue()


def _failed(ctx: BackupContext, cause: Cause) -> None:
    ctx.enter(Phase.FAILED, cause=cause, completion_time=stamp(ctx.now()))
    ctx.save_status()
    ctx.event("BackupFailed", f"{cause.reason}: {cause.message}", action="Backup", warning=True)


def complete(ctx: BackupContext, summary: Summary) -> StageResult:
    ctx.enter(
        Phase.COMPLETED,
        progress=100,
        snapshot_time=stamp(summary.snapshot_time),
        completion_time=stamp(ctx.now()),
        bytes=summary.bytes,
        left_out=summary.left_out,
        left_out_count=summary.left_out_count,
        may_have_files=False,
        cause=None,
    )
    ctx.save_status()
    ctx.event("BackupCompleted", f"Stored {summary.bytes} bytes in {ctx.state.location}", action="Backup")
    if summary.left_out:
        ctx.event("LeftOut", _left_out(ctx), action="Backup", warning=True)
    return Continue()


def _left_out(ctx: BackupContext) -> str:
    state = ctx.state
    more = f", and {state.left_out_count - 1} more; see status.leftOut" if state.left_out_count > 1 else ""
    return f"The backup lacks {state.left_out[0]}{more}"


def clean_up(ctx: BackupContext) -> StageResult:
    """Stops the backup's pods, and then removes its files from the data nodes and from the store."""
    state = ctx.state
    if state.phase is not Phase.CLEANING_UP or state.cause is None:
        return Continue()
    is_overdue = ctx.seconds_left(ctx.spec.deadlines.clean_up_seconds, state.phase_since) <= 0
    try:
        on_store, on_nodes = _clean(ctx)
    except ApiError as error:
        if not (is_overdue or _namespace_is_ending(error)):
            raise
        on_store, on_nodes = JobState(failure=Cause("JobRejected", str(error))), []
    waiting = [each.waiting or "files are being removed" for each in (on_store, *on_nodes) if not each.ended]
    if waiting and not is_overdue:
        return Stop("CleaningUp", f"{waiting[0]}; the backup failed because {state.cause.message}")
    # `take` writes the manifest only after the data nodes' files are gone.
    if on_store.result:
        return complete(ctx, on_store.result)
    problems = [each.failure.message for each in (on_store, *on_nodes) if each.failure] + waiting
    ctx.update(may_have_files=bool(problems))
    _failed(ctx, state.cause)
    if problems:
        message = f"Files of the failed backup may be left: {problems[0]}"
        ctx.event("CleanUpFailed", message, action="Delete", warning=True)
    return Continue()


def _clean(ctx: BackupContext) -> tuple[JobState[Summary], list[JobState[Summary]]]:
    sources, cluster = ctx.state.sources, ctx.cluster
    taking = [manifests.name_of(ctx, "take"), *(manifests.name_of(ctx, "serve", each) for each in sources)]
    stopping = _stop(ctx, taking)
    on_nodes: list[JobState[Summary]] = []
    for source in sources if cluster else ():
        job, pod = ctx.jobs.get(manifests.name_of(ctx, "clean", source)), ctx.get(PODS, source.pod)
        if cluster and not job and pod and pod.to_dict()["spec"].get("nodeName"):
            job = ctx.create(JOBS, manifests.beside_node(ctx, cluster, "clean", source, pod))
        on_nodes.append(ctx.state_of(job, Summary) if job else JobState(waiting=f"{source.pod} has no host"))
    if taking[0] in stopping:  # It might still write the manifest.
        return JobState(waiting=f"the pod of Job {taking[0]} is stopping"), on_nodes
    return _run(ctx, manifests.on_store(ctx, "settle")), on_nodes


def _stop(ctx: BackupContext, names: list[str]) -> set[str]:
    """Deletes these Jobs, and returns those whose pods still run."""
    for name in names:
        if (job := ctx.jobs.get(name)) and not job.deleting:
            ctx.delete(job)
    running = (pod for pod in ctx.pods if pod.view(_Pod).status.phase not in ("Succeeded", "Failed"))
    return {pod.controller.name for pod in running if pod.controller} & set(names)


def _run(ctx: BackupContext, job: Manifest) -> JobState[Summary]:
    return ctx.state_of(ctx.jobs.get(job["metadata"]["name"]) or ctx.create(JOBS, job), Summary)


def _namespace_is_ending(error: ApiError) -> bool:
    """No Job can be created in a namespace that is being deleted."""
    return isinstance(error, Forbidden) and "metadata.namespace" in error.fields


def make_way(ctx: BackupContext) -> StageResult:
    """Lets rollouts and other backups go on, and removes the Jobs."""
    give_up_turn(ctx)
    _stop(ctx, [name for name in ctx.jobs if name != manifests.name_of(ctx, "discard")])
    if ctx.object.deleting:
        return Continue()
    set_finalizer(ctx, present=_deletes_data(ctx))
    if cause := ctx.state.cause:
        return Done(cause.reason, cause.message)
    return Done("Completed", _left_out(ctx) if ctx.state.left_out else "The backup is complete")


def readiness(ctx: BackupContext, outcome: Outcome) -> Readiness | None:
    cause = ctx.state.cause
    return Readiness("stalled", cause.reason, cause.message) if cause and ctx.state.phase.is_final else None


def give_up_turn(ctx: BackupContext) -> None:
    config_map = ctx.get(CONFIG_MAPS, ctx.names.config_map)
    if config_map and config_map.annotations.get(TURN) == mark_of(ctx.object):
        ctx.patch(config_map, {"metadata": {"annotations": {TURN: None}}})


def cancel(ctx: BackupContext) -> StageResult:
    if FINALIZER not in ctx.object.finalizers:
        return Done()
    if ctx.state.phase.is_final or ctx.state.phase is Phase.CLEANING_UP:
        return Continue()
    return fail(ctx, Cause("Cancelled", "the NdbBackup was deleted"))


def delete_stored_backup(ctx: BackupContext) -> StageResult:
    if _deletes_data(ctx):
        try:
            job = _run(ctx, manifests.on_store(ctx, "discard"))
        except ApiError as error:
            if not _namespace_is_ending(error):
                raise
        else:
            if not job.succeeded:
                return _await_discard(ctx, job)
            ctx.event("BackupDeleted", f"Deleted {ctx.state.location}", action="Delete", once=True)
    set_finalizer(ctx, present=False)
    return Continue()


def _await_discard(ctx: BackupContext, job: JobState[Summary]) -> StageResult:
    remedy = "to keep the stored backup instead, set spec.deletionPolicy to Retain"
    if job.failure is None:
        return Stop("Deleting", f"{job.waiting or 'the stored backup is being deleted'}; {remedy}")
    failed: Object = ctx.jobs[manifests.name_of(ctx, "discard")]
    if ctx.seconds_left(_RETRY_SECONDS, failed.created) <= 0:
        ctx.delete(failed)
    return RequeueAfter(_RETRY_SECONDS, "DeleteFailed", f"{job.failure.message}; {remedy}")


def _deletes_data(ctx: BackupContext) -> bool:
    state = ctx.state
    return ctx.spec.deletion_policy == "Delete" and (state.phase is Phase.COMPLETED or state.may_have_files)


def set_finalizer(ctx: BackupContext, *, present: bool) -> None:
    others = [finalizer for finalizer in ctx.object.finalizers if finalizer != FINALIZER]
    if (FINALIZER in ctx.object.finalizers) != present:
        ctx.patch(ctx.object, {"metadata": {"finalizers": [*others, FINALIZER] if present else others}})
