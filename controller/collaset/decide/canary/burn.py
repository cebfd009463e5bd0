"""What the SLO's last answer means for a step, and when to ask again."""

from controller.collaset.api.canary import Progress, SloCheck, SloGate
from controller.kube.times import epoch_seconds

#: Seconds between questions. The end of a pause gets one more.
INTERVAL = 60
#: Older data neither passes nor fails a step. It allows for Datadog's own delay and for one lost answer.
_FRESH_FOR = 300
# Over a longer window, the good hours of a manual pause would hide a burn that has just begun.
_LONGEST_WINDOW = 3600
# No watch reports an answer, since the set must also work where DatadogSLO's CRD is missing.
_SOONEST_LOOK, _LATEST_LOOK = 1.0, 15.0


def doubt(check: SloCheck | None, now: float) -> str:
    """Why the last answer is no evidence, or ""."""
    if check is not None and check.problem:
        return check.problem
    if check is None or not check.asked_until:
        return "it has not been read yet"
    if check.burn_rate is None or now - epoch_seconds(check.read_until) > _FRESH_FOR:
        return "its SLI has not come yet, for which the slo controller must run with kubestage's CRD"
    if now - epoch_seconds(check.data_until) > _FRESH_FOR:
        return f"Datadog has no data after {check.data_until}"
    return ""


def excess(progress: Progress, gate: SloGate, now: float) -> str:
    """The evidence that the SLO burns too fast, or ""."""
    check = progress.slo
    if check is None or check.burn_rate is None or doubt(check, now) or check.burn_rate <= gate.max_burn_rate:
        return ""
    return (
        f"DatadogSLO {gate.name} had an SLI of {check.sli:g}% up to {check.read_until}, "
        f"a burn rate of {check.burn_rate:g} where {gate.max_burn_rate:g} is allowed"
    )


def hold(progress: Progress, pause_end: float, now: float) -> str:
    """Why the SLO does not let a step pass whose pause is over, or ""."""
    check = progress.slo
    if reason := doubt(check, now):
        return reason
    if check is None or epoch_seconds(check.read_until) < pause_end:
        return "the end of the pause has not been read yet"
    # Otherwise a few good seconds would pass a pause of minutes, while Datadog is late with the rest.
    if epoch_seconds(check.data_until) < pause_end - INTERVAL:
        return f"Datadog has no data after {check.data_until}"
    return ""


def next_question(progress: Progress, pause_end: float | None) -> float:
    """When the SLI is next asked for."""
    asked = progress.slo.asked_until if progress.slo else ""
    last = epoch_seconds(asked or progress.judged_since)
    return min(last + INTERVAL, pause_end) if pause_end and last < pause_end else last + INTERVAL


def window_start(progress: Progress, now: float) -> float:
    return max(epoch_seconds(progress.judged_since), now - _LONGEST_WINDOW)


def is_open(check: SloCheck) -> bool:
    """Whether the last question still waits for its answer."""
    return check.asked_until != check.read_until and not (check.problem and not check.read_until)


def next_look(check: SloCheck, now: float) -> float:
    """Seconds until the next look for an answer. Most come at once, so the wait starts short."""
    return min(max(now - epoch_seconds(check.asked_until), _SOONEST_LOOK), _LATEST_LOOK)
