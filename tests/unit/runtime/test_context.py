import threading

import pytest
from loguru import logger

from controller.kube.resources import CONFIG_MAPS, NODES, SECRETS
from controller.runtime import (
    Continue,
    Job,
    NameTaken,
    PortError,
    Sensitive,
    Stop,
    SyncContext,
    owns,
    per_sync,
    per_write,
    references,
)
from controller.runtime.effects.jobs import join_jobs
from controller.testing import FakeCluster
from informers import AlreadyExists, Conflict, FakeLister, Invalid, Selector
from tests.support.runtime.widgets import (
    OURS,
    WIDGETS,
    FakeRegistry,
    Registry,
    Widget,
    config_map,
    widget,
    widgets,
)


@pytest.fixture
def cluster():
    return FakeCluster(widgets(), [widget()], ports={Registry: FakeRegistry()})


def names(objects):
    return [obj.name for obj in objects]


def test_a_sync_sees_its_own_writes_and_nobody_elses_later_ones(cluster):
    cluster.settle()
    ctx = cluster.context("a")
    first = ctx.get(CONFIG_MAPS, "a-0")
    cluster.patch(CONFIG_MAPS, "a-0", {"data": {"edited": "yes"}})
    cluster.catch_up()
    ctx.create(CONFIG_MAPS, config_map("b"))
    assert ctx.owned(CONFIG_MAPS)[0] is first
    ctx.delete(first)
    assert names(ctx.owned(CONFIG_MAPS)) == names(ctx.list(CONFIG_MAPS, OURS)) == ["b"]
    assert ctx.get(CONFIG_MAPS, "a-0") is None


@pytest.mark.parametrize("labels", [OURS, {}], ids=["cached", "invisible to the cache"])
def test_somebody_elses_object_is_reported_and_left_alone(cluster, labels):
    theirs = cluster.load(config_map("a-0", labels, keep="this"))
    with pytest.raises(NameTaken, match="ConfigMap a-0 already exists and does not belong to this Widget"):
        cluster.context("a").ensure(CONFIG_MAPS, config_map("a-0"))
    assert cluster.get(CONFIG_MAPS, "a-0") is theirs
    assert [(event.reason, event.warning) for event in cluster.events] == [("ResourceExists", True)]


def test_a_child_that_lost_its_labels_gets_them_back(cluster):
    cluster.settle()
    cluster.patch(CONFIG_MAPS, "a-0", {"metadata": {"labels": None}})
    cluster.settle()
    assert cluster.get(CONFIG_MAPS, "a-0").labels == OURS


def test_writes_on_old_evidence_spare_a_changed_or_newer_object(cluster):
    cluster.settle()
    ctx = cluster.context("a")
    seen = ctx.get(CONFIG_MAPS, "a-0")
    cluster.delete(CONFIG_MAPS, "a-0")
    newer = cluster.apply(config_map("a-0"))
    for write in (
        lambda: ctx.delete(seen),
        lambda: ctx.patch(seen, {"data": {"a": "b"}}),
        lambda: ctx.patch(seen, [{"op": "add", "path": "/data", "value": {"a": "b"}}]),
        lambda: ctx.patch(seen, {"data": {"a": "b"}}, if_unchanged=False),
        lambda: ctx.replace(seen, seen.to_dict()),
    ):
        with pytest.raises(Conflict):
            write()
    assert cluster.get(CONFIG_MAPS, "a-0").resource_version == newer.resource_version


def test_concurrent_tasks_each_give_their_result_or_their_error(cluster):
    ctx = cluster.context("a")
    made, refused = ctx.concurrently([lambda: ctx.create(CONFIG_MAPS, config_map("same"))] * 2)
    assert (made.name, type(refused)) == ("same", AlreadyExists)


def secret(value):
    return {"kind": "Secret", "metadata": {"name": "key"}, "stringData": {"password": value}}


def test_a_named_secret_is_read_once_for_each_version_and_wakes_only_its_users():
    seen = []

    def look(ctx):
        seen.append((ctx.name, ctx.secret(ctx.object.view(Widget).spec.secret, "password")))
        return Continue()

    watch = references(SECRETS, lambda obj: [obj.view(Widget).spec.secret])
    cluster = FakeCluster(
        widgets(look, watches=[watch]), [widget("a", secret="key"), widget("b", secret="other")]
    )
    for change in (lambda: None, lambda: cluster.apply(secret("one")), lambda: cluster.sync("a")):
        change()
        cluster.settle()
    cluster.apply(secret("two"))
    cluster.settle()
    assert seen == [("a", None), ("b", None), *(("a", Sensitive(value)) for value in ("one", "one", "two"))]
    assert [repr(request) for request in cluster.requests if not request.writes] == [
        "get Secret default/key"
    ] * 2
    assert "two" not in f"{seen} {seen[-1][1]}"


