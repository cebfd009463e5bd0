"""What deploy tools are told about a decoration. Its stages pass once pods have it, even if they then fail."""

from controller.collaset.api import names
from controller.collaset.api.spec import checked_or_none
from controller.collaset.decide import stalls
from controller.collaset.pod_controllers.decoration import DecorationContext
from controller.runtime import Outcome, Readiness
from controller.runtime.readiness import is_stalled


def decoration_readiness(ctx: DecorationContext, outcome: Outcome) -> Readiness | None:
    if outcome.failed:
        return None
    revision, by_set = ctx.status.get("updatedRevision"), ctx.selected_pods()
    updated = [pod for pods in by_set.values() for pod in pods if ctx.revision_on(pod) == revision]
    was_stalled = is_stalled(ctx)
    for pod in updated:
        if cause := stalls.failure(pod, was_stalled=was_stalled):
            return Readiness("stalled", "PodFailing", cause)
    behind = [name for name, pods in by_set.items() if any(ctx.revision_on(pod) != revision for pod in pods)]
    is_paused = bool(behind) and all(_is_paused(ctx, name) for name in behind)
    if not outcome.converged and not is_paused:
        return None
    if waiting := sum(not pod.available or bool(pod.undergoing) for pod in updated):
        return Readiness("reconciling", "AwaitingPods", f"{waiting} pods that have it are not available yet")
    return None if outcome.converged else Readiness("ready", "Paused", outcome.message)


def _is_paused(ctx: DecorationContext, name: str) -> bool:
    obj = ctx.get(names.COLLA_SETS, name)
    return obj is not None and (valid := checked_or_none(obj)) is not None and valid.spec.paused
