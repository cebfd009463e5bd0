"""Strict field validation for the fake API.

A custom kind is held to its CRD. A built-in kind is held to its model in the `kubernetes` package, so the fake
knows the fields of that package's release of Kubernetes.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from informers import BadRequest, Manifest, Resource


def refuse_unknown_fields(resource: Resource, manifest: Manifest, schema: Mapping[str, Any] | None) -> None:
    """Raises `BadRequest`, in the words of a real server. A custom kind without a CRD may have any field."""
    if schema:
        body = {
            name: value for name, value in manifest.items() if name not in ("apiVersion", "kind", "metadata")
        }
        unknown = [*_outside_model(manifest.get("metadata"), "V1ObjectMeta", ".metadata")]
        unknown += _outside_schema(body, schema, "")
    elif "." not in resource.group or resource.group.endswith(".k8s.io"):
        unknown = [*_outside_model(manifest, resource.version.capitalize() + resource.kind, "")]
    else:
        return
    if unknown:
        fields = ", ".join(f'unknown field "{path.removeprefix(".")}"' for path in unknown)
        raise BadRequest(
            f'{resource.kind} in version "{resource.version}" cannot be handled as a {resource.kind}: '
            f"strict decoding error: {fields}",
            code=400,
        )


def _outside_schema(value: Any, schema: Mapping[str, Any], path: str) -> Iterator[str]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _outside_schema(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            inner = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
            if isinstance(inner, Mapping):
                yield from _outside_schema(item, inner, f"{path}.{name}")
            elif not inner and not schema.get("x-kubernetes-preserve-unknown-fields"):
                yield f"{path}.{name}"


def _outside_model(value: Any, type_name: str, path: str) -> Iterator[str]:
    """The paths in `value` that its model lacks. `type_name` looks like `V1Pod`, `List[V1Container]` or `str`."""
    if isinstance(value, list) and type_name.startswith("List["):
        for index, item in enumerate(value):
            yield from _outside_model(
                item, type_name.removeprefix("List[").removesuffix("]"), f"{path}[{index}]"
            )
    elif isinstance(value, dict) and (fields := _fields_of(type_name)) is not None:
        for name, item in value.items():
            if name in fields:
                yield from _outside_model(item, fields[name], f"{path}.{name}")
            else:
                yield f"{path}.{name}"


@cache
def _fields_of(type_name: str) -> dict[str, str] | None:
    """The type of each field, by its name in JSON. None for a type that is no model, such as a map of labels."""
    # The import takes about a second, which tests without a strict request need not spend.
    from kubernetes.client import models

    model = getattr(models, type_name, None)
    return model and {model.attribute_map[name]: inner for name, inner in model.openapi_types.items()}