def test_refresh_takes_up_the_live_object_and_recomputes_what_hung_on_the_old():
    class Context(SyncContext):
        @per_sync
        def size(self):
            return self.object.view(Widget).spec.size

    cluster = FakeCluster(widgets(context=Context), [widget(size=1)])
    ctx = cluster.context("a")
    cluster.apply(widget(size=2))
    assert (ctx.size, ctx.refresh(), ctx.size) == (1, True, 2)
    cluster.delete(WIDGETS, "a")
    cluster.apply(widget())
    assert ctx.refresh() is False


def test_elapsed_counts_from_first_sight_and_starts_again_after_a_restart(cluster):
    assert cluster.context("a").elapsed("claim") == 0
    cluster.clock.advance(30)
    assert cluster.context("a").elapsed("claim") == 30
    cluster.restart()
    assert cluster.context("a").elapsed("claim") == 0


def test_elapsed_starts_again_with_another_value_or_a_reset(cluster):
    ctx, seen = cluster.context("a"), []
    for value in ("x", "x", "y", "x", "x"):
        seen.append(ctx.elapsed("missing", value))
        cluster.clock.advance(5)
    ctx.reset_elapsed("missing")
    assert (seen, ctx.elapsed("missing", "x")) == ([0, 5, 0, 0, 5], 0)


class Parts(SyncContext):
    @per_write
    def parts(self):
        return [obj.to_dict()["data"] for obj in self.owned(CONFIG_MAPS)]


def test_a_per_write_property_is_kept_until_any_kind_of_write():
    ctx = FakeCluster(widgets(context=Parts), [widget()]).context("a")
    assert ctx.parts is ctx.parts
    part = ctx.create(CONFIG_MAPS, config_map("b", by="create"))
    assert ctx.parts == [{"by": "create"}]
    part = ctx.patch(part, {"data": {"by": "patch"}})
    assert ctx.parts == [{"by": "patch"}]
    part = ctx.replace(part, part.to_dict() | {"data": {"by": "replace"}})
    assert ctx.parts == [{"by": "replace"}]
    ctx.delete(part)
    before = ctx.parts
    del ctx.parts
    assert ctx.parts == before == [] and ctx.parts is not before


def test_a_per_write_property_that_is_read_during_a_write_shows_it_afterwards():
    cluster = FakeCluster(widgets(context=Parts), [widget()])
    ctx, during = cluster.context("a"), []
    cluster.injector.interceptors.append(lambda act: during.append(ctx.parts))
    ctx.create(CONFIG_MAPS, config_map("b", by="create"))
    assert (during, ctx.parts) == ([[]], [{"by": "create"}])


@pytest.mark.parametrize("end", [Continue(), Stop("Waiting")], ids=["converging", "never converging"])
def test_a_lasting_fault_gets_one_event_and_one_more_when_it_returns(end):
    def gate(ctx):
        return Stop("Early") if fault == "not reached" else Continue()

    def warn(ctx):
        if fault:
            ctx.event("Broken", fault, warning=True, once=True)
        return end

    cluster, told = FakeCluster(widgets(gate, warn), [widget()]), []
    for fault in ("disk", "disk", "not reached", "disk", "", "disk", "fan", "disk"):  # noqa: B007 (the stages read it)
        cluster.clear()
        cluster.sync("a")
        told.append("".join(event.message for event in cluster.events))
    assert told == ["disk", "", "", "", "", "disk", "fan", "disk"]


def test_a_fake_lister_takes_the_place_of_a_cache(cluster):
    cluster.settle()
    lister = FakeLister(CONFIG_MAPS)
    ctx = cluster.context("a", listers=[lister])
    lister.add({"metadata": {"name": "b", "namespace": "default"}})
    assert names(ctx.list(CONFIG_MAPS)) == ["b"]
    assert names(cluster.context("a").list(CONFIG_MAPS)) == ["a-0"]


def with_threads(cluster):
    environment = cluster.context("a")._dependencies.environment
    object.__setattr__(environment, "threads", True)
    return environment


def test_the_batches_of_a_sync_share_threads_that_end_with_it():
    barrier, threads = threading.Barrier(16, timeout=30), set()

    def fan_out(ctx):
        def task():
            barrier.wait()
            return ctx.concurrently([threading.current_thread] * 2)  # although every thread is busy

        for _ in range(3):
            threads.update(*ctx.concurrently([task] * 16))
        return Continue()

    cluster = FakeCluster(widgets(fan_out), [widget()])
    with_threads(cluster)
    assert cluster.sync("a").converged
    assert len(threads) == 16 and not any(thread.is_alive() for thread in threads)


