"""Read-your-own-writes."""

import pytest

from controller.kube.resources import CONFIG_MAPS, SECRETS
from controller.runtime import Continue
from controller.runtime.loop.expectations import CACHE_LAG_TIMEOUT, Expectations, _PendingWrites
from controller.testing import FakeCluster
from controller.testing.informer import FakeInformer
from controller.testing.server.api import FakeApi
from informers import Informer, Object, Scope, ServerError
from tests.support.runtime.widgets import OURS, Widget, config_map, widget, widgets


def count_parts(ctx):
    """With generated names, a sync on a stale cache would make too many or delete too many."""
    parts, size = ctx.owned(CONFIG_MAPS), ctx.object.view(Widget).spec.size
    for _ in range(size - len(parts)):
        ctx.create(CONFIG_MAPS, {"metadata": {"generateName": "part-", "labels": OURS}})
    for part in parts[size:]:
        ctx.delete(part)
    return Continue()


@pytest.fixture
def cluster():
    cluster = FakeCluster(widgets(count_parts), [widget(size=2)])
    cluster.settle()
    cluster.clear()
    return cluster


@pytest.mark.parametrize("size", [1, 3])
def test_a_key_is_parked_until_the_cache_shows_its_writes(cluster, size):
    cluster.hold(CONFIG_MAPS)
    cluster.apply(widget(size=size))
    cluster.step()
    cluster.resync()
    cluster.run_for(CACHE_LAG_TIMEOUT - 1)
    reconciler = cluster.operators[0].reconcilers[0]
    assert (
        len(cluster.outcomes),
        reconciler.expectations.parked,
        reconciler.queue.failures("default/a"),
    ) == (
        1,
        1,
        0,
    )
    cluster.release()
    cluster.step()
    assert (len(cluster.outcomes), reconciler.expectations.parked, len(cluster.list(CONFIG_MAPS))) == (
        2,
        0,
        size,
    )


def test_a_parked_key_holds_up_no_other(cluster):
    cluster.hold(CONFIG_MAPS)
    cluster.apply(widget(size=3))
    cluster.step()
    cluster.apply(widget("b", size=0))
    assert cluster.sync("a") is None
    assert cluster.sync("b").converged


def test_a_watch_that_never_delivers_is_replaced_by_a_list_and_never_trusted(cluster):
    cluster.hold(CONFIG_MAPS)
    cluster.apply(widget(size=3))
    cluster.step()
    cluster.apply(widget(size=4))
    cluster.run_for(CACHE_LAG_TIMEOUT + 1)
    assert len(cluster.list(CONFIG_MAPS)) == 4


@pytest.mark.parametrize("size", [1, 3])
def test_a_write_whose_reply_is_lost_is_looked_up_before_deciding_again(cluster, size):
    faults = iter(["lose reply"])
    cluster.injector.interceptors.append(lambda act: next(faults, None))
    cluster.hold(CONFIG_MAPS, 10)
    cluster.apply(widget(size=size))
    cluster.settle()
    assert sum(write.resource == CONFIG_MAPS for write in cluster.writes) == 1
    assert cluster.outcomes[-1][1].converged


def test_creates_with_unknown_outcomes_share_one_filtered_list(cluster):
    cluster.fail("create", CONFIG_MAPS, ServerError("etcd timed out", code=500), times=64)
    ctx = cluster.context("a")
    part = {"metadata": {"generateName": "part-", "labels": OURS}}
    errors = ctx.concurrently([lambda: ctx.create(CONFIG_MAPS, part)] * 64)
    assert all(error.may_have_landed for error in errors)
    cluster.clear()
    assert cluster.sync("a").converged
    assert [(request.verb, request.query["labelSelector"]) for request in cluster.requests] == [
        ("list", "app=widget")
    ]


@pytest.mark.parametrize("change", ["MODIFIED", "DELETED"])
def test_an_event_checks_only_the_parked_keys_that_wait_for_it(change, monkeypatch):
    def part(number, version):
        metadata = {"name": f"p{number}", "uid": f"u{number}", "resourceVersion": str(version)}
        return Object.from_dict(CONFIG_MAPS, {"metadata": metadata})

    informer, released, checks = Informer(Scope(CONFIG_MAPS)), [], []
    informer.replace([part(number, 1) for number in range(500)], "1")
    expectations = Expectations([informer], release=released.append, clock=lambda: 0.0)
    for number in range(500):
        if change == "DELETED":
            expectations.deleted(f"key {number}", part(number, 1))
        else:
            expectations.wrote(f"key {number}", None, part(number, 2 + number))
        assert not expectations.admit(f"key {number}", client=None)
    observed_in = _PendingWrites.observed_in
    monkeypatch.setattr(_PendingWrites, "observed_in", lambda *args: checks.append(1) or observed_in(*args))
    for number in range(500):
        informer.change(change, part(number, 2 + number))
        assert released[number:] == [f"key {number}"]
    assert len(checks) == 500


