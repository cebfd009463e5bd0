"""What `kubestage plan` says about the restore of a new cluster."""

from controller.ndb.api.names import NodeType
from controller.ndb.api.restore_spec import RestoreSpec
from controller.ndb.backup.restore import decide, job, stages
from controller.ndb.context import NdbContext
from controller.runtime import Step


def with_restore(ctx: NdbContext, steps: list[Step]) -> list[Step]:
    """Adds the restore to the steps that create a cluster, just before the SQL servers."""
    servers = ("create", ctx.names.workload(NodeType.SQL))
    at = next((number for number, step in enumerate(steps) if (step.action, step.name) == servers), None)
    if at is None or not stages.is_wanted(ctx):
        return steps
    if refusal := stages.obstacle(ctx):
        return [Step("refuse", "NdbCluster", ctx.name, refusal)]
    restore = ctx.plan.spec.restore
    reason = _source(ctx, restore) if restore else "drops the unfinished restore that the claims hold"
    return [*steps[:at], Step("create", "Job", job.name(ctx.names, 1), reason), *steps[at:]]


def _source(ctx: NdbContext, restore: RestoreSpec) -> str:
    source = None if restore.backup_name else decide.source(ctx.names, ctx.plan.spec, None)
    what = f"NdbBackup {restore.backup_name}"
    if source:
        backup = f"backup {restore.backup_id}" if restore.backup_id else "the newest backup"
        what = f"{backup} in {source.place.storage.url(source.place.cluster)}"
    time = source.request.time if source else restore.time
    until = f", and replays the log up to {time}" if time else ""
    otherwise = "; if there is none, the cluster starts empty" if restore.if_no_backup == "StartEmpty" else ""
    return f"restores {what}{until}{otherwise}"
