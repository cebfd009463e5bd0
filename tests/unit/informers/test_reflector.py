import random

import pytest

from controller.testing import FakeClock
from informers import (
    Expired,
    Forbidden,
    Scope,
    ServerError,
    SharedInformer,
    TooManyRequests,
    Tuning,
    Unreachable,
)
from informers.reflector import Reflector
from tests.support.runtime.scripted_source import THINGS, Server, Stream, line, manifest, page


class Run:
    """Runs a reflector on this thread, with a fake clock, until the server is out of answers."""

    def __init__(self, *answers, scope=None, clock=None):
        scope = scope or Scope(THINGS)
        self.server, self.clock, self.pauses, self.errors = Server(*answers), clock or FakeClock(), [], []
        self.informer = SharedInformer(scope, self.server)
        self.reflector = Reflector(
            scope,
            self.server,
            self.informer,
            tuning=Tuning(),
            clock=self.clock.monotonic,
            chance=random.Random(0),
        )
        self.reflector.pause = self.pause
        self.server.when_out_of_answers = self.reflector.stop
        self.reflector.run()
        self.asked = self.server.asked
        self.versions = {obj.name: obj.resource_version for obj in self.informer.store.all()}

    def pause(self, seconds):
        self.pauses.append(seconds)
        self.errors.append(self.reflector.last_error)
        self.clock.advance(seconds)


def test_pages_are_followed_past_an_empty_one_and_the_watch_starts_at_the_lists_version():
    run = Run(page(9, manifest("a", 3), token="t1"), page(9, token="t2"), page(9, manifest("b", 2)))
    assert run.asked == ["list", "list t1", "list t2", "watch 9"]
    assert run.versions == {"a": "3", "b": "2"}


def test_the_cache_is_resynced_between_watches_once_a_period_and_without_a_list(monkeypatch):
    resyncs = []
    monkeypatch.setattr(SharedInformer, "resync", lambda self: resyncs.append(self))
    half_a_period = TooManyRequests("later", retry_after=0.56 * Tuning().resync)
    run = Run(page(9), *[half_a_period] * 5)
    assert (len(resyncs), run.asked.count("list")) == (2, 1)


def test_a_list_whose_token_expires_is_never_published():
    run = Run(page(5, manifest("ghost", 3), token="t1"), Expired("too old"), page(9, manifest("b", 8)))
    assert run.asked == ["list", "list t1", "list", "watch 9"]
    assert run.versions == {"b": "8"}


def test_a_closed_watch_resumes_at_once_from_its_last_event_or_bookmark():
    bookmark = line("BOOKMARK", {"metadata": {"resourceVersion": "30"}})
    run = Run(page(9), Stream(line("ADDED", manifest("a", 10)), None), Stream(bookmark, None))
    assert (run.asked, run.pauses) == (["list", "watch 9", "watch 10", "watch 30"], [])
    assert (run.versions, run.informer.store.resource_version) == ({"a": "10"}, "30")


