"""The OperationJob's spec and status, with Kuperator's fields."""

from typing import Annotated, Literal

from msgspec import Meta, field

from controller.collaset.api.fields import Count, about
from controller.runtime import Conditions
from controller.runtime.schema import INT32, Timestamp, cel, list_map
from informers import View

REPLACE, RESTART = "Replace", "Restart"
Progress = Literal["Pending", "Processing", "Succeeded", "Failed"]

_Name = Annotated[str, Meta(min_length=1, max_length=253)]
_Seconds = Annotated[int, Meta(gt=0), INT32]


class Target(View, frozen=True):
    """A pod to act on."""

    name: Annotated[_Name, about("A pod of a CollaSet.")]
    containers: Annotated[
        tuple[_Name, ...], Meta(max_length=32), about("Replace ignores it, and Restart refuses it.")
    ] = ()


class JobSpec(View, frozen=True):
    """What to do, and to which pods."""

    action: Annotated[_Name, about("Replace or Restart."), cel("self == oldSelf", "action cannot be changed")]
    targets: Annotated[
        tuple[Target, ...],
        Meta(min_length=1, max_length=1000),
        about("The pods, in the order in which they start."),
        list_map("name"),
        cel("self == oldSelf", "targets cannot be changed"),
    ]
    partition: Annotated[Count | None, about("How many targets may start. Default: all.")] = None
    operation_delay_seconds: Annotated[Count, about("Ignored: the set's own delay applies.")] = 0
    active_deadline_seconds: Annotated[_Seconds, about("How long each target may take.")] = 10800
    ttl: Annotated[_Seconds, about("How long the job stays once it has ended.")] = field(
        default=1800, name="TTLSecondsAfterFinished"
    )


class Error(View, frozen=True):
    """Why a target failed."""

    reason: Annotated[str, about("One word, for programs.")] = ""
    message: Annotated[str, about("For people.")] = ""


class Detail(View, frozen=True, omit_defaults=True):
    """How far one target is."""

    name: Annotated[str, about("The pod.")]
    progress: Annotated[Progress | None, about("Its state.")] = None
    start_time: Annotated[Timestamp | None, about("When it started.")] = None
    end_time: Annotated[Timestamp | None, about("When it ended.")] = None
    error: Error | None = None
    extra_info: Annotated[
        dict[str, str], about("The pod's UID, set and instance ID, and its successor.")
    ] = {}  # noqa: RUF012

    @property
    def ended(self) -> bool:
        return self.progress in ("Succeeded", "Failed")


class JobStatus(View, frozen=True):
    """How far the job is."""

    observed_generation: Annotated[int, about("The generation last handled.")] = 0
    progress: Annotated[
        Progress | None, about("Once all targets have ended, it is Failed if any failed.")
    ] = None
    start_time: Annotated[Timestamp | None, about("When the job was first handled.")] = None
    end_time: Annotated[Timestamp | None, about("When its last target ended.")] = None
    total_pod_count: Annotated[Count, about("Targets.")] = 0
    succeeded_pod_count: Annotated[Count, about("Targets that have succeeded.")] = 0
    failed_pod_count: Annotated[Count, about("Targets that have failed.")] = 0
    target_details: Annotated[tuple[Detail, ...], about("One entry for each target.")] = ()
    conditions: Conditions = ()


class Job(View, frozen=True):
    spec: JobSpec


class Stored(View, frozen=True):
    status: JobStatus = JobStatus()
