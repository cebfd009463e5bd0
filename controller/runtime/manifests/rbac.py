"""The RBAC rules that controllers need, worked out from their definitions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from controller.kube.resources import EVENTS
from controller.runtime.definition import Controller, Rule
from informers import Manifest, Resource

_VERB_ORDER = ("get", "list", "watch", "create", "update", "patch", "delete")


class _Right(NamedTuple):
    group: str
    resource: str
    name: str  # empty for every object
    verb: str


def watched_by(controller: Controller[Any]) -> list[Resource]:
    return list(dict.fromkeys([controller.resource, *(watch.resource for watch in controller.watches)]))


def rules_of(controller: Controller[Any]) -> Iterator[Rule]:
    """All the rules that a controller needs: those for the runtime's own requests, and those that it declares."""
    for resource in watched_by(controller):
        # `get` fetches a changed referenced object, and checks on a write whose reply was lost.
        yield Rule(resource, ("get", "list", "watch"))
    if controller.synced_condition or controller.report:
        yield Rule(controller.resource, ("patch",), "status")
    if controller.finalizer:
        yield Rule(controller.resource, ("patch",))
    writes = [
        Rule(watch.resource, ("create", "patch", "delete")) for watch in controller.watches if watch.owned
    ]
    writes += controller.rules
    if any("create" in rule.verbs and not rule.subresource for rule in writes):
        # Some clusters, such as OpenShift, require this to set `blockOwnerDeletion` on an owner reference.
        yield Rule(controller.resource, ("update",), "finalizers")
    yield Rule(EVENTS, ("create", "patch"))
    yield from writes


def rules_for_owners(
    resource: Resource, old: Manifest | None, new: Manifest, resource_of: Callable[[Manifest], Resource]
) -> Iterator[Rule]:
    """The extra rules that OwnerReferencesPermissionEnforcement requires of a write. `old` is None for a create."""
    before = (old["metadata"].get("ownerReferences") or []) if old else []
    after = new["metadata"].get("ownerReferences") or []
    if old and before != after:
        yield Rule(resource, ("delete",))
    blocked = {owner["uid"] for owner in before if owner.get("blockOwnerDeletion")}
    for owner in after:
        if owner.get("blockOwnerDeletion") and owner["uid"] not in blocked:
            yield Rule(resource_of(owner), ("update",), "finalizers")


def missing(needed: Iterable[Rule], granted: Iterable[Rule]) -> list[str]:
    """The rights that are needed and not granted, each as "delete on secrets"."""
    have = _rights(granted)
    lacking = (right for right in _rights(needed) - have if right._replace(name="") not in have)
    return [f"{right.verb} on {right.resource}" for right in sorted(lacking)]


def _rights(rules: Iterable[Rule]) -> set[_Right]:
    return {
        _Right(resource.group, f"{resource.plural}/{subresource}".rstrip("/"), name, verb)
        for resource, verbs, subresource, names in rules
        for name in names or [""]
        for verb in verbs
    }


def policy_rules(rules: Iterable[Rule]) -> list[Manifest]:
    """The `rules` of a Role, with one entry for each group, object name and set of verbs."""
    verbs: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for group, resource, name, verb in _rights(rules):
        verbs[group, resource, name].add(verb)
    resources: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource, name), allowed in sorted(verbs.items()):
        ordered = [verb for verb in _VERB_ORDER if verb in allowed] + sorted(allowed.difference(_VERB_ORDER))
        resources[group, name, tuple(ordered)].append(resource)
    return [
        {"apiGroups": [group], "resources": plurals, "verbs": list(ordered)}
        | ({"resourceNames": [name]} if name else {})
        for (group, name, ordered), plurals in resources.items()
    ]
