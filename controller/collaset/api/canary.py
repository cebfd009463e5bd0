"""A canary's fields in the spec, and the progress of a rollout as the status stores it."""

from typing import Annotated, Literal

from msgspec import Meta

from controller.collaset.api.fields import Count, about
from controller.runtime.schema import Timestamp
from informers import View

MANUAL = "manual"
#: In place of a step's number in a promotion: all steps.
ALL_STEPS = "all"

_Pods = Annotated[int, Meta(ge=1)] | Annotated[str, Meta(pattern=r"^([1-9][0-9]?|100)%$")]
_Pause = Annotated[str, Meta(pattern=rf"^({MANUAL}|([0-9]{{1,5}}[hms]){{1,3}})$")]
_Name = Annotated[str, Meta(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]


class CanaryStep(View, frozen=True):
    """Some pods are updated, and then the rollout waits."""

    replicas: Annotated[_Pods, about("How many pods run the new revision: a number or a percentage.")]
    pause: Annotated[
        _Pause | None,
        about("How long they must serve, such as 5m, or manual. Default: none, or 1m with an SLO."),
    ] = None


class SloGate(View, frozen=True):
    """The SLO that judges each step."""

    name: Annotated[_Name, about("A DatadogSLO in the same namespace.")]
    max_burn_rate: Annotated[
        float, Meta(gt=0), about("The rollout fails above this. At 1, the error budget lasts its timeframe.")
    ]


class Canary(View, frozen=True):
    """Steps in which a new template reaches the first pods. The rest are updated after the last."""

    steps: Annotated[tuple[CanaryStep, ...], Meta(min_length=1, max_length=50), about("The steps, in order.")]
    slo: SloGate | None = None


class SloCheck(View, frozen=True, omit_defaults=True):
    """The last question to the DatadogSLO, and its last answer."""

    name: Annotated[str, about("The DatadogSLO.")]
    asked_until: Annotated[Timestamp, about("The end of the window that was last asked for.")] = ""
    read_until: Annotated[Timestamp, about("The end of the window that was last answered.")] = ""
    data_until: Annotated[Timestamp, about("The end of the data in that answer.")] = ""
    sli: Annotated[float | None, about("The SLI in that window, in percent.")] = None
    burn_rate: Annotated[float | None, about("How fast that SLI spends the error budget.")] = None
    problem: Annotated[str, about("Why there is no SLI.")] = ""


class Progress(View, frozen=True, omit_defaults=True, kw_only=True):
    """The rollout that is under way or has failed, in a set with a canary, a deadline or a rollback."""

    revision: Annotated[str, about("The revision that it brings.")]
    phase: Annotated[
        Literal["Updating", "Paused", "Resting", "Failed", "RolledBack"],
        about("Paused is a step's pause. Resting is a wait for the partition, for labels or for replicas."),
    ]
    step: Annotated[Count, about("The step, from 1. The one after the canary's last updates the rest.")]
    promoted_through: Annotated[Count, about("The last step that a person has promoted.")] = 0
    served_pods: Annotated[Count, about("The most updated pods that have served. More is progress.")] = 0
    waiting_since: Annotated[Timestamp, about("Since when the time to the deadline has been running.")] = ""
    waited_seconds: Annotated[Count, about("How long it had run before that, with no progress since.")] = 0
    paused_at: Annotated[Timestamp, about("When the step's pause began.")] = ""
    judged_since: Annotated[Timestamp, about("From when the SLI counts for this step.")] = ""
    slo: SloCheck | None = None
    reason: Annotated[str, about("Why it failed: ProgressDeadlineExceeded, SLOBurning or Aborted.")] = ""
    message: Annotated[str, about("The step at which it failed, and the evidence.")] = ""

    @property
    def failed(self) -> bool:
        return self.phase in ("Failed", "RolledBack")
