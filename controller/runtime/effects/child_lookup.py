"""Finds the child that a manifest names, and checks that the controller's watches will see it."""

from collections.abc import Mapping

from controller.runtime.effects import children
from controller.runtime.effects.dependencies import SyncDependencies
from controller.runtime.errors import Rewritten
from informers import Manifest, Object, Resource


class ChildLookup:
    """Serves one call of `ctx.apply` or `ctx.ensure`. `wanted` is its manifest, and `namespace` the child's."""

    def __init__(
        self, dependencies: SyncDependencies, resource: Resource, namespace: str, wanted: Manifest
    ) -> None:
        self._dependencies = dependencies
        self.resource = resource
        self._place = namespace, wanted["metadata"]["name"]
        self.wanted = wanted
        self._watches = [watch for watch in dependencies.watches if watch.resource == resource]
        self.labels: Mapping[str, str] = wanted["metadata"].get("labels", {})

    def cached(self) -> Object | None:
        references = self._dependencies.references
        cache = references if references.is_only_way_to(self.resource) else self._dependencies.snapshot
        return cache.get(self.resource, *self._place)

    def live(self) -> Object | None:
        return self._dependencies.gateway.reader.get(self.resource, *self._place)

    def require_watch(self) -> None:
        """Refuses a manifest that its watch would not select, since an edit of the child would never be corrected."""
        for watch in self._watches:
            if not watch.selector.matches(self.labels):
                child = f"{self.resource.kind} {self._place[1]}"
                raise ValueError(f"{child} needs the labels that its watch selects: {watch.selector}")

    def lost_labels(self, child: Object) -> list[str]:
        """The manifest's labels that a watch selects by, and that the child lacks or has with another value."""
        return [key for key in self._selected_labels() if child.labels.get(key) != self.labels[key]]

    def is_selected_orphan(self, child: Object) -> bool:
        """Whether the child has no controller, and has those of the manifest's labels that a watch selects by."""
        return not child.controller and bool(self._selected_labels()) and not self.lost_labels(child)

    def _selected_labels(self) -> list[str]:
        selected = {term.key for watch in self._watches for term in watch.selector.requirements}
        return [key for key in self.labels if key in selected]

    def require_selected(self, child: Object) -> Object:
        if lost := self.lost_labels(child):
            raise Rewritten(child.resource.kind, child.name, f"the label {lost[0]}")
        return child

    def note_applied(self, child: Object) -> None:
        self._dependencies.state.applied[child.resource, child.key] = children.fingerprint(self.wanted, child)

    def is_as_last_applied(self, child: Object) -> bool:
        """Whether the child is what the server made of this manifest, although a webhook may have changed it."""
        last = self._dependencies.state.applied.get((child.resource, child.key))
        return self._dependencies.gateway.interceptor.observe(
            f"unchanged {child.resource.kind} {child.key}",
            bool,
            lambda: last == children.fingerprint(self.wanted, child),
        )

    def kept_fields(self, before: Object, after: Object) -> list[str]:
        """The fields that an apply should have changed and did not. A replay could not compare their hidden texts."""
        return self._dependencies.gateway.interceptor.observe(
            f"kept {after.resource.kind} {after.key}",
            list[str],
            lambda: sorted(children.kept_fields(self.wanted, before, after)),
        )
