"""The condition `LogsArchived` and `status.recovery`. Neither changes while the archive stays current."""

from datetime import UTC, datetime, timedelta

import msgspec

from controller.kube.pod_status import PodStatus
from controller.kube.pods import PodAddress
from controller.ndb.api.recovery_spec import Period, Recovery
from controller.ndb.backup.jobs import progress
from controller.ndb.backup.jobs.contract import PROGRESS_PORT
from controller.ndb.backup.logs import pod as pods
from controller.ndb.backup.logs.contract import MOST_LAG_SECONDS, Report
from controller.ndb.context import NdbContext
from controller.ndb.state import exits
from informers import Object, View

LOGS_ARCHIVED = "LogsArchived"
STARTING = "Starting"
# What one sync remembers for the next.
WANTS_BACKUP = "the log wants a backup"
BACKUP_NOTE = "backup for the log"

_SILENT = "ArchiverSilent"
_NO_BACKUP = "NoBackup"
_NORMAL_AT_FIRST = (_SILENT, _NO_BACKUP, "CatchingUp", "ServersUnreadable")
_NEW_FOR = timedelta(minutes=5)
_RECHECK_SECONDS = 5
_LAST_HEARD = "archiver last heard"


class _Pod(View, frozen=True):
    status: PodStatus = PodStatus()


def report(ctx: NdbContext) -> None:
    if ctx.object.deleting or not ctx.has_plan:
        return
    if not ctx.plan.spec.archives_logs:
        ctx.remove_condition(LOGS_ARCHIVED)
        ctx.status.pop("recovery", None)
        return
    told = ask(ctx)
    if told and told.recovery:
        ctx.status["recovery"] = msgspec.to_builtins(told.recovery)
        ctx.remember(_LAST_HEARD, ctx.now().timestamp())
    else:
        _close_window(ctx)
    reason, message = _verdict(ctx, told)
    if reason in _NORMAL_AT_FIRST and not (told and told.recovery and told.recovery.gaps) and _is_new(ctx):
        reason = STARTING
    ctx.remember(WANTS_BACKUP, (told and told.backup_wanted) or None)
    ctx.set_condition(LOGS_ARCHIVED, reason == "Archiving", reason, message)
    if reason != "Archiving":
        ctx.wake_after(_RECHECK_SECONDS)


def ask(ctx: NdbContext) -> Report | None:
    for pod in sorted(pods.existing(ctx), key=lambda each: each.deleting)[:1]:
        status = pod.view(_Pod).status
        if status.pod_ip and any(container.state.running for container in status.container_statuses):
            return progress.ask(ctx, PodAddress(pod.namespace, pod.name, status.pod_ip), Report)
    return None


def has_ended(pod: Object) -> bool:
    return pod.view(_Pod).status.phase in ("Failed", "Succeeded")


def _is_new(ctx: NdbContext) -> bool:
    live = (pod for pod in pods.existing(ctx) if not pod.deleting)
    return all(pod.created and ctx.now() - pod.created < _NEW_FOR for pod in live)


def _verdict(ctx: NdbContext, told: Report | None) -> tuple[str, str]:
    if not ctx.was_up:
        return STARTING, "Archiving begins once the cluster is up"
    if told is None:
        return _SILENT, _why_silent(ctx)
    if told.delay:
        return told.delay.reason, f"The archive is not current: {told.delay.message}"
    if told.recovery and told.recovery.windows and told.recovery.windows[-1].end is None:
        return "Archiving", f"Any time from {told.recovery.windows[-1].start} on can be recovered"
    note = ctx.recall(BACKUP_NOTE, str) or "one will be taken"
    return _NO_BACKUP, f"The log is archived, but has no backup to start from; {note}"


def _why_silent(ctx: NdbContext) -> str:
    for pod in pods.existing(ctx):
        status = pod.view(_Pod).status
        scheduling = status.condition("PodScheduled")
        if scheduling and scheduling.status == "False":
            return f"Pod {pod.name} cannot be scheduled: {exits.cause(scheduling.message)}"
        for container in status.container_statuses:
            if container.state.running:
                return f"Pod {pod.name} does not answer on port {PROGRESS_PORT}"
            if stuck := container.stuck:
                return f"Pod {pod.name} cannot start: {stuck.reason}; its log and events tell why"
        return f"Pod {pod.name} has not started; its events tell what it waits for"
    return "The archiver has no pod"


def _close_window(ctx: NdbContext) -> None:
    """Without word from the archiver, the status must not go on promising the present."""
    shown = msgspec.convert(ctx.status.get("recovery") or {}, Recovery)
    if not shown.windows or shown.windows[-1].end:
        return
    *earlier, last = shown.windows
    heard = ctx.recall(_LAST_HEARD, float)
    end = f"{datetime.fromtimestamp(heard - MOST_LAG_SECONDS, UTC):%FT%TZ}" if heard else last.start
    closed = Period(last.start, max(end, last.start))
    ctx.status["recovery"] = msgspec.to_builtins(Recovery((*earlier, closed), shown.gaps))