@pytest.mark.parametrize(
    "expiry",
    [
        Expired("too old"),
        Stream(line("ERROR", {"code": 410, "reason": "Expired", "message": "too old"})),
        Stream(line("ERROR", {"code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}})),
    ],
)
def test_an_expired_version_lists_again_at_once_and_is_no_error(expiry):
    run = Run(page(9, manifest("a", 3)), expiry, page(50, manifest("b", 40)))
    assert run.asked == ["list", "watch 9", "list", "watch 50"]
    assert (run.versions, run.pauses, run.errors) == ({"b": "40"}, [0], [None])


def test_an_expiry_at_the_end_of_an_outage_lists_again_at_once():
    run = Run(page(9), *[Unreachable("away")] * 7, Expired(""), page(50))
    assert run.pauses[-2] >= 30 and run.pauses[-1] == 0


@pytest.mark.parametrize("seconds", [Tuning().silence, 50], ids=["silent", "cut for being idle"])
def test_a_quiet_watch_is_reopened_at_once_and_is_no_error(seconds):
    clock = FakeClock()
    quiet = [Stream(lambda: clock.advance(seconds), Unreachable("nothing came")) for _ in range(9)]
    run = Run(page(9), *quiet, Stream(lambda: clock.advance(1), None), clock=clock)
    assert run.asked == ["list", *["watch 9"] * 11]
    assert (run.pauses, run.reflector.last_error) == ([], None)
    assert run.reflector.last_contact == 9 * seconds


def test_a_silent_watch_that_cannot_be_reopened_is_an_error_and_no_contact():
    clock = FakeClock()
    silent = Stream(lambda: clock.advance(70), Unreachable("nothing came"))
    run = Run(page(9), silent, Unreachable("away"), clock=clock)
    assert (run.errors, run.reflector.last_contact) == (["cannot watch things.example.com: away"], 0)


@pytest.mark.parametrize("version", [5, 9, 50], ids=["behind ours", "at ours", "past ours"])
@pytest.mark.parametrize("away", [Unreachable("refused"), ServerError("503 from a load balancer")])
def test_a_server_that_returns_is_listed_once_since_its_data_may_be_restored(away, version):
    run = Run(
        page(9, manifest("a", 8), manifest("b", 9)), away, away, Stream(), page(version, manifest("a", 4))
    )
    assert run.asked == ["list", *["watch 9"] * 3, "list", f"watch {version}"]
    assert (run.versions, run.reflector.lists_by_cause["outage"]) == ({"a": "4"}, 1)


def test_one_refused_connection_costs_no_list():
    assert Run(page(9), Unreachable("reset"), Stream()).asked == ["list", *["watch 9"] * 3]


def test_expiry_that_repeats_backs_off():
    run = Run(page(9), Expired(""), page(9), Expired(""), page(9))
    assert run.pauses[0] == 0
    assert run.pauses[1] >= 0.8


@pytest.mark.parametrize(
    "error", [ServerError("500"), Unreachable("silent"), Forbidden("no"), TooManyRequests("429")]
)
def test_other_failures_resume_without_a_list_and_drop_the_unfinished_line(error):
    whole, cut = line("ADDED", manifest("a", 10)), line("ADDED", manifest("b", 11))[:-9]
    run = Run(page(9), Stream(whole + cut, error))
    assert (run.asked, run.versions) == (["list", "watch 9", "watch 10"], {"a": "10"})
    assert run.errors == [f"cannot watch things.example.com: {error}"]


def test_it_waits_at_least_as_long_as_it_is_told():
    told = line("ERROR", {"code": 429, "details": {"retryAfterSeconds": 45}})
    assert Run(page(9), TooManyRequests("", retry_after=40), Stream(told)).pauses == [40, 45]


@pytest.mark.parametrize(
    "garbage", [b"<html>\n", b'{"type":"ADDED","object":{}}\n', b'{"type":"?","object":{}}\n']
)
def test_a_complete_line_that_will_not_parse_lists_again(garbage):
    assert Run(page(9), Stream(garbage), page(12)).asked == ["list", "watch 9", "list", "watch 12"]


def test_watches_that_close_empty_back_off_although_each_connects():
    pauses = Run(page(9), *(Stream(None) for _ in range(9))).pauses
    floors = [0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30, 30]
    assert all(floor <= pause <= 2 * floor for floor, pause in zip(floors, pauses, strict=True))


def test_two_quiet_minutes_reset_the_backoff():
    pauses = Run(*[ServerError("")] * 4, ServerError("", retry_after=121), ServerError("")).pauses
    assert pauses[3] >= 6.4
    assert pauses[5] <= 1.6


def test_of_a_metadata_only_scope_not_even_annotations_are_kept():
    secret = manifest("a", 3, annotations={"last-applied": "hunter2"}, labels={"a": "b"})
    run = Run(page(9, secret), scope=Scope(THINGS, metadata_only=True))
    assert run.informer.store.get("ns/a").to_dict() == {
        "apiVersion": "example.com/v1",
        "kind": "Thing",
        "metadata": {"name": "a", "namespace": "ns", "uid": "uid-a", "resourceVersion": "3"},
    }


@pytest.mark.parametrize("ending", [None, line("ERROR", {"code": 500})], ids=["closed", "error"])
def test_watches_that_fail_as_soon_as_they_connect_are_no_contact(ending):
    run = Run(page(9), *(Stream(ending) for _ in range(9)))
    assert run.clock.monotonic() > 105
    assert run.reflector.last_contact == 0


def test_an_object_that_is_nested_too_deeply_blocks_no_other():
    def deepened(document):
        return document.replace(b'"abyss"', b'{"a":[' * 20_000 + b'"]\\"}"' + b"]}" * 20_000)

    def deep(name, version):
        return {**manifest(name, version), "spec": {"free": "abyss", "size": 2}}

    listed = deepened(page(9, deep("a", 3), manifest("b", 4)))
    run = Run(listed, Stream(deepened(line("ADDED", deep("c", 10))), line("ADDED", manifest("d", 11)), None))
    assert (run.versions, run.errors) == ({"a": "3", "b": "4", "c": "10", "d": "11"}, [])
    assert run.informer.store.get("ns/a").to_dict()["spec"]["size"] == 2
