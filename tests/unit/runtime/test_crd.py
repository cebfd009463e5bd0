import enum
import json
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import msgspec
import pytest
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from controller.kube.quantity import PATTERN
from controller.runtime.manifests.crd import (
    AGE,
    Column,
    Conditions,
    Scale,
    custom_resource_definition,
    is_ours,
)
from controller.runtime.schema import (
    INT32,
    LIST_SET,
    NO_DEFAULT,
    Quantity,
    cel,
    keywords,
    structural_schema,
)

PRESERVE = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = {"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, {"type": "string"}]}
WIDGETS = SimpleNamespace(group="example.com", version="v1", plural="widgets", kind="Widget", namespaced=True)


class Colour(enum.StrEnum):
    RED = "Red"
    BLUE = "Blue"


class Part(Struct, frozen=True):
    """One part
    of a widget.

    A remark for maintainers.
    """

    size: int = 3


class Spec(Struct, rename="camel"):
    display_name: str
    replicas: Annotated[int, INT32] = 0
    colour: Colour = Colour.RED
    enabled: bool = True
    paused: bool = False
    note: str = ""
    hidden: Annotated[int, NO_DEFAULT] = 7
    names: tuple[str, ...] = ()
    ports: tuple[int, ...] = (80,)
    first: Part = Part()
    second: Annotated[Part | None, Meta(description="The spare.")] = None
    template: Raw | UnsetType = UNSET


class Status(Struct):
    replicas: int = 0
    conditions: Conditions = ()


class Tree(Struct):
    children: "list[Tree]"


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (
            Annotated[int, Meta(ge=0, le=4), INT32],
            {"type": "integer", "format": "int32", "minimum": 0, "maximum": 4},
        ),
        (Annotated[float, Meta(gt=0)], {"type": "number", "minimum": 0, "exclusiveMinimum": True}),
        (
            Annotated[str, Meta(pattern="^a", max_length=5)] | None,
            {"type": "string", "pattern": "^a", "maxLength": 5},
        ),
        (Literal["a", "b"], {"type": "string", "enum": ["a", "b"]}),
        (int | str | None, INT_OR_STRING),
        (
            Annotated[Quantity | None, Meta(description="d")],
            INT_OR_STRING | {"pattern": PATTERN, "description": "d"},
        ),
        (dict[str, int | str], {"type": "object", "additionalProperties": INT_OR_STRING}),
        (dict[str, Any], {"type": "object", PRESERVE: True}),
        (list[Raw], {"type": "array", "items": {"type": "object", PRESERVE: True}}),
        (Any, {PRESERVE: True}),
        (Annotated[int, keywords({"format": None})], {"type": "integer"}),
        (
            Annotated[tuple[str, ...], Meta(min_length=1), LIST_SET],
            {"type": "array", "items": {"type": "string"}, "minItems": 1, "x-kubernetes-list-type": "set"},
        ),
    ],
)
def test_a_type_becomes_its_structural_schema(annotation, schema):
    assert structural_schema(annotation) == schema


def test_cel_rules_add_up():
    inner = Annotated[int, cel("self > 0", "a"), cel("self < 9", "b")]
    rules = structural_schema(Annotated[inner | None, cel("self != 4", "c")])["x-kubernetes-validations"]
    assert [rule["message"] for rule in rules] == ["a", "b", "c"]


def test_only_defaults_that_say_something_are_stored():
    properties = structural_schema(Spec)["properties"]
    defaults = {name: schema["default"] for name, schema in properties.items() if "default" in schema}
    assert defaults == {"replicas": 0, "colour": "Red", "enabled": True, "ports": [80]}


def test_a_struct_used_twice_is_written_out_twice_with_its_own_description():
    schema = structural_schema(Spec)
    assert schema["required"] == ["displayName"]
    assert schema["properties"]["first"]["description"] == "One part of a widget."
    assert schema["properties"]["second"] == schema["properties"]["first"] | {"description": "The spare."}
    assert "$ref" not in json.dumps(schema)


@pytest.mark.parametrize("annotation", [Tree, int | list[int], bytes, Literal[1, "a"], msgspec.msgpack.Ext])
def test_what_a_crd_cannot_express_is_refused(annotation):
    with pytest.raises(TypeError):
        structural_schema(annotation)


def test_a_definition_has_names_columns_subresources_and_our_marks():
    crd = custom_resource_definition(
        WIDGETS,
        description="A widget.",
        spec=Spec,
        status=Status,
        short_names=["wd"],
        columns=[Column("Size", ".spec.first.size", "integer", priority=1), AGE],
        scale=Scale(label_selector=".status.selector"),
    )
    (version,) = crd["spec"]["versions"]
    status = version["schema"]["openAPIV3Schema"]["properties"]["status"]
    assert crd["metadata"]["name"] == "widgets.example.com"
    assert is_ours(crd["metadata"]["annotations"]) and not is_ours({})
    assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert crd["spec"]["names"]["shortNames"] == ["wd"]
    assert version["subresources"]["status"] == {}
    assert version["subresources"]["scale"]["labelSelectorPath"] == ".status.selector"
    assert [column.get("priority") for column in version["additionalPrinterColumns"]] == [1, None]
    assert status["properties"]["conditions"]["x-kubernetes-list-map-keys"] == ["type"]
    assert status["default"] == {"observedGeneration": 0}
    assert '"default"' not in json.dumps([status["properties"][name] for name in ("replicas", "conditions")])
