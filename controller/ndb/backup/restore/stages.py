"""The two stages of a restore: one decides on it before any pod exists, and one runs it once the data nodes are up."""

from msgspec.structs import replace

from controller.kube.pod_status import PodStatus
from controller.kube.resources import JOBS, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS
from controller.ndb.actions.children import annotate, save_plan
from controller.ndb.api.backup_spec import NDB_BACKUPS, Cause, NdbBackup, Phase
from controller.ndb.api.names import INPUTS, RESTORING, NodeType
from controller.ndb.api.restore_spec import Ending
from controller.ndb.backup.jobs.outcome import POD_FAILED, follow
from controller.ndb.backup.restore import decide, job, status
from controller.ndb.backup.restore.contract import Result
from controller.ndb.backup.restore.status import REFUSED, RETRYING, RUNNING
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss
from controller.ndb.plan.stored import FailedAttempt, Restore
from controller.ndb.stages import credentials
from controller.ndb.state.observed import read_claim
from controller.runtime import Continue, RequeueAfter, Retry, StageResult, Stop, Terminal
from informers import Object, Resource, View

# For an NdbBackup or a Secret, which no watch of this controller reports.
_LOOK_AGAIN_SECONDS = 10


class _Pod(View, frozen=True):
    status: PodStatus = PodStatus()


def plan_restore(ctx: NdbContext) -> StageResult:
    """Notes in the plan that a new cluster is to be restored, which holds its SQL servers back."""
    if ctx.plan.restore is None and is_wanted(ctx):
        if refusal := obstacle(ctx):
            return Terminal(REFUSED, refusal)
        ctx.plan = ctx.plan.but(restore=Restore(_now(ctx)))  # A later stage stores it before any pod exists.
    if ctx.plan.restoring:
        credentials.save_copies(ctx, {})
    _keep_mark(ctx)
    return Continue()


def is_wanted(ctx: NdbContext) -> bool:
    """Whether a cluster that has not served yet is either empty and has `spec.restore`, or is half restored."""
    is_marked = (secret := _marked_secret(ctx)) is not None and RESTORING in secret.annotations
    if ctx.was_up or ctx.nodes(NodeType.SQL).stateful_set or not (ctx.plan.spec.restore or is_marked):
        return False
    if ctx.nodes(NodeType.DATA).stateful_set or ctx.plan.started or _used_claims(ctx, NodeType.DATA):
        return is_marked
    return ctx.plan.spec.restore is not None


def obstacle(ctx: NdbContext) -> str:
    if problem := decide.problem(ctx.plan.spec):
        return problem
    if left := _used_claims(ctx, NodeType.SQL):
        # Their accounts, views and logs would not match the restored data.
        return f"spec.restore: the SQL servers would start on {data_loss.describe_leftover_claims(ctx.names, left)}"
    return ""


def _used_claims(ctx: NdbContext, node_type: NodeType) -> list[str]:
    """The claims that may hold data. They are read afresh: one that has just been deleted must not count."""
    claims = ctx.read_all(PERSISTENT_VOLUME_CLAIMS, ctx.names.pod_labels(node_type))
    staying = (read_claim(claim) for claim in claims if not claim.deleting)
    return [claim.object.name for claim in staying if not data_loss.is_empty(claim)]


def _marked_secret(ctx: NdbContext) -> Object | None:
    return ctx.child(SECRETS, ctx.names.applied_secret)


def _keep_mark(ctx: NdbContext) -> None:
    """The Secret is retained with the claims, so a cluster that is made again learns that they are half restored."""
    if secret := _marked_secret(ctx):
        annotate(ctx, secret, {RESTORING: "true" if ctx.plan.restoring else None})


def restore_backup(ctx: NdbContext) -> StageResult:
    restore = ctx.plan.restore
    if restore is None:
        return Continue()
    if restore.ending is None:
        current = ctx.child(JOBS, job.name(ctx.names, restore.failed_attempts + 1))
        result = _follow(ctx, restore, current) if current else _attempt(ctx, restore)
        if not isinstance(result, Continue):
            return result
    _delete_jobs(ctx)
    return Continue()


