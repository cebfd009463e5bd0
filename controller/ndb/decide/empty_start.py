"""What the user is told once the data nodes have started without the data that they had."""

from dataclasses import replace

from controller.ndb.api.names import ACKNOWLEDGE_EMPTY_START, Names
from controller.ndb.decide.health import Health
from controller.ndb.plan.stored import Plan

REASON = "StartedEmpty"


def message(names: Names, plan: Plan) -> str:
    return (
        f"The data nodes have started empty, as found at {plan.started_empty_at}: every NDB table is lost, and "
        "so is every account that was stored in NDB. The operator makes root and its own account again. "
        "Restore your data, then acknowledge this: "
        + names.annotate_command(ACKNOWLEDGE_EMPTY_START, plan.started_empty_at)
    )


def added_to(health: Health, names: Names, plan: Plan) -> Health:
    """Reports the cluster as unhealthy until the user acknowledges an empty start. Other reasons come first."""
    if not plan.started_empty_at:
        return health
    if health.healthy:
        return replace(health, healthy=False, reason=REASON, message=message(names, plan))
    return replace(health, message=f"{health.message}\n{message(names, plan)}")
