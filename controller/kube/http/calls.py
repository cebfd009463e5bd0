"""Builds the HTTP method, path, headers and body for a request, a list or a watch."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from controller.kube.client import Request
from informers import BadRequest, Resource, Scope

JSON = "application/json"

_METHODS = {
    "get": "GET",
    "list": "GET",
    "create": "POST",
    "replace": "PUT",
    "patch": "PATCH",
    "delete": "DELETE",
}
_CONTENT_TYPES = {
    None: JSON,
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"

_encode = msgspec.json.Encoder().encode


class Call(NamedTuple):
    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes | None = None


def request_call(request: Request) -> Call:
    path = _collection(request.resource, request.namespace)
    if request.verb != "list" and request.resource.namespaced and not request.namespace:
        raise BadRequest(f"cannot {request!r} without a namespace")
    if request.verb not in ("list", "create") or request.subresource:
        path += f"/{_segment(request.name)}"
    if request.subresource:
        path += f"/{_segment(request.subresource)}"
    method, target = _METHODS[request.verb], _with_query(path, request.query or {})
    if request.body is None:
        return Call(method, target, {"Accept": JSON})
    headers = {"Accept": JSON, "Content-Type": _CONTENT_TYPES[request.patch_type]}
    return Call(method, target, headers, _encode(request.body))


def list_call(scope: Scope, limit: int, token: str) -> Call:
    return _scope_call(scope, "List", {"limit": str(limit), "continue": token})


def watch_call(scope: Scope, resource_version: str, seconds: int) -> Call:
    query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
    return _scope_call(scope, "", query | {"resourceVersion": resource_version})


def group_path(resource: Resource) -> str:
    return f"/{'apis' if resource.group else 'api'}/{resource.api_version}"


def _scope_call(scope: Scope, suffix: str, query: dict[str, str]) -> Call:
    fields = ",".join(f"metadata.namespace!={namespace}" for namespace in scope.excluded)
    selectors = {"labelSelector": str(scope.selector), "fieldSelector": fields}
    query = {key: value for key, value in (query | selectors).items() if value}
    accept = _METADATA.format(suffix) if scope.metadata_only else JSON
    return Call("GET", _with_query(_collection(scope.resource, scope.namespace), query), {"Accept": accept})


@lru_cache(maxsize=1024)
def _collection(resource: Resource, namespace: str) -> str:
    where = f"/namespaces/{_segment(namespace)}" if namespace and resource.namespaced else ""
    return f"{group_path(resource)}{where}/{resource.plural}"


def _segment(name: str) -> str:
    # Names come from users' specs. An empty one would turn a delete into a delete of the whole collection.
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise BadRequest(f"{name!r} cannot be the name of an object")
    return quote(name, safe=":")


def _with_query(path: str, query: Mapping[str, str]) -> str:
    return f"{path}?{_query_text(tuple(query.items()))}" if query else path


@lru_cache(maxsize=16)
def _query_text(pairs: tuple[tuple[str, str], ...]) -> str:
    return urlencode(pairs)
