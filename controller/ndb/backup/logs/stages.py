"""The stage that keeps the archiver running, and takes a backup when the log has none to start from."""

from datetime import datetime, timedelta
from itertools import count

from controller.kube.resources import PODS
from controller.ndb.api.backup_spec import NDB_BACKUPS, SCHEDULE_LABEL, BackupSpec, NdbBackup, Phase
from controller.ndb.api.names import CLUSTER_LABEL
from controller.ndb.api.schedule_spec import LOG_BASE
from controller.ndb.backup.logs import pod as pods
from controller.ndb.backup.logs import status
from controller.ndb.context import NdbContext
from controller.ndb.plan.stored import digest
from controller.runtime import Continue, StageResult
from informers import ApiError, Manifest, Object

_RETRY_AFTER = timedelta(minutes=5)
_SHORTEST_LIFE = timedelta(seconds=30)
_RESOURCES_KEPT = 3


def archive_logs(ctx: NdbContext) -> StageResult:
    """It never waits: the condition `LogsArchived` tells how archiving goes, and no rollout depends on it."""
    backup = ctx.plan.spec.backup
    if backup is None or not backup.archive_logs or not ctx.was_up:
        for pod in pods.existing(ctx):
            if not pod.deleting:
                ctx.delete(pod)
        return Continue()
    _keep_archiver(ctx, backup)
    if ctx.recall(status.WANTS_BACKUP, str):
        report = status.ask(ctx)
        if report and report.backup_wanted:
            ctx.remember(status.BACKUP_NOTE, _take_backup(ctx, report.backup_wanted))
    else:
        ctx.remember(status.BACKUP_NOTE, None)
    return Continue()


def _keep_archiver(ctx: NdbContext, backup: BackupSpec) -> None:
    wanted, present = pods.build(ctx, backup), pods.existing(ctx)
    name = wanted["metadata"]["name"]
    live = [pod for pod in present if not pod.deleting]
    for pod in live:
        if not pod.name.startswith(name) or _is_due_to_go(ctx, pod):
            ctx.delete(pod)
        else:
            _ensure(ctx, wanted, pod.name)
    # The old one stores the end of its log first. One on a lost host never goes, and two at once do no harm.
    if not live and all(_is_overdue(ctx, pod) for pod in present):
        taken = {pod.name for pod in present}
        _ensure(ctx, wanted, next(f"{name}{n}" for n in count() if f"{name}{n}" not in taken))


def _ensure(ctx: NdbContext, pod: Manifest, name: str) -> None:
    """For a pod that exists, this puts back its labels."""
    ctx.ensure(PODS, pod | {"metadata": pod["metadata"] | {"name": name}}, keep_existing=True)


def _is_due_to_go(ctx: NdbContext, pod: Object) -> bool:
    """A host may reject each new pod at once."""
    return status.has_ended(pod) and pod.created is not None and ctx.now() - pod.created >= _SHORTEST_LIFE


def _is_overdue(ctx: NdbContext, pod: Object) -> bool:
    return pod.deletion_timestamp is not None and ctx.now() > pod.deletion_timestamp


def _take_backup(ctx: NdbContext, wanted: str) -> str:
    """Returns a sentence on how that goes."""
    name = f"{ctx.name}-log-{digest(wanted)[:8]}"
    labels = {CLUSTER_LABEL: ctx.name, SCHEDULE_LABEL: LOG_BASE}
    try:
        # Not watched, so that clusters are served where that CRD is not installed yet.
        earlier = sorted(ctx.read_all(NDB_BACKUPS, labels), key=lambda each: _ended(each) or "")
        for backup in earlier:
            if not _ended(backup) or backup.name == name:
                return _follow(ctx, backup)
        ctx.create(
            NDB_BACKUPS,
            {"metadata": {"name": name, "labels": labels}, "spec": {"clusterName": ctx.name}},
            owned=False,
        )
        for backup in earlier[: 1 - _RESOURCES_KEPT]:
            if backup.view(NdbBackup).spec.deletion_policy == "Retain":
                ctx.delete(backup)
    except ApiError as error:
        return f"NdbBackup {name} could not be created: {error}"
    ctx.event("TakingBackup", f"Created NdbBackup {name}, since the archived log has no backup to start from")
    return f"NdbBackup {name} is taking one"


def _follow(ctx: NdbContext, backup: Object) -> str:
    found, ended = backup.view(NdbBackup).status, _ended(backup)
    if found.phase is not Phase.FAILED or ended is None:
        return f"NdbBackup {backup.name} is taking one"
    if ctx.now() >= datetime.fromisoformat(ended) + _RETRY_AFTER and not backup.deleting:
        ctx.delete(backup)
    return f"NdbBackup {backup.name} failed, and is tried again: {found.cause.message if found.cause else ''}"


def _ended(backup: Object) -> str | None:
    found = backup.view(NdbBackup).status
    return found.completion_time if found.phase.is_final else None
