"""The SyncContext, through which a stage reads, writes, reports and calls outside servers."""

from __future__ import annotations

import base64
import builtins
import json
import random
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, cast

import msgspec

from controller.kube.client import Patch, PatchType, Propagation, Request
from controller.kube.jsondiff import merge_patch, round_trip, unapplied
from controller.kube.resources import SECRETS
from controller.runtime.conditions import (
    SYNCED,
    drop_condition,
    find_condition,
    put_condition,
    stored_status,
)
from controller.runtime.effects import children
from controller.runtime.effects.child_lookup import ChildLookup
from controller.runtime.effects.child_writer import ChildWriter
from controller.runtime.effects.dependencies import SyncDependencies
from controller.runtime.effects.environment import PendingEvent
from controller.runtime.effects.jobs import Job
from controller.runtime.errors import NameTaken, Rewritten, conflict_if_recreated
from controller.runtime.logs import running_stage
from controller.runtime.monitoring import Sample
from controller.runtime.ports import Port, PortError, Sensitive, proxy
from controller.runtime.properties import forget_computed, per_sync
from informers import (
    ApiError,
    BadRequest,
    Conflict,
    Forbidden,
    Invalid,
    Manifest,
    Object,
    Resource,
    Selector,
    View,
)
from informers.nesting import at_any_depth
from informers.selectors import SelectorLike
from informers.store import Changes, Mark

T = TypeVar("T")
P = TypeVar("P", bound=Port)
# A manifest: a mapping, or a model such as one of lightkube's.
Body = Mapping[str, Any] | msgspec.Struct

# The alphabet of Kubernetes' generated names. It has no vowels, so it spells no words.
_TOKEN_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_PRUNED_STATUS = "kubestage/pruned status"
# Followed by a kind, it labels the answer of `changes` in a journal.
CHANGES_OF = "changes of "


class _SecretData(View, frozen=True):
    data: dict[str, bytes] | None = None


def _as_dict(manifest: Body) -> Manifest:
    return dict(manifest) if isinstance(manifest, Mapping) else cast(Manifest, round_trip(manifest))


