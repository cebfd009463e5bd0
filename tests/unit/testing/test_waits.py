"""`enforce_waits` fails a wait that has no message, or that rests on an answer which no watch reports."""

from contextlib import suppress

import pytest

from controller.kube.resources import CONFIG_MAPS, SERVICES
from controller.runtime import Continue, Done, RequeueAfter, Retry, Stop, Terminal
from controller.testing import FakeCluster, enforce_waits
from informers import Forbidden
from tests.support.runtime.widgets import FakeRegistry, Registry, config_map, widget, widgets


def refused_dry_run(ctx):
    with suppress(Forbidden):
        ctx.check(CONFIG_MAPS, config_map("part"), strict=False)


UNWATCHED = {
    "the refusal of create ConfigMap": refused_dry_run,
    "the reply to get Service": lambda ctx: ctx.read(SERVICES, "web"),
    "the reply to list Service": lambda ctx: ctx.read_all(SERVICES),
    "the reply to Registry.entries": lambda ctx: ctx.port(Registry).entries(),
}


def settle(ask, result):
    def stage(ctx):
        ask(ctx)
        return result

    cluster = FakeCluster(widgets(stage), [widget()], ports={Registry: FakeRegistry()})
    cluster.fail("create", CONFIG_MAPS, Forbidden("exceeded quota", code=403), times=float("inf"))
    enforce_waits(cluster)
    cluster.run_for(1)
    return cluster.outcomes[-1][1].result


@pytest.mark.parametrize("result", [Stop("Waiting", "for room"), Terminal("Refused", "no room")])
@pytest.mark.parametrize("answer", UNWATCHED)
def test_a_wait_with_no_timer_after_an_unwatched_answer_fails(answer, result):
    with pytest.raises(AssertionError, match=f"Widget default/a: .* with no timer, after {answer}"):
        settle(UNWATCHED[answer], result)


@pytest.mark.parametrize("result", [Done(), RequeueAfter(9, "Waiting", "for room"), Retry("Full", "no room")])
def test_an_unwatched_answer_is_fine_with_a_timer_or_with_no_wait(result):
    assert settle(refused_dry_run, result) == result


@pytest.mark.parametrize(
    "ask",
    [
        lambda ctx: ctx.owned(CONFIG_MAPS),
        lambda ctx: ctx.read(CONFIG_MAPS, "part"),
        lambda ctx: ctx.still_exists(),
        lambda ctx: (refused_dry_run(ctx), ctx.wake_after(30)),
        lambda ctx: (
            ctx.status.get("done") or ctx.status.update(done=ctx.job("look", ctx.port(Registry).entries).done)
        ),
    ],
    ids=["cache", "watched kind", "own object", "wake_after", "job"],
)
def test_a_wait_that_a_watch_a_job_or_a_timer_ends_passes(ask):
    assert settle(ask, Stop("Waiting", "for a part")) == Stop("Waiting", "for a part")


@pytest.mark.parametrize("result", [Stop("Waiting"), RequeueAfter(9, "Waiting"), Retry("", "no room")])
def test_a_wait_that_does_not_say_why_fails(result):
    with pytest.raises(AssertionError, match="the stage 'stage' does not say why"):
        settle(lambda ctx: Continue(), result)
