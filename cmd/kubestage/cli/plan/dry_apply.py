"""Asks the API server, by a dry run, what `kubectl apply` would store."""

import secrets
from collections.abc import Mapping
from http import HTTPStatus
from string import ascii_lowercase
from typing import Any, NamedTuple

import msgspec

from controller.kube.client import Api, Client, PatchType, Request, Verb
from informers import AlreadyExists, ApiError, BadRequest, Invalid, Manifest, NotFound, Object, Resource
from informers.nesting import at_any_depth
from informers.stored_json import decode_stored

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_KUBECTL = "kubectl"
_QUERY = {"dryRun": "All", "fieldValidation": "Strict"}
# Dropped from manifests, which have these if they came from `kubectl get`.
_SET_BY_THE_SERVER = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)


class _Manager(msgspec.Struct, rename="camel"):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")


class _Metadata(msgspec.Struct, rename="camel"):
    managed_fields: list[_Manager] = []


class _Managed(msgspec.Struct):
    metadata: _Metadata


class DryRunResult(NamedTuple):
    """One object as it is stored now, and as it would be after the apply."""

    resource: Resource
    namespace: str
    name: str
    stored: Object | None
    proposed: Object | None  # None if the server refuses it
    refusal: str = ""


def dry_apply(api: Api, resource: Resource, manifest: Manifest, *, fallback_namespace: str) -> DryRunResult:
    """Dry-runs one manifest. If its namespace does not exist yet, `fallback_namespace` is used."""
    namespace, name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
    stored = Client(api).get(resource, namespace, name)
    try:
        proposed = (
            _update(api, stored, manifest) if stored else _create(api, resource, manifest, fallback_namespace)
        )
    except ApiError as error:
        # A server-side apply with an unknown field or a wrong type is answered with a 500.
        if not isinstance(error, Invalid | BadRequest) and error.code != HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        return DryRunResult(resource, namespace, name, stored, None, f"the API server refuses it: {error}")
    # kubectl records the manifest, and a controller may read from that what the user wrote.
    applied = proposed.to_dict()
    applied["metadata"].setdefault("annotations", {})[LAST_APPLIED] = msgspec.json.encode(manifest).decode()
    return DryRunResult(resource, namespace, name, stored, Object.from_dict(resource, applied))


def _create(api: Api, resource: Resource, manifest: Manifest, fallback_namespace: str) -> Object:
    body = _in_namespace(manifest, manifest["metadata"]["namespace"])
    try:
        return _send(api, "create", resource, body, body)
    except NotFound:
        # Either the namespace or the kind is missing. If it is the kind, the second try fails too.
        if fallback_namespace == body["metadata"]["namespace"]:
            raise
    elsewhere = _in_namespace(manifest, fallback_namespace)
    try:
        tried = _send(api, "create", resource, elsewhere, elsewhere).to_dict()
    except AlreadyExists:
        # The name is taken there. Use a random one of the same length, since rules may limit the length.
        length = len(body["metadata"]["name"])
        elsewhere["metadata"]["name"] = "".join(secrets.choice(ascii_lowercase) for _ in range(length))
        tried = _send(api, "create", resource, elsewhere, elsewhere).to_dict()
    tried["metadata"].update(namespace=body["metadata"]["namespace"], name=body["metadata"]["name"])
    return Object.from_dict(resource, tried)


def _update(api: Api, stored: Object, manifest: Manifest) -> Object:
    """Dry-runs an update, by client-side or server-side apply, whichever was used last.

    Each kind of apply has its own record of the fields to remove.
    """
    wanted = _in_namespace(manifest, stored.namespace)
    last = decode_stored(stored.annotations.get(LAST_APPLIED), Manifest, None)
    if last is None or not isinstance(last.get("metadata", {}), dict):
        return _send(api, "patch", stored.resource, wanted, wanted, "apply", _last_applier(api, stored))
    # A real apply keeps kubectl's annotation, so the patch must not remove the whole map.
    last = _in_namespace({"metadata": {}, **last}, stored.namespace)
    wanted["metadata"]["annotations"] = wanted["metadata"].get("annotations") or {}
    return _send(api, "patch", stored.resource, wanted, _with_removals(last, wanted), "merge")


def _last_applier(api: Api, stored: Object) -> str:
    """The field manager that applied the object, such as Helm or Flux. An apply removes only its fields."""
    reply = api.send(Request("get", stored.resource, stored.namespace, stored.name))
    appliers = {
        entry.manager: len(entry.fields_v1)
        for entry in at_any_depth(msgspec.json.Decoder(_Managed).decode, reply).metadata.managed_fields
        if entry.operation == "Apply" and not entry.subresource
    }
    # The manager with the most fields applied the whole manifest; the others set a field or two.
    return max(appliers, key=lambda name: appliers[name], default=_KUBECTL)


def _with_removals(last: Mapping[str, Any], wanted: Mapping[str, Any]) -> Manifest:
    patch: Manifest = dict.fromkeys(last.keys() - wanted.keys())
    for name, value in wanted.items():
        both_maps = isinstance(value, dict) and isinstance(last.get(name), dict)
        patch[name] = _with_removals(last[name], value) if both_maps else value
    return patch


def _in_namespace(manifest: Manifest, namespace: str) -> Manifest:
    """The manifest in this namespace, without server-set metadata. Misspelt fields stay, to be refused."""
    metadata = {
        field: value for field, value in manifest["metadata"].items() if field not in _SET_BY_THE_SERVER
    }
    return {**manifest, "metadata": {**metadata, "namespace": namespace}}


def _send(
    api: Api,
    verb: Verb,
    resource: Resource,
    about: Manifest,
    body: Manifest,
    patch_type: PatchType | None = None,
    manager: str = _KUBECTL,
) -> Object:
    query = {**_QUERY, "fieldManager": manager, **({"force": "true"} if patch_type == "apply" else {})}
    namespace, name = about["metadata"]["namespace"], about["metadata"]["name"]
    return Object.from_json(
        resource, api.send(Request(verb, resource, namespace, name, "", body, patch_type, query))
    )
