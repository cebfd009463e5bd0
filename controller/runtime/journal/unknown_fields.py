"""Hides the fields of embedded Kubernetes types that those types lack. A misspelt `env` still holds its passwords."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

_UNKNOWN = "?"
# These hold no secret wherever they stand, and a replay must read them: amounts, and markers in templates.
_READABLE = (
    "requests",
    "limits",
    "overhead",
    "sizeLimit",
    "divisor",
    "$patch",
    "injectPolicy",
    "targetPolicy",
)


def hide_unknown(value: Any, kind: str, embedded: Mapping[str, str], hide: Callable[[Any], Any]) -> Any:
    """A copy of `value` with `hide` applied to what its type has no place for. `kind` is "" outside such types."""
    if isinstance(value, list):
        return [hide_unknown(item, kind, embedded, hide) for item in value]
    fields = _fields_of(kind or _recognised(value))
    if not isinstance(value, dict):
        return hide(value) if value and fields is not None else value
    result = dict(value)
    for name, item in value.items():
        if fields is not None and name not in _READABLE:
            result[name] = hide_unknown(item, fields.get(name, _UNKNOWN), embedded, hide)
        elif not kind and name != "status" and isinstance(item, dict | list):
            result[name] = hide_unknown(item, embedded.get(name) or _recognised(item, name), embedded, hide)
    return result


def _recognised(value: Any, name: str = "") -> str:
    """The type of a template or spec, told by its shape. It must be hidden alike wherever it is copied or hashed."""
    match name, value:
        case "template", {"spec": _} | {"metadata": dict()}:
            return "V1PodTemplateSpec"
        case "spec", {"containers": _}:
            return "V1PodSpec"
        case _, {"accessModes": _} | {"resources": {"requests": {"storage": _}}}:
            return "V1PersistentVolumeClaimSpec"
    return ""


@cache
def _fields_of(kind: str) -> dict[str, str] | None:
    """The type of each field, by its name in JSON. None for a type without fixed fields, such as a map."""
    from kubernetes.client import models  # slow to import, so only a journal pays for it

    if model := getattr(models, kind.removeprefix("List[").removesuffix("]"), None):
        return {model.attribute_map[name]: inner for name, inner in model.openapi_types.items()}
    return {} if kind == _UNKNOWN else None
