"""Where backups are kept, the fields of an NdbCluster that take and restore them, and the NdbBackup resource."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, field

from controller.runtime import Conditions
from controller.runtime.schema import INT32, LIST_ATOMIC, Quantity, Timestamp, cel
from informers import Resource, View

NDB_BACKUPS = Resource("kubestage.io", "v1alpha1", "ndbbackups", "NdbBackup")

#: On an NdbBackup that a schedule made: the schedule's name.
SCHEDULE_LABEL = "kubestage.io/schedule"

Prefix = Annotated[
    str,
    Meta(
        description="A folder, under which each cluster has namespace/name.",
        max_length=256,
        pattern=r"^/?([-A-Za-z0-9_=][-A-Za-z0-9_=.]*(/|$))*$",
    ),
]


class Bucket(View, frozen=True, omit_defaults=True):
    """A bucket of Amazon S3, or of a server that is compatible with it."""

    bucket: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=255)]
    prefix: Prefix = ""
    endpoint: Annotated[
        str,
        Meta(
            description="The server's URL, unless it is Amazon's.",
            max_length=512,
            pattern=r"^(https?://[^\s@?#/][^\s@?#]*)?$",
        ),
    ] = ""
    region: Annotated[str, Meta(pattern=r"^[-A-Za-z0-9_]+$", max_length=64)] = "us-east-1"
    credentials_secret_name: Annotated[
        str,
        Meta(
            description="A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and "
            "AWS_SESSION_TOKEN if needed. Without it the pods use their own identity."
        ),
    ] = ""
    ca_secret_name: Annotated[
        str, Meta(description="A Secret whose key `ca.crt` is the authority of the server's certificate.")
    ] = ""


class Claim(View, frozen=True, omit_defaults=True):
    """A PersistentVolumeClaim in the cluster's namespace."""

    name: Annotated[str, Meta(min_length=1, max_length=253)]
    prefix: Prefix = ""


class Storage(View, frozen=True, omit_defaults=True):
    """Where backups are kept."""

    s3: Bucket | None = None
    claim: Claim | None = None

    @property
    def problem(self) -> str:
        return "" if (self.s3 is None) != (self.claim is None) else _ONE_TARGET

    def folder(self, cluster: str) -> str:
        """The path, in the bucket or the claim, of all that is kept for the cluster "namespace/name"."""
        target = self.s3 or self.claim
        return f"{target.prefix if target else ''}/".lstrip("/").replace("//", "/") + cluster

    def url(self, cluster: str) -> str:
        root = f"s3://{self.s3.bucket}" if self.s3 else f"claim://{self.claim.name if self.claim else ''}"
        return f"{root}/{self.folder(cluster)}"


_ONE_TARGET = "give either s3 or claim"
ONE_TARGET = cel("has(self.s3) != has(self.claim)", _ONE_TARGET)


class BackupSpec(View, frozen=True, omit_defaults=True):
    """Where the cluster's backups go. An NdbBackup takes one."""

    storage: Annotated[Storage, ONE_TARGET]
    service_account_name: Annotated[
        str, Meta(description="The identity of the pods that use the storage, if no Secret holds keys.")
    ] = ""
    encryption_secret_name: Annotated[
        str, Meta(description="A Secret whose key `password` encrypts backups. The default is tdeSecretName.")
    ] = ""
    limits: Annotated[
        dict[str, Quantity],
        Meta(description="For each container that moves backups, where a quota demands them."),
    ] = field(default_factory=dict)
    archive_logs: Annotated[
        bool,
        Meta(
            description="Keeps the binary log there too, for a restore to a time. It restarts the SQL servers."
        ),
    ] = False


def _seconds(description: str) -> Meta:
    return Meta(ge=1, le=7 * 86400, description=description)


class Deadlines(View, frozen=True):
    """How long each phase may take before the backup fails."""

    waiting_seconds: Annotated[int, _seconds("For the cluster, a rollout or another backup."), INT32] = 3600
    starting_seconds: Annotated[int, _seconds("For the pods, the definitions and the checks."), INT32] = 600
    snapshot_seconds: Annotated[int, _seconds("For the data nodes to write their files."), INT32] = 6 * 3600
    upload_seconds: Annotated[int, _seconds("For copying those files to the storage."), INT32] = 6 * 3600
    clean_up_seconds: Annotated[int, _seconds("For removing files."), INT32] = 300


class NdbBackupSpec(View, frozen=True):
    """The backup that is wanted."""

    cluster_name: Annotated[
        str,
        Meta(min_length=1, max_length=63, description="An NdbCluster in this namespace."),
        cel("self == oldSelf", "cannot change; create another NdbBackup"),
    ]
    storage: Annotated[
        Annotated[Storage, ONE_TARGET] | None,
        Meta(description="The default is the cluster's backup.storage."),
    ] = None
    deletion_policy: Annotated[
        Literal["Retain", "Delete"],
        Meta(description="Whether deleting this resource keeps the stored backup."),
    ] = "Retain"
    deadlines: Deadlines = Deadlines()


class Phase(StrEnum):
    WAITING = "Waiting"
    STARTING = "Starting"
    SNAPSHOTTING = "Snapshotting"
    UPLOADING = "Uploading"
    CLEANING_UP = "CleaningUp"
    COMPLETED = "Completed"
    FAILED = "Failed"

    @property
    def is_final(self) -> bool:
        return self in (Phase.COMPLETED, Phase.FAILED)


class Cause(View, frozen=True):
    """Why something failed."""

    reason: Annotated[str, Meta(description="One word for programs.")]
    message: str = ""


class Source(View, frozen=True):
    """A data node whose files the backup reads."""

    node_id: int
    pod: str
    pod_uid: str


class NdbBackupStatus(View, frozen=True, omit_defaults=True):
    """The backup as it is."""

    phase: Phase = Phase.WAITING
    phase_since: Timestamp | None = None
    progress: Annotated[int, Meta(description="An estimate, in percent."), INT32] = 0
    id: Annotated[str, Meta(description="The backup's name in the storage.")] = ""
    location: str = ""
    storage: Annotated[
        Storage | None, Meta(description="Where it is kept, whatever the specs say by now.")
    ] = None
    service_account_name: Annotated[str, Meta(description="The identity that wrote it.")] = ""
    encryption_secret_name: Annotated[str, Meta(description="The Secret whose key encrypted it.")] = ""
    start_time: Timestamp | None = None
    snapshot_time: Annotated[Timestamp | None, Meta(description="The moment whose data it holds.")] = None
    completion_time: Annotated[Timestamp | None, Meta(description="When it completed or failed.")] = None
    bytes: Annotated[int, Meta(description="Its size in the storage.")] = 0
    sources: Annotated[tuple[Source, ...], LIST_ATOMIC] = ()
    left_out: Annotated[
        tuple[str, ...], Meta(description="The first of the things that it does not hold."), LIST_ATOMIC
    ] = ()
    left_out_count: Annotated[int, Meta(description="How many there are. The manifest names all.")] = 0
    may_have_files: Annotated[
        bool, Meta(description="Files of the unfinished backup may lie on the data nodes or in the storage.")
    ] = False
    cause: Cause | None = None
    conditions: Conditions = ()


class NdbBackup(View, frozen=True):
    spec: NdbBackupSpec
    status: NdbBackupStatus = NdbBackupStatus()
