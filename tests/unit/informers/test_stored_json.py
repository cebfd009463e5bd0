import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from informers.nesting import MAX_DEPTH
from informers.stored_json import decode_stored
from tests.support.damage import DAMAGED

TRICKY = st.text('[]{}"\\,:a', max_size=6)


class Shape(msgspec.Struct):
    size: int


@pytest.mark.parametrize("text", [None, "\ud800", *DAMAGED.values()], ids=["missing", "surrogate", *DAMAGED])
def test_damaged_text_gives_the_default(text):
    assert decode_stored(text, Shape, "default") == "default"


@given(
    st.integers(MAX_DEPTH - 2, MAX_DEPTH + 2),
    st.lists(st.tuples(st.booleans(), TRICKY), min_size=1, max_size=5),
)
def test_the_limit_counts_levels_exactly_whatever_the_strings_hold(depth, levels):
    value = None
    for level in range(depth):
        is_map, text = levels[level % len(levels)]
        value = {text: value} if is_map else [text, value, text]
    assert decode_stored(json.dumps(value), object, "default") == (value if depth <= MAX_DEPTH else "default")


@given(st.text('[]{}"\\,:1e-', max_size=12), st.sampled_from([1, 60, 2000]))
def test_any_text_gives_the_default_or_what_python_reads(part, times):
    value = decode_stored(part * times, object, ...)
    assert value is ... or value == json.loads(part * times)


def test_a_wide_value_is_not_a_deep_one():
    assert decode_stored(json.dumps([{"size": 1}] * 500), list[Shape], None) == [Shape(1)] * 500
