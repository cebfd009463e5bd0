import json

import msgspec
import pytest

from controller.sandbox.datadog.api import Datadog
from controller.slo.datadog.tags import Marker, normalized
from controller.slo.decide.desired import differences, digest, fingerprint
from controller.slo.decide.validation import problems
from tests.support.slo.wiring import METRIC, MONITOR, TIME_SLICE, UID, client_of, definition, payload, spec_of

OWNER = f"kubestage_uid:{UID}"
SLICE = TIME_SLICE["timeSlice"]


@pytest.mark.parametrize(
    ("quantity", "sent"),
    [
        ("99.9", "99.9"),
        ("99900m", "99.9"),
        ("99999500u", "99.9995"),
        ("99950000000n", "99.95"),
        ("9.99e1", "99.9"),
        ("0.0999k", "99.9"),
        ("0.09375Ki", "96"),
        (97, "97"),
        ("97.000", "97"),
    ],
)
def test_every_spelling_of_a_threshold_is_sent_without_stray_decimals(quantity, sent):
    wire = msgspec.json.encode(definition(targetThreshold=quantity).thresholds).decode()
    assert wire == f'[{{"timeframe":"7d","target":{sent}}}]'


def test_each_type_sends_only_its_own_fields():
    shared = {"name", "type", "thresholds", "tags"}
    assert payload(METRIC, monitorIDs=[1], groups=["a"]).keys() == shared | {"query"}
    assert payload(MONITOR, query=METRIC["query"], groups=["a"]).keys() == shared | {"monitor_ids", "groups"}
    assert payload(TIME_SLICE, groups=["a"]).keys() == shared | {"sli_specification"}


def test_the_required_tag_is_sent_once_and_the_owner_tag_always():
    assert definition().tags == ("env:prod", "generated:kubernetes", OWNER)
    assert definition(tags=["generated:kubernetes"]).tags == ("generated:kubernetes", OWNER)
    assert definition(controllerOptions={"disableRequiredTags": True}).tags == ("env:prod", OWNER)


@pytest.mark.parametrize(("count", "description"), [(30, "Text."), (31, f"Text.\n\n{OWNER}")])
def test_the_marker_moves_to_the_description_only_when_no_tag_slot_is_left(count, description):
    wanted = definition(tags=[f"t{n}" for n in range(count)], description="Text.")
    assert (len(wanted.tags), wanted.description) == (32, description)
    assert Marker.OWNER.values(wanted.tags, wanted.description) == {UID}


@pytest.mark.parametrize(
    ("tag", "kept"),
    [
        ("Env:Prod", "env:prod"),
        ("1 team: a  b!", "team:_a_b"),
        ("größe:ü", "größe:ü"),
        (OWNER, OWNER),
        ("!", ""),
    ],
)
def test_tags_are_normalised_as_datadog_does(tag, kept):
    assert normalized(tag) == kept


def test_the_digest_ignores_spelling_and_order_but_no_real_change():
    same = [definition(tags=["a", "b"]), definition(tags=["B", "a"], targetThreshold="99900m")]
    assert digest(same[0]) == digest(same[1]) != digest(definition(tags=["a", "b"], targetThreshold="99.91"))


@pytest.mark.parametrize(
    "wanted",
    [
        definition(METRIC, tags=["Team: A", "z", "x" * 300], warningThreshold="99.95", description="Größe"),
        definition(MONITOR, targetThreshold="99.999", groups=["b", "a"]),
        definition(MONITOR, targetThreshold="99.9995", timeframe="90d", monitorIDs=[9, 2**62]),
        definition(TIME_SLICE, targetThreshold=97),
    ],
)
def test_what_datadog_makes_of_a_definition_is_no_difference(wanted):
    client = client_of(Datadog())
    made = client.get(client.create(Marker.CREATE.added(wanted, "token")).id)
    assert (differences(wanted, made), fingerprint(made)) == ([], fingerprint(wanted))


