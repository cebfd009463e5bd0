"""The fields of an NdbCluster that say what it is restored from, and how that went."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from controller.ndb.api.backup_spec import ONE_TARGET, Storage
from controller.runtime.schema import INT32, LIST_ATOMIC, Timestamp
from informers import View

LATEST = "latest"

_RFC_3339 = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+][0-9]{2}:[0-9]{2})"


class RestoreSpec(View, frozen=True, omit_defaults=True):
    """The backup that a new cluster begins with. It does nothing to a cluster that holds data."""

    backup_name: Annotated[
        str,
        Meta(
            description="An NdbBackup in this namespace, in place of storage, cluster and backupId.",
            max_length=253,
            pattern=r"^([a-z0-9][-a-z0-9.]*)?$",
        ),
    ] = ""
    storage: Annotated[
        Annotated[Storage, ONE_TARGET] | None, Meta(description="The default is backup.storage.")
    ] = None
    cluster: Annotated[
        str,
        Meta(
            description="The namespace/name of the cluster that was backed up. The default is this one's.",
            max_length=127,
            pattern=r"^([a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9]*)?$",
        ),
    ] = ""
    backup_id: Annotated[
        str, Meta(description="The default is the newest complete backup.", max_length=64)
    ] = ""
    time: Annotated[
        str,
        Meta(
            description="Replays the archived log up to this RFC 3339 time, or to its end for `latest`. "
            "That is the default with backup.archiveLogs, unless a backup is named.",
            max_length=64,
            pattern=f"^({LATEST}|{_RFC_3339})?$",
        ),
    ] = ""
    encryption_secret_name: Annotated[
        str,
        Meta(description="A Secret whose key `password` opens the backup. The default is that for backups."),
    ] = ""
    service_account_name: Annotated[
        str, Meta(description="The identity that reads the storage. The default is that for backups.")
    ] = ""
    if_no_backup: Annotated[
        Literal["Fail", "StartEmpty"],
        Meta(description="What to do if the storage answers, and has no backup of the cluster at all."),
    ] = "Fail"


class Ending(StrEnum):
    """How a restore ended. Each is a reason of the condition `Restored`."""

    RESTORED = "Restored"
    STARTED_EMPTY = "StartedEmpty"
    DATA_KEPT = "DataKept"


class RestoredBackup(View, frozen=True, omit_defaults=True):
    """The backup that the cluster began with."""

    backup_id: str
    cluster: Annotated[str, Meta(description="The namespace/name of the cluster that was backed up.")]
    incarnation: Annotated[str, Meta(description="Which life of that cluster's data it belongs to.")]
    recovered_to: Annotated[Timestamp, Meta(description="The moment whose data the cluster began with.")]
    left_out: Annotated[
        tuple[str, ...], Meta(description="The first of the things that the backup lacks."), LIST_ATOMIC
    ] = ()
    left_out_count: Annotated[int, Meta(description="How many there are.")] = 0


class RestoreStatus(View, frozen=True, omit_defaults=True):
    """The restore that the cluster began with. The condition `Restored` says how it is going."""

    start_time: Timestamp
    completion_time: Timestamp | None = None
    failed_attempts: Annotated[int, INT32] = 0
    backup: RestoredBackup | None = None
