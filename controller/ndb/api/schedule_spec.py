"""The NdbBackupSchedule resource, from which its CRD is generated."""

from typing import Annotated, Literal

from msgspec import Meta

from controller.ndb.api.backup_spec import Deadlines
from controller.runtime import Conditions
from controller.runtime.schema import INT32, Timestamp
from informers import Resource, View

NDB_BACKUP_SCHEDULES = Resource("kubestage.io", "v1alpha1", "ndbbackupschedules", "NdbBackupSchedule")

# On a schedule's NdbBackups: the time of the run that each belongs to.
SCHEDULED_AT = "kubestage.io/scheduled-at"
# In place of a schedule's name, on a backup that the log archive took to start from. No schedule can have it.
LOG_BASE = "log.base"
# The finalizer of a schedule, for as long as it has a throwaway cluster.
REMOVE_REHEARSAL = "kubestage.io/remove-rehearsal"

# The conditions.
BACKUPS_FAILING = "BackupsFailing"
RETENTION_FAILING = "RetentionFailing"
REHEARSALS_FAILING = "RehearsalsFailing"

MAX_CRON_LENGTH = 200
MAX_QUERY_LENGTH = 16_384
# The names of its backups add the time, and must fit in a label.
SCHEDULE_NAME_PATTERN = "^[a-z]([-a-z0-9]{0,30}[a-z0-9])?$"
SCHEDULE_NAME_RULE = (
    "the name must start with a letter and have at most 32 lower-case letters, digits and dashes"
)


class Keep(View, frozen=True):
    """Which of this schedule's backups stay in the store. With both fields, one that either keeps stays."""

    count: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="Keeps this many of the newest."), INT32
    ] = None
    age: Annotated[
        Annotated[str, Meta(pattern="^[1-9][0-9]{0,3}[hd]$")] | None,
        Meta(description="Keeps what it takes to go back this many hours or days, such as 36h or 30d."),
    ] = None


class Rehearsal(View, frozen=True):
    """Restores the newest backup into a throwaway cluster, checks it, and removes the cluster."""

    schedule: Annotated[
        str,
        Meta(
            max_length=MAX_CRON_LENGTH,
            description="When to rehearse, as five cron fields. By default each backup is rehearsed.",
        ),
    ] = ""
    query: Annotated[
        str,
        Meta(
            max_length=MAX_QUERY_LENGTH,
            description="One SQL statement, whose first value must be a number other than zero.",
        ),
    ] = ""
    deadline_seconds: Annotated[
        int, Meta(ge=1, description="A rehearsal that takes longer fails, and its cluster is removed."), INT32
    ] = 7200


class ScheduleSpec(View, frozen=True):
    """When to back up a cluster, how long to keep the backups, and how to prove them."""

    cluster_name: Annotated[
        str, Meta(min_length=1, description="An NdbCluster in this namespace, which has spec.backup.")
    ]
    schedule: Annotated[
        str,
        Meta(
            max_length=MAX_CRON_LENGTH,
            description="Five cron fields: minute, hour, day of the month, month and day of the week.",
        ),
    ]
    time_zone: Annotated[str, Meta(max_length=64, description="An IANA name, such as Europe/Berlin.")] = "UTC"
    immediate: Annotated[
        bool, Meta(description="Takes the first backup at once, without waiting for the first time.")
    ] = True
    suspend: Annotated[bool, Meta(description="Starts no backup and no rehearsal.")] = False
    deadlines: Deadlines | None = None
    keep: Keep | None = None
    rehearsal: Rehearsal | None = None


class GoodBackup(View, frozen=True):
    """A backup that is complete."""

    name: Annotated[str, Meta(description="Its NdbBackup.")]
    id: Annotated[str, Meta(description="Its id in the store.")]
    time: Annotated[Timestamp, Meta(description="The moment whose data it holds.")]


class LastRetention(View, frozen=True):
    """The last time that retention ran."""

    after: Annotated[str, Meta(description="The id of the backup after which it ran.")]
    time: Timestamp
    kept: Annotated[int, Meta(description="This schedule's backups that stayed.")] = 0
    removed: Annotated[int, Meta(description="Backups that it removed. Events name them.")] = 0
    removed_bytes: Annotated[int, Meta(description="The size of the backups and logs that it removed.")] = 0
    left_alone: Annotated[
        int, Meta(description="Backups taken by hand, by another schedule, or of other data of this name.")
    ] = 0
    cause: Annotated[str, Meta(description="Why it failed, if it did.")] = ""


RehearsalPhase = Literal["Creating", "Restoring", "Checking", "Removing"]


class RunningRehearsal(View, frozen=True):
    """The rehearsal whose cluster exists."""

    cluster_name: Annotated[str, Meta(description="The throwaway NdbCluster.")]
    backup_name: str
    backup_id: str
    start_time: Timestamp
    generation: Annotated[int, Meta(description="The schedule's generation at its start.")] = 0
    phase: RehearsalPhase = "Creating"
    waiting_for: str = ""


class FinishedRehearsal(View, frozen=True):
    """The result of a rehearsal."""

    result: Literal["Passed", "Failed"]
    backup_id: str
    start_time: Timestamp
    completion_time: Timestamp
    seconds: Annotated[int, Meta(description="From its start to its result.")]
    generation: Annotated[int, Meta(description="The schedule's generation at its start.")] = 0
    message: Annotated[str, Meta(description="What was checked, or why it failed.")] = ""


class ScheduleStatus(View, frozen=True):
    """The schedule's past and next runs."""

    cluster_name: Annotated[str, Meta(description="The cluster that this status is about.")] = ""
    last_schedule_time: Annotated[Timestamp | None, Meta(description="The time of the last run.")] = None
    next_schedule_time: Annotated[Timestamp | None, Meta(description="Absent while suspended.")] = None
    last_good_backup: GoodBackup | None = None
    last_retention: LastRetention | None = None
    rehearsals_since: Annotated[Timestamp | None, Meta(description="When rehearsals were turned on.")] = None
    rehearsal: RunningRehearsal | None = None
    last_rehearsal: FinishedRehearsal | None = None
    last_good_rehearsal: FinishedRehearsal | None = None
    conditions: Conditions = ()


class NdbBackupSchedule(View, frozen=True):
    spec: ScheduleSpec
