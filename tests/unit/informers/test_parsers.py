"""Selectors and watch framing: examples, and seeded properties."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from informers import ApiError, InvalidSelector, Selector
from informers.errors import error_from
from informers.wire import PAGE_BYTES, Garbled, decode_change, decode_page, lines, sized_pages
from tests.support.runtime.scripted_source import THINGS

LABELS = {"tier": "db", "example.com/zone": "", "rank": "7"}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("tier=db", True),
        (" tier == web ", False),
        ("tier!=db", False),
        ("absent!=db", True),
        ("tier in (web, db),example.com/zone", True),
        ("tier notin(db)", False),
        ("absent notin (db)", True),
        ("example.com/zone=", True),
        ("absent=", False),
        ("!absent", True),
        ("! tier", False),
        ("rank>6,rank<8", True),
        ("rank>7", False),
        ("tier>1", False),
        ("in in (in)", False),
    ],
)
def test_selectors_mean_what_they_do_in_kubernetes(text, matches):
    assert Selector.parse(text).matches(LABELS) is matches


@pytest.mark.parametrize(
    "text",
    [
        "a,",
        ",a",
        "a b",
        "a in (b",
        "a in b",
        "!a=b",
        "a=b=c",
        "a>x",
        "-a",
        "a=é",
        "A.com/b",
        "a" * 64,
        "a=b\nc",
    ],
)
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(InvalidSelector):
        Selector.parse(text)


@pytest.mark.parametrize(
    "expression",
    [
        {"key": "a", "operator": "In"},
        {"key": "a", "operator": "Exists", "values": ["b"]},
        {"key": "a", "operator": "in"},
    ],
)
def test_a_malformed_expression_is_refused(expression):
    with pytest.raises(InvalidSelector):
        Selector.from_spec({"matchExpressions": [expression]})


keys = st.sampled_from(["a", "b", "in", "x.io/c"])
values = st.sampled_from(["", "1", "notin", "v.2"])
expressions = st.one_of(
    st.fixed_dictionaries({"key": keys, "operator": st.sampled_from(["Exists", "DoesNotExist"])}),
    st.fixed_dictionaries(
        {"key": keys, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(values, min_size=1)}
    ),
)


@given(st.lists(expressions, max_size=4), st.dictionaries(keys, values))
def test_a_selector_survives_its_own_text_and_matches_as_defined(expressions, labels):
    def holds(term):
        present = term["key"] in labels and labels[term["key"]] in term.get("values", labels.values())
        return present == (term["operator"] in ("In", "Exists"))

    selector = Selector.from_spec({"matchExpressions": expressions})
    assert Selector.parse(str(selector)) == selector
    assert selector.matches(labels) == all(map(holds, expressions))


@given(st.text("ab1 ,()=!<>./-in\né", max_size=20))
def test_any_text_is_a_selector_or_a_clear_refusal(text):
    try:
        selector = Selector.parse(text)
    except InvalidSelector as error:
        assert str(error)
    else:
        assert Selector.parse(str(selector)) == selector


@given(st.lists(st.text("aé{\n ", max_size=6)), st.lists(st.integers(0, 40)))
def test_lines_do_not_depend_on_where_the_stream_is_cut(parts, cuts):
    stream = "".join(parts).encode()
    chunks = [stream[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None])]
    assert list(lines(chunks)) == [line for line in stream.split(b"\n")[:-1] if line.strip()]


def test_a_line_without_an_end_is_refused_at_the_limit():
    chunks = itertools.repeat(b"x" * 1000, 50)
    with pytest.raises(Garbled, match="longer than 10000 bytes"):
        list(lines(chunks, limit=10_000))
    assert len(list(chunks)) == 39


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b'{"metadata":{}}', b'{"object":' + b"[" * 100_000])
def test_garbage_is_named_as_such(body):
    for decode in (decode_page, decode_change):
        with pytest.raises(Garbled):
            decode(THINGS, body)
    error = error_from(body, code=502)
    assert isinstance(error, ApiError) and error.may_have_landed
    assert str(error).startswith("HTTP 502") and len(str(error)) < 300


def test_a_refused_patch_does_not_repeat_the_object_that_the_server_quotes():
    quoted = json.dumps(json.dumps({"kind": "Secret", "data": {"password": "hunter2"}, "dta": {}}))
    message = f' "" is invalid: patch: Invalid value: {quoted}: strict decoding error: unknown field "dta"'
    error = error_from(json.dumps({"code": 422, "message": message}).encode())
    assert str(error) == 'the patched object is invalid: strict decoding error: unknown field "dta"'


def test_a_refusal_names_the_fields_at_fault():
    causes = [{"reason": "FieldValueForbidden", "field": "spec.replicas"}, {"reason": "Other"}, {"field": 7}]
    error = error_from(json.dumps({"code": 422, "details": {"causes": causes}}).encode())
    assert error.fields == ["spec.replicas"]


@pytest.mark.parametrize(("size", "later_limit"), [(10, 500), (PAGE_BYTES // 41, 40), (PAGE_BYTES // 4, 10)])
def test_larger_objects_are_listed_in_smaller_pages_and_none_is_lost(size, later_limit):
    names, limits = [f"thing-{number}" for number in range(75)], []

    def fetch(*, limit, token):
        limits.append(limit)
        start = int(token or 0)
        items = [{"metadata": {"name": name}, "data": "x" * size} for name in names[start : start + limit]]
        token = str(start + limit) if start + limit < len(names) else ""
        return json.dumps({"metadata": {"resourceVersion": "1", "continue": token}, "items": items}).encode()

    assert [obj.name for page in sized_pages(THINGS, fetch, 500) for obj in page.items] == names
    assert limits[0] == 10
    assert set(limits[1:]) == {later_limit}
