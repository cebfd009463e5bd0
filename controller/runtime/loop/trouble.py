"""Announces the start of trouble with a warning and an event, and logs its end."""

from loguru import logger

from controller.runtime.conditions import stored_status
from controller.runtime.definition import Controller
from controller.runtime.effects.dependencies import SyncDependencies
from controller.runtime.effects.environment import PendingEvent
from controller.runtime.stages import C
from informers import Object


def announce_changes(controller: Controller[C], dependencies: SyncDependencies, after: Object) -> None:
    """Compares the stored status before and after a sync, so a restarted operator announces nothing twice."""
    if not controller.trouble or after is dependencies.object:
        return
    old, new = (
        {condition["type"]: condition for condition in controller.trouble_in(stored_status(obj))}
        for obj in (dependencies.object, after)
    )
    warned_by_stages = {event.reason for event in dependencies.output.events if event.warning}
    for type, condition in new.items():
        if type in old and old[type].get("reason") == condition.get("reason"):
            continue
        reason, message = condition.get("reason") or type, condition.get("message", "")
        one_line = "; ".join(message.splitlines())
        logger.warning("Trouble: {} is {} ({}): {}", type, condition["status"], reason, one_line)
        if reason not in warned_by_stages:
            event = PendingEvent(dependencies.event_source, after, reason, message, "Report", warning=True)
            dependencies.environment.record_event(event)
    for type in sorted(old.keys() - new.keys()):
        logger.info("The trouble has ended: {} ({})", type, old[type].get("reason", ""))
