"""A wait that rests on a server's answer gets a timer from the runtime, if no stage set one."""

from contextlib import suppress

import pytest

from controller.kube.resources import CONFIG_MAPS, SERVICES
from controller.runtime import Continue, Stop, Terminal
from controller.testing import FakeCluster
from informers import Forbidden
from tests.support.runtime.widgets import FakeRegistry, Registry, config_map, widget, widgets


def refused_write(ctx):
    with suppress(Forbidden):
        ctx.create(CONFIG_MAPS, config_map("part"))


def syncs_in_an_hour(ask, result):
    def stage(ctx):
        ask(ctx)
        return result

    cluster = FakeCluster(widgets(stage), [widget()], ports={Registry: FakeRegistry()})
    cluster.fail("create", CONFIG_MAPS, Forbidden("exceeded quota", code=403), times=float("inf"))
    cluster.settle()
    assert len(cluster.outcomes) == 1
    cluster.run_for(3600)
    return len(cluster.outcomes) - 1


@pytest.mark.parametrize("result", [Stop("Waiting"), Terminal("Refused")])
@pytest.mark.parametrize(
    "ask",
    [refused_write, lambda ctx: ctx.read(SERVICES, "web"), lambda ctx: ctx.port(Registry).entries()],
    ids=["refused write", "live read", "port"],
)
def test_a_wait_that_rests_on_a_servers_answer_is_checked_every_five_minutes(ask, result):
    assert syncs_in_an_hour(ask, result) == 12


def test_a_wait_on_the_caches_and_a_sync_that_converges_set_no_timer():
    assert syncs_in_an_hour(lambda ctx: ctx.owned(CONFIG_MAPS), Stop("Waiting")) == 0
    assert syncs_in_an_hour(refused_write, Continue()) == 0
