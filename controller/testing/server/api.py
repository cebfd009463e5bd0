"""An API server in memory. The same contract tests run against it and against a real one."""

import random
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, cast

import msgspec

from controller.kube import resources
from controller.kube.client import Request
from controller.kube.jsondiff import round_trip
from controller.kube.times import timestamp
from controller.runtime.effects.environment import Clock
from controller.testing.clock import FakeClock
from controller.testing.server.admission import admit
from controller.testing.server.apply import applied
from controller.testing.server.patches import json_patched, merged
from controller.testing.server.resize import resized
from controller.testing.server.unknown_fields import refuse_unknown_fields
from controller.testing.server.validation import validate
from informers import (
    AlreadyExists,
    BadRequest,
    Conflict,
    Invalid,
    Manifest,
    NotFound,
    Object,
    Resource,
    Selector,
    ServerError,
)
from informers.objects import key_of

_WITHOUT_GENERATION = {
    resources.CONFIG_MAPS,
    resources.CONTROLLER_REVISIONS,
    resources.LEASES,
    resources.NAMESPACES,
    resources.NODES,
    resources.PERSISTENT_VOLUME_CLAIMS,
    resources.PERSISTENT_VOLUMES,
    resources.RESOURCE_QUOTAS,
    resources.CLUSTER_ROLES,
    resources.ROLES,
    resources.ROLE_BINDINGS,
    resources.SECRETS,
    resources.SERVICE_ACCOUNTS,
    resources.SERVICES,
}
_STARTS_PENDING = {resources.PODS, resources.PERSISTENT_VOLUME_CLAIMS}
_SET_BY_SERVER = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_PROPAGATION_FINALIZERS = {"Foreground": "foregroundDeletion", "Orphan": "orphan"}


class Change(NamedTuple):
    """One entry of the server's history: `old` is None for a create, and `gone` marks a removal."""

    old: Object | None
    new: Object
    gone: bool = False


