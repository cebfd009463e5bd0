from datetime import timedelta

import click
import pytest

from controller.runtime import Continue, Done, Retry, Stop, Terminal, independent
from controller.testing import FakeCluster
from informers import Forbidden
from kubestage.cli import terminal
from kubestage.cli.registry import Registry
from kubestage.cli.status.render import details, summary_row
from kubestage.cli.status.summary import summarize
from kubestage.cli.targets import parse_target
from tests.support.runtime.widgets import WIDGETS, widget, widgets


def stage(name, result=None):
    def run(ctx):
        return result or Continue()

    run.__name__ = name
    return run


def after_a_sync(*stages, prepare=lambda cluster: None, **options):
    cluster = FakeCluster(widgets(*stages, **options), [widget()])
    prepare(cluster)
    cluster.sync("a")
    return cluster


def summary(cluster):
    return summarize(cluster.controllers[0], cluster.get(WIDGETS, "a"))


def marks(cluster):
    return [(item.stage, item.mark) for item in summary(cluster).stages]


def test_the_checklist_shows_what_passed_what_stopped_and_what_was_not_reached():
    stages = [
        stage("a"),
        independent(stage("b", Stop("Slow"))),
        stage("c"),
        stage("d", Retry("Down", "why")),
        stage("e"),
    ]
    cluster = after_a_sync(*stages)
    assert marks(cluster) == [
        ("a", "passed"),
        ("b", "waits"),
        ("c", "passed"),
        ("d", "failed"),
        ("e", "not reached"),
    ]
    found = summary(cluster)
    assert (found.state, found.stage, found.message, found.since) == (
        "failed",
        "d",
        "why",
        cluster.clock.now(),
    )


def test_an_early_success_is_in_sync_and_says_why():
    found = summary(after_a_sync(stage("a", Done("Paused")), stage("b")))
    assert (found.state, found.reason, found.stages[1].mark) == ("in sync", "Paused", "not reached")


def test_no_stage_passed_if_the_runtime_failed_before_them():
    def refuse(cluster):
        cluster.fail("patch", WIDGETS, Forbidden("no"))

    cluster = after_a_sync(stage("a"), finalizer="example.com/a", prepare=refuse)
    assert marks(cluster) == [("add finalizer", "failed"), ("a", "not reached")]


def test_a_spec_that_no_sync_has_seen_is_never_shown_as_in_sync():
    assert summary(FakeCluster(widgets(), [widget()])).state == "unseen"
    cluster = after_a_sync(stage("a"))
    cluster.apply(widget(size=2))
    assert (summary(cluster).state, summary(cluster).message[:28]) == (
        "unseen",
        "generation 2 has had no sync",
    )


def test_a_bad_condition_is_trouble_although_every_stage_passed():
    def report(ctx, outcome):
        ctx.set_condition("Healthy", False, "NodeDown", "node 3")

    found = summary(after_a_sync(stage("a"), report=report, trouble={"Healthy": False}))
    assert (found.state, found.reason) == ("unhealthy", "NodeDown")


@pytest.mark.parametrize("result", [Continue(), Stop("AwaitingNodes"), Retry("Failing", "again")])
def test_trouble_is_shown_once_whatever_the_stages_do(result):
    def report(ctx, outcome):
        ctx.set_condition("Healthy", False, "ClusterDown", "the others wait for node 3")

    found = summary(after_a_sync(stage("a", result), report=report, trouble={"Healthy": False}))
    lines = [str(part) for part in details(found, found.since)]
    assert lines.count("ClusterDown: the others wait for node 3") == 1
    assert (found.state, found.is_troubled) == ("unhealthy", True)


def test_trouble_outranks_an_unseen_spec_and_does_not_hide_a_refusal():
    def report(ctx, outcome):
        ctx.set_condition("Healthy", False, "ClusterDown", "no node\nis started")

    cluster = after_a_sync(stage("a", Terminal("Bad", "too big")), report=report, trouble={"Healthy": False})
    row = summary_row(summary(cluster), cluster.clock.now())
    assert row[-1] == "ClusterDown: no node; a refused: too big"
    cluster.apply(widget(size=2))
    assert summary(cluster).state == "unhealthy"


def test_a_wait_is_trouble_only_if_it_has_stalled():
    cluster = after_a_sync(stage("a", Stop("Slow")))
    assert (summary(cluster).state, summary(cluster).is_troubled) == ("waiting", False)
    conditions = cluster.manifest(WIDGETS, "a")["status"]["conditions"]
    others = [condition for condition in conditions if condition["type"] != "Stalled"]
    stalled = {"type": "Stalled", "status": "True", "reason": "Overdue"}
    cluster.patch(WIDGETS, "a", {"status": {"conditions": [*others, stalled]}}, subresource="status")
    found = summary(cluster)
    assert (found.state, found.reason, found.is_troubled) == ("stalled", "Overdue", True)


@pytest.mark.parametrize("colour", [True, False])
def test_a_message_cannot_steer_the_terminal_and_no_color_is_honoured(capsys, monkeypatch, colour):
    for name, value in {
        "FORCE_COLOR": "1",
        "TERM": "xterm",
        "COLUMNS": "60",
        "NO_COLOR": "" if colour else "1",
    }.items():
        monkeypatch.setenv(name, value)
    cluster = after_a_sync(stage("a", Stop("Odd", "[red]x[/red] \x1b[2J " + "long " * 30)))
    terminal.show(*details(summary(cluster), cluster.clock.now() + timedelta(minutes=5)))
    shown = capsys.readouterr().out
    assert r"[red]x[/red] \x1b[2J" in shown and "for 5m" in shown
    assert ("33m" in shown) == colour
    assert max(len(click.unstyle(line)) for line in shown.splitlines()) <= 60


@pytest.mark.parametrize("words", ["ndb/a", "NdbCluster a", "ndbclusters.mysql.oracle.com/a", "ndbc/a"])
def test_a_kind_is_taken_in_any_spelling(words):
    target = parse_target(tuple(words.split()), Registry().controllers(), Registry())
    assert (target.resource.kind, target.name) == ("NdbCluster", "a")


def test_a_bare_name_gets_a_hint():
    with pytest.raises(click.UsageError, match="such as ndb/shop"):
        parse_target(("shop",), Registry().controllers(), Registry())