def test_jobs_are_joined_and_one_that_hangs_is_named(cluster):
    environment, began, release, logged = with_threads(cluster), threading.Event(), threading.Event(), []
    cluster.context("a").job("copy", lambda: began.set() or release.wait(30))
    assert began.wait(30)
    (thread,) = environment.job_threads
    sink = logger.add(logged.append, level="WARNING")
    join_jobs(environment, 0)
    release.set()
    join_jobs(environment, 30)
    logger.remove(sink)
    (line,) = logged
    assert "job copy" in line and not thread.is_alive() and not environment.job_threads


def test_a_job_runs_once_wakes_its_object_and_tells_how_it_ended():
    told = []

    def copy(ctx):
        def work():
            ctx.port(Registry).add("copied")
            raise PortError("disk full")

        told.append(ctx.job("copy", work))
        return Stop("Copying")

    cluster = FakeCluster(widgets(copy), [widget()], ports={Registry: FakeRegistry()})
    cluster.settle()
    assert told == [Job(), Job(done=True, error="disk full")]
    assert cluster.ports[Registry].names == ["copied"]


@pytest.mark.parametrize(("kind", "name"), [("Secret", "first"), ("Secret", "second"), ("Node", "node")])
def test_each_of_several_references_wakes_its_user(kind, name):
    watches = [
        references(SECRETS, lambda obj: ["first"]),
        references(SECRETS, lambda obj: ["second"]),
        references(NODES, lambda obj: ["node"]),
    ]
    cluster = FakeCluster(widgets(lambda ctx: Continue(), watches=watches), [widget()])
    cluster.settle()
    cluster.clear()
    cluster.apply({"kind": kind, "metadata": {"name": name}})
    cluster.settle()
    assert [key for key, _ in cluster.outcomes] == ["default/a"]


def test_a_copy_in_another_namespace_is_never_taken_for_its_namesake():
    seen = []

    def copy(ctx):
        metadata = {"name": "key", "namespace": "other", "labels": OURS}
        made = ctx.ensure(SECRETS, {"metadata": metadata, "stringData": {"password": "copy"}}, owned=False)
        seen.append((made.key, ctx.secret("key", "password")))
        return Continue()

    watch = references(SECRETS, lambda obj: ["key"])
    cluster = FakeCluster(widgets(copy, watches=[watch]), [widget(), secret("original")])
    cluster.sync("a")
    cluster.sync("a")
    assert seen == [("other/key", Sensitive("original"))] * 2


def test_an_unguarded_patch_tells_a_newer_object_from_an_invalid_edit(cluster):
    cluster.settle()
    ctx = cluster.context("a")
    seen = ctx.get(CONFIG_MAPS, "a-0")
    with pytest.raises(Invalid):
        ctx.patch(seen, {"metadata": {"labels": {"a": "no spaces"}}}, if_unchanged=False)
    cluster.delete(CONFIG_MAPS, "a-0")
    cluster.apply(config_map("a-0"))
    with pytest.raises(Conflict, match="ConfigMap a-0 was deleted and made again"):
        ctx.patch(seen, {"data": {"a": "b"}}, if_unchanged=False)


def test_listing_by_one_value_of_a_watched_label_looks_at_no_other_objects(monkeypatch):
    def part(name, namespace="default", **labels):
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}

    others = [part(f"other-{number}", of="b") for number in range(5)]
    parts = [part("x", of="a", size="big"), part("y", of="a"), part("z", "elsewhere", of="a"), *others]
    controller = widgets(watches=[owns(CONFIG_MAPS, "of")])
    ctx = FakeCluster(controller, [widget(), *parts]).context("a")
    looked_at, matches = set(), Selector.matches
    monkeypatch.setattr(
        Selector, "matches", lambda self, labels: looked_at.add(labels["of"]) or matches(self, labels)
    )

    assert [obj.name for obj in ctx.list(CONFIG_MAPS, {"of": "a"})] == ["x", "y"]
    assert [obj.name for obj in ctx.list(CONFIG_MAPS, "of=a,size")] == ["x"]
    assert looked_at == {"a"}
    assert len(ctx.list(CONFIG_MAPS, "of in (a,b)")) == 7
    assert [obj.name for obj in ctx.list(CONFIG_MAPS, "of=a", all_namespaces=True)] == ["x", "y", "z"]
