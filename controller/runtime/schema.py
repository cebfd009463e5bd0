"""Structural OpenAPI schemas, as a CRD needs them, from msgspec types.

Descriptions, ranges, lengths and patterns come from `msgspec.Meta`; what only Kubernetes has comes from
the annotations below. Both go into `Annotated`:

    replicas: Annotated[int, Meta(ge=0, description="How many pods."), INT32] = 1
"""

import enum
import inspect
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec import inspect as types

from controller.kube import quantity
from controller.kube.jsondiff import round_trip

Schema = dict[str, Any]

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"


def keywords(schema: Schema) -> Meta:
    """Adds keywords to a field's schema. A value of None removes a generated keyword."""
    return Meta(extra_json_schema=schema)


def cel(rule: str, message: str, **options: str) -> Meta:
    """A CEL rule on the annotated value. Options are the API's own: `reason`, `fieldPath` and so on."""
    return keywords({"x-kubernetes-validations": [{"rule": rule, "message": message, **options}]})


def list_map(*keys: str) -> Meta:
    """A list whose items are identified, and merged by server-side apply, by these members."""
    return keywords({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)})


# Marks a list whose items are unique, so that an apply merges them.
LIST_SET = keywords({"x-kubernetes-list-type": "set"})
# Marks a list that an apply replaces whole.
LIST_ATOMIC = keywords({"x-kubernetes-list-type": "atomic"})
# Limits an integer to 32 bits.
INT32 = keywords({"format": "int32"})
#: Keeps a field's Python default out of the schema, so that the API server does not fill it in.
NO_DEFAULT = keywords({"default": None})

# A field that holds an amount, such as `500Mi`.
Quantity = Annotated[int | str, keywords({"pattern": quantity.PATTERN})]
# A field that holds a time, as in RFC 3339.
Timestamp = Annotated[str, keywords({"format": "date-time"})]


def structural_schema(annotation: Any, *, defaults: bool = True) -> Schema:
    """The schema of a type, with every reference written out. TypeError if a CRD cannot express it."""
    return _Converter(defaults).convert(types.type_info(annotation))


class _Converter:
    def __init__(self, defaults: bool) -> None:
        self._defaults = defaults
        self._enclosing: list[type] = []

    def convert(self, node: types.Type, default: Any = None) -> Schema:
        schema = self._annotated(node)
        if self._defaults and default is not None:
            schema.setdefault("default", default)
        return {keyword: value for keyword, value in schema.items() if value is not None}

    def _annotated(self, node: types.Type) -> Schema:
        if isinstance(node, types.Metadata):
            return _merged(self._annotated(node.type), node.extra_json_schema or {})
        if isinstance(node, types.UnionType):
            return self._union(node)
        if isinstance(node, types.StructType):
            return self._struct(node)
        if isinstance(node, types.CollectionType):
            return self._array(node)
        if isinstance(node, types.DictType):
            return self._map(node)
        return _scalar(node)

    def _union(self, node: types.UnionType) -> Schema:
        # An optional field is one that may be left out: the API server drops a null.
        members = [self._annotated(member) for member in node.types if not isinstance(member, types.NoneType)]
        if len(members) == 1:
            return members[0]
        if sorted(member.get("type", "") for member in members) != ["integer", "string"]:
            raise TypeError(f"a CRD allows no union but int | str: {node}")
        schema = _merged(*members) | {"type": None, "format": None, _INT_OR_STRING: True}
        return schema | {"anyOf": [{"type": "integer"}, {"type": "string"}]}

    def _struct(self, node: types.StructType) -> Schema:
        if node.cls in self._enclosing:
            raise TypeError(f"a CRD cannot hold the recursive type {node.cls.__name__}")
        self._enclosing.append(node.cls)
        properties = {field.encode_name: self.convert(field.type, _default(field)) for field in node.fields}
        self._enclosing.pop()
        return {
            "type": "object",
            "description": _first_paragraph(node.cls.__doc__),
            "properties": properties or None,
            "required": [field.encode_name for field in node.fields if field.required] or None,
        }

    def _array(self, node: types.CollectionType) -> Schema:
        unique = isinstance(node, types.SetType | types.FrozenSetType)
        return {
            "type": "array",
            "items": self.convert(node.item_type),
            "minItems": node.min_length,
            "maxItems": node.max_length,
            "x-kubernetes-list-type": "set" if unique else None,
        }

    def _map(self, node: types.DictType) -> Schema:
        schema = {"type": "object", "minProperties": node.min_length, "maxProperties": node.max_length}
        if isinstance(node.value_type, types.AnyType | types.RawType):
            return schema | {_PRESERVE: True}
        return schema | {"additionalProperties": self.convert(node.value_type)}


def _scalar(node: types.Type) -> Schema:
    match node:
        case types.AnyType():
            return {_PRESERVE: True}
        case types.RawType():
            return {"type": "object", _PRESERVE: True}
        case types.BoolType():
            return {"type": "boolean"}
        case types.IntType():
            return {"type": "integer", "format": "int64", **_range(node)}
        case types.FloatType():
            return {"type": "number", **_range(node)}
        case types.StrType():
            lengths = {"minLength": node.min_length, "maxLength": node.max_length}
            return {"type": "string", "pattern": node.pattern, **lengths}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
        case types.LiteralType():
            return _one_of(list(node.values))
        case types.EnumType():
            return _one_of([member.value for member in node.cls])
    raise TypeError(f"a CRD cannot hold {node}")


def _range(node: types.IntType | types.FloatType) -> Schema:
    # OpenAPI 3.0 marks a bound as exclusive with a flag, where JSON Schema gives it a keyword of its own.
    return {
        "minimum": node.ge if node.gt is None else node.gt,
        "exclusiveMinimum": node.gt is not None or None,
        "maximum": node.le if node.lt is None else node.lt,
        "exclusiveMaximum": node.lt is not None or None,
        "multipleOf": node.multiple_of,
    }


def _one_of(values: list[Any]) -> Schema:
    for python_type, name in ((str, "string"), (int, "integer")):
        if all(isinstance(value, python_type) for value in values):
            return {"type": name, "enum": values}
    raise TypeError(f"an enum's values must be all strings or all integers: {values}")


def _default(field: types.Field) -> Any:
    """The field's default for the schema, or None if the Python default only stands for "absent"."""
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if (
        value is msgspec.NODEFAULT
        or value is msgspec.UNSET
        or isinstance(value, msgspec.Struct | msgspec.Raw)
    ):
        return None
    if isinstance(value, enum.Enum):
        value = value.value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return round_trip(value) if value or is_number else None


def _merged(base: Schema, extra: Schema) -> Schema:
    rules = "x-kubernetes-validations"
    merged = base | extra
    if base.get(rules) and extra.get(rules):
        merged[rules] = base[rules] + extra[rules]
    return merged


def _first_paragraph(docstring: str | None) -> str | None:
    return " ".join(inspect.cleandoc(docstring).split("\n\n")[0].split()) if docstring else None
