"""Merge, strategic merge and JSON patches for the fake API. The public functions never change their arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from controller.kube.jsondiff import round_trip
from informers import Invalid

# The lists that a strategic merge patch merges by a key, as far as controllers commonly patch them.
MERGE_KEYS = {
    "conditions": "type",
    "containers": "name",
    "env": "name",
    "initContainers": "name",
    "ownerReferences": "uid",
    "volumeMounts": "mountPath",
    "volumes": "name",
}


def merged(target: Any, patch: Any, *, strategic: bool = False) -> Any:
    if not isinstance(patch, Mapping):
        return patch
    result = dict(target) if isinstance(target, Mapping) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        elif strategic and name in MERGE_KEYS:
            result[name] = _merged_by_key(result.get(name, []), value, MERGE_KEYS[name])
        else:
            result[name] = merged(result.get(name), value, strategic=strategic)
    return result


def _merged_by_key(items: Sequence[Any], patches: Sequence[Any], key: str) -> list[Any]:
    result = {item[key]: item for item in items}
    for patch in patches:
        if patch.get("$patch") == "delete":
            result.pop(patch[key], None)
        else:
            result[patch[key]] = merged(result.get(patch[key]), patch, strategic=True)
    return list(result.values())


def json_patched(target: Any, operations: Sequence[Mapping[str, Any]]) -> Any:
    result = round_trip(target)
    for operation in operations:
        try:
            _operate(result, operation)
        except (LookupError, TypeError, ValueError):
            raise Invalid(f"the patch does not apply at {operation.get('path')}", code=422) from None
    return result


def _operate(document: Any, operation: Mapping[str, Any]) -> None:
    *parents, last = (part.replace("~1", "/").replace("~0", "~") for part in operation["path"].split("/")[1:])
    for part in parents:
        document = document[int(part) if isinstance(document, list) else part]
    in_list = isinstance(document, list)
    place = (len(document) if last == "-" else int(last)) if in_list else last
    match operation["op"]:
        case "add" if in_list:
            document.insert(place, operation["value"])
        case "add" | "replace":
            document[place] = operation["value"]
        case "remove":
            del document[place]
        case "test" if (document[place] if in_list else document.get(place)) == operation["value"]:
            pass
        case _:
            raise ValueError(operation["op"])
