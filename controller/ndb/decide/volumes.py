"""Changes to a pvcSpec. A StatefulSet's claim template is immutable, and a claim in use can only grow."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from controller.kube.quantity import format_quantity, parse_quantity
from controller.ndb.api.names import KEPT_REQUEST, REFUSED_SIZE, NodeType
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Claim, Nodes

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


def bound(nodes: Nodes) -> list[Claim]:
    return [claim for claim in nodes.claims if claim.bound]


def refusal(plan: Plan, successor: Plan, node_type: NodeType, nodes: Nodes) -> str:
    """Why a pvcSpec change is refused, or empty. None is refused until a volume exists or a node has run on one."""
    applied, wanted, existing = plan.spec.claim(node_type), successor.spec.claim(node_type), bound(nodes)
    if applied is None or same(applied, wanted):
        return ""
    has_run = node_type is NodeType.DATA or plan.complete or any(pod.has_run for pod in nodes.pods)
    if not existing and not (plan.started and has_run and node_type not in plan.moving):
        return ""
    if wanted is None:
        return "cannot be removed while the volumes are in use"
    before, after = _shape(applied), _shape(wanted)
    fields = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    storage_class = after.get("storageClassName")
    if existing and all(claim.spec.get("storageClassName") == storage_class for claim in existing):
        fields.discard("storageClassName")  # It now names the default class, which the claims have.
    if fields:
        return f"only the size of volumes in use can change, not {', '.join(sorted(fields))}"
    # An expansion that never happened can be taken back.
    largest = max((claim.capacity or size(claim.spec) for claim in existing), default=size(applied))
    floor = min(size(applied), largest)
    if size(wanted) < floor and node_type not in successor.sized:
        return f"volumes cannot shrink from {format_quantity(floor, binary=True)}"
    return ""


def to_resize(plan: Plan, node_type: NodeType, nodes: Nodes) -> list[Claim]:
    """Bound claims that request too little, or request an expansion that never happened and is no longer wanted."""
    wanted = plan.spec.claim(node_type)
    if wanted is None:
        return []
    target = size(wanted)
    if node_type in plan.sized:
        small = (claim for claim in bound(nodes) if max(size(claim.spec), claim.capacity) < target)
        return [claim for claim in small if claim.object.annotations.get(REFUSED_SIZE) != request(wanted)]

    def can_be_lowered(claim: Claim) -> bool:
        refused_at = claim.object.annotations.get(KEPT_REQUEST)
        return 0 < claim.capacity < target < size(claim.spec) and refused_at != request(claim.spec)

    return [claim for claim in bound(nodes) if size(claim.spec) < target or can_be_lowered(claim)]


def fits(claim: Claim, wanted: ClaimSpec | None, nodes: Nodes) -> bool:
    """Whether a claim asks for what is wanted."""
    if wanted is None or size(claim.spec) != size(wanted):
        return False
    # The API server fills in defaults. So compare a field that the spec omits only if an earlier spec made the claim.
    made, template_made = claim.object.created, nodes.stateful_set and nodes.stateful_set.object.created
    is_older = bool(made and template_made and made < template_made)
    asked = ("storageClassName", "accessModes", "selector")
    return all(claim.spec.get(name) == wanted.get(name) for name in asked if name in wanted or is_older)


def _shape(claim: ClaimSpec) -> dict[str, Any]:
    shape: dict[str, Any] = {"volumeMode": "Filesystem"}
    shape |= {name: value for name, value in claim.items() if value is not None}
    limits = shape.pop("resources", {}).get("limits") or {}
    return shape | {f"limits.{name}": parse_quantity(value) for name, value in limits.items()}
