"""Tells from a quota's refusal whether deleting a pod would make room for its successor."""

import re
from decimal import Decimal

from controller.collaset.api.fields import Json
from controller.kube.quantity import QuantityError, parse_quantity

# Only the message has the figures of the quota that applies to this pod, with its scopes taken into account.
_FIGURES = re.compile(r"requested: (\S+), used: (\S+), limited: (\S+)")


def stays_full(refusal: str, old_pod: Json) -> bool:
    """Whether the quota would refuse the new pod even with `old_pod` gone. False if the refusal does not tell."""
    found = _FIGURES.search(refusal)
    if found is None:
        return False
    try:
        requested, used, limited = (_amounts(text) for text in found.groups())
        return any(
            used[name] - _most_used_by(old_pod, name) + amount > limited[name]
            for name, amount in requested.items()
        )
    except (QuantityError, KeyError):
        return False


def _amounts(text: str) -> dict[str, Decimal]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name: parse_quantity(amount) for name, _, amount in pairs}


def _most_used_by(pod: Json, name: str) -> Decimal:
    """An upper bound of what the pod uses, so that no update waits which could go ahead."""
    if name in ("pods", "count/pods"):
        return Decimal(1)
    kind = "limits" if name.startswith("limits.") else "requests"
    spec, resource = pod["spec"], name.removeprefix(f"{kind}.")
    holders = (spec, *spec.get("containers", ()), *spec.get("initContainers", ()))
    amounts = [holder.get("resources", {}).get(kind, {}) for holder in holders] + [spec.get("overhead", {})]
    return sum((parse_quantity(amount.get(resource, 0)) for amount in amounts), Decimal(0))
