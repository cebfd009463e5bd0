"""Changes to a pvcSpec. A StatefulSet's claim template is immutable, and a claim in use can only grow."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from controller.kube.quantity import format_quantity, parse_quantity
from controller.ndb.names import KEPT_REQUEST
from controller.ndb.observed import Claim, Nodes

ClaimSpec = Mapping[str, Any]


def size(claim: ClaimSpec) -> Decimal:
    return parse_quantity(claim.get("resources", {}).get("requests", {}).get("storage", 0))


def request(claim: ClaimSpec) -> str:
    """The size as it is written."""
    return str(claim["resources"]["requests"]["storage"])


def same(one: ClaimSpec | None, other: ClaimSpec | None) -> bool:
    if one is None or other is None:
        return one is other
    return size(one) == size(other) and _shape(one) == _shape(other)


def refusal(applied: ClaimSpec | None, wanted: ClaimSpec | None, nodes: Nodes, *, in_use: bool) -> str:
    """Why the change cannot be made, or nothing. Until a volume exists or a node has run, any change can."""
    if same(applied, wanted):
        return ""
    bound = [claim for claim in nodes.claims if claim.bound]
    if applied is None:
        return (
            "cannot be added once the nodes have run, since their files would be left behind"
            if in_use
            else ""
        )
    if not bound and not in_use:
        return ""
    if wanted is None:
        return "cannot be removed while the volumes are in use"
    before, after = _shape(applied), _shape(wanted)
    if fields := sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name)):
        return f"only the size of volumes in use can change, not {', '.join(fields)}"
    # A growth that never came about can be taken back.
    floor = min(
        size(applied), max((claim.capacity or size(claim.spec) for claim in bound), default=size(applied))
    )
    if size(wanted) < floor:
        return f"volumes cannot shrink from {format_quantity(floor, binary=True)}"
    return ""


def to_resize(wanted: ClaimSpec | None, nodes: Nodes) -> list[Claim]:
    """Bound claims that ask for less, or for a growth that never came about and is no longer wanted."""
    if wanted is None:
        return []
    target = size(wanted)

    def can_be_lowered(claim: Claim) -> bool:
        refused_at = claim.object.annotations.get(KEPT_REQUEST)
        return 0 < claim.capacity < target < size(claim.spec) and refused_at != request(claim.spec)

    return [
        claim
        for claim in nodes.claims
        if claim.bound and (size(claim.spec) < target or can_be_lowered(claim))
    ]


def to_discard(wanted: ClaimSpec | None, nodes: Nodes) -> list[Claim]:
    """Claims that never got a volume and ask for something else, such as a misspelt storage class."""

    def fits(claim: Claim) -> bool:
        if claim.spec.get("dataSource"):
            return True  # Somebody is restoring into it.
        if wanted is None or size(claim.spec) != size(wanted):
            return False
        # The API server fills in a claim, so what the spec leaves out counts only if it may once have said it.
        made, template_made = claim.object.created, nodes.stateful_set and nodes.stateful_set.object.created
        is_older = bool(made and template_made and made < template_made)
        asked = ("storageClassName", "accessModes", "selector")
        return all(claim.spec.get(name) == wanted.get(name) for name in asked if name in wanted or is_older)

    return [
        claim for claim in nodes.claims if not claim.bound and not claim.object.deleting and not fits(claim)
    ]


def _shape(claim: ClaimSpec) -> dict[str, Any]:
    shape: dict[str, Any] = {"volumeMode": "Filesystem"}
    shape |= {name: value for name, value in claim.items() if value is not None}
    limits = shape.pop("resources", {}).get("limits") or {}
    return shape | {f"limits.{name}": parse_quantity(value) for name, value in limits.items()}
