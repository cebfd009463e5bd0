"""Server-side apply for the fake API: a three-way merge with what the same manager applied last.

It stands in for `managedFields`: a field counts as the manager's while it has the value that the manager gave it.
"""

from collections.abc import Mapping
from typing import Any

from controller.testing.server.patches import MERGE_KEYS

# Maps of built-in kinds that an apply replaces whole.
_ATOMIC = frozenset({"selector", "nodeSelector", "roleRef"})
_PORT_KEYS = ("containerPort", "port")

Schema = Mapping[str, Any]


def applied(live: Any, last: Any, new: Any, schema: Schema | None, name: str = "") -> Any:
    """`live` after a manager that applied `last` applies `new`. `schema` is None for a built-in kind."""
    if isinstance(new, dict) and not (schema is None and name in _ATOMIC):
        live, last = (value if isinstance(value, dict) else {} for value in (live, last))
        result = dict(live)
        for field in dict.fromkeys([*last, *new]):
            inner = _schema_of(field, schema)
            if field in new:
                result[field] = applied(live.get(field), last.get(field), new[field], inner, field)
            elif (left := _withdrawn(live.get(field), last[field], inner, field)) is not None:
                result[field] = left
            else:
                result.pop(field, None)
        return result
    if isinstance(new, list) and (keys := _list_keys(name, schema)):
        live, last, new = (_by_key(items or [], keys) for items in (live, last, new))
        inner = None if schema is None else schema.get("items", {})
        kept = {key: item for key, item in live.items() if key in new or key not in last}
        merged = {key: applied(live.get(key), last.get(key), item, inner) for key, item in new.items()}
        return list((kept | merged).values())
    return new


def _withdrawn(live: Any, last: Any, schema: Schema | None, name: str) -> Any:
    """What others own of a field that the manager has dropped, or None."""
    if live == last:
        return None
    if isinstance(last, dict) and not (schema is None and name in _ATOMIC):
        return applied(live, last, {}, schema, name) or None
    if isinstance(last, list) and _list_keys(name, schema):
        return applied(live, last, [], schema, name) or None
    return live


def _schema_of(field: str, schema: Schema | None) -> Schema | None:
    if schema is None or (field == "metadata" and "apiVersion" in schema.get("properties", {})):
        return None
    inner = schema.get("properties", {}).get(field, schema.get("additionalProperties"))
    return inner if isinstance(inner, Mapping) else {}


def _list_keys(name: str, schema: Schema | None) -> tuple[str, ...]:
    """The fields by which a list's items are merged. Empty for a list that is replaced whole."""
    if schema is not None:
        return tuple(schema.get("x-kubernetes-list-map-keys", ()))
    return _PORT_KEYS if name == "ports" else (MERGE_KEYS[name],) if name in MERGE_KEYS else ()


def _by_key(items: list[Any], keys: tuple[str, ...]) -> dict[tuple[Any, ...], Any]:
    return {tuple(map(item.get, keys)): item for item in items}
