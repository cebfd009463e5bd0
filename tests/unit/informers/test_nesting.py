from typing import Any

import pytest

from informers import MalformedObject, Object, View
from tests.support.damage import nested_text
from tests.support.runtime.scripted_source import THINGS


class Size(View, frozen=True):
    size: int


class Sized(View, frozen=True):
    spec: Size


class Whole(View, frozen=True):
    spec: dict[str, Any]


def from_deep_in_the_stack(function, frames=100):
    return from_deep_in_the_stack(function, frames - 1) if frames else function()


@pytest.mark.parametrize("depth", [99, 700, 900, 3000])
def test_a_deep_field_fails_only_the_views_that_have_it_and_is_named(depth):
    reply = '{"metadata":{"name":"a"},"spec":{"size":2,"free":' + nested_text(depth) + "}}"
    obj = Object.from_json(THINGS, reply.encode())
    assert from_deep_in_the_stack(lambda: obj.view(Sized)).spec.size == 2
    assert from_deep_in_the_stack(obj.to_dict)["spec"]["size"] == 2
    with pytest.raises(
        MalformedObject, match=r"Thing a: spec\.free\[0\].* is nested more than 100 levels deep"
    ):
        obj.view(Whole)