class SyncContext:
    """A stage's access to the cluster during one sync of one object. Subclass it to add properties.

    Names are in the object's namespace, unless `namespace` gives another. A failed request raises an `ApiError`,
    which a stage may leave to the runtime: the sync ends, the status tells the cause, and it is retried with backoff.
    """

    def __init__(self, dependencies: SyncDependencies) -> None:
        self.object = dependencies.object  # updated when this sync writes to it
        self.settings = dependencies.settings
        self._dependencies = dependencies
        self._snapshot = dependencies.snapshot
        self._gateway = dependencies.gateway
        self._memory = dependencies.memory
        self._status: Manifest | None = None
        self._outdated_checks = 0
        self._results: dict[str, object] = {}

    @property
    def name(self) -> str:
        return self.object.name

    @property
    def namespace(self) -> str:
        return self.object.namespace

    # Reading. Only `read`, `read_all` and what builds on them cost a request.

    def get(self, resource: Resource, name: str, *, namespace: str = "") -> Object | None:
        """An object from the cache of a watched kind, or None."""
        return self._snapshot.get(resource, self._namespace_for(resource, name, namespace), name)

    def list(
        self, resource: Resource, selector: SelectorLike = None, *, all_namespaces: bool = False
    ) -> builtins.list[Object]:
        """The cached objects that match the selector, sorted by name."""
        namespace = "" if all_namespaces else self._namespace_of(resource)
        return self._snapshot.select(resource, namespace, Selector.of(selector))

    def owned(self, resource: Resource) -> builtins.list[Object]:
        """The cached objects that this object controls, sorted by name. Owners are matched by UID."""
        return self._snapshot.controlled_by(resource, self.object.uid)

    def indexed(self, resource: Resource, index: str, values: Iterable[str]) -> builtins.list[Object]:
        """The cached objects that have one of the values in an index of the watch's `indexers`, sorted by name."""
        return self._snapshot.indexed(resource, index, frozenset(values))

    def marks(self, resource: Resource) -> tuple[Mark, ...]:
        """The present moment in a cache. Take it before reading, and `remember` it for a later sync's `changes`."""
        return self._snapshot.listers[resource].marks()

    def changes(self, resource: Resource, since: Sequence[Mark]) -> Changes | None:
        """The names of this object's children that are new or changed since the marks, and how many it has in all.

        The cost grows with the changes, and not with the children. None if the cache cannot tell, as after a relist.
        """
        look = partial(self._snapshot.listers[resource].changes, self.object.uid, since)
        return self._gateway.interceptor.observe(f"{CHANGES_OF}{resource.kind}", Changes | None, look)

    def controls(self, obj: Object) -> bool:
        return obj.controller is not None and obj.controller.uid == self.object.uid

    def read(self, resource: Resource, name: str, *, namespace: str = "") -> Object | None:
        """Reads an object from the API server, for decisions that must not rest on a cache."""
        return self._gateway.reader.get(resource, self._namespace_for(resource, name, namespace), name)

    def read_all(self, resource: Resource, selector: SelectorLike = None) -> builtins.list[Object]:
        return self._gateway.reader.list(resource, self._namespace_of(resource), selector)

    def refresh(self) -> bool:
        """Reads the object itself again, dropping unsaved edits of `status`. False if it is gone."""
        live = self.read(self.object.resource, self.name)
        if live is None or live.uid != self.object.uid:
            return False
        self.object, self._status = live, None
        forget_computed(self)
        return True

    def still_exists(self) -> bool:
        """Asks the API server whether this object still exists and is not being deleted.

        Call it before adopting: the garbage collector deletes whatever a deleted owner adopts.
        """
        live = self.read(self.object.resource, self.name)
        return live is not None and live.uid == self.object.uid and not live.deleting

    def is_outdated(self) -> bool:
        """Whether the cache has a newer spec of this object by now, or shows its deletion. It costs no request.

        Ask between the steps of long work, and leave the rest to the sync that this change has queued.
        """

        def look() -> bool:
            cached = self._snapshot.listers[self.object.resource].get(self.namespace, self.name)
            return (
                cached is None or cached.uid != self.object.uid or cached.generation > self.object.generation
            )

        self._outdated_checks += 1
        return self._gateway.interceptor.noticed(f"outdated at check {self._outdated_checks}", look)

    def was_applied(self, *path: str) -> bool:
        """Asks the API server whether a server-side apply set this field, in this version of the object."""

        def look() -> bool:
            # The caches drop `managedFields`, so only the answer goes into the journal.
            request = Request("get", self.object.resource, self.namespace, self.name)
            live = at_any_depth(json.loads, self._gateway.unrecorded_reader.api.send(request))["metadata"]
            sets = [
                entry["fieldsV1"] for entry in live.get("managedFields", ()) if entry["operation"] == "Apply"
            ]
            for step in path:
                sets = [fields[f"f:{step}"] for fields in sets if f"f:{step}" in fields]
            return bool(sets) and live["resourceVersion"] == self.object.resource_version

        return self._gateway.interceptor.observe(f"applied {'.'.join(path)}", bool, look)

    def referenced(self, resource: Resource, name: str, *, namespace: str = "") -> Object | None:
        """An object of a kind that is watched with `references`. It is fetched again only when it changes."""
        return self._dependencies.references.get(
            resource, self._namespace_for(resource, name, namespace), name
        )

    def secret(self, name: str, key: str, *, namespace: str = "") -> Sensitive | None:
        """One value of a Secret; None if the Secret or the key is missing."""
        secret = self.referenced(SECRETS, name, namespace=namespace)
        value = (secret.view(_SecretData).data or {}).get(key) if secret else None
        return None if value is None else Sensitive(value.decode(errors="surrogateescape"))

    # Writing. This sync's later reads show each write, and the next sync waits until the caches do.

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
        writer = self._child_writer(resource, _as_dict(manifest), owned=owned)
        return writer.ensure(keep_existing=keep_existing)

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

    def concurrently(self, tasks: Iterable[Callable[[], T]]) -> builtins.list[T | Exception]:
        """Runs tasks in parallel. Returns each one's result, or its `ApiError`, `PortError` or `NameTaken`."""

        def attempt(task: Callable[[], T]) -> T | Exception:
            try:
                return task()
            except (ApiError, PortError, NameTaken) as error:
                return error

        return self._dependencies.tasks.run([partial(attempt, task) for task in tasks])

    # Reporting.

    @property
    def status(self) -> Manifest:
        """A draft of the status, to edit in place. The runtime stores it after the sync, if it changed."""
        if self._status is None:
            self._status = self._unpruned_status()
        return self._status

    def condition(self, type: str) -> Manifest | None:
        return find_condition(self.status, type)

    def set_condition(
        self, type: str, status: bool, reason: str, message: str = "", *, renew: bool = False
    ) -> None:
        """Sets a condition in the status draft. `lastTransitionTime` changes with `status`, or with `renew`."""
        condition: Manifest = {"type": type, "status": str(status), "reason": reason, "message": message}
        if self.object.generation:
            condition["observedGeneration"] = self.object.generation
        put_condition(self.status, condition, self.now(), renew=renew)

    def remove_condition(self, type: str) -> None:
        drop_condition(self.status, type)

    def save_status(self) -> None:
        """Stores the status draft now, to record intent before acting. Raises `Conflict` if the object changed."""
        if self._status is None:
            return
        draft = round_trip(self._status)
        if not merge_patch(self._unpruned_status(), draft):
            return
        if patch := merge_patch(stored_status(self.object), draft):
            self.patch(self.object, {"status": patch}, subresource="status")
        # Another operator's CRD prunes the fields that it lacks. Remember them, or every sync would resend them.
        kept = stored_status(self.object)
        self.remember(_PRUNED_STATUS, {"sent": draft, "kept": kept} if merge_patch(kept, draft) else None)

    def event(
        self,
        reason: str,
        message: str,
        *,
        action: str = "",
        warning: bool = False,
        about: Object | None = None,
        once: bool = False,
    ) -> None:
        """Records a Kubernetes event in the background. Delivery is best effort.

        With `once`, a message that later syncs repeat is not recorded again. It counts as new once the stage
        has run without it, or a sync has converged without it.
        """
        if once and not self._memory.is_new_event(running_stage.get(), message):
            return
        event = PendingEvent(
            self._dependencies.event_source, about or self.object, reason, message, action or reason, warning
        )
        self._dependencies.output.events.append(event)
        self._dependencies.environment.record_event(event)

    def export(self, samples: Callable[[], Iterable[Sample]]) -> None:
        """Puts series for this object on `/metrics`, until a later sync exports others or the object is gone.

        Use it for values that are not stored in the object. Each scrape calls `samples`, so it must not use `ctx`.
        """
        self._dependencies.output.samples = samples

    # Time, randomness and memory. Stages must use no other source of these, so that a sync can be replayed.

    @per_sync
    def _began(self) -> datetime:
        return self._gateway.interceptor.observe("now", datetime, self._dependencies.environment.clock.now)

    def now(self) -> datetime:
        """The wall-clock time. It stays the same for the whole sync, unless the sync calls `refresh`."""
        return self._began

    def monotonic(self) -> float:
        return self._gateway.interceptor.observe(
            "monotonic", float, self._dependencies.environment.clock.monotonic
        )

    def elapsed(self, marker: str, value: str = "") -> float:
        """Seconds since this process first asked about `marker` with this value.

        Another value starts the count again, and so does a sync that converges without asking.
        """
        now = self.monotonic()
        return now - self._memory.first_seen(marker, value, now)

    def reset_elapsed(self, marker: str) -> None:
        self._memory.forget_marker(marker)

    def wake_after(self, seconds: float, *, routine: bool = False) -> None:
        """Schedules another sync of this object within `seconds`, however this sync ends.

        With `routine`, that sync has low priority if this one converges, so other objects' changes go first.
        """
        output = self._dependencies.output
        output.wake_is_urgent |= not routine
        output.wake_in = seconds if output.wake_in is None else min(output.wake_in, seconds)

    @per_sync
    def chance(self) -> random.Random:
        """A random number generator for jitter and the like. Do not use it for secrets."""
        source = self._dependencies.environment.chance
        return random.Random(self._gateway.interceptor.observe("seed", int, lambda: source.getrandbits(63)))

    def token(self, length: int = 16) -> str:
        """Random text that is valid in an object's name."""
        return "".join(self.chance.choices(_TOKEN_ALPHABET, k=length))

    def new_password(self) -> Sensitive:
        return Sensitive(base64.urlsafe_b64encode(secrets.token_bytes(24)).decode())

    def computed(self, label: str, shape: type[T], work: Callable[[], T]) -> T:
        """The result of `work`, which reads or makes secrets. It runs once a sync for each label.

        A journal has no secret to run it on again, so it records the result, without its `Sensitive` parts.
        """
        if label not in self._results:
            self._results[label] = self._gateway.interceptor.observe(label, shape, work)
        return cast(T, self._results[label])

    def remember(self, name: str, value: object) -> None:
        """Keeps a serialisable value for this object's later syncs, until a restart; None drops it."""
        self._memory.put(name, value)

    def recall(self, name: str, shape: type[T]) -> T | None:
        return self._memory.get(name, shape)

    # Outside servers.

    def port(self, port: Callable[..., P]) -> P:
        """The implementation of a `Port` class."""
        return proxy(cast(type[P], port), self._gateway.call)

    def job(self, name: str, work: Callable[[], object]) -> Job:
        """Runs `work` in the background, and syncs the object again when it ends. `work` may only call ports.

        Call this in each sync until the job is `done`. That is reported once: store it, or the job starts again.
        """
        return self._gateway.interceptor.observe(
            f"job {name}", Job, lambda: self._dependencies.state.jobs.poll(name, work)
        )

    # Internals.

    @property
    def _was_in_sync(self) -> bool:
        synced = find_condition(stored_status(self.object), SYNCED) or {}
        current = synced.get("observedGeneration") == self.object.generation
        return current and synced.get("status") == "True" and not self.object.deleting

    @per_sync
    def _is_deleted(self) -> bool:
        return not self.still_exists()

    def _refuse_if_deleted(self) -> None:
        """Refuses to recreate a child that the garbage collector removed while the cache still shows its owner."""
        if self._is_deleted:
            raise Conflict(f"{self.object.resource.kind} {self.name} has been deleted")

    def _unpruned_status(self) -> Manifest:
        stored = stored_status(self.object)
        pruned = self.recall(_PRUNED_STATUS, dict[str, Manifest])
        return pruned["sent"] if pruned and pruned["kept"] == stored else stored

    def _namespace_of(self, resource: Resource) -> str:
        return self.namespace if resource.namespaced else ""

    def _namespace_for(self, resource: Resource, name: str, given: str) -> str:
        """The namespace in which to look for a name."""
        if resource.namespaced and not (given or self.namespace):
            raise ValueError(
                f"a {self.object.resource.kind} has no namespace, so give that of {resource.kind} {name}"
            )
        return (given or self.namespace) if resource.namespaced else ""

    def _child_writer(self, resource: Resource, manifest: Manifest, *, owned: bool) -> ChildWriter:
        def require_owner() -> None:
            if self._was_in_sync or self.may_be_recreating:
                self._refuse_if_deleted()

        metadata = manifest["metadata"]
        namespace = self._namespace_for(resource, metadata["name"], metadata.get("namespace", ""))
        lookup = ChildLookup(self._dependencies, resource, namespace, manifest)
        return ChildWriter(self, self._dependencies, lookup, owned, require_owner)

    def _with_metadata(self, resource: Resource, manifest: Body, *, owned: bool) -> Manifest:
        manifest = _as_dict(manifest)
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
