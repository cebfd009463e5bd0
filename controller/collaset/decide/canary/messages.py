"""What a rollout says of itself, in the status, in events and in `kubestage plan`."""

from controller.collaset.api.canary import MANUAL, CanaryStep, Progress
from controller.collaset.api.spec import Spec
from controller.collaset.decide.canary import burn, steps
from controller.kube.times import timestamp


def failure(progress: Progress, spec: Spec, name: str, good: str) -> str:
    if good == progress.revision:
        fate = "No more pods are updated, and none can return, since the last good ControllerRevision was deleted"
    elif progress.phase == "Failed":
        fate = (
            f"No more pods are updated, and `kubestage rollout abort collaset/{name}` returns them to {good}"
        )
    elif spec.paused:
        fate = f"Its pods return to {good} once spec.paused is off"
    else:
        fate = f"The set is rolled back to {good}"
    return (
        f"{progress.message}. {fate}. Change the template, or run `kubestage rollout retry collaset/{name}`"
    )


def wait(progress: Progress, spec: Spec, name: str, now: float) -> tuple[str, str]:
    """The reason and message for a rollout that is at neither its end nor its partition."""
    where = f"revision {progress.revision}{steps.place(spec, progress.step)}"
    if progress.phase == "Updating":
        return "RollingOut", f"{where} waits until its updated pods have served for minReadySeconds"
    where += f" has {steps.pods_at(spec, progress.step)} of {spec.replicas} pods"
    promote = f"`kubestage rollout promote collaset/{name}`"
    end, gate, check = steps.pause_end(progress, spec), spec.slo_gate, progress.slo
    if spec.paused:
        return "Paused", f"{where}, and spec.paused holds back the next step"
    if end is not None and now >= end and gate:
        cause = burn.hold(progress, end, now)
        return "AwaitingSLO", f"{where}, and waits for DatadogSLO {gate.name}, or for {promote}: {cause}"
    seen = ""
    if check and (check.read_until or check.problem):
        found = burn.doubt(check, now) or f"its burn rate is {check.burn_rate:g}"
        seen = f"; DatadogSLO {check.name}: {found}"
    if end is None:
        return "AwaitingPromotion", f"{where}, and waits for {promote}{seen}"
    return "CanaryPaused", f"{where}, and pauses until {timestamp(end)}{seen}"


def course(spec: Spec, first_step: int) -> str:
    """The steps that are still to come, and what a failure would do."""
    strategy, gate = spec.update_strategy, spec.slo_gate
    coming = [
        f"{steps.pods_at(spec, number)} of {spec.replicas} pods{_pause(step)}, then "
        for number, step in enumerate(steps.steps_of(spec), 1)
        if number >= first_step
    ]
    limits = f"no pod makes progress for {steps.allowed_wait(spec):.0f} s"
    limits += f", or DatadogSLO {gate.name} burns faster than {gate.max_burn_rate:g}" if gate else ""
    fate = "is rolled back" if strategy.rollback_on_failure else "stops"
    return f"the rollout updates {''.join(coming)}all pods; it {fate} if {limits}"


def _pause(step: CanaryStep) -> str:
    return " until promoted" if step.pause == MANUAL else f" for {step.pause}" if step.pause else ""
