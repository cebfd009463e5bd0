"""What `ctx.apply` and `ctx.ensure` do."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from controller.kube.jsondiff import extra_differences, includes
from controller.runtime.effects import children, exact_fields, field_ownership
from controller.runtime.effects.child_lookup import ChildLookup
from controller.runtime.effects.dependencies import SyncDependencies
from controller.runtime.errors import NameTaken, Rewritten, conflict_if_recreated
from informers import AlreadyExists, Conflict, Manifest, Object, Resource

# The last versions of objects, as `uid@version`, whose labels a patch could not put right.
_OVERRIDDEN_LABELS = "kubestage/overridden labels"
_MOST_OVERRIDDEN = 100


class Owner(Protocol):
    """The part of the SyncContext that writing a child needs."""

    object: Object

    def controls(self, obj: Object) -> bool: ...

    def create(self, resource: Resource, manifest: Manifest, *, owned: bool) -> Object: ...

    def patch(self, obj: Object, patch: Manifest, *, if_unchanged: bool) -> Object: ...

    def check_as_new(self, resource: Resource, manifest: Mapping[str, Any]) -> Object | None: ...

    def event(self, reason: str, message: str, *, action: str, warning: bool) -> None: ...


@dataclass(frozen=True)
class ChildWriter:
    """Serves one call, for the child that `lookup` finds."""

    owner: Owner
    dependencies: SyncDependencies
    lookup: ChildLookup
    owned: bool
    #: Raises if the child is missing or has no owner because its owner has been deleted.
    require_owner: Callable[[], None]

    def apply(self, *, exact: Collection[str], adopt: bool) -> Object:
        lookup = self.lookup
        lookup.require_watch()
        # An apply would take over an object that a label-filtered cache cannot see, so ask the server too.
        found = lookup.cached() or lookup.live()
        if found is None:
            self.require_owner()
        else:
            if not (adopt and lookup.is_selected_orphan(found)):
                self._require_ours(found)
            if found.deleting:
                raise Conflict(f"{found.resource.kind} {found.name} is still being deleted")
            if self._matches(found, exact, adopt=adopt) or lookup.is_as_last_applied(found):
                return found
            if self.owned and not found.controller:
                self.require_owner()
        child = lookup.require_selected(self._write(found, exact, adopt=adopt))
        if path := self._overridden_field(found, child, exact):
            raise Rewritten(child.resource.kind, child.name, path)
        lookup.note_applied(child)
        return child

    def ensure(self, *, keep_existing: bool) -> Object:
        lookup, resource, wanted = self.lookup, self.lookup.resource, self.lookup.wanted
        found = lookup.cached()
        if found is None:
            self.require_owner()
            try:
                return lookup.require_selected(self.owner.create(resource, wanted, owned=self.owned))
            except AlreadyExists:
                found = lookup.live()  # a label-filtered cache cannot see it
        if found is None:
            raise Conflict(f"{resource.kind} {wanted['metadata']['name']} came and went")
        self._require_ours(found)
        if not lookup.labels.items() <= found.labels.items():
            found = lookup.require_selected(self._relabelled(found))
        if not keep_existing and (path := children.first_difference(wanted, found)):
            self.dependencies.output.outdated_children[resource, found.key] = path
        return found

    def _matches(self, child: Object, exact: Collection[str], *, adopt: bool) -> bool:
        wanted, live = self.lookup.wanted, child.to_dict()
        if adopt:
            # A child that was never applied has no field that an apply would remove, so it needs no stamp yet.
            stamp = wanted["metadata"]["annotations"][children.FIELDS]
            live["metadata"]["annotations"] = {children.FIELDS: stamp, **child.annotations}
        return includes(live, wanted) and not exact_fields.surplus(wanted, live, exact)

    def _write(self, found: Object | None, exact: Collection[str], *, adopt: bool) -> Object:
        resource, body = self.lookup.resource, self.lookup.wanted
        # An apply removes only what it has set itself, and the rest could make its result invalid.
        if found and (surplus := exact_fields.surplus(body, found.to_dict(), exact)):
            found = self.owner.patch(found, surplus, if_unchanged=False)
            if self._matches(found, exact, adopt=adopt):
                return found
        manager = f"kubestage-{self.dependencies.event_source}"
        if found and not adopt and children.FIELDS not in found.annotations:
            found = self._handed_over(found, manager)
        if found:
            body = {**body, "metadata": {**body["metadata"], "uid": found.uid}}
        with conflict_if_recreated(found):
            child = self.dependencies.gateway.write(
                found, lambda client: client.apply(resource, body, manager=manager)
            )
        self.dependencies.note_write(child)
        return child

    def _handed_over(self, child: Object, manager: str) -> Object:
        gateway = self.dependencies.gateway
        if not (patch := field_ownership.handover(gateway, child, manager)):
            return child
        place = child.resource, child.namespace, child.name
        return gateway.write(child, lambda client: client.patch(*place, patch, type="json"))

    def _overridden_field(self, before: Object | None, after: Object, exact: Collection[str]) -> str:
        """A field of `exact` that lacks its value, or one that stayed as it was although a new object would get it."""
        wanted, stored = self.lookup.wanted, after.to_dict()
        if (path := exact_fields.first_unmet(wanted, stored, exact)) or before is None:
            return path
        kept = self.lookup.kept_fields(before, after)
        left = [path for path in exact if exact_fields.surplus(wanted, stored, [path])]
        if not (kept or left) or not (as_new := self.owner.check_as_new(after.resource, wanted)):
            return ""
        admitted = as_new.to_dict()
        differing = extra_differences(
            wanted, *(children.own_part(wanted, each) for each in (stored, admitted))
        )
        undone = [path.lstrip(".") for path in differing if path in kept]
        undone += [path for path in left if not exact_fields.surplus(wanted, admitted, [path])]
        return next(iter(undone), "")

    def _require_ours(self, child: Object) -> None:
        """A child that is not `owned` counts as ours if it has the manifest's labels and no other controller."""
        labelled = self.lookup.labels.items() <= child.labels.items()
        if not self.owner.controls(child) and (self.owned or child.controller or not labelled):
            owner = self.owner.object.resource.kind
            problem = f"{child.resource.kind} {child.name} already exists and does not belong to this {owner}"
            self.owner.event("ResourceExists", problem, action="None", warning=True)
            raise NameTaken(problem)

    def _relabelled(self, obj: Object) -> Object:
        """Restores the labels, unless that has been tried in vain on this version of the object."""
        memory = self.dependencies.memory
        tried = memory.get(_OVERRIDDEN_LABELS, list[str]) or []
        labels, is_hidden = dict(self.lookup.labels), bool(self.lookup.lost_labels(obj))
        if f"{obj.uid}@{obj.resource_version}" in tried and not is_hidden:
            return obj
        after = self.owner.patch(obj, {"metadata": {"labels": labels}}, if_unchanged=True)
        if not labels.items() <= after.labels.items() and not is_hidden:
            tried.append(f"{after.uid}@{after.resource_version}")
            memory.put(_OVERRIDDEN_LABELS, tried[-_MOST_OVERRIDDEN:])
        return after
