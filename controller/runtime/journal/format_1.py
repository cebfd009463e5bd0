"""Reads the memory in a journal of format 1, which release 0.1.0 wrote."""

from typing import Any

from controller.runtime.effects.memory import MARKERS, ONCE_EVENTS


def migrated_memory(old: dict[str, Any]) -> dict[str, Any]:
    """Adds what the shipped controllers once kept under keys of their own, and the runtime keeps now.

    The old keys stay, since a user's controller may have given them another meaning.
    """
    markers = [[name, "", since] for name, since in old.get(MARKERS, {}).items()]
    for name in ("claim", "missing"):  # DatadogSLO
        match old.get(name):
            case [str(value), float(since)]:
                markers.append([name, value, since])
    messages = [old["last event"]] if "last event" in old else []  # NdbCluster
    if isinstance(warned := old.get("warned"), list):  # CollaSet
        messages += warned
    return old | {MARKERS: markers, ONCE_EVENTS: [["", message] for message in messages]}
