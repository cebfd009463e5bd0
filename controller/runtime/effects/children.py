"""Comparing a child with its manifest, so that a child which is as wanted costs no request."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from controller.kube.jsondiff import differences
from controller.kube.quantity import QuantityError, parse_quantity
from controller.kube.resources import CONFIG_MAPS, PODS, SECRETS
from controller.runtime.ports import Sensitive
from informers import Manifest, Object, Resource

#: A digest of which fields the manifest had, to notice one that it drops. It covers no value, so it reveals none.
FIELDS = "kubestage.io/fields"
_QUANTITY_MAPS = ("requests", "limits", "hard")
# The built-in lists that an apply merges item by item, with the fields that identify an item.
_MERGED_LISTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "secrets"), ("name",)
    ),
    "volumeMounts": ("mountPath",),
    "ports": ("port", "containerPort"),
    "ownerReferences": ("uid",),
    "finalizers": (),
}


def as_stored(resource: Resource, manifest: Mapping[str, Any]) -> Manifest:
    """The manifest in the form in which the API server stores it."""
    wanted: Manifest = _plain(manifest)
    wanted.pop("status", None)
    if resource == SECRETS:
        # An apply removes a dropped key only if it was sent in `data`.
        for key, text in wanted.pop("stringData", {}).items():
            encoded = base64.b64encode(text.encode(errors="surrogateescape")).decode()
            wanted.setdefault("data", {})[key] = encoded
    return wanted


def stamped(resource: Resource, manifest: Mapping[str, Any]) -> Manifest:
    """The stored form, with the `FIELDS` annotation."""
    wanted = as_stored(resource, manifest)
    stamp = _digest(_without_values(wanted))[:16]
    wanted["metadata"].setdefault("annotations", {})[FIELDS] = stamp
    return wanted


def fingerprint(wanted: Manifest, child: Object) -> str:
    """Changes when the manifest does, or anything but the child's status. It covers secrets, so never store it."""
    stored = child.to_dict()
    stored.pop("status", None)
    stored["metadata"].pop("resourceVersion", None)
    return _digest([wanted, stored])


def first_difference(manifest: Mapping[str, Any], child: Object) -> str:
    """The first field in which a child differs from its manifest, apart from what the server adds. Empty if none."""
    wanted, live = as_stored(child.resource, manifest), child.to_dict()
    del wanted["metadata"]
    if wanted.get("data") and child.resource in (CONFIG_MAPS, SECRETS):
        wanted["data"] = dict.fromkeys(live.get("data", ())) | wanted["data"]  # so that a dropped key differs
    # Kubernetes adds volumes, mounts and tolerations to every pod.
    return _first_unmet(live, wanted, "", extra_items=child.resource == PODS).lstrip(".")


def kept_fields(wanted: Manifest, before: Object, after: Object) -> set[str]:
    """The paths at which the manifest sets another value than the child had, and the child still has that one."""
    old = {path: value for path, _, value in differences(wanted, own_part(wanted, before.to_dict()))}
    return {
        path
        for path, sent, value in differences(wanted, own_part(wanted, after.to_dict()))
        if sent is not None and path in old and old[path] == value
    }


def own_part(wanted: Any, live: Any, name: str = "") -> Any:
    """`live` without the items that others have added to merged lists, which an apply leaves where they are."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return {field: own_part(wanted.get(field), value, field) for field, value in live.items()}
    if not (isinstance(wanted, list) and isinstance(live, list) and name in _MERGED_LISTS):
        return live

    def key(item: Any) -> Any:
        return [item.get(field) for field in _MERGED_LISTS[name]] if isinstance(item, dict) else item

    pairs = ((item, [other for other in live if key(other) == key(item)]) for item in wanted)
    # Two ports may share a number, and differ in their protocol.
    return [item if item in same else own_part(item, same[0]) for item, same in pairs if same]


def _first_unmet(live: Any, wanted: Any, path: str, *, extra_items: bool) -> str:
    if isinstance(wanted, dict) and isinstance(live, dict):
        paths = (
            _first_unmet(live.get(name), value, f"{path}.{name}", extra_items=extra_items)
            for name, value in wanted.items()
        )
        return next(filter(None, paths), "")
    if isinstance(wanted, list) and isinstance(live, list) and (extra_items or len(live) == len(wanted)):
        for index, item in enumerate(wanted):
            if all(_first_unmet(other, item, path, extra_items=extra_items) for other in live):
                return f"{path}[{index}]"
        return ""
    is_omitted = live is None and not wanted  # the server leaves out most empty values
    return "" if live == wanted or is_omitted or _is_same_quantity(live, wanted, path) else path


def _is_same_quantity(live: Any, wanted: Any, path: str) -> bool:
    try:
        is_quantity = any(f".{name}." in path for name in _QUANTITY_MAPS)
        return is_quantity and parse_quantity(str(live)) == parse_quantity(str(wanted))
    except QuantityError:
        return False


def _plain(value: Any) -> Any:
    """A copy as JSON values. A field that is None is left out."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.reveal() if isinstance(value, Sensitive) else msgspec.to_builtins(value)


def _without_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_values(item) for name, item in value.items()}
    return [_without_values(item) for item in value] if isinstance(value, list) else None


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
