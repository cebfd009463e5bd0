"""The informer against the real API server, through a proxy that fails in each way a network does."""

import math
import time

import pytest
from loguru import logger

from controller.kube.resources import CONFIG_MAPS, SECRETS
from informers import CacheNotSynced, InformerFactory, Scope, Selector, Tuning
from tests.support.sandbox.polling import consistently, eventually

QUICK = {"first_backoff": 0.02, "longest_backoff": 0.1, "shortest_outage": 600}
OURS = {"suite": "informer"}


class Follower:
    """An informer of this test's ConfigMaps, and what its handler has been told."""

    def __init__(self, factory, scope):
        self.factory = factory
        self.informer = factory.informer(scope)
        self.events = []
        self.informer.add_handler(self.events.append)
        factory.start()

    @property
    def story(self):
        return [(event.type, event.object.name) for event in list(self.events)]

    @property
    def contents(self):
        return {obj.name: obj.to_dict()["data"]["value"] for obj in self.informer.lister.list()}

    def reaches(self, contents):
        eventually(lambda: self.contents == contents, what=f"holding {contents}")

    def tells(self, story):
        eventually(lambda: len(self.story) >= len(story), what=f"told of {story}")
        assert self.story == story


@pytest.fixture
def follow(request, proxy, namespace):
    def start(*, wait=True, scope=None, **tuning):
        factory = InformerFactory(proxy.cluster.transport, tuning=Tuning(**QUICK | tuning))
        request.addfinalizer(factory.stop)
        follower = Follower(factory, scope or Scope(CONFIG_MAPS, namespace, Selector.of(OURS)))
        if wait:
            factory.wait_for_sync()
            # The request alone is not enough: a cut before its reply counts as an outage, and not as a broken watch.
            eventually(lambda: follower.informer.reflector._stream, what="watching")
        return follower

    return start


@pytest.fixture
def put(client, namespace):
    def write(name, value="1", labels=OURS):
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        return client.apply(CONFIG_MAPS, {"metadata": metadata, "data": {"value": value}})

    return write


@pytest.fixture
def remove(client, namespace):
    return lambda name: client.delete(CONFIG_MAPS, namespace, name)


@pytest.fixture
def warnings():
    lines = []
    sink = logger.add(lines.append, level="WARNING", format="{message}")
    yield lines
    logger.remove(sink)


def test_the_first_list_is_paged_and_never_asks_for_old_data(follow, put, proxy):
    for index in range(7):
        put(f"item-{index}")
    follower = follow(page_size=3)
    assert sorted(follower.contents) == [f"item-{index}" for index in range(7)]
    pages = proxy.seen("list")
    assert len(pages) >= 3
    assert all(page.query["limit"] == "3" and "resourceVersion" not in page.query for page in pages)


def test_changes_arrive_in_order_over_one_watch(follow, put, remove, proxy):
    follower = follow()
    put("a")
    put("a", "zwölf ☃" * 50_000)
    remove("a")
    follower.tells([("added", "a"), ("updated", "a"), ("deleted", "a")])
    assert follower.events[1].object.to_dict()["data"]["value"] == "zwölf ☃" * 50_000
    assert (proxy.count("list"), proxy.count("watch")) == (1, 1)


def test_leaving_the_selector_looks_like_a_deletion(follow, put):
    follower = follow()
    put("a")
    put("a", labels={"suite": "other"})
    follower.tells([("added", "a"), ("deleted", "a")])


def test_a_cut_watch_resumes_where_it_was_without_a_list(follow, put, remove, proxy):
    follower = follow()
    put("before")
    follower.reaches({"before": "1"})
    with proxy.hold_watch("configmaps"):
        put("during")
        remove("before")
        proxy.cut()
    follower.tells([("added", "before"), ("added", "during"), ("deleted", "before")])
    assert proxy.count("list") == 1


def test_no_change_is_lost_or_repeated_however_often_the_line_is_cut(follow, put, proxy):
    follower = follow()
    for value in range(30):
        put("counter", str(value))
        if value % 3 == 0:
            proxy.cut()
    eventually(lambda: len(follower.events) >= 30)
    assert [event.object.to_dict()["data"]["value"] for event in follower.events] == list(map(str, range(30)))


def test_a_quiet_watch_is_reopened_with_no_warning_no_wait_and_no_list(
    follow, put, proxy, namespace, warnings
):
    # A backoff would outlast the test.
    follower = follow(silence=1.0, shortest_watch=0.1, first_backoff=600, longest_backoff=600)
    eventually(lambda: proxy.count("watch") >= 3)
    put("a")
    follower.reaches({"a": "1"})
    assert (proxy.count("list"), [line for line in warnings if namespace in line]) == (1, [])


def test_a_silent_connection_is_given_up(follow, put, proxy):
    follower = follow(silence=1.0)
    put("before")
    follower.reaches({"before": "1"})
    proxy.stall(new_too=False)
    put("after")
    follower.tells([("added", "before"), ("added", "after")])
    assert proxy.count("list") == 1


