"""What deploy tools are told about a resource: the conditions `Ready`, `Reconciling` and `Stalled`."""

from datetime import datetime
from typing import Literal, NamedTuple

from controller.runtime.conditions import READY, STALLED
from controller.runtime.context import SyncContext

#: Seconds without progress after which a rollout counts as stalled. It is a Deployment's default.
PROGRESS_DEADLINE = 600.0


class Readiness(NamedTuple):
    """How far a resource is from its spec. Each state makes its own condition true, and "unready" none.

    "stalled" fails a deploy, so it is only for what will not get better without a person.
    """

    state: Literal["ready", "reconciling", "stalled", "unready"]
    reason: str
    message: str


def is_stalled(ctx: SyncContext) -> bool:
    """Whether the last sync's status says so."""
    return (ctx.condition(STALLED) or {}).get("status") == "True"


def unready_for(ctx: SyncContext) -> float:
    """Seconds for which the present generation has not been ready, according to the last sync's status."""
    ready, generation = ctx.condition(READY) or {}, ctx.object.generation
    if ready.get("status") != "False" or ready.get("observedGeneration", generation) != generation:
        return 0.0
    return seconds_since(ctx, ready.get("lastTransitionTime"))


def seconds_since(ctx: SyncContext, time: str | None) -> float:
    return (ctx.now() - datetime.fromisoformat(time)).total_seconds() if time else 0.0
