"""The `fieldPath` of a webhook's parameter, on generated paths and pods."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.collaset.webhooks.requests import field_text
from tests.support.collaset.field_paths import KNOWN, POD, TOKENS, check_any_path

PIECES = st.sampled_from([*TOKENS, *KNOWN]) | st.text(max_size=3)
MAPS = st.sampled_from(["labels", "annotations"])
KEYS = st.text("abc-_./", min_size=1)
NAMES = st.text("abcXYZ", min_size=1, max_size=4)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize("path", KNOWN)
def test_each_field_of_a_pod_has_its_text(path):
    assert field_text(POD, path) == KNOWN[path]


@given(st.lists(PIECES, max_size=6).map("".join).map(str.encode) | st.binary())
def test_any_path_gives_its_own_field_or_nothing(data):
    check_any_path(data)


@given(st.lists(NAMES, min_size=1, max_size=5), VALUES)
def test_dots_lead_to_a_value_of_any_type(steps, value):
    pod = value
    for step in reversed(steps):
        pod = {step: pod, f"{step}2": "a neighbour"}
    text = field_text(pod, ".".join(steps))
    assert (text if isinstance(value, str) else json.loads(text)) == value
    assert field_text(pod, ".".join([*steps, "0"])) == ""


@given(MAPS, st.dictionaries(KEYS, st.text()), KEYS)
def test_a_subscript_takes_its_key_whole(name, entries, absent):
    pod = {"metadata": {name: entries}}
    for key in (*entries, absent):
        assert field_text(pod, f"metadata.{name}['{key}']") == entries.get(key, "")


@given(MAPS, st.dictionaries(KEYS, st.text(), min_size=1))
def test_a_whole_map_gives_one_sorted_line_for_each_entry_whatever_the_values_hold(name, entries):
    lines = field_text({"metadata": {name: entries}}, f"metadata.{name}").split("\n")
    pairs = (line.partition("=")[::2] for line in lines)
    assert [(key, json.loads(quoted)) for key, quoted in pairs] == sorted(entries.items())