@pytest.mark.parametrize("form", ["status", "event"])
def test_an_expired_watch_lists_again_and_reports_what_it_missed(follow, put, remove, proxy, warnings, form):
    for name in ("gone", "kept", "reborn"):
        put(name)
    follower = follow()
    first_life = follower.informer.lister.list()
    with proxy.hold_watch("configmaps"):
        remove("gone")
        remove("reborn")
        put("reborn", "2")
        if form == "status":
            proxy.answer(410, "watch")
        else:
            proxy.expire_watch()
        proxy.cut()
    follower.reaches({"kept": "1", "reborn": "2"})
    eventually(lambda: len(follower.events) >= 6)
    deletions = {event.object.uid for event in follower.events if event.type == "deleted" and event.tombstone}
    assert deletions == {obj.uid for obj in first_life if obj.name != "kept"}
    assert [kind for kind, name in follower.story if name == "reborn"] == ["added", "deleted", "added"]
    assert "resourceVersion" not in proxy.seen("list")[-1].query
    assert not [line for line in warnings if "Expired" in line]


def test_too_many_requests_is_waited_out_for_as_long_as_asked(follow, put, proxy):
    follower = follow()
    refusal = proxy.answer(429, "watch", retry_after=1)
    cut_at = time.monotonic()
    proxy.cut()
    put("a")
    eventually(lambda: refusal.times == 0 and proxy.count("watch") >= 3)
    assert time.monotonic() - cut_at >= 1
    follower.reaches({"a": "1"})
    assert proxy.count("list") == 1


@pytest.mark.parametrize(
    ("code", "body"), [(429, None), (500, None), (502, b"<html>"), (200, b'{"items": [')]
)
def test_a_failed_first_list_is_tried_again(follow, put, proxy, code, body):
    put("a")
    proxy.answer(code, "list", times=2, body=body)
    assert follow().contents == {"a": "1"}
    assert proxy.count("list") == 3


def test_a_garbled_event_leads_to_a_new_list(follow, put, proxy):
    follower = follow()
    proxy.answer(200, "watch", body=b"not json\n")
    proxy.cut()
    eventually(lambda: proxy.count("list") == 2)
    put("a")
    follower.tells([("added", "a")])


def test_missing_rights_are_named_once_and_outlasted(follow, put, proxy, warnings):
    put("a")
    proxy.answer(403, "list", times=math.inf)
    follower = follow(wait=False)
    eventually(lambda: proxy.count("list") >= 4)
    with pytest.raises(CacheNotSynced, match=r"cannot list configmaps.*Forbidden"):
        follower.factory.wait_for_sync(0)
    assert len([line for line in warnings if "Forbidden" in line]) == 1
    proxy.resume()
    follower.reaches({"a": "1"})


def test_a_watch_that_the_server_ends_is_renewed_without_a_list(follow, put, proxy):
    follower = follow(watch_seconds=(1, 1), shortest_watch=0.1)
    eventually(lambda: proxy.count("watch") >= 2)
    put("a")
    follower.reaches({"a": "1"})
    assert proxy.count("list") == 1


def test_a_held_watch_leaves_the_cache_stale_and_then_catches_up(follow, put, proxy):
    follower = follow()
    with proxy.hold_watch("configmaps"):
        put("a")
        consistently(lambda: follower.contents == {}, 0.3)
    follower.reaches({"a": "1"})


def test_a_metadata_watch_keeps_nothing_of_a_secret(follow, client, namespace):
    follower = follow(scope=Scope(SECRETS, namespace, metadata_only=True))
    metadata = {"namespace": namespace, "name": "key", "annotations": {"copy": "hunter2"}}
    created = client.create(SECRETS, {"metadata": metadata, "stringData": {"password": "hunter2"}})
    cached = eventually(lambda: follower.informer.lister.get(namespace, "key"))
    assert (cached.uid, cached.resource_version) == (created.uid, created.resource_version)
    assert "hunter2" not in str(cached.to_dict())
    assert "data" not in cached.to_dict()


def test_stopping_ends_a_blocked_read(follow, put, proxy):
    follower = follow()
    put("a")
    follower.reaches({"a": "1"})  # so the stream is open, and is what the reflector reads
    proxy.stall()
    follower.factory.stop(timeout=30)
    assert not follower.informer.thread.is_alive()


def test_a_restarted_server_that_has_forgotten_history_is_listed_again(follow, put, remove, proxy, sandbox):
    put("gone")
    follower = follow()
    proxy.refuse()
    remove("gone")
    put("new")
    sandbox.control_plane.compact()
    sandbox.control_plane.stop_api_server()
    sandbox.control_plane.start_api_server()
    proxy.resume()
    follower.reaches({"new": "1"})
    assert follower.informer.reflector.lists_by_cause["expired"] >= 1
