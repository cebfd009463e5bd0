import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from controller.kube import yaml_files
from controller.kube.yaml_files import MAX_DEPTH, Budget, YamlError, parse_values
from tests.support.runtime.yaml_properties import SEEDS, TOKENS, check_any_input, count_values, read

TEXT = st.text("ay1 :#-\"'\\\t\r\n\0\x85\u2028\ufeffé😀", max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e9, 1e9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


class Dumper(yaml.SafeDumper):
    """Quotes all text, since PyYAML and kubectl differ on which plain words are text."""


Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


@given(VALUES, st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_value_reads_back_from_yaml_and_json_and_costs_the_same_in_both(value, flow, encoding):
    document = {"once": value, "again": value}  # PyYAML writes an alias for a repeated list or mapping
    for text in (
        yaml.dump(document, Dumper=Dumper, default_flow_style=flow),
        json.dumps(document, indent="\t"),
    ):
        budget = Budget("files", 1)
        assert parse_values(text.encode(encoding), "f", budget) == [document]
        assert yaml_files.MAX_VALUES - budget.values == count_values(document)


@given(st.lists(st.sampled_from(TOKENS)).map(lambda parts: "".join(parts).encode()) | st.binary())
@example(SEEDS[0])
@example(SEEDS[1])
@example(b"{}0000")
def test_any_input_gives_json_values_or_a_refusal(content):
    check_any_input(content)


def test_changing_a_value_leaves_its_aliases_alone():
    (document,) = read(b"a: &a {list: [1]}\nb: *a\nc: {<<: *a}")
    document["a"]["list"].append(2)
    assert document["b"] == document["c"] == {"list": [1]}


@pytest.mark.parametrize("form", ["[%s]", "{a: %s}", '{"a": %s}'])
def test_nesting_is_read_up_to_the_limit_and_refused_beyond_it(form):
    def nested(depth):
        opening, closing = form.split("%s")
        return (opening * depth + "1" + closing * depth).encode()

    assert count_values(read(nested(MAX_DEPTH))) > MAX_DEPTH
    with pytest.raises(YamlError, match="nested too deeply: the limit is 200 levels"):
        read(nested(MAX_DEPTH + 1))
    with pytest.raises(
        YamlError, match="nest"
    ):  # some builds of libyaml refuse this first, in their own words
        read(nested(50_000))


def test_nesting_through_aliases_counts():
    chain = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 300))
    with pytest.raises(YamlError, match="nested too deeply"):
        read(chain.encode())


def test_merges_count_as_aliases():
    chain = "a0: &a0 {x: 1}\n" + "".join(
        f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60)
    )
    with pytest.raises(YamlError, match="expand too far"):
        read(chain.encode())


@pytest.mark.parametrize("content", [b'{"a": [%b{}]}' % (b"{}," * 100), b"- a\n" * 100, b"---\n" * 101])
def test_plain_values_count_too(content, monkeypatch):
    monkeypatch.setattr(yaml_files, "MAX_VALUES", 100)
    with pytest.raises(YamlError, match="f is too large: the limit for files is 100 values in all"):
        read(content)


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "1e999", '"\\ud800"', '{"\\ud800": 1}'])
def test_what_only_pythons_json_allows_is_refused(value):
    with pytest.raises(YamlError, match="JSON has no form"):
        read(f'{{"a": {value}}}'.encode())
