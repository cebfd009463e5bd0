"""Whether a cluster is restored, from where, and what follows an attempt that failed."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from controller.ndb.api.backup_spec import NdbBackup, Storage
from controller.ndb.api.names import Names
from controller.ndb.api.restore_spec import LATEST, RestoreSpec
from controller.ndb.api.spec import Spec
from controller.ndb.backup.jobs import builder
from controller.ndb.backup.jobs.contract import Place
from controller.ndb.backup.restore.contract import Request
from controller.ndb.plan.stored import Plan, Restore

#: The helper's reasons that another attempt would meet again. All others are retried.
REFUSALS = frozenset(
    {"NoBackup", "BackupNotFound", "BackupDamaged", "NewerFormat", "KeyMissing", "WrongKey", "OutsideWindow"}
)

_FIRST_PAUSE = timedelta(seconds=5)
_LONGEST_PAUSE = timedelta(minutes=5)


@dataclass(frozen=True)
class Source:
    """`spec.restore`, with its defaults filled in."""

    place: Place
    request: Request
    key_secret: str
    service_account: str

    @property
    def secrets(self) -> list[str]:
        bucket = self.place.storage.s3
        named = (bucket.credentials_secret_name, bucket.ca_secret_name) if bucket else ()
        return [name for name in (*named, self.key_secret) if name]


def problem(spec: Spec) -> str:
    """Why `spec.restore` cannot be carried out, or empty. It matters only until the cluster has its data."""
    restore = spec.restore
    if restore is None:
        return ""
    if restore.backup_name and (restore.storage or restore.cluster or restore.backup_id):
        return "spec.restore.backupName: leave out storage, cluster and backupId, which the NdbBackup gives"
    if not restore.backup_name:
        storage = _storage(restore, spec)
        if storage is None:
            return "spec.restore: give backupName or storage, or set spec.backup.storage"
        if storage.problem:
            return f"spec.restore.storage: {storage.problem}"
    has_time = restore.time not in ("", LATEST)
    if has_time and not _is_time(restore.time):
        return f"spec.restore.time: there is no such time as {restore.time}"
    if restore.if_no_backup == "StartEmpty" and (restore.backup_name or restore.backup_id or has_time):
        return "spec.restore.ifNoBackup: StartEmpty does not go with a particular backup or time"
    return ""


def source(names: Names, spec: Spec, backup: NdbBackup | None) -> Source | None:
    """`backup` is the one that `backupName` names. None if the spec asks for no restore."""
    restore = spec.restore
    if restore is None:
        return None
    storage = backup.status.storage if backup else _storage(restore, spec)
    if storage is None:
        raise LookupError("a checked spec and a complete backup each name a storage")
    own = f"{names.namespace}/{backup.spec.cluster_name if backup else names.cluster}"
    key = backup.status.encryption_secret_name if backup else builder.encryption_secret(spec)
    account = backup.status if backup else spec.backup
    backup_id = backup.status.id if backup else restore.backup_id
    # Otherwise a lost cluster would come back without the changes that it archived after its last backup.
    time = restore.time or (LATEST if spec.archives_logs and not backup_id else "")
    return Source(
        Place(storage, restore.cluster or own),
        Request(backup_id, time, may_be_missing=restore.if_no_backup == "StartEmpty"),
        key_secret=restore.encryption_secret_name or key,
        service_account=restore.service_account_name or (account.service_account_name if account else ""),
    )


def pause_left(plan: Plan, restore: Restore, now: datetime) -> float:
    """Seconds until the next attempt. A new spec is tried at once, since it may be the fix."""
    failure = restore.failure
    if failure is None or failure.generation != plan.generation:
        return 0
    pause = min(_FIRST_PAUSE * 2 ** min(restore.failed_attempts - 1, 10), _LONGEST_PAUSE)
    return max((failure.at + pause - now).total_seconds(), 0)


def _storage(restore: RestoreSpec, spec: Spec) -> Storage | None:
    return restore.storage or (spec.backup.storage if spec.backup else None)


def _is_time(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return True
