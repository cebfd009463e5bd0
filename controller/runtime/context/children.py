"""The SyncContext's ways to keep a child as its manifest says."""

from collections.abc import Collection, Iterable

from controller.runtime.conditions import SYNCED, find_condition, stored_status
from controller.runtime.context.reporting import Reporting
from controller.runtime.context.writing import Body, as_dict
from controller.runtime.effects import children
from controller.runtime.effects.child_lookup import ChildLookup
from controller.runtime.effects.child_writer import ChildWriter
from informers import Manifest, Object, Resource


class Children(Reporting):
    def apply(
        self,
        resource: Resource,
        manifest: Body,
        *,
        owned: bool = True,
        exact: Collection[str] = (),
        adopt: bool = False,
    ) -> Object:
        """Makes a child match the manifest, by server-side apply. Raises `NameTaken` if it is someone else's.

        It creates the child, corrects it, and removes the fields that it set before and the manifest now lacks.
        It sends nothing if neither the manifest nor the child has changed.
        Raises `Rewritten` if admission undoes the update, or changes a label that the watch selects by.

        Others' fields stay, except under the paths in `exact`, such as `spec.selector` or `spec.ports.port`.
        What the manifest lacks there is removed, whoever set it, and a value that admission replaces is `Rewritten`.
        With `adopt`, a child with no controller is taken over if it has the manifest's values of the labels that the
        watch selects by. One that was made in another way is then written only once it differs, so name in `exact`
        those of its fields that you may drop.
        """
        wanted = children.stamped(resource, self._with_metadata(resource, manifest, owned=owned))
        return self._child_writer(resource, wanted, owned=owned).apply(exact=exact, adopt=adopt)

    def prune(self, resource: Resource, *, keep: Iterable[Object]) -> None:
        """Deletes this object's children of a kind, apart from those in `keep`, which `apply` returned."""
        kept = {child.uid for child in keep}
        for child in self.owned(resource):
            if child.uid not in kept and not child.deleting:
                self.delete(child)

    def ensure(
        self, resource: Resource, manifest: Body, *, owned: bool = True, keep_existing: bool = False
    ) -> Object:
        """Creates a child that is missing, and never updates one. Raises `NameTaken` if it is someone else's.

        If the child differs from the manifest, and this sync goes on to neither write nor delete it, the sync
        fails at its end. Pass `keep_existing` where a difference is expected, as for a generated password.
        Raises `Rewritten` if admission changes a label that the watch selects by.
        """
        writer = self._child_writer(resource, as_dict(manifest), owned=owned)
        return writer.ensure(keep_existing=keep_existing)

    @property
    def _was_in_sync(self) -> bool:
        synced = find_condition(stored_status(self.object), SYNCED) or {}
        current = synced.get("observedGeneration") == self.object.generation
        return current and synced.get("status") == "True" and not self.object.deleting

    def _child_writer(self, resource: Resource, manifest: Manifest, *, owned: bool) -> ChildWriter:
        def require_owner() -> None:
            if self._was_in_sync or self.may_be_recreating:
                self._refuse_if_deleted()

        metadata = manifest["metadata"]
        namespace = self._namespace_for(resource, metadata["name"], metadata.get("namespace", ""))
        lookup = ChildLookup(self._dependencies, resource, namespace, manifest)
        return ChildWriter(self, self._dependencies, lookup, owned, require_owner)
