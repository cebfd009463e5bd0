"""The RBAC rules that controllers need, worked out from their definitions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from controller.kube.resources import EVENTS
from controller.runtime.definition import Controller, Rule
from informers import Manifest, Resource

_VERB_ORDER = ("get", "list", "watch", "create", "update", "patch", "delete")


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
    return [f"{verb} on {name}" for _, name, verb in sorted(_rights(needed) - _rights(granted))]


def _rights(rules: Iterable[Rule]) -> set[tuple[str, str, str]]:
    """Expands rules into (API group, resource, verb) triples."""
    return {
        (resource.group, f"{resource.plural}/{subresource}".rstrip("/"), verb)
        for resource, verbs, subresource in rules
        for verb in verbs
    }


def policy_rules(rules: Iterable[Rule]) -> list[Manifest]:
    """The `rules` of a Role, with one entry for each group and set of verbs."""
    verbs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for group, name, verb in _rights(rules):
        verbs[group, name].add(verb)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, name), allowed in sorted(verbs.items()):
        ordered = [verb for verb in _VERB_ORDER if verb in allowed] + sorted(allowed.difference(_VERB_ORDER))
        resources[group, tuple(ordered)].append(name)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(ordered)}
        for (group, ordered), names in resources.items()
    ]
