"""What `kubestage status`, `plan` and `backup` show of an NdbBackup."""

from rich.filesize import decimal

from controller.ndb.api.backup_spec import NDB_BACKUPS, NdbBackup, Phase
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.spec import NdbCluster
from controller.runtime import Step, SyncContext, Table
from informers import Object

BACKUP_COLUMNS = ("Name", "Cluster", "Phase", "Data as of", "Size", "Id", "Note")


def backup_row(obj: Object) -> tuple[str, ...]:
    backup = obj.view(NdbBackup)
    status, note = backup.status, ""
    if status.cause:
        note = f"{status.cause.reason}: {status.cause.message}"
    elif not status.phase.is_final:
        note = f"{status.progress}%"
    elif status.left_out_count:
        note = f"{status.left_out_count} left out"
    size = decimal(status.bytes) if status.bytes else ""
    return obj.name, backup.spec.cluster_name, status.phase, status.snapshot_time or "", size, status.id, note


def describe(ctx: SyncContext) -> list[Table]:
    status = ctx.object.view(NdbBackup).status
    row = (*backup_row(ctx.object)[1:], status.location)
    tables = [Table("Backup", (*BACKUP_COLUMNS[1:], "Location"), (row,))]
    if status.left_out:
        more = status.left_out_count - len(status.left_out)
        rows = [*status.left_out, *([f"{more} more, which the manifest names"] if more > 0 else [])]
        tables.append(Table("Left out", ("What",), tuple((text,) for text in rows)))
    return tables


def preview(ctx: SyncContext) -> list[Step]:
    kind, backup = NDB_BACKUPS.kind, ctx.object.view(NdbBackup)
    # A backup is taken once, whatever is changed afterwards.
    if backup.status.phase is not Phase.WAITING or ctx.get(NDB_BACKUPS, ctx.name):
        return []
    name = backup.spec.cluster_name
    cluster = ctx.get(NDB_CLUSTERS, name)
    if cluster is None:
        return [Step("wait", kind, ctx.name, f"there is no NdbCluster {name} in this namespace")]
    default = cluster.view(NdbCluster).spec.backup
    storage = backup.spec.storage or (default.storage if default else None)
    if storage is None:
        return [
            Step("refuse", kind, ctx.name, f"give spec.storage, or spec.backup.storage in NdbCluster {name}")
        ]
    place = storage.url(f"{ctx.namespace}/{name}")
    return [Step("call", NDB_CLUSTERS.kind, name, f"back up to {place}; its rollouts wait meanwhile")]
