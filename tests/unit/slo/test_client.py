import contextlib
import json
import math
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.sandbox.datadog.api import API_KEY, APP_KEY, Datadog, Fault
from controller.slo.datadog import client as client_module
from controller.slo.datadog.client import MAX_QUOTED, DatadogClient
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import (
    DatadogError,
    InUse,
    KeysRefused,
    NoAnswer,
    NoKeys,
    RateLimited,
    Rejected,
)
from controller.slo.datadog.transport import Response
from controller.slo.decide.desired import differences
from tests.support.slo.recordings import exchange
from tests.support.slo.wiring import KEYS, TIME_SLICE, UID, client_of, definition, payload


class Recorded:
    """A transport that gives recorded replies, to calls with the recorded method and path."""

    def __init__(self, *names):
        self.exchanges = [exchange(name) for name in names]
        self.client = DatadogClient(self, KeySource(KEYS, None))
        self.id = self.exchanges[0][0]["path"].rpartition("/")[2]

    def send(self, method, target, headers, body):
        self.request, response = self.exchanges.pop(0)
        assert (method, urlsplit(target).path) == (self.request["method"], self.request["path"])
        self.sent = body and json.loads(body)
        return Response(response["status"], response["headers"], json.dumps(response["body"]).encode())


def failing(fault):
    datadog = Datadog()
    datadog.stage(fault)
    return client_of(datadog)


def test_a_recorded_create_gives_the_id_creator_and_time():
    slo = Recorded("01-create-metric").client.create(definition())
    assert (slo.id, slo.made_by, slo.created_at) == (
        "6a3ffb99fc285f4f947ccf83d888558b",
        "user@example.com",
        1704322485,
    )


def test_a_time_slice_is_sent_as_recorded_and_reads_back_unchanged():
    recorded = Recorded("02-create-time-slice")
    time_slice = {"query": "trace.servlet.request{env:prod}", "comparator": ">", "threshold": 5}
    wanted = definition(TIME_SLICE, timeSlice=time_slice, targetThreshold=97, warningThreshold=98)
    slo = recorded.client.create(wanted)
    assert recorded.sent["sli_specification"] == recorded.request["body"]["sli_specification"]
    assert recorded.sent["description"] is None
    assert differences(wanted, slo) == ["name", "description", "tags"]


def test_recorded_gets_updates_and_deletes_are_understood():
    get, update, delete = Recorded("04-get"), Recorded("07-update"), Recorded("09-delete", "10-delete-404")
    assert get.client.get(get.id).thresholds[0].warning == 98
    assert update.client.update(update.id, definition(targetThreshold=97, warningThreshold=98))
    assert update.sent["thresholds"] == update.request["body"]["thresholds"]
    assert [delete.client.delete(delete.id, False) for _ in range(2)] == [True, False]


def test_recorded_refusals_keep_datadogs_reason():
    with pytest.raises(Rejected, match="400: Invalid payload: must specify monitor_ids"):
        Recorded("03-create-400").client.create(definition())
    update = Recorded("08-update-400-type-change")
    with pytest.raises(Rejected, match="must specify the query"):
        update.client.update(update.id, definition())


