"""Filling in what a pvcSpec leaves out, which may be all of it. The plan stores the result."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from controller.kube.quantity import format_quantity
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import Embedded, Spec
from controller.ndb.decide import volumes
from controller.ndb.plan.stored import Plan
from controller.ndb.sizing import claim_sizes
from controller.ndb.state.observed import Nodes, Observed

_CLASS = "storageClassName"


def resolve(
    spec: Spec, plan: Plan | None, observed: Observed, *, throwaway: bool
) -> tuple[Spec, tuple[NodeType, ...]]:
    """The spec with complete pvcSpecs, and the node types whose claims the operator has sized."""
    claims: dict[NodeType, Embedded | None] = {}
    sized = []
    for node_type in (NodeType.DATA, NodeType.SQL):
        given, nodes = spec.claim(node_type), observed[node_type]
        if given is None and _goes_without(node_type, plan, nodes, throwaway=throwaway):
            claims[node_type] = None
            continue
        defaults: Embedded = {"accessModes": ["ReadWriteOnce"]}
        claim = defaults | _with_settings_in_use(given or {}, node_type, plan, nodes)
        if _lacks_size(claim):
            sized.append(node_type)
            resources = claim.get("resources") or {}
            requests = (resources.get("requests") or {}) | {"storage": _size(spec, node_type, plan, nodes)}
            claim = _class(node_type, plan, nodes, claims.get(NodeType.DATA)) | claim
            claim["resources"] = resources | {"requests": requests}
        claims[node_type] = claim
    data_node = replace(spec.data_node, pvc_spec=claims[NodeType.DATA])
    mysql_node = replace(spec.mysql_node, pvc_spec=claims[NodeType.SQL])
    return replace(spec, data_node=data_node, mysql_node=mysql_node), tuple(sized)


def _goes_without(node_type: NodeType, plan: Plan | None, nodes: Nodes, *, throwaway: bool) -> bool:
    """Whether nodes with no pvcSpec get no claims. Those running without claims stay so, to avoid a restart."""
    if plan is None:
        if nodes.stateful_set:
            return nodes.stateful_set.claim is None
        return not nodes.claims if nodes.pods else throwaway
    if plan.spec.claim(node_type) is None:
        return True
    # Until a claim has a volume, a move can be taken back, and a new cluster can become a throwaway one.
    return not volumes.bound(nodes) and (throwaway or node_type in plan.moving)


def _with_settings_in_use(given: Embedded, node_type: NodeType, plan: Plan | None, nodes: Nodes) -> Embedded:
    """Fills in omitted settings from the volumes that exist, since those settings cannot change."""
    applied = plan.spec.claim(node_type) if plan else None
    if applied is None or not volumes.bound(nodes):
        return given
    claim = {name: applied[name] for name in sorted(applied.keys() - {"resources"})} | given
    resources = given.get("resources") or {}
    if (limits := applied["resources"].get("limits")) and isinstance(resources, dict):
        claim["resources"] = {"limits": limits} | resources
    return claim


def _lacks_size(claim: Mapping[str, Any]) -> bool:
    """Whether a claim omits its size. False for a malformed claim, which validation then refuses."""
    resources = claim.get("resources") or {}
    requests = (resources.get("requests") or {}) if isinstance(resources, dict) else None
    return isinstance(requests, dict) and "storage" not in requests


def _class(node_type: NodeType, plan: Plan | None, nodes: Nodes, data_claim: Embedded | None) -> Embedded:
    """A claim's default class: that of existing volumes, or else the data nodes', so it is named only once."""
    if kept := volumes.bound(nodes):
        model = (plan.spec.claim(node_type) if plan else None) or kept[0].spec
    else:
        model = data_claim or {}
    return {_CLASS: model[_CLASS]} if model.get(_CLASS) else {}


def _size(spec: Spec, node_type: NodeType, plan: Plan | None, nodes: Nodes) -> str:
    """The size of a claim. It is recomputed only when the need changes, so a kubestage upgrade resizes nothing."""
    applied = plan.spec.claim(node_type) if plan else None
    if plan and applied and _needs_the_same(plan.spec, spec, node_type):
        return volumes.request(applied)
    # A volume that replaces a lost one must hold what the others hold, even if they were grown by hand.
    present = [min(volumes.size(claim.spec), claim.capacity) for claim in volumes.bound(nodes)]
    return format_quantity(max([claim_sizes.needed(spec, node_type), *map(int, present)]), binary=True)


def _needs_the_same(old: Spec, new: Spec, node_type: NodeType) -> bool:
    if (old.data_node.config, old.mysql_node.my_cnf) == (new.data_node.config, new.mysql_node.my_cnf):
        return True
    return claim_sizes.needed(old, node_type) == claim_sizes.needed(new, node_type)
