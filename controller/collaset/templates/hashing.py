"""Serializes templates as Go does, so that hashes match Kuperator's, and normalizes them for comparing."""

import contextlib
import hashlib
import json
from typing import Any

from controller.collaset.api.fields import Json
from controller.kube.quantity import QuantityError, canonical_quantity, parse_quantity
from controller.runtime import replayable_digest

_DIGITS = str.maketrans("0123456789", "456789bcdf")
_GO_ESCAPES = str.maketrans({char: f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"})

# Users choose the keys of these maps, so no rule about field names applies inside them.
_STRING_MAPS = frozenset(
    {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "options"}
)
_QUANTITY_MAPS = frozenset({"requests", "limits", "overhead"})
_QUANTITIES = frozenset({"sizeLimit", "divisor"})
# Go drops a zero only from fields that are not pointers: `runAsUser: 0` and `privileged: false` stay.
_ZERO_IS_ABSENT = frozenset(
    {
        *("hostNetwork", "hostPID", "hostIPC", "hostPort", "readOnly", "stdin", "stdinOnce", "tty"),
        *("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"),
        *("partition", "chapAuthDiscovery", "chapAuthSession", "sslEnabled"),
    }
)
_EMPTY_TEXT_IS_PRESENT = frozenset({"storageClassName", "volumeAttributesClassName", "apiGroup"})
# An empty selector selects everything, and an absent one nothing.
_EMPTY_OBJECT_IS_PRESENT = frozenset({"labelSelector", "namespaceSelector"})

_CLAIM_FIELD_ORDER = {
    field: position
    for position, field in enumerate(
        (
            *("metadata", "spec", "status", "apiGroup", "kind", "apiVersion"),
            *("name", "namespace", "creationTimestamp", "labels", "annotations", "finalizers"),
            *("accessModes", "selector", "resources", "volumeName", "storageClassName", "volumeMode"),
            *("dataSource", "dataSourceRef", "limits", "requests", "matchLabels", "matchExpressions"),
            *("key", "operator", "values"),
        )
    )
}
_CLAIM_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")


def short_hash(data: bytes) -> str:
    """32-bit FNV-1, spelt without vowels as Kubernetes does."""
    value = 0x811C9DC5
    for byte in data:
        value = ((value * 0x01000193) & 0xFFFFFFFF) ^ byte
    return str(value).translate(_DIGITS)


def go_json(value: Any, *, sort_keys: bool = True) -> bytes:
    text = json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, ensure_ascii=False)
    return text.translate(_GO_ESCAPES).encode()


@replayable_digest
def revision_hash(data: Json, collisions: int) -> str:
    return short_hash(go_json(data) + str(collisions).encode())


@replayable_digest
def claim_hash(template: Json) -> str:
    return short_hash(go_json(_in_field_order(go_claim(template)), sort_keys=False))


def go_template(template: Json) -> Json:
    """A pod template as Go's types would write it, except that unknown fields are kept."""
    result: Json = go_value(template)
    result["metadata"] = {**result.get("metadata", {}), "creationTimestamp": None}
    for field in ("containers", "initContainers"):
        for container in result["spec"].get(field, ()):
            container.setdefault("resources", {})
    return result


def go_claim(template: Json) -> Json:
    claim = go_value(template)
    metadata = {key: claim["metadata"][key] for key in _CLAIM_METADATA if key in claim["metadata"]}
    return {
        **{key: claim[key] for key in ("kind", "apiVersion") if key in claim},
        "metadata": {**metadata, "creationTimestamp": None},
        "spec": claim["spec"],
        "status": claim.get("status", {}),
    }


def go_value(value: Any, field: str = "") -> Any:
    """A copy without what Go's `omitempty` drops, and with quantities in their canonical spelling."""
    if isinstance(value, list | tuple):
        return [go_value(item) for item in value]
    if field in _QUANTITIES:
        return _canonical(value)
    if not isinstance(value, dict):
        return value
    if field in _STRING_MAPS:
        return dict(value)
    if field in _QUANTITY_MAPS:
        return {key: _canonical(amount) for key, amount in value.items()}
    kept = {key: go_value(item, key) for key, item in value.items() if not _omitted(key, item)}
    return {"divisor": "0", **kept} if field == "resourceFieldRef" else kept


def normalized(value: Any) -> Any:
    """A form in which two spellings of one template are equal. For comparing only: it is no manifest."""
    return _normalized(go_value(value), "")


def local_digest(value: Any) -> str:
    """A digest for cache keys, never to be stored. In a replay it differs for a value and its pseudonym."""
    return hashlib.sha256(go_json(normalized(value))).hexdigest()[:32]


digest = replayable_digest(local_digest)


def _omitted(field: str, value: Any) -> bool:
    if value is None or value == []:
        return True
    if value == "":
        return field not in _EMPTY_TEXT_IS_PRESENT
    if value == {}:
        return field in _STRING_MAPS or field in _QUANTITY_MAPS
    return field in _ZERO_IS_ABSENT and not value


def _canonical(amount: Any) -> Any:
    # An invalid quantity stays as it is, for the API server to refuse.
    with contextlib.suppress(QuantityError):
        return canonical_quantity(amount)
    return amount


def _amount(amount: Any) -> Any:
    with contextlib.suppress(QuantityError):
        return str(parse_quantity(amount))
    return amount


def _normalized(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_normalized(item, "") for item in value]
    if field in _QUANTITIES:
        return _amount(value)
    if not isinstance(value, dict) or field in _STRING_MAPS:
        return value
    if field in _QUANTITY_MAPS:
        return {key: _amount(amount) for key, amount in value.items()}
    items = ((key, _normalized(item, key)) for key, item in value.items() if key not in ("$patch", "status"))
    return {key: item for key, item in items if item != {} or key in _EMPTY_OBJECT_IS_PRESENT}


def _in_field_order(value: Any, field: str = "") -> Any:
    """Orders keys as Go writes them: a struct's fields as declared, and a map's keys sorted."""
    if isinstance(value, list):
        return [_in_field_order(item) for item in value]
    if not isinstance(value, dict):
        return value
    if field in _STRING_MAPS or field in _QUANTITY_MAPS:
        return dict(sorted(value.items()))
    last = len(_CLAIM_FIELD_ORDER)
    # An object's kind and apiVersion come first, if the template has them.
    first = {"kind": -2, "apiVersion": -1} if "spec" in value else {}
    keys = sorted(value, key=lambda key: (first.get(key, _CLAIM_FIELD_ORDER.get(key, last)), key))
    return {key: _in_field_order(value[key], key) for key in keys}
