"""Checks a custom resource against its CRD's schema, as the API server does. CEL rules and formats are not checked."""

from collections.abc import Mapping
from typing import Any

from jsonschema import Draft4Validator

from informers import Invalid, Manifest


def validate(old: Manifest | None, new: Manifest, schema: Mapping[str, Any]) -> None:
    """Raises `Invalid`. A spec or status that an update leaves as it was may stay invalid."""
    changed = {name: value for name, value in new.items() if old is None or value != old.get(name)}
    rules = {
        "properties": schema.get("properties", {}),
        "required": [] if old else schema.get("required", []),
    }
    problems = {
        error.json_path.removeprefix("$").lstrip("."): error.message
        for error in Draft4Validator(rules).iter_errors(changed)
    }
    if problems:
        told = ", ".join(f"{path}: {message}" for path, message in problems.items())
        raise Invalid(
            f'{new["kind"]} "{new["metadata"]["name"]}" is invalid: {told}', code=422, fields=[*problems]
        )