def sliced(**changes):
    return {"time_slice": payload(TIME_SLICE)["sli_specification"]["time_slice"] | changes}


@pytest.mark.parametrize(
    ("base", "edit", "member"),
    [
        (METRIC, {"name": "x"}, "name"),
        (METRIC, {"description": "x"}, "description"),
        (METRIC, {"tags": [*definition().tags, "x"]}, "tags"),
        (METRIC, {"thresholds": [{"timeframe": "7d", "target": 99.9, "warning": 99.99}]}, "thresholds"),
        (
            METRIC,
            {"thresholds": [{"timeframe": timeframe, "target": 99.9} for timeframe in ("7d", "30d")]},
            "thresholds",
        ),
        (METRIC, {"query": METRIC["query"] | {"numerator": "sum:x{*}"}}, "query"),
        (MONITOR, {"thresholds": [{"timeframe": "7d", "target": 99.91}]}, "thresholds"),
        (MONITOR, {"monitor_ids": [7, 8]}, "monitor_ids"),
        (MONITOR, {"groups": ["a"]}, "groups"),
        (TIME_SLICE, {"sli_specification": sliced(threshold=1)}, "time_slice"),
        (TIME_SLICE, {"sli_specification": sliced(query_interval_seconds=60)}, "time_slice"),
    ],
)
def test_every_edit_made_in_datadog_is_a_difference(base, edit, member):
    datadog = Datadog()
    slo_id = datadog.add(payload(base))["id"]
    datadog.edit(slo_id, **edit)
    assert differences(definition(base), client_of(datadog).get(slo_id)) == [member]


@pytest.mark.parametrize("base", [METRIC, MONITOR, TIME_SLICE], ids=json.dumps)
def test_a_good_spec_has_no_problems(base):
    assert problems(spec_of(base, warningThreshold="99.95")) == []


@pytest.mark.parametrize(
    ("base", "changes", "complaint"),
    [
        (METRIC, {"name": " "}, "spec.name"),
        (METRIC, {"type": "Metric"}, "spec.type"),
        (METRIC, {"timeframe": "1d"}, "spec.timeframe"),
        (METRIC, {"targetThreshold": 100}, "below 100, not 100"),
        (METRIC, {"targetThreshold": "0"}, "above 0"),
        (METRIC, {"targetThreshold": "99%"}, "not a quantity"),
        (METRIC, {"warningThreshold": "1k"}, "spec.warningThreshold must be"),
        (METRIC, {"warningThreshold": "99900m"}, "(99.9) must be above spec.targetThreshold (99.9)"),
        (METRIC, {"query": None}, "needs spec.query"),
        (METRIC, {"timeSlice": SLICE}, "only for type time_slice"),
        (METRIC, {"tags": ["Kubestage_UID:abc"]}, "marks the resource"),
        (METRIC, {"description": f"copied {OWNER}"}, "marks the resource"),
        (MONITOR, {"monitorIDs": []}, "at least one id"),
        (MONITOR, {"monitorIDs": [1, 2], "groups": ["a"]}, "exactly one id"),
        (MONITOR, {"groups": [str(n) for n in range(101)]}, "at most 100"),
        (TIME_SLICE, {"timeSlice": None}, "needs spec.timeSlice"),
        (TIME_SLICE, {"query": METRIC["query"]}, "spec.query is not for"),
        (TIME_SLICE, {"monitorIDs": [1]}, "spec.monitorIDs is not for"),
        (TIME_SLICE, {"timeSlice": SLICE | {"query": ""}}, "must not be empty"),
        (TIME_SLICE, {"timeSlice": SLICE | {"threshold": "1e999"}}, "spec.timeSlice.threshold"),
    ],
)
def test_each_mistake_in_a_spec_is_named(base, changes, complaint):
    (problem,) = problems(spec_of(base, **changes))
    assert complaint in problem