def _follow(ctx: NdbContext, restore: Restore, current: Object) -> StageResult:
    state = follow(ctx, current, _own(ctx, PODS), Result)
    if state.succeeded and state.result:
        _finish(ctx, restore, state.result)
        return Continue()
    if current.deleting or current.annotations.get(INPUTS) != job.inputs(ctx.plan):
        _delete_jobs(ctx)
        return Stop(RUNNING, f"Job {current.name} is being replaced")
    if state.failure and state.failure.reason in decide.REFUSALS:
        return Terminal(
            REFUSED,
            f"{state.failure.message} ({state.failure.reason}). Change spec.restore, or to try again run: "
            f"kubectl -n {ctx.namespace} delete job {current.name}",
        )
    if state.ended:
        # The next attempt finds out whether one whose pod is gone had finished.
        cause = state.failure or Cause(POD_FAILED, f"Job {current.name} ended without a report")
        failure = FailedAttempt(ctx.now(), ctx.plan.generation, cause)
        restore = replace(restore, failed_attempts=restore.failed_attempts + 1, failure=failure)
        save_plan(ctx, ctx.plan.but(restore=restore))
        return _attempt(ctx, restore)
    return Stop(RUNNING, state.waiting or f"Job {current.name} loads the data; its log shows the progress")


def _attempt(ctx: NdbContext, restore: Restore) -> StageResult:
    if restore.failure and (seconds := decide.pause_left(ctx.plan, restore, ctx.now())):
        return Retry(RETRYING, status.describe_failure(restore), at_least=seconds)
    _delete_jobs(ctx)
    # Two attempts must never write at once.
    if running := [pod.name for pod in _own(ctx, PODS) if not _has_ended(pod)]:
        return Stop(RUNNING, f"{running[0]} of an earlier attempt has yet to stop")
    if problem := decide.problem(ctx.plan.spec):
        return Terminal(REFUSED, problem)
    backup = None
    if wanted := ctx.plan.spec.restore and ctx.plan.spec.restore.backup_name:
        found = ctx.read(NDB_BACKUPS, wanted)
        backup = found.view(NdbBackup) if found else None
        if backup is None or backup.status.phase is not Phase.COMPLETED:
            return _await_backup(wanted, backup)
    source = decide.source(ctx.names, ctx.plan.spec, backup)
    for secret in source.secrets if source else ():
        if ctx.referenced(SECRETS, secret) is None:
            message = f"spec.restore needs the Secret {secret!r}, which does not exist"
            return Retry(RETRYING, message, at_least=_LOOK_AGAIN_SECONDS, stalled=True)
    attempt = restore.failed_attempts + 1
    created = ctx.create(
        JOBS, job.build(ctx.names, ctx.plan, ctx.settings, source, uid=ctx.object.uid, attempt=attempt)
    )
    return Stop(RUNNING, f"Job {created.name} is starting")


def _await_backup(name: str, backup: NdbBackup | None) -> StageResult:
    if backup and backup.status.phase is not Phase.FAILED:
        return RequeueAfter(_LOOK_AGAIN_SECONDS, RUNNING, f"NdbBackup {name} is not complete yet")
    problem = f"NdbBackup {name} has failed" if backup else f"there is no NdbBackup {name!r}"
    return Retry(REFUSED, f"spec.restore.backupName: {problem}", at_least=_LOOK_AGAIN_SECONDS, stalled=True)


def _finish(ctx: NdbContext, restore: Restore, result: Result) -> None:
    finished = replace(
        restore,
        ending=result.ending,
        completion_time=_now(ctx),
        backup=result.backup,
        not_created=result.not_created,
        failure=None,
    )
    save_plan(ctx, ctx.plan.but(restore=finished))
    _keep_mark(ctx)
    lacks_something = bool(result.not_created or (result.backup and result.backup.left_out_count))
    reason = "Restored" if result.ending is Ending.RESTORED else "NothingRestored"
    ctx.event(reason, status.describe_ending(finished), action="Restore", warning=lacks_something)


def _now(ctx: NdbContext) -> str:
    return f"{ctx.now():%FT%TZ}"


def _own(ctx: NdbContext, resource: Resource) -> list[Object]:
    return ctx.list(resource, ctx.names.labels(job.ROLE))


def _has_ended(pod: Object) -> bool:
    return pod.view(_Pod).status.phase in ("Succeeded", "Failed")


def _delete_jobs(ctx: NdbContext) -> None:
    for found in _own(ctx, JOBS):
        if not found.deleting:
            ctx.delete(found)