class FakeApi:
    """Implements versions, generations, preconditions, finalizers, pod deletion and resizing, `/status` and dry runs.

    A strict create refuses unknown fields. Other writes to a built-in kind keep them, where a real server drops them.
    A server-side apply is always forced. It lacks paging, namespaces as objects, RBAC, and most validation.
    Not thread-safe.
    """

    def __init__(
        self, *, clock: Clock | None = None, crds: Iterable[Mapping[str, Any]] = (), seed: int = 0
    ) -> None:
        self.history: list[Change] = []
        # Admission hooks. Each sees every object before it is stored or dry-run, and may edit it or raise `ApiError`.
        self.admission: list[Callable[[Request, Manifest], None]] = []
        # Turn it off to let through what a laxer CRD would, and so to test a controller's own checks.
        self.checks_schemas = True
        self._clock = clock or FakeClock()
        self._chance = random.Random(seed)
        self._objects: dict[Resource, dict[str, Object]] = {}
        self._schemas: dict[tuple[str, str], Mapping[str, Any]] = {}
        self._without_status: set[tuple[str, str]] = set()
        # What each manager last applied, by the object's UID and the manager with its subresource.
        self._applied: dict[tuple[str, tuple[str, str]], Manifest] = {}
        # The `managedFields` entry of the create that made each object, and what it sent. Only a GET shows the entry.
        self._created: dict[str, tuple[Manifest, Manifest]] = {}
        for crd in crds:
            self.install(crd)

    @property
    def resource_version(self) -> str:
        return str(len(self.history) + 1)

    def install(self, crd: Mapping[str, Any]) -> None:
        """Applies the CRD's defaults, pruning and schema to later writes."""
        spec = crd["spec"]
        schema = spec["versions"][0]["schema"]["openAPIV3Schema"]
        self._schemas[spec["group"], spec["names"]["plural"]] = schema
        if "status" not in schema.get("properties", {"status": {}}):
            self._without_status.add((spec["group"], spec["names"]["plural"]))

    def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        return self._objects.get(resource, {}).get(key_of(namespace if resource.namespaced else "", name))

    def objects(self, resource: Resource | None = None) -> list[Object]:
        tables = self._objects.values() if resource is None else [self._objects.get(resource, {})]
        return [table[key] for table in tables for key in sorted(table)]

    def load(self, resource: Resource, manifest: Mapping[str, Any]) -> Object:
        """Stores an object as if it had always been there: its status, UID and other server-set fields stay."""
        new = round_trip({"apiVersion": resource.api_version, "kind": resource.kind, **manifest})
        new["metadata"] = {**self._initial_metadata(resource), **new["metadata"]}
        admit(resource, None, new, self._schemas.get((resource.group, resource.plural)))
        old = self.find(resource, new["metadata"].get("namespace", ""), _name(new))
        return self._store(resource, old, new)

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        if request.subresource not in ("", "status") and (request.resource, request.subresource) != (
            resources.PODS,
            "resize",
        ):
            raise BadRequest(f"the fake API does not implement this: {request!r}", code=400)
        if request.subresource and (request.resource.group, request.resource.plural) in self._without_status:
            raise NotFound("the server could not find the requested resource", code=404)
        if request.verb == "list":
            return msgspec.json.encode(self._list(request))
        if request.verb == "create":
            return msgspec.json.encode(self._create(request))
        current = self.find(request.resource, request.namespace, request.name)
        if request.patch_type == "apply" and (current or not request.subresource):
            return msgspec.json.encode(self._apply(request, current))
        if current is None:
            raise NotFound(f'{request.resource} "{request.name}" not found', code=404)
        if request.verb == "get":
            return msgspec.json.encode(self._with_creator(current))
        change = self._delete if request.verb == "delete" else self._update
        return msgspec.json.encode(change(request, current))

    def _with_creator(self, obj: Object) -> Manifest:
        manifest = obj.to_dict()
        if obj.uid in self._created:
            manifest["metadata"]["managedFields"] = [dict(self._created[obj.uid][0])]
        return manifest

    def _list(self, request: Request) -> Manifest:
        selector = Selector.parse((request.query or {}).get("labelSelector", ""))
        items = [
            obj.to_dict()
            for obj in self.objects(request.resource)
            if request.namespace in ("", obj.namespace) and selector.matches(obj.labels)
        ]
        return {"metadata": {"resourceVersion": self.resource_version}, "items": items}

    def _create(self, request: Request) -> Manifest:
        resource, new = request.resource, cast(Manifest, round_trip(request.body))
        if (request.query or {}).get("fieldValidation") == "Strict":
            refuse_unknown_fields(resource, new, self._schemas.get((resource.group, resource.plural)))
        metadata = new.setdefault("metadata", {})
        if metadata.get("resourceVersion"):
            raise ServerError("resourceVersion should not be set on objects to be created", code=500)
        for field in _SET_BY_SERVER:
            metadata.pop(field, None)
        metadata.update(self._initial_metadata(resource))
        if not metadata.get("name") and metadata.get("generateName"):
            suffix = "".join(self._chance.choices("bcdfghjklmnpqrstvwxz2456789", k=5))
            metadata["name"] = metadata["generateName"][:58] + suffix
        new.pop("status", None)
        if resource in _STARTS_PENDING:
            new["status"] = {"phase": "Pending"}
        self._admit(request, None, new)
        if self.find(resource, request.namespace, _name(new)):
            raise AlreadyExists(f'{resource} "{_name(new)}" already exists', code=409)
        if request.writes:
            self._store(resource, None, new)
        if request.writes and request.verb == "create":
            entry = {"manager": (request.query or {}).get("fieldManager", ""), "operation": "Update"}
            self._created[metadata["uid"]] = entry, round_trip(request.body)
        return new

    def _apply(self, request: Request, current: Object | None) -> Manifest:
        body, resource = round_trip(request.body), request.resource
        manager = (request.query or {})["fieldManager"], request.subresource
        if current is None and body["metadata"].get("uid"):
            raise Conflict(f'{resource} "{request.name}": uid mismatch: no such object', code=409)
        if current is None:
            new = self._create(request)
        else:
            last = self._applied.get((current.uid, manager), {})
            schema = self._schemas.get((resource.group, resource.plural))
            new = self._update(request, current, applied(current.to_dict(), last, round_trip(body), schema))
        if request.writes:
            body["metadata"] = {k: value for k, value in body["metadata"].items() if k not in _SET_BY_SERVER}
            self._applied[new["metadata"]["uid"], manager] = body
        return new

    def _update(self, request: Request, current: Object, wanted: Manifest | None = None) -> Manifest:
        old = current.to_dict()
        wanted = wanted or _wanted(
            request, self._with_creator(current) if request.patch_type == "json" else old
        )
        (creator,) = wanted["metadata"].pop("managedFields", None) or [{}]
        if wanted["metadata"].get("resourceVersion", current.resource_version) != current.resource_version:
            raise Conflict(f'{request.resource} "{request.name}": the object has been modified', code=409)
        if wanted["metadata"].get("uid", current.uid) != current.uid:
            if request.verb == "replace":
                raise Conflict(f'{request.resource} "{request.name}": Precondition failed: UID', code=409)
            raise Invalid(
                f'{request.resource.kind} "{request.name}": metadata.uid: field is immutable',
                code=422,
                fields=["metadata.uid"],
            )
        if request.subresource == "resize":
            wanted = resized(old, wanted)
        new, status_from = (current.to_dict(), wanted) if request.subresource == "status" else (wanted, old)
        new.pop("status", None)
        if "status" in status_from:
            new["status"] = round_trip(status_from["status"])
        metadata = {name: value for name, value in new["metadata"].items() if name not in _SET_BY_SERVER}
        new["metadata"] = metadata | {
            name: old["metadata"][name] for name in _SET_BY_SERVER if name in old["metadata"]
        }
        self._admit(request, old, new)
        if request.writes and creator.get("operation") == "Apply":
            self._applied[current.uid, (creator["manager"], "")] = self._created.pop(current.uid)[1]
        if current.generation and _intent(new) != _intent(old):
            new["metadata"]["generation"] += 1
        if new == old or not request.writes:
            return new
        if current.deleting and _can_be_removed(new):
            self._store(request.resource, current, old, gone=True)
        else:
            self._store(request.resource, current, new)
        return new

    def _delete(self, request: Request, current: Object) -> Manifest:
        options = cast(Manifest, request.body or {})
        new = current.to_dict()
        metadata = new["metadata"]
        for field, value in options.get("preconditions", {}).items():
            if metadata[field] != value:
                raise Conflict(f'{request.resource} "{request.name}": Precondition failed: {field}', code=409)
        if options.get("dryRun"):
            return new
        finalizer = _PROPAGATION_FINALIZERS.get(options.get("propagationPolicy", ""))
        if finalizer and finalizer not in current.finalizers:
            metadata["finalizers"] = [*current.finalizers, finalizer]
        grace = _grace(request.resource, new, options.get("gracePeriodSeconds"))
        earlier_grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        began = (
            current.deletion_timestamp - earlier_grace if current.deletion_timestamp else self._clock.now()
        )
        grace = min(grace, metadata.get("deletionGracePeriodSeconds", grace))
        metadata["deletionGracePeriodSeconds"] = grace
        if _can_be_removed(new):
            self._store(request.resource, current, current.to_dict(), gone=True)
            return {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success"}
        metadata["deletionTimestamp"] = timestamp(began + timedelta(seconds=grace))
        if not current.deleting and current.generation:
            metadata["generation"] += 1
        if new != current.to_dict():
            self._store(request.resource, current, new)
        return new

    def _admit(self, request: Request, old: Manifest | None, new: Manifest) -> None:
        resource = request.resource
        schema = self._schemas.get((resource.group, resource.plural))
        admit(resource, None if request.subresource == "resize" else old, new, schema)
        if schema and self.checks_schemas:
            validate(old, new, schema)
        for hook in self.admission:
            hook(request, new)

    def _initial_metadata(self, resource: Resource) -> Manifest:
        digits = f"{self._chance.getrandbits(128):032x}"
        uid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        metadata: Manifest = {"uid": uid, "creationTimestamp": timestamp(self._clock.now())}
        return metadata if resource in _WITHOUT_GENERATION else {**metadata, "generation": 1}

    def _store(self, resource: Resource, old: Object | None, new: Manifest, *, gone: bool = False) -> Object:
        new["metadata"]["resourceVersion"] = str(int(self.resource_version) + 1)
        obj = Object.from_dict(resource, new)
        table = self._objects.setdefault(resource, {})
        table[obj.key] = obj
        if gone:
            del table[obj.key]
        self.history.append(Change(old, obj, gone))
        return obj


def _name(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("name", ""))


def _wanted(request: Request, old: Manifest) -> Manifest:
    body: Any = round_trip(request.body)
    if request.verb == "replace":
        return cast(Manifest, body)
    if request.patch_type == "json":
        return cast(Manifest, json_patched(old, body))
    return cast(Manifest, merged(round_trip(old), body, strategic=request.patch_type == "strategic"))


def _intent(manifest: Manifest) -> Manifest:
    return {name: value for name, value in manifest.items() if name not in ("metadata", "status")}


def _can_be_removed(manifest: Manifest) -> bool:
    metadata = manifest["metadata"]
    return not metadata.get("finalizers") and not metadata.get("deletionGracePeriodSeconds")


def _grace(resource: Resource, manifest: Manifest, asked: int | None) -> int:
    """The grace period of a deletion, in seconds. Only a pod that runs on a node gets one."""
    if resource != resources.PODS or not manifest.get("spec", {}).get("nodeName"):
        return 0
    if manifest.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return 0
    return int(manifest["spec"].get("terminationGracePeriodSeconds", 30)) if asked is None else asked
