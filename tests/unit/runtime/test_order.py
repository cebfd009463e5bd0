"""When syncs run, and their order when a timer and a change come together."""

import pytest

from controller.kube.resources import CONFIG_MAPS
from controller.runtime import Continue, Stop, Watch
from controller.testing import FakeCluster
from tests.support.ndb.scenarios import running
from tests.support.runtime.widgets import widget, widgets
from tests.support.slo.fake_cluster import PERIOD, SloCluster, manifest
from workqueue import Priority


@pytest.mark.parametrize(
    ("routines", "result", "first"),
    [
        ([True], Continue(), "default/changed"),
        ([False], Continue(), "default/timed"),
        ([False, True], Continue(), "default/timed"),
        ([True], Stop("Waiting"), "default/timed"),
    ],
)
def test_only_a_routine_check_of_a_converged_object_gives_way_to_a_change(routines, result, first):
    def check(ctx):
        for routine in routines:
            ctx.wake_after(30, routine=routine)
        return result

    cluster = FakeCluster(widgets(check))
    cluster.step()
    cluster.apply(widget("timed"))
    cluster.run_for(1)
    cluster.clock.advance_to(40)
    assert len(cluster.operators[0].reconcilers[0].queue) == 1
    cluster.clear()
    cluster.apply(widget("changed"))
    cluster.step()
    assert cluster.outcomes[0][0] == first


@pytest.mark.parametrize("result", [Continue(), Stop("Waiting")])
def test_a_wake_that_is_not_routine_is_fresh_although_a_first_list_caused_its_sync(result):
    cluster = FakeCluster(widgets(lambda ctx: ctx.wake_after(30) or result), [widget()])
    cluster.run_for(1)
    cluster.clock.advance_to(40)
    assert cluster.operators[0].reconcilers[0].queue.stats().depth == {Priority.FRESH: 1, Priority.ROUTINE: 0}


@pytest.mark.parametrize(("synced_condition", "fresh"), [(True, 1), (False, 0)])
def test_in_a_shard_that_is_taken_all_objects_are_synced_and_a_new_spec_goes_first(synced_condition, fresh):
    controller = widgets(lambda ctx: Continue(), synced_condition=synced_condition)
    cluster = FakeCluster(controller, [widget("as-it-was"), widget("changed")])
    cluster.settle()
    cluster.apply(widget("changed", size=7))
    (operator,) = cluster.operators
    (reconciler,) = operator.reconcilers
    for informer in operator.informers.values():
        informer.catch_up()
    with reconciler.queue.take(timeout=0):
        pass  # dropped, as while the shard is another replica's

    reconciler.adopt(lambda namespace: True)
    assert reconciler.queue.stats().depth == {Priority.FRESH: fresh, Priority.ROUTINE: 2 - fresh}
    with reconciler.queue.take(timeout=0) as key:
        assert key == ("default/changed" if fresh else "default/as-it-was")


def test_with_a_min_interval_a_lone_change_is_synced_at_once_and_a_burst_once_an_interval():
    syncs = []

    def note(ctx):
        syncs.append((ctx.monotonic(), ctx.object.generation))
        return Continue()

    cluster = FakeCluster(widgets(note, min_interval=10))
    for size in range(15):
        cluster.apply(widget(size=size))
        cluster.run_for(1)
    cluster.run_for(85)
    cluster.apply(widget(size=99))
    cluster.settle()
    assert syncs == [(0, 1), (10, 10), (20, 15), (100, 16)]


def test_updates_with_a_delay_share_a_sync_and_any_other_change_ends_their_wait():
    syncs = []

    def note(ctx):
        syncs.append(ctx.monotonic())
        return Continue()

    def change(seconds):
        labels = {"delay": str(seconds), "at": str(cluster.clock.monotonic())}
        cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": labels}})

    watch = Watch(
        CONFIG_MAPS, to=lambda obj, listers: ["default/w"], delay=lambda old, new: int(new.labels["delay"])
    )
    cluster = FakeCluster(widgets(note, watches=[watch]), [widget("w")])
    for seconds, pause in ((5, 10), (5, 1), (5, 9), (5, 1), (0, 60)):
        change(seconds)
        cluster.run_for(pause)
    assert syncs == [0, 15, 21]


def test_a_resync_of_the_fake_cluster_is_not_held_back_by_the_min_interval():
    cluster = FakeCluster(widgets(min_interval=10), [widget()])
    cluster.step()
    cluster.resync()
    cluster.step()
    assert len(cluster.outcomes) == 2


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_an_impossible_min_interval_is_refused(seconds):
    with pytest.raises(ValueError, match="min_interval of widget"):
        widgets(min_interval=seconds)


def changed_slo():
    cluster = SloCluster.with_slo()
    cluster.apply(manifest(targetThreshold=99))
    cluster.settle()
    return cluster


@pytest.mark.parametrize("make", [running, changed_slo])
def test_checks_of_health_and_of_drift_are_routine(make):
    cluster = make()
    cluster.clock.advance_to(cluster.clock.monotonic() + 2 * PERIOD)
    assert cluster.operators[0].reconcilers[0].queue.stats().depth == {Priority.FRESH: 0, Priority.ROUTINE: 1}


def test_the_children_of_one_owner_do_not_hold_up_those_of_another():
    def child(owner, number):
        reference = {"apiVersion": "v1", "kind": "Pod", "name": owner, "uid": owner, "controller": True}
        manifest = widget(f"{owner}-{number}")
        manifest["metadata"]["ownerReferences"] = [reference]
        return manifest

    cluster = FakeCluster(
        widgets(lambda ctx: Continue()), [*(child("large", n) for n in range(9)), child("small", 0)]
    )
    cluster.step()
    assert [key for key, _ in cluster.outcomes[:2]] == ["default/large-0", "default/small-0"]


def test_a_resync_of_children_does_not_sync_their_owner_again():
    cluster = FakeCluster(widgets(), [widget(size=3)])
    cluster.settle()
    (operator,) = cluster.operators
    (reconciler,) = operator.reconcilers
    own, children = reconciler.caches.informers
    children.resync()
    assert (len(children.store), len(reconciler.queue)) == (3, 0)
    own.resync()
    assert len(reconciler.queue) == 1
