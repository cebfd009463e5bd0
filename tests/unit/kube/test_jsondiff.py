import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.kube.jsondiff import differences, first_difference, includes, merge_patch, patched, round_trip
from controller.testing.server.patches import merged

KEYS = st.sampled_from(["a", "b", "name"])
VALUES = st.recursive(
    st.integers(2, 4) | KEYS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)
)
OBJECTS = st.dictionaries(KEYS, VALUES)
SEEDED = settings(derandomize=True, deadline=None)


@SEEDED
@given(OBJECTS, OBJECTS)
def test_a_merge_patch_turns_the_old_value_into_the_new(old, new):
    before = copy.deepcopy((old, new))
    patch = merge_patch(old, new)
    assert patched(old, patch) == merged(old, patch) == new
    assert bool(patch) == bool(list(differences(old, new))) == (old != new)
    assert (old, new) == before


def test_differences_come_in_the_order_of_their_paths():
    old = {"z": 1, "items": [{"name": "web", "port": 80}], "tags": ["a"]}
    new = {"z": 2, "items": [{"name": "web", "port": 81}], "tags": ["a", "b"]}
    assert list(differences(old, new)) == [
        (".items[0].port", 80, 81),
        (".tags", ["a"], ["a", "b"]),
        (".z", 1, 2),
    ]
    assert first_difference(old, new, "spec") == "spec.items[web].port"


def test_null_is_the_same_as_absent_unless_the_caller_tells_them_apart():
    assert first_difference({"a": None}, {}, "spec") == ""
    assert list(differences({"a": None}, {}, absent=...)) == [(".a", None, ...)]


@pytest.mark.parametrize(
    ("whole", "part", "by_position", "in_any_order"),
    [
        ({"a": {"b": 1, "default": 2}}, {"a": {"b": 1}}, True, True),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, False, False),
        ({"a": [1, 2]}, {"a": [2, 1]}, False, True),
        ({"a": [1, 2]}, {"a": [1]}, False, False),
        ({"a": [{"b": 1, "default": 2}]}, {"a": [{"b": 1}]}, True, False),
        ({}, {"a": {}}, False, False),
    ],
)
def test_a_value_includes_another_by_either_list_rule(whole, part, by_position, in_any_order):
    assert (includes(whole, part), includes(whole, part, any_order=True)) == (by_position, in_any_order)


def test_a_round_trip_turns_tuples_into_lists_and_back():
    assert round_trip({"a": (1, 2)}) == {"a": [1, 2]}
    assert round_trip([1, 2], tuple[int, ...]) == (1, 2)
