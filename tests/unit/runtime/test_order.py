"""The order of syncs when a timer and a change come together."""

import pytest

from controller.runtime import Continue, Stop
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


def changed_slo():
    world = SloCluster.with_slo()
    world.apply(manifest(targetThreshold=99))
    world.settle()
    return world


@pytest.mark.parametrize("make", [running, changed_slo])
def test_checks_of_health_and_of_drift_are_routine(make):
    world = make()
    world.clock.advance_to(world.clock.monotonic() + 2 * PERIOD)
    assert world.operators[0].reconcilers[0].queue.stats().depth == {Priority.FRESH: 0, Priority.ROUTINE: 1}
