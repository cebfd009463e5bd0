"""The simulated Datadog answers, over HTTP, as the real one was recorded to."""

import json
import re
from urllib.parse import urlencode

import pytest
import urllib3

from controller.sandbox.datadog.api import API_KEY, APP_KEY, Call, Datadog, Fault
from controller.sandbox.datadog.server import DatadogServer
from tests.support.slo.recordings import exchange

KEYS = {"dd-api-key": API_KEY, "dd-application-key": APP_KEY}
RECORDED_USER = "user@example.com"
DEFINITION = {
    "name": "a",
    "type": "monitor",
    "monitor_ids": [1],
    "thresholds": [{"timeframe": "7d", "target": 99.999}],
}
CREATE = Call("POST", "/api/v1/slo", headers=KEYS, body=json.dumps(DEFINITION).encode())
LIST = Call("GET", "/api/v1/slo", headers=KEYS)


@pytest.fixture
def server():
    with DatadogServer() as server:
        with server.model() as model:
            model.users[APP_KEY] = RECORDED_USER
        yield server


def seed(server, slo):
    with server.model() as model:
        return model.add(slo, RECORDED_USER)["id"]


def masked(document):
    """A reply without what differs from run to run: ids, times and the user's display name."""
    text = re.sub(r"[0-9a-f]{32}", "ID", json.dumps(document))
    text = re.sub(r'("(?:created|modified)_at": )\d+', r"\g<1>0", text)
    return json.loads(text.replace('"Example User"', "null"))


def replay(server, name, slo_id=""):
    request, response = exchange(name)
    url = f"{server.url}{re.sub('[0-9a-f]{32}', slo_id, request['path'])}?{urlencode(request['query'])}"
    reply = urllib3.request(request["method"], url, json=request["body"], headers=KEYS, retries=False)
    assert reply.status == response["status"]
    assert reply.headers["content-type"] == response["headers"]["content-type"]
    return masked(reply.json()), masked(response["body"])


@pytest.mark.parametrize("name", ["01-create-metric", "02-create-time-slice", "03-create-400"])
def test_creates_match_the_recordings(server, name):
    ours, recorded = replay(server, name)
    assert ours == recorded


@pytest.mark.parametrize(
    "names", [["04-get"], ["07-update"], ["08-update-400-type-change"], ["09-delete", "10-delete-404"]]
)
def test_calls_on_one_slo_match_the_recordings(server, names):
    stored = exchange("04-get")[1]["body"]["data"]
    slo_id = seed(server, {name: stored[name] for name in ("name", "type", "query", "thresholds")})
    for name in names:
        ours, recorded = replay(server, name, slo_id)
        assert ours == recorded


def test_pages_match_the_recordings(server):
    names = ["05-list-page-1", "06-list-page-2"]
    for name in names:
        for slo in exchange(name)[1]["body"]["data"]:
            seed(server, slo)
    for name in names:
        ours, recorded = replay(server, name)
        for slo in recorded["data"]:
            slo["tags"].sort()  # Datadog keeps no order
        assert ours["data"] == recorded["data"]
        assert ours["metadata"]["page"].keys() == recorded["metadata"]["page"].keys()


def test_two_identical_posts_make_two_slos_and_monitor_targets_are_cut():
    datadog = Datadog()
    datadog.handle(CREATE)
    datadog.handle(CREATE)
    assert [slo["target_threshold"] for slo in datadog.slos()] == [99.99, 99.99]


def test_a_lost_reply_commits_and_a_staged_error_does_not():
    datadog = Datadog()
    datadog.stage(Fault("POST", status=503))
    datadog.stage(Fault("POST", lose_reply=True))
    assert (datadog.handle(CREATE).reply.status, len(datadog.slos())) == (503, 0)
    assert (datadog.handle(CREATE).reply, len(datadog.slos())) == (None, 1)


def test_a_delayed_create_lands_late_and_is_listed_later_still():
    now = 0
    datadog = Datadog(lambda: now)
    datadog.list_lag = 10
    datadog.stage(Fault("POST", delay=5))
    datadog.handle(CREATE)
    seen = []
    for now in (4, 14, 15):  # noqa: B007 (the clock reads it)
        seen.append((len(datadog.slos()), len(json.loads(datadog.handle(LIST).reply.body)["data"])))
    assert seen == [(0, 0), (1, 0), (1, 1)]


def test_unknown_keys_are_forbidden():
    assert Datadog().handle(Call("GET", "/api/v1/slo")).reply.status == 403
