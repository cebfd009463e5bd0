"""The DatadogSLO resource. The schema admits what upstream's does; `validation` holds the other rules."""

from typing import Annotated, Literal

from msgspec import Meta, field

from controller.runtime import Conditions
from controller.runtime.schema import LIST_SET, Quantity, Timestamp
from informers import Resource, View

DATADOG_SLOS = Resource("datadoghq.com", "v1alpha1", "datadogslos", "DatadogSLO")

#: Upstream's name: with any other, resources that it managed would never finish deleting.
FINALIZER = "finalizer.slo.datadoghq.com"
ADOPT_ANNOTATION = "kubestage.io/adopt-slo-id"
FORCE_DELETE_ANNOTATION = "kubestage.io/force-delete"
POLICY_ANNOTATION = "kubestage.io/deletion-policy"
RETAIN, DELETE = "Retain", "Delete"
#: Followed by a reader's name. The value, `FROM/TO`, is the window for which that reader wants the SLI.
SLI_REQUEST_PREFIX = "sli.kubestage.io/"
#: Written by the operator.
RECORD_ANNOTATION = "kubestage.io/slo-record"

DUPLICATE = "Duplicate"
OWNED = "Owned"
NOT_OWNER = "NotOwner"


class MetricQuery(View, frozen=True):
    """The two sides of a metric SLO's ratio. Needed for type metric."""

    numerator: Annotated[str, Meta(description="A query that sums the good events.")]
    denominator: Annotated[str, Meta(description="A query that sums all events.")]


class TimeSlice(View, frozen=True):
    """What makes a slice of time count as good. Needed for type time_slice."""

    query: Annotated[str, Meta(description="The metric query to judge.")]
    comparator: Annotated[
        Literal[">", ">=", "<", "<="], Meta(description="How a good value compares with the threshold.")
    ]
    threshold: Annotated[Quantity, Meta(description="The value to compare with.")]


class ControllerOptions(View, frozen=True):
    """Options for the operator. They are not sent to Datadog."""

    disable_required_tags: Annotated[
        bool, Meta(description="Leave out the tag generated:kubernetes. The owner tag is always sent.")
    ] = False


class Spec(View, frozen=True):
    """The SLO that should exist in Datadog."""

    name: Annotated[str, Meta(description="The SLO's name in Datadog.")]
    type: Annotated[str, Meta(description="metric, monitor or time_slice. Datadog cannot change it later.")]
    timeframe: Annotated[str, Meta(description="The rolling window: 7d, 30d or 90d.")]
    target_threshold: Annotated[
        Quantity, Meta(description='The target in percent, above 0 and below 100. Quote a fraction: "99.9".')
    ]
    warning_threshold: Annotated[
        Quantity | None, Meta(description="The warning level in percent, above the target and below 100.")
    ] = None
    description: Annotated[str | None, Meta(description="Text shown with the SLO.")] = None
    tags: Annotated[tuple[str, ...], Meta(description="Tags for the SLO."), LIST_SET] = ()
    query: MetricQuery | None = None
    monitor_ids: Annotated[
        tuple[int, ...], Meta(description="The monitors to judge. Needed for type monitor."), LIST_SET
    ] = field(default=(), name="monitorIDs")
    groups: Annotated[
        tuple[str, ...], Meta(description="Judge only these groups of a single monitor."), LIST_SET
    ] = ()
    time_slice: TimeSlice | None = None
    controller_options: ControllerOptions = ControllerOptions()


class Reading(View, frozen=True, omit_defaults=True):
    """The SLI in a window that a rollout has asked for."""

    reader: Annotated[str, Meta(description="Who asked: the name of a CollaSet.")]
    start: Annotated[Timestamp, Meta(description="The start of the window.")] = field(name="from")
    end: Annotated[Timestamp, Meta(description="The end of the window.")] = field(name="to")
    data_until: Annotated[Timestamp, Meta(description="The end of Datadog's data in the window.")] = ""
    sli: Annotated[float | None, Meta(description="The SLI, in percent.")] = None
    burn_rate: Annotated[float | None, Meta(description="(100 - sli) / (100 - targetThreshold).")] = None
    problem: Annotated[str, Meta(description="Why there is no SLI.")] = ""


class Status(View, frozen=True):
    """What the operator last found."""

    id: Annotated[str, Meta(description="The SLO's id in Datadog.")] = ""
    creator: Annotated[str, Meta(description="The email of the Datadog user who made the SLO.")] = ""
    created: Annotated[Timestamp, Meta(description="When the SLO was made.")] = ""
    sync_status: Annotated[str, Meta(description="OK, or the step that failed.")] = ""
    current_hash: Annotated[str, Meta(description="A digest of the definition that Datadog has.")] = ""
    last_force_sync_time: Annotated[
        Timestamp, Meta(description="When the SLO was last made, updated or checked successfully.")
    ] = ""
    observed_generation: Annotated[int, Meta(description="The generation that this status describes.")] = 0
    readings: Annotated[tuple[Reading, ...], Meta(description="The last reading for each reader.")] = ()
    conditions: Conditions = ()


class WithSpec(View, frozen=True):
    spec: Spec


class WithStatus(View, frozen=True):
    """A view of the status alone, so that a resource whose spec does not decode can still be deleted."""

    status: Status = Status()
