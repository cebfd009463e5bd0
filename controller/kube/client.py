"""Requests to an API server, real or fake. Every failure is an `ApiError`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from informers import NotFound, Object, Resource, Selector
from informers.selectors import SelectorLike
from informers.wire import PAGE_SIZE, pages

Verb = Literal["get", "list", "create", "replace", "patch", "delete"]
PatchType = Literal["merge", "json", "strategic", "apply"]
Patch = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Propagation = Literal["Background", "Foreground", "Orphan"]

FIELD_MANAGER = "kubestage"


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    verb: Verb
    resource: Resource
    namespace: str = ""
    name: str = ""  # also set for a create, although it is then not part of the path
    subresource: str = ""
    body: Patch | None = None
    patch_type: PatchType | None = None
    query: Mapping[str, str] | None = None  # such as labelSelector, dryRun or fieldValidation

    @property
    def writes(self) -> bool:
        return self.verb not in ("get", "list") and "dryRun" not in (self.query or {})

    def __repr__(self) -> str:
        # Never the body, which may be a Secret's.
        target = "/".join(filter(None, (self.namespace, self.name, self.subresource)))
        return f"{self.verb} {self.resource.kind} {target}".rstrip()


class Api(Protocol):
    def send(self, request: Request, timeout: float | None = None) -> bytes:
        """The body of a successful reply. `timeout` bounds the whole call, waits and retries included."""


class Client:
    """The usual verbs, over any `Api`. It holds no state, so threads may share it."""

    def __init__(self, api: Api) -> None:
        self.api = api

    def get(self, resource: Resource, namespace: str, name: str) -> Object | None:
        try:
            return self._object(Request("get", resource, namespace, name))
        except NotFound:
            return None

    def create(
        self, resource: Resource, manifest: Mapping[str, Any], *, dry_run: bool = False, strict: bool = False
    ) -> Object:
        """Creates an object. The server drops unknown fields, or with `strict` raises `BadRequest` for them."""
        query = {"fieldValidation": "Strict"} if strict else None
        return self._store("create", resource, manifest, query=query, dry_run=dry_run)

    def replace(
        self, resource: Resource, manifest: Mapping[str, Any], *, subresource: str = "", dry_run: bool = False
    ) -> Object:
        return self._store("replace", resource, manifest, subresource=subresource, dry_run=dry_run)

    def apply(
        self,
        resource: Resource,
        manifest: Mapping[str, Any],
        *,
        manager: str = FIELD_MANAGER,
        dry_run: bool = False,
    ) -> Object:
        """Server-side apply, by force. It creates a missing object unless the manifest has a UID."""
        query = {"fieldManager": manager, "force": "true"}
        return self._store("patch", resource, manifest, patch_type="apply", query=query, dry_run=dry_run)

    def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Patch,
        *,
        type: PatchType = "merge",
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        query = _write_query(dry_run)
        return self._object(Request("patch", resource, namespace, name, subresource, patch, type, query))

    def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        *,
        uid: str = "",
        resource_version: str = "",
        propagation: Propagation = "Background",
        grace_seconds: int | None = None,
        dry_run: bool = False,
    ) -> Object | None:
        """Deletes an object, and returns its last state if the server sends it. May raise `NotFound`."""
        wanted = {"uid": uid, "resourceVersion": resource_version}
        options: dict[str, Any] = {
            "propagationPolicy": propagation,
            "preconditions": {field: value for field, value in wanted.items() if value},
        }
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        if dry_run:
            options["dryRun"] = ["All"]  # the API server ignores the query of a delete that has a body
        query = {"dryRun": "All"} if dry_run else None
        reply = self.api.send(Request("delete", resource, namespace, name, body=options, query=query))
        last_state = Object.from_json(resource, reply)
        return last_state if last_state.uid else None  # otherwise the reply is a Status

    def list(self, resource: Resource, namespace: str = "", selector: SelectorLike = None) -> list[Object]:
        query = {"limit": str(PAGE_SIZE)}
        if text := str(Selector.of(selector)):
            query["labelSelector"] = text

        def fetch(token: str) -> bytes:
            paged = {**query, "continue": token} if token else query
            return self.api.send(Request("list", resource, namespace, query=paged))

        return [obj for page in pages(resource, fetch) for obj in page.items]

    def _store(
        self,
        verb: Verb,
        resource: Resource,
        manifest: Mapping[str, Any],
        *,
        subresource: str = "",
        patch_type: PatchType | None = None,
        query: Mapping[str, str] | None = None,
        dry_run: bool,
    ) -> Object:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **manifest}
        metadata = manifest.get("metadata", {})
        namespace = metadata.get("namespace", "") if resource.namespaced else ""
        query = {**_write_query(dry_run), **(query or {})}
        name = metadata.get("name", "")
        return self._object(Request(verb, resource, namespace, name, subresource, body, patch_type, query))

    def _object(self, request: Request) -> Object:
        return Object.from_json(request.resource, self.api.send(request))


def _write_query(dry_run: bool) -> dict[str, str]:
    return {"fieldManager": FIELD_MANAGER, **({"dryRun": "All"} if dry_run else {})}