def test_a_key_waits_for_each_of_its_writes_and_deletions_in_turn(cluster):
    ctx = cluster.context("a")
    cluster.hold(CONFIG_MAPS)
    ctx.create(CONFIG_MAPS, config_map("new"))
    for part in ctx.owned(CONFIG_MAPS):
        if part.name != "new":
            ctx.delete(part)
    assert cluster.sync("a") is None
    cluster.release()
    cluster.catch_up()
    assert cluster.operators[0].reconcilers[0].expectations.parked == 0


def test_a_write_outside_the_selector_is_not_waited_for(cluster):
    cluster.context("a").create(CONFIG_MAPS, config_map("unwatched", labels={}))
    assert cluster.sync("a").converged


def test_a_write_that_leaves_the_selector_is_waited_for(cluster):
    ctx = cluster.context("a")
    cluster.hold(CONFIG_MAPS)
    ctx.patch(ctx.owned(CONFIG_MAPS)[0], {"metadata": {"labels": None}})
    assert cluster.sync("a") is None
    cluster.release()
    assert cluster.sync("a").converged


def test_a_write_that_no_event_will_show_needs_no_bookmark(cluster):
    ctx = cluster.context("a")
    part = ctx.owned(CONFIG_MAPS)[0]
    cluster.patch(CONFIG_MAPS, part.name, {"metadata": {"labels": None}})
    ctx.patch(part, {"data": {"late": "yes"}}, if_unchanged=False)
    cluster.catch_up()
    assert cluster.sync("a").converged


def test_an_object_that_leaves_the_selector_and_returns_is_not_waited_for(cluster):
    ctx = cluster.context("a")
    cluster.hold(CONFIG_MAPS)
    part = ctx.patch(ctx.owned(CONFIG_MAPS)[0], {"metadata": {"labels": None}})
    cluster.patch(CONFIG_MAPS, part.name, {"metadata": {"labels": OURS}})
    cluster.release()
    cluster.catch_up()
    assert cluster.sync("a").converged


def at(name, version):
    return Object.from_dict(CONFIG_MAPS, {"metadata": {"name": name, "resourceVersion": str(version)}})


@pytest.mark.parametrize(
    ("before", "after", "restored"),
    [
        (None, at("new", 50), True),
        (at("old", 10), at("old", 50), True),
        (at("recent", 90), at("recent", 50), True),
        (at("old", 10), at("old", 10), False),
        (at("recent", 40), at("recent", 50), False),
    ],
    ids=["created", "patched", "patched after a lost write", "unchanged", "already overwritten"],
)
def test_a_write_with_a_version_from_the_past_has_every_cache_listed_first(before, after, restored):
    caches = [FakeInformer(Scope(resource), FakeApi()) for resource in (CONFIG_MAPS, SECRETS)]
    for cache in caches:
        cache.catch_up()
    caches[0].replace([at("old", 10), at("recent", 90)], "100")
    expectations = Expectations(caches, release=lambda key: None, clock=lambda: 0.0)
    expectations.wrote("key", before, after)
    assert [cache.wants_list for cache in caches] == [restored, restored]
    assert expectations.admit("key", client=None) != restored
    for cache in caches:
        cache.catch_up()
    assert expectations.admit("key", client=None)


def test_a_status_that_a_restore_undid_starts_a_sync(cluster):
    informer = cluster.operators[0].reconcilers[0].caches.informers[0]
    (cached,) = informer.store.all()
    undone = {**cached.to_dict(), "status": {}}
    undone["metadata"]["resourceVersion"] = "0"
    informer.replace([Object.from_dict(cached.resource, undone)], "0")
    assert len(cluster.operators[0].reconcilers[0].queue) == 1


def test_removing_the_last_finalizer_counts_as_a_delete(cluster):
    name = cluster.list(CONFIG_MAPS)[0].name
    cluster.patch(CONFIG_MAPS, name, {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.delete(CONFIG_MAPS, name)
    ctx = cluster.context("a")
    cluster.hold(CONFIG_MAPS)
    ctx.patch(ctx.get(CONFIG_MAPS, name), {"metadata": {"finalizers": []}})
    assert (ctx.get(CONFIG_MAPS, name), cluster.sync("a")) == (None, None)
    cluster.release()
    assert cluster.sync("a").converged


@pytest.mark.parametrize("version", ["opaque", "999999"], ids=["not a number", "from before a restore"])
def test_a_version_that_the_cache_can_never_reach_is_settled_by_a_later_list(version):
    informer, released = FakeInformer(Scope(CONFIG_MAPS), FakeApi()), []
    informer.catch_up()
    expectations = Expectations([informer], release=released.append, clock=lambda: 0.0)
    expectations.wrote(
        "key", None, Object.from_dict(CONFIG_MAPS, {"metadata": {"name": "a", "resourceVersion": version}})
    )
    assert not expectations.admit("key", client=None)
    assert informer.wants_list == (version == "opaque")
    informer.relist("expired")
    informer.catch_up()
    assert released == ["key"]