def test_recorded_pages_are_read_until_a_short_one_whatever_the_counts_say(monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    recorded = Recorded("05-list-page-1", "06-list-page-2")
    assert recorded.client.find(UID, False) == []
    assert recorded.exchanges == []


def test_only_the_exact_marker_is_a_hit_and_only_a_scan_sees_descriptions(monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    datadog = Datadog()
    for _ in range(4):
        datadog.add(payload(uid=f"{UID}0"))
    tagged = datadog.add(payload())["id"]
    described = datadog.add(payload(tags=[f"t{n}" for n in range(31)]))["id"]
    assert client_of(datadog).find(UID, False) == [tagged]
    assert client_of(datadog).find(UID, True) == sorted([tagged, described])


def test_a_list_that_never_ends_is_a_failure(monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 1)
    with pytest.raises(NoAnswer, match="within 100 pages"):
        failing(Fault(times=math.inf, body=b'{"data": [{"id": "a"}]}')).find(UID, False)


@pytest.mark.parametrize("fault", [Fault(status=404), Fault(status=500), Fault(body=b'{"data": null}')])
def test_a_failed_list_is_never_an_empty_list(fault):
    with pytest.raises(DatadogError):
        failing(fault).find(UID, False)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        *[(Fault(status=status), Rejected) for status in (400, 404, 413, 302)],
        *[(Fault(status=status), KeysRefused) for status in (401, 403)],
        (Fault(status=429), RateLimited),
        *[(Fault(status=status), NoAnswer) for status in (201, 408, 500, 502, 503)],
        *[(Fault(body=body), NoAnswer) for body in (b"", b"<html>", b'{"data": []}', b"\xff", b"[" * 10**5)],
    ],
    ids=lambda value: repr(value)[:80],
)
def test_a_failed_create_says_whether_it_may_have_had_its_effect(fault, error):
    with pytest.raises(error):
        failing(fault).create(definition())


def test_some_proxys_page_is_not_taken_for_a_delete():
    with pytest.raises(NoAnswer):
        failing(Fault(status=200, body=b"<html>Sign in</html>")).delete("a", False)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b'{"errors": ["a", "b"]}', "409: a; b"),
        (b'{"errors": {"id": "in dashboard d"}}', "409: id: in dashboard d"),
        (b'{"data": null, "errors": "in use"}', "409: in use"),
        (b"<html>\n\x1b[31m\xff</html>", "409: <html> [31m\ufffd</html>"),
        (b"", "409"),
        (b"x" * 10**6, "409: " + "x" * MAX_QUOTED),
        (f"bad {API_KEY} and {APP_KEY}".encode(), "409: bad [key] and [key]"),
        (b'{"errors": "\\u0073' + API_KEY[1:].encode() + b'"}', "409: [key]"),
    ],
    ids=range(8),
)
def test_every_shape_of_error_becomes_one_short_line_without_keys(body, said):
    with pytest.raises(InUse) as raised:
        failing(Fault(status=409, body=body)).delete("a", False)
    assert str(raised.value) == f"Datadog answered {said}"


@pytest.mark.parametrize(("reset", "pause"), [("7", 7), ("0", 1), ("soon", 60), ("nan", 60), ("1e12", 3600)])
def test_after_a_429_nothing_is_sent_until_the_reset(reset, pause):
    now, datadog = 0, Datadog()
    client = client_of(datadog, lambda: now)
    datadog.stage(Fault(status=429, headers={"X-RateLimit-Reset": reset}))
    for now in (0, pause - 0.5):
        with pytest.raises(RateLimited) as raised:
            client.get("a")
        assert (len(datadog.calls()), raised.value.retry_after) == (1, pause - now)
    now = pause
    assert client.get("a") is None


def test_without_both_keys_nothing_is_sent():
    datadog = Datadog()
    with pytest.raises(NoKeys, match=r"set DD_APP_KEY$"):
        client_of(datadog, keys={"DD_API_KEY": API_KEY}).find(UID, False)
    assert datadog.calls() == []


def test_an_id_cannot_leave_its_path():
    datadog = Datadog()
    assert client_of(datadog).get("../monitor?x") is None
    assert datadog.calls()[0].path == "/api/v1/slo/..%2Fmonitor%3Fx"


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("time_slice"), inner),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from([200, 400]), st.sampled_from([*payload(TIME_SLICE), "creator", "created_at"]), JSON)
def test_no_reply_raises_anything_but_a_datadog_error(status, member, junk):
    body = json.dumps({"data": payload(TIME_SLICE) | {"id": "a", member: junk}, "errors": junk}).encode()
    with contextlib.suppress(DatadogError):
        slo = failing(Fault(status=status, body=body)).get("a")
        assert isinstance(differences(definition(TIME_SLICE), slo), list)
