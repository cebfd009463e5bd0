"""The SyncContext's writes and dry runs.

A sync's later reads show each write, and the next sync waits until the caches do.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import msgspec

from controller.kube.client import Patch, PatchType, Propagation
from controller.kube.jsondiff import round_trip, unapplied
from controller.runtime.context.reading import Reading
from controller.runtime.errors import NameTaken, Rewritten, conflict_if_recreated
from controller.runtime.ports import PortError
from controller.runtime.properties import per_sync
from informers import ApiError, BadRequest, Conflict, Forbidden, Invalid, Manifest, Object, Resource

T = TypeVar("T")
# A manifest: a mapping, or a model such as one of lightkube's.
Body = Mapping[str, Any] | msgspec.Struct


def as_dict(manifest: Body) -> Manifest:
    return dict(manifest) if isinstance(manifest, Mapping) else cast(Manifest, round_trip(manifest))


class Writing(Reading):
    @property
    def write_count(self) -> int:
        """How many writes this sync has made. A `per_write` property is computed again when it changes."""
        return self._snapshot.write_count

    @property
    def may_be_recreating(self) -> bool:
        """Override this to tell when a create may bring back a child that the garbage collector removed.

        While it is true, `create` raises `Conflict` if the API server says that this object has been deleted.
        """
        return False

    @property
    def owner_reference(self) -> Manifest:
        return {
            "apiVersion": self.object.resource.api_version,
            "kind": self.object.resource.kind,
            "name": self.name,
            "uid": self.object.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }

    def create(
        self, resource: Resource, manifest: Body, *, owned: bool = True, strict: bool = False
    ) -> Object:
        """Creates an object, with this one as its controller unless `owned` is off.

        The API server drops fields that it does not know. With `strict` it names them in a `BadRequest`.
        """
        if self.may_be_recreating:
            self._refuse_if_deleted()
        body = self._with_metadata(resource, manifest, owned=owned)
        return self._after_write(
            self._gateway.write(None, lambda client: client.create(resource, body, strict=strict))
        )

    def patch(
        self,
        obj: Object,
        patch: Patch,
        *,
        type: PatchType = "merge",
        subresource: str = "",
        if_unchanged: bool = True,
        verify: bool = False,
    ) -> Object:
        """Patches an object.

        Raises `Conflict` if it was deleted and recreated or, with `if_unchanged`, if it has changed at all.
        With `verify`, raises `Rewritten` if a field that a merge patch changes comes back with its old value.
        """
        if verify:
            if not isinstance(patch, Mapping) or type != "merge":
                raise ValueError("only a merge patch can be verified")
            after = self.patch(obj, patch, subresource=subresource, if_unchanged=if_unchanged)
            if path := next(unapplied(round_trip(patch), obj.to_dict(), after.to_dict()), ""):
                raise Rewritten(obj.resource.kind, obj.name, path)
            return after
        field, value = ("resourceVersion", obj.resource_version) if if_unchanged else ("uid", obj.uid)
        if isinstance(patch, Mapping):
            patch = {**patch, "metadata": {**patch.get("metadata", {}), field: value}}
        else:
            # Setting the field is a precondition, and fails with a 409 where a `test` would give a 422.
            patch, type = [{"op": "replace", "path": f"/metadata/{field}", "value": value}, *patch], "json"
        with conflict_if_recreated(None if if_unchanged else obj):
            after = self._gateway.write(
                obj,
                lambda client: client.patch(
                    obj.resource, obj.namespace, obj.name, patch, type=type, subresource=subresource
                ),
            )
        return self._after_write(after, own=if_unchanged)

    def replace(self, obj: Object, manifest: Mapping[str, Any]) -> Object:
        """Replaces an object, unless it has changed since `obj` was read. Build `manifest` from `obj.to_dict()`."""
        known = {"name": obj.name, "uid": obj.uid, "resourceVersion": obj.resource_version}
        body = self._with_metadata(
            obj.resource, {**manifest, "metadata": {**manifest["metadata"], **known}}, owned=False
        )
        return self._after_write(self._gateway.write(obj, lambda client: client.replace(obj.resource, body)))

    def delete(
        self,
        obj: Object,
        *,
        if_unchanged: bool = False,
        propagation: Propagation = "Background",
        grace_seconds: int | None = None,
    ) -> None:
        """Deletes an object by UID, so a newer one of the same name is safe.

        With `if_unchanged`, it is deleted only if it has not changed. `grace_seconds` overrides a pod's grace period.
        """
        version = obj.resource_version if if_unchanged else ""
        self._dependencies.state.applied.pop((obj.resource, obj.key), None)
        self._dependencies.output.outdated_children.pop((obj.resource, obj.key), None)
        self._gateway.delete(
            obj,
            lambda client: client.delete(
                obj.resource,
                obj.namespace,
                obj.name,
                uid=obj.uid,
                resource_version=version,
                propagation=propagation,
                grace_seconds=grace_seconds,
            ),
        )

    def check(self, resource: Resource, manifest: Body, *, strict: bool = True) -> Object:
        """Dry-runs a create: the API server validates the object and fills in defaults, but stores nothing.

        A field that the server does not know raises a `BadRequest` that names it, unless `strict` is off.
        """
        body = self._with_metadata(resource, manifest, owned=True)
        return self._gateway.reader.create(resource, body, dry_run=True, strict=strict)

    def check_as_new(self, resource: Resource, manifest: Mapping[str, Any]) -> Object | None:
        """What admission makes of the manifest in a new object, although its name is taken. None if it is refused."""
        metadata = dict(manifest["metadata"])
        metadata["generateName"] = f"{metadata.pop('name')}-"
        body = self._with_metadata(resource, {**manifest, "metadata": metadata}, owned=False)
        try:
            return self._gateway.reader.create(resource, body, dry_run=True)
        except (BadRequest, Forbidden, Invalid):
            return None

    def check_patch(self, obj: Object, patch: Mapping[str, Any], *, subresource: str = "") -> Object:
        """Dry-runs a merge patch, and returns the object as the API server would store it."""
        return self._gateway.reader.patch(
            obj.resource, obj.namespace, obj.name, patch, subresource=subresource, dry_run=True
        )

    def check_delete(self, obj: Object) -> None:
        """Dry-runs a delete, and raises what the API server would answer."""
        self._gateway.reader.delete(obj.resource, obj.namespace, obj.name, uid=obj.uid, dry_run=True)

    def concurrently(self, tasks: Iterable[Callable[[], T]]) -> list[T | Exception]:
        """Runs tasks in parallel. Returns each one's result, or its `ApiError`, `PortError` or `NameTaken`."""

        def attempt(task: Callable[[], T]) -> T | Exception:
            try:
                return task()
            except (ApiError, PortError, NameTaken) as error:
                return error

        return self._dependencies.tasks.run([partial(attempt, task) for task in tasks])

    @per_sync
    def _is_deleted(self) -> bool:
        return not self.still_exists()

    def _refuse_if_deleted(self) -> None:
        """Refuses to recreate a child that the garbage collector removed while the cache still shows its owner."""
        if self._is_deleted:
            raise Conflict(f"{self.object.resource.kind} {self.name} has been deleted")

    def _with_metadata(self, resource: Resource, manifest: Body, *, owned: bool) -> Manifest:
        manifest = as_dict(manifest)
        metadata = dict(manifest["metadata"])
        if resource.namespaced:
            metadata.setdefault("namespace", self.namespace)
        if owned and self.namespace and metadata.get("namespace") != self.namespace:
            # The garbage collector would not find the owner, and would delete the child.
            raise ValueError(f"a {resource.kind} outside its owner's namespace needs owned=False")
        owners = metadata.get("ownerReferences") or ()
        if owned and not any(owner["uid"] == self.object.uid for owner in owners):
            metadata["ownerReferences"] = [self.owner_reference, *owners]
        return {**manifest, "metadata": metadata}

    def _after_write(self, written: Object, *, own: bool = True) -> Object:
        # The reply to a write with no version precondition may hold edits that no stage has seen, so ignore it.
        if own and written.uid == self.object.uid:
            self.object = written
        self._dependencies.note_write(written)
        return written
