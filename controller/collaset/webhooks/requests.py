"""The body of a webhook's POST, in Kuperator's format."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from controller.collaset.api.fields import Json
from controller.collaset.api.rule_spec import Rule
from controller.collaset.api.webhook_spec import Parameter

_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


def body(trace_id: str, rule: Rule, parameters: Sequence[Parameter], pods: Sequence[Json]) -> str:
    resources = [
        {
            "apiVersion": "core/v1",
            "kind": "Pod",
            "name": pod["metadata"]["name"],
            "parameters": {parameter.key: _value(parameter, pod) for parameter in parameters},
        }
        for pod in pods
    ]
    return json.dumps(
        {"traceId": trace_id, "ruleName": rule.name, "stage": rule.stage, "resources": resources}
    )


def _value(parameter: Parameter, pod: Json) -> str:
    source = parameter.value_from.field_ref if parameter.value_from else None
    return parameter.value or (field_text(pod, source.field_path) if source else "")


def field_text(pod: Json, path: str) -> str:
    """A field of the pod as text. It is empty if the pod lacks the field."""
    entry = _ENTRY.fullmatch(path)
    value: Any = pod
    for step in ("metadata", *entry.groups()) if entry else path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    if value is None or isinstance(value, str):
        return value or ""
    if path in ("metadata.labels", "metadata.annotations"):
        return "\n".join(f"{key}={json.dumps(value[key], ensure_ascii=False)}" for key in sorted(value))
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
