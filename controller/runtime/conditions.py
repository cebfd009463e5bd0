"""Editing a status: its conditions, and the merge patch that stores the edits."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from controller.kube.times import timestamp
from informers import MalformedObject, Manifest, Object, View

# The condition that the runtime keeps on every resource.
SYNCED = "Synced"
# The conditions that deploy tools read.
READY, RECONCILING, STALLED = READY_CONDITIONS = ("Ready", "Reconciling", "Stalled")
# A generated CRD defaults this status field to true if the runtime, not the controller, sets `observedGeneration`.
KEEPS_GENERATION = "autoObservedGeneration"

# The API server's own limit for a condition's message is 32,768.
LONGEST_MESSAGE = 8192


class _WithStatus(msgspec.Struct):
    status: dict[str, Any] | None = None


class _Condition(View, frozen=True):
    type: str = ""
    observed_generation: int = 0


class _Status(View, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class _WithConditions(View, frozen=True):
    status: _Status = _Status()


def has_new_spec(obj: Object) -> bool:
    """Whether the object's generation is later than the one that its `Synced` condition is about."""
    try:
        conditions = obj.decode(_WithConditions).status.conditions
    except MalformedObject:
        return False
    return obj.generation > next((each.observed_generation for each in conditions if each.type == SYNCED), 0)


def stored_status(obj: Object) -> Manifest:
    """A copy of the object's status, which the caller may edit."""
    return obj.decode(_WithStatus).status or {}


def find_condition(status: Mapping[str, Any], type: str) -> Manifest | None:
    """The condition of this type in a status, or None."""
    return next(
        (condition for condition in status.get("conditions") or () if condition.get("type") == type), None
    )


def holds(obj: Object, type: str) -> bool:
    """Whether the object has a condition of that type, such as a pod's `Ready`, and it is true."""
    return type in obj.derive(_true_conditions)


def _true_conditions(obj: Object) -> frozenset[str]:
    conditions = stored_status(obj).get("conditions") or ()
    return frozenset(condition["type"] for condition in conditions if condition.get("status") == "True")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def put_condition(status: Manifest, condition: Manifest, now: datetime, *, renew: bool = False) -> None:
    """Adds or replaces a condition in place. `lastTransitionTime` changes with its status, or with `renew`."""
    conditions = list(status.get("conditions") or ())
    old = find_condition(status, condition["type"])
    same = old is not None and not renew and old.get("status") == condition["status"]
    since = old.get("lastTransitionTime") if old and same else None
    new = {**condition, "lastTransitionTime": since or timestamp(now)}
    new["message"] = shortened(new["message"], LONGEST_MESSAGE)
    if old is None:
        conditions.append(new)
    else:
        conditions[conditions.index(old)] = new
    status["conditions"] = conditions


def drop_condition(status: Manifest, type: str) -> None:
    if find_condition(status, type):
        status["conditions"] = [
            condition for condition in status["conditions"] if condition.get("type") != type
        ]
