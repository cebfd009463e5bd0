"""The conditions that deploy tools read, for a controller that does nothing to get them."""

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS
from controller.runtime import (
    Conditions,
    Continue,
    Controller,
    Done,
    PortError,
    Readiness,
    RequeueAfter,
    Retry,
    Stop,
    Terminal,
    custom_resource_definition,
    independent,
    result_of,
)
from controller.testing import FakeCluster
from informers import Forbidden, Invalid, ServerError, View
from tests.support.readiness import kstatus, verdicts
from tests.support.runtime.widgets import WIDGETS, Spec, widget, widgets


class Status(View, frozen=True):
    conditions: Conditions = ()


class Refused(PortError):
    stalled = True


def start(*stages, status=Status, **options):
    crd = custom_resource_definition(WIDGETS, description="A widget.", spec=Spec, status=status)
    return FakeCluster(widgets(*stages, **options), [widget()], crds=[crd])


def verdict(cluster):
    return kstatus(cluster.manifest(WIDGETS, "a"))


def conditions(cluster):
    return {each["type"]: each for each in cluster.manifest(WIDGETS, "a")["status"]["conditions"]}


def test_a_resource_is_in_progress_from_its_creation_and_from_each_edit_until_a_sync():
    cluster = start()
    cluster.settle()
    assert verdicts(cluster, WIDGETS) == ["InProgress", "Current"]
    cluster.apply(widget(size=2))
    cluster.settle()
    assert verdicts(cluster, WIDGETS) == ["InProgress", "Current"]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (Continue(), ("Current", "Synced")),
        (Done("Skipped"), ("Current", "Skipped")),
        (Stop("Waiting"), ("InProgress", "Waiting")),
        (RequeueAfter(30, "Polling"), ("InProgress", "Polling")),
        (result_of(ServerError("down")), ("InProgress", "ServerError")),
        (result_of(Forbidden("exceeded quota")), ("InProgress", "Forbidden")),
        (result_of(PortError("no answer")), ("InProgress", "PortError")),
        (result_of(Invalid("spec.ports: Required value")), ("Failed", "Invalid")),
        (result_of(Refused("no such account")), ("Failed", "Refused")),
        (Terminal("TooBig"), ("Failed", "TooBig")),
    ],
)
def test_a_result_gives_its_verdict_in_one_write(result, expected):
    cluster = start(lambda ctx: result)
    cluster.run_for(300)
    cluster.restart()
    cluster.run_for(60)
    assert (verdict(cluster), len(cluster.writes)) == (expected, 1)
    assert conditions(cluster)["Ready"]["status"] == str(expected[0] == "Current")


def test_a_refusal_is_not_hidden_by_another_stages_passing_error():
    def check(ctx):
        return Terminal("TooBig", "at most 3")

    cluster = start(independent(check), lambda ctx: Retry("Down"))
    cluster.sync("a")
    assert verdict(cluster) == ("Failed", "TooBig")
    assert conditions(cluster)["Stalled"]["message"] == "check refused (TooBig): at most 3"


def test_an_error_stalls_once_it_has_lasted_and_a_new_spec_gets_its_own_time():
    cluster = start()
    cluster.fail("create", CONFIG_MAPS, Forbidden("exceeded quota"), times=float("inf"))
    for size in (1, 2):
        cluster.apply(widget(size=size))
        cluster.run_for(590)
        assert verdicts(cluster, WIDGETS) == ["InProgress"]
        cluster.run_for(120)
        assert verdict(cluster) == ("Failed", "Forbidden")


def test_trouble_is_never_ready_whatever_the_hook_says():
    def report(ctx, outcome):
        ctx.set_condition("Healthy", False, "DiskFull", "no room")

    for hook in (None, lambda ctx, outcome: Readiness("ready", "Fine", "")):
        cluster = start(report=report, trouble={"Healthy": False}, readiness=hook)
        cluster.settle()
        assert verdict(cluster) == ("InProgress", "DiskFull")


def test_a_hook_overrules_a_wait_and_its_bug_still_reaches_the_status():
    def hook(ctx, outcome):
        return Readiness("stalled", "Crashing", str(1 / (2 - ctx.object.generation)))

    cluster = start(lambda ctx: Stop("Waiting"), readiness=hook)
    cluster.raise_bugs = False
    cluster.sync("a")
    assert verdict(cluster) == ("Failed", "Crashing")
    cluster.apply(widget(size=2))
    cluster.sync("a")
    assert verdict(cluster) == ("InProgress", "InternalError")


def test_an_authors_ready_stays_in_syncs_that_do_not_set_it_and_after_a_restart():
    def serve(ctx):
        if ctx.object.generation != 2:
            return Stop("Waiting")
        ctx.set_condition("Ready", True, "Synced")
        return Continue()

    cluster = start(serve)
    cluster.settle()
    cluster.apply(widget(size=2))
    cluster.settle()
    own = conditions(cluster)["Ready"]
    assert (own["message"], verdict(cluster)[0]) == ("", "Current")
    cluster.restart()
    cluster.apply(widget(size=3))
    cluster.settle()
    assert (conditions(cluster)["Ready"], verdict(cluster)) == (own, ("InProgress", "Waiting"))


@pytest.mark.parametrize("types", [["Stalled"], ["Ready", "Reconciling", "Stalled"]])
def test_an_author_who_reports_progress_is_not_contradicted(types):
    def report(ctx, outcome):
        for type in types if ctx.object.generation == 2 else ():
            ctx.set_condition(type, type == "Stalled", "Mine", "my words")

    cluster = start(lambda ctx: Stop("Waiting"), report=report)
    for size in (1, 2, 3):
        cluster.apply(widget(size=size))
        cluster.settle()
    reasons = {type: condition["reason"] for type, condition in conditions(cluster).items()}
    assert reasons == {"Synced": "Waiting", **dict.fromkeys(types, "Mine")}


def test_an_observed_generation_that_the_author_declares_is_the_authors():
    class Own(Status, frozen=True):
        observed_generation: int = 0

    cluster = start(lambda ctx: Retry("Down"), status=Own)
    cluster.sync("a")
    assert cluster.manifest(WIDGETS, "a")["status"]["observedGeneration"] == 0


def test_a_status_with_a_required_field_gets_no_default_which_the_server_would_refuse():
    class Strict(View, frozen=True):
        phase: str
        conditions: Conditions = ()

    assert "status" not in start(status=Strict).manifest(WIDGETS, "a")


def test_a_kind_that_is_not_the_authors_gets_none_of_them():
    pod = {"kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": []}}
    cluster = FakeCluster(Controller(name="pods", resource=PODS, stages=[lambda ctx: Continue()]), [pod])
    cluster.settle()
    assert cluster.writes == []
    cluster = start(lambda ctx: Continue(), synced_condition=False)
    cluster.settle()
    assert cluster.writes == []
