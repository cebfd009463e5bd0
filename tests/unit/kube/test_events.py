import threading
from collections import deque

import pytest

from controller.kube.event_series import Correlator, Occurrence
from controller.kube.events import MAX_ATTEMPTS, MAX_BACKLOG, EventRecorder
from controller.kube.resources import PODS
from informers import AlreadyExists, Forbidden, NotFound, Object, Unreachable

POD = Object.from_dict(PODS, {"metadata": {"namespace": "shop", "name": "web", "uid": "u1"}})
SAME = Occurrence("test", PODS, "shop", "web", "u1", "Normal", "Scaled", "Scale", "to 3")


class ScriptedApi:
    def __init__(self, *failures):
        self.failures, self.requests, self.arrived = deque(failures), [], threading.Semaphore(0)

    def send(self, request, timeout=None):
        self.requests.append(request)
        self.arrived.release()
        if self.failures and (failure := self.failures.popleft()):
            raise failure
        return b"{}"


def deliver(api, messages, requests):
    """Records the messages, and stops once that many requests have been made."""
    recorder = EventRecorder(api, instance="here", retry_seconds=0)
    for message in messages:
        recorder.record("test", POD, "Normal", "Scaled", message, "Scale")
    recorder.start()
    for _ in range(requests):
        assert api.arrived.acquire(timeout=30)
    recorder.stop(timeout=30)
    return recorder


def test_repeats_cost_one_more_write_and_a_last_one_when_they_end():
    now = [0]
    correlator = Correlator(lambda: now[0])
    assert [bool(correlator.observe(SAME)) for _ in range(5)] == [True, True, False, False, False]
    now[0] = 359
    assert correlator.due() == []
    now[0] = 360
    (ended,) = correlator.due()
    assert ended.count == 5
    assert correlator.observe(SAME).serial != ended.serial


def test_a_series_that_goes_on_is_refreshed_every_half_hour():
    now, refreshed = [0], []
    correlator = Correlator(lambda: now[0])
    correlator.observe(SAME)
    for now[0] in range(0, 4000, 60):
        correlator.observe(SAME)
        refreshed += [now[0] for _ in correlator.due()]
    assert refreshed == [1800, 3600]


def test_another_text_or_uid_is_another_event():
    correlator = Correlator()
    others = (SAME, SAME._replace(message="to 4"), SAME._replace(uid="u2"))
    assert [correlator.observe(occurrence).count for occurrence in others] == [1, 1, 1]


def test_a_noisy_reason_is_limited_without_muting_the_others():
    now = [0]
    correlator = Correlator(lambda: now[0])

    def written(count):
        return sum(bool(correlator.observe(SAME._replace(message=f"{now} {n}"))) for n in range(count))

    assert written(30) == 25
    assert correlator.observe(SAME._replace(reason="Failed"))
    now[0] = 300
    assert (written(3), correlator.suppressed) == (1, 7)


def test_long_text_is_cut_between_characters():
    api = ScriptedApi()
    deliver(api, ["é" * 2000], 1)
    assert api.requests[0].body["note"] == "é" * 510 + "..."


def test_a_lost_reply_does_not_double_the_event():
    api = ScriptedApi(Unreachable("lost"), AlreadyExists("exists"))
    recorder = deliver(api, ["a"], 2)
    assert [request.verb for request in api.requests] == ["create", "create"]
    assert api.requests[0].name == api.requests[1].name
    assert recorder.dropped["undelivered"] == 0


def test_an_event_that_has_expired_is_made_again():
    api = ScriptedApi(None, NotFound("expired"))
    deliver(api, ["a", "a"], 3)
    assert [request.verb for request in api.requests] == ["create", "patch", "create"]
    assert api.requests[2].body["series"]["count"] == 2


def test_a_refusal_is_not_retried_and_an_outage_only_so_often():
    api = ScriptedApi(Forbidden("no"), *[Unreachable("down")] * MAX_ATTEMPTS)
    recorder = deliver(api, ["a", "b"], MAX_ATTEMPTS + 1)
    assert [request.body["note"] for request in api.requests] == ["a", *["b"] * MAX_ATTEMPTS]
    assert recorder.dropped["undelivered"] == 2


def test_an_event_that_fails_is_tried_again_after_the_others():
    api = ScriptedApi(Unreachable("timed out"))
    recorder = deliver(api, ["a", "b", "c"], 4)
    assert [request.body["note"] for request in api.requests] == ["a", "b", "c", "a"]
    assert recorder.dropped["undelivered"] == 0


@pytest.mark.parametrize(("flood", "last"), [("Normal", "Late"), ("Warning", f"Reason{MAX_BACKLOG - 1}")])
def test_a_full_backlog_drops_normal_events_first_and_counts_them(flood, last):
    api = ScriptedApi()
    recorder = EventRecorder(api)
    for number in range(MAX_BACKLOG + 5):
        recorder.record("test", POD, flood, f"Reason{number}", "", "")
    recorder.record("test", POD, "Warning", "Late", "", "")
    recorder.start()
    recorder.stop(timeout=30)
    assert (len(api.requests), api.requests[-1].body["reason"]) == (MAX_BACKLOG, last)
    assert recorder.dropped["overflow"] == 6
