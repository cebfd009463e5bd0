"""How a rollout moves through its steps, and when it fails. It is decided from counts of pods."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.canary import ALL_STEPS, MANUAL, CanaryStep, Progress
from controller.collaset.api.fields import share_of
from controller.collaset.api.pods import parse_number
from controller.collaset.api.spec import Spec
from controller.collaset.decide.canary import burn
from controller.kube.times import duration_seconds, epoch_seconds, timestamp
from controller.runtime.readiness import PROGRESS_DEADLINE

# A timer starts a sync at the deadline. One that comes this many seconds late means that the operator was away.
_OUTAGE = 120


class Counts(NamedTuple):
    #: Replicas on the new revision that have served for `minReadySeconds`.
    serving: int
    #: How many the partition or the labels allow on it.
    allowed: int
    #: Whether every replica is on it.
    complete: bool


def steps_of(spec: Spec) -> tuple[CanaryStep, ...]:
    canary = spec.update_strategy.canary
    return canary.steps if canary else ()


def pods_at(spec: Spec, step: int) -> int:
    """How many pods run the new revision at a step. It never falls, though steps mix numbers and percentages."""
    steps = steps_of(spec)
    if step > len(steps):
        return spec.replicas
    shares = (share_of(each.replicas, spec.replicas, round_up=True) for each in steps[:step])
    return min(max(shares, default=0), spec.replicas)


def place(spec: Spec, step: int) -> str:
    count = len(steps_of(spec))
    return f" at step {step} of {count}" if step <= count else " after the last step" if count else ""


def pause_end(progress: Progress, spec: Spec) -> float | None:
    """When the step's pause ends. None if it has not begun, or only a promotion ends it."""
    steps = steps_of(spec)
    if not progress.paused_at or progress.step > len(steps):
        return None
    pause = steps[progress.step - 1].pause
    if pause == MANUAL:
        return None
    seconds = duration_seconds(pause) if pause else 0.0
    # An SLI needs a window, so an SLO gives even a step without a pause some time.
    return epoch_seconds(progress.paused_at) + (seconds or (burn.INTERVAL if spec.slo_gate else 0))


def allowed_wait(spec: Spec) -> float:
    """How long a rollout may make no progress. The waits that the spec itself asks for do not count."""
    strategy = spec.update_strategy
    delays = strategy.min_ready_seconds + max(strategy.operation_delay_seconds, spec.deletion_delay)
    return (strategy.progress_deadline_seconds or PROGRESS_DEADLINE) + delays


def deadline(progress: Progress, spec: Spec) -> float | None:
    if not progress.waiting_since:
        return None
    return epoch_seconds(progress.waiting_since) + allowed_wait(spec) - progress.waited_seconds


def begun(revision: str) -> Progress:
    return Progress(revision=revision, phase="Updating", step=1)


def failed(progress: Progress, spec: Spec, reason: str, evidence: str) -> Progress:
    message = f"revision {progress.revision} failed{place(spec, progress.step)}: {evidence}"
    return Progress(
        revision=progress.revision,
        phase="RolledBack" if spec.update_strategy.rollback_on_failure else "Failed",
        step=progress.step,
        slo=progress.slo,
        reason=reason,
        message=message,
    )


def as_requested(progress: Progress, spec: Spec, annotations: Mapping[str, str]) -> Progress:
    """Applies what a person has asked for. Doing it twice changes nothing, since the request is removed later."""
    if annotations.get(names.ABORT) == progress.revision:
        if not progress.failed:
            progress = failed(progress, spec, "Aborted", "it was aborted")
        return replace(progress, phase="RolledBack")
    if progress.failed:
        if annotations.get(names.RETRY) == progress.revision:
            return begun(progress.revision)
        return replace(progress, phase="RolledBack") if spec.update_strategy.rollback_on_failure else progress
    revision, _, step = annotations.get(names.PROMOTE, "").partition("/")
    if revision != progress.revision:
        return progress
    last = len(steps_of(spec))
    if step == ALL_STEPS:
        return _at_step(progress, last + 1, "") if progress.step <= last else progress
    return (
        replace(progress, promoted_through=progress.step) if parse_number(step) == progress.step else progress
    )


def advanced(progress: Progress, spec: Spec, counts: Counts, now: float, blocker: str) -> Progress | None:
    """The progress after this sync, or None once the rollout is complete. `blocker` explains a missed deadline."""
    if spec.slo_gate and (evidence := burn.excess(progress, spec.slo_gate, now)):
        return failed(progress, spec, "SLOBurning", evidence)
    progress = _observed(progress, spec, counts, now)
    while _passes(progress, spec, now):
        progress = _observed(_at_step(progress, progress.step + 1, timestamp(now)), spec, counts, now)
    if progress.step > len(steps_of(spec)) and counts.complete and counts.serving >= spec.replicas:
        return None
    if (end := deadline(progress, spec)) is not None and now >= end:
        if now >= end + _OUTAGE:
            # The pods may have waited for the operator, which says nothing against the revision.
            return replace(progress, waiting_since=timestamp(now), waited_seconds=0)
        goal = min(pods_at(spec, progress.step), counts.allowed)
        evidence = (
            f"{counts.serving} of {goal} updated pods served, with no progress for {allowed_wait(spec):.0f} s"
        )
        return failed(
            progress, spec, "ProgressDeadlineExceeded", "; ".join(filter(None, (evidence, blocker)))
        )
    return progress


def _at_step(progress: Progress, step: int, judged_since: str) -> Progress:
    return replace(
        begun(progress.revision), step=step, served_pods=progress.served_pods, judged_since=judged_since
    )


def _passes(progress: Progress, spec: Spec, now: float) -> bool:
    if progress.phase != "Paused" or spec.paused:
        return False
    if progress.promoted_through >= progress.step:
        return True
    end = pause_end(progress, spec)
    return end is not None and now >= end and not (spec.slo_gate and burn.hold(progress, end, now))


def _observed(progress: Progress, spec: Spec, counts: Counts, now: float) -> Progress:
    """Starts and stops the pause and the time to the deadline, by whether the step's pods serve."""
    wanted = pods_at(spec, progress.step)
    goal, gained = min(wanted, counts.allowed), counts.serving > progress.served_pods
    if gained:
        progress = replace(progress, served_pods=counts.serving, waiting_since="", waited_seconds=0)
    if counts.serving < goal:
        # A pod that stops serving starts the pause again. One that an autoscaler adds does not.
        lost = counts.serving < progress.served_pods
        progress = replace(progress, phase="Updating", paused_at="" if lost else progress.paused_at)
        if spec.paused:
            return _clock_stopped(progress, now)
        return replace(progress, waiting_since=progress.waiting_since or timestamp(now))
    progress = replace(_clock_stopped(progress, now), served_pods=counts.serving)
    if not counts.serving:
        progress = replace(progress, judged_since="", slo=None)
    elif not progress.judged_since or (gained and not progress.paused_at):
        # The time before these pods served would thin out their errors.
        progress = replace(progress, judged_since=timestamp(now), slo=None)
    if progress.step > len(steps_of(spec)) or not 0 < wanted <= counts.allowed:
        return replace(progress, phase="Resting", paused_at="")
    return replace(progress, phase="Paused", paused_at=progress.paused_at or timestamp(now))


def _clock_stopped(progress: Progress, now: float) -> Progress:
    """Keeps the time that has run, so that a pod which keeps failing reaches the deadline in the end."""
    if not progress.waiting_since:
        return progress
    waited = progress.waited_seconds + max(int(now - epoch_seconds(progress.waiting_since)), 0)
    return replace(progress, waiting_since="", waited_seconds=waited)
