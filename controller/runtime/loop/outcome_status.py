"""Recording a sync's outcome in the status: the `Synced` condition for people, `stoppedStages` for programs."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from controller.runtime.conditions import LONGEST_MESSAGE, SYNCED, shortened
from controller.runtime.context import SyncContext
from controller.runtime.results import Outcome
from controller.runtime.stopped_stages import STOPPED_STAGES, StoppedStage, stopped_in, stored_in


def stopped_at(ctx: SyncContext, stage: str) -> bool:
    """Whether the last recorded sync stopped at this stage."""
    return any(stop.stage == stage for stop in stored_in(ctx.status))


def record(ctx: SyncContext, outcome: Outcome) -> None:
    before, stops = stored_in(ctx.status), stopped_in(outcome)
    # `lastTransitionTime` changes when the stopped stages or their reasons do, but not when only messages do.
    moved = not outcome.converged and _causes(before) != _causes(stops)
    share = LONGEST_MESSAGE // max(len(stops), 1) - 1
    message = "\n".join(shortened(str(stop), share) for stop in stops) or "All stages passed"
    ctx.set_condition(SYNCED, outcome.converged, outcome.reason, message, renew=moved)
    after = [replace(stop, message=shortened(stop.message, share)) for stop in stops]
    if after != before:
        ctx.status[STOPPED_STAGES] = msgspec.to_builtins(after)
    if not after:
        ctx.status.pop(STOPPED_STAGES, None)


def _causes(stops: Sequence[StoppedStage]) -> list[tuple[str, str]]:
    return [(stop.stage, stop.reason) for stop in stops]
