"""Stages, their results, and what the runtime does after them."""

import pytest
from loguru import logger

from controller.kube.events import EventRecorder
from controller.kube.resources import CONFIG_MAPS, PODS
from controller.runtime import Continue, Done, RequeueAfter, Retry, Stop, Terminal, independent, owns
from controller.runtime.manager.metrics import Metrics, Observed
from controller.runtime.manifests.crd import custom_resource_definition
from controller.runtime.stopped_stages import StoppedStage, stored_in
from controller.testing import FakeCluster, garbage_collector
from informers import Conflict, Forbidden, TooManyRequests, View
from tests.support.runtime.widgets import (
    WIDGETS,
    FakeRegistry,
    Registry,
    Spec,
    config_map,
    keep_parts,
    widget,
    widgets,
)


def answering(result, name="check"):
    def stage(ctx):
        return result

    stage.__name__ = name
    return stage


def synced(cluster, name="a"):
    return next(
        condition
        for condition in cluster.manifest(WIDGETS, name)["status"]["conditions"]
        if condition["type"] == "Synced"
    )


def test_one_stage_is_tested_in_a_few_lines():
    cluster = FakeCluster(widgets(), [widget(size=2)])
    assert cluster.run_stage(keep_parts, "a") == Continue()
    assert [repr(write) for write in cluster.writes] == [
        "create ConfigMap default/a-0",
        "create ConfigMap default/a-1",
    ]


@pytest.mark.parametrize(
    ("result", "status", "message", "syncs"),
    [
        (Done("Paused"), "True", "check finished (Paused)", 1),
        (Stop("Waiting", "for a pod"), "False", "check waits (Waiting): for a pod", 1),
        (RequeueAfter(25, "Polling"), "False", "check waits (Polling)", 3),
        (Retry("Down", "no answer", at_least=40), "False", "check failed (Down): no answer", 2),
        (Terminal("Invalid", "too big"), "False", "check refused (Invalid): too big", 1),
    ],
)
def test_a_result_ends_the_sync_reaches_the_status_and_sets_the_next_turn(result, status, message, syncs):
    cluster = FakeCluster(widgets(answering(result), keep_parts), [widget()])
    cluster.run_for(60)
    condition = synced(cluster)
    assert (condition["status"], condition["reason"], condition["message"]) == (
        status,
        result.reason,
        message,
    )
    assert len(cluster.outcomes) == syncs
    assert [repr(write) for write in cluster.writes] == ["patch Widget default/a/status"]


def test_an_independent_stage_holds_up_nothing_and_every_stop_is_told():
    stages = [
        independent(answering(Stop("A", "one\ntwo waits (B)"), "scale")),
        answering(Retry("C"), "update"),
    ]
    cluster = FakeCluster(widgets(*stages), [widget()])
    assert cluster.sync("a").stage == "update"
    assert stored_in(cluster.manifest(WIDGETS, "a")["status"]) == [
        StoppedStage("scale", "waits", "A", "one\ntwo waits (B)"),
        StoppedStage("update", "failed", "C", ""),
    ]


def test_the_stopped_stages_do_not_depend_on_how_the_condition_is_worded():
    cluster = FakeCluster(widgets(answering(Stop("A", "one"), "scale")), [widget()])
    cluster.sync("a")
    status = cluster.manifest(WIDGETS, "a")["status"]
    status["conditions"][0]["message"] = "update failed (B): reworded"
    assert stored_in(status) == [StoppedStage("scale", "waits", "A", "one")]


def test_since_when_moves_with_the_reason_and_not_with_the_message():
    answers = iter([Stop("A", "1 of 3"), Stop("A", "2 of 3"), Stop("B")])
    cluster, times = FakeCluster(widgets(lambda ctx: next(answers)), [widget()]), []
    for _ in range(3):
        cluster.sync("a")
        times.append(synced(cluster)["lastTransitionTime"])
        cluster.clock.advance(60)
    assert times == ["2030-01-01T00:00:00Z", "2030-01-01T00:00:00Z", "2030-01-01T00:02:00Z"]


def test_a_raising_stage_and_a_malformed_object_stop_no_other_key():
    def fragile(ctx):
        return {"forgetful": None}.get(ctx.name, Continue()) if ctx.name != "raising" else 1 / 0

    objects = [widget("raising"), widget("forgetful"), widget("malformed", size="big"), widget("good")]
    cluster = FakeCluster(widgets(fragile, keep_parts), objects)
    cluster.raise_bugs = False
    cluster.run_for(600)
    assert synced(cluster, "good")["status"] == "True"
    assert (
        synced(cluster, "raising")["message"]
        == "fragile failed (InternalError): ZeroDivisionError: division by zero"
    )
    assert "returned None, not a result" in synced(cluster, "forgetful")["message"]
    assert "at `$.spec.size`" in synced(cluster, "malformed")["message"]
    assert sum(key == "default/raising" for key, _ in cluster.outcomes) < 30


def test_a_failed_request_reaches_the_status_and_clears_on_recovery():
    cluster = FakeCluster(widgets(), [widget()])
    cluster.fail("create", CONFIG_MAPS, Forbidden("exceeded quota"), times=3)
    cluster.step()
    assert synced(cluster)["message"] == "keep parts failed (Forbidden): exceeded quota"
    cluster.settle()
    assert synced(cluster)["status"] == "True"


def test_a_retry_waits_as_long_as_the_server_asks():
    cluster = FakeCluster(widgets(), [widget()])
    cluster.fail("create", CONFIG_MAPS, TooManyRequests("slow down", retry_after=20))
    cluster.settle(until=lambda: cluster.list(CONFIG_MAPS))
    assert cluster.clock.monotonic() == 20


def test_a_lost_race_is_reported_only_when_it_keeps_happening():
    cluster = FakeCluster(widgets(), [widget()])
    cluster.fail("create", CONFIG_MAPS, Conflict("modified"), times=6)
    cluster.settle(until=lambda: "status" in cluster.manifest(WIDGETS, "a"))
    assert (len(cluster.outcomes), synced(cluster)["reason"]) == (6, "Conflict")


def test_only_a_change_beyond_the_status_starts_a_sync():
    cluster = FakeCluster(widgets(answering(Continue())), [widget()])
    cluster.settle()
    cluster.patch(WIDGETS, "a", {"status": {"note": "someone else's"}}, subresource="status")
    cluster.settle()
    assert len(cluster.outcomes) == 1
    for patch in (
        {"spec": {"size": 2}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"a": ""}}},
    ):
        cluster.patch(WIDGETS, "a", patch)
        cluster.settle()
    assert len(cluster.outcomes) == 4


def test_a_spec_that_changes_in_mid_sync_is_not_recorded_as_handled():
    def interrupted(ctx):
        if ctx.object.generation == 1:
            cluster.apply(widget(size=5))
        ctx.status["observedGeneration"] = ctx.object.generation
        return Continue()

    cluster = FakeCluster(widgets(interrupted), [widget()])
    cluster.sync("a")
    assert "status" not in cluster.manifest(WIDGETS, "a")
    cluster.settle()
    assert cluster.manifest(WIDGETS, "a")["status"]["observedGeneration"] == 2


def test_a_recreated_object_starts_with_no_memory_and_no_backoff():
    seen = []

    def count(ctx):
        seen.append(ctx.recall("syncs", int) or 0)
        ctx.remember("syncs", seen[-1] + 1)
        return Retry("Never")

    cluster = FakeCluster(widgets(count), [widget()])
    cluster.run_for(300)
    cluster.delete(WIDGETS, "a")
    cluster.apply(widget())
    seen.clear()
    cluster.run_for(0.04)
    assert seen == [0, 1, 2, 3]


def test_a_deleted_child_is_replaced_whatever_the_update_filter_says():
    cluster = FakeCluster(widgets(watches=[owns(CONFIG_MAPS, when=lambda old, new: False)]), [widget()])
    cluster.settle()
    cluster.delete(CONFIG_MAPS, "a-0")
    cluster.settle()
    assert cluster.get(CONFIG_MAPS, "a-0")


def test_a_foreground_deletion_finishes_because_nothing_is_made_again():
    cluster = FakeCluster(widgets(), [widget(size=2)], actors=[garbage_collector])
    cluster.settle()
    cluster.clear()
    cluster.delete(WIDGETS, "a", propagation="Foreground")
    cluster.settle()
    assert (cluster.api.objects(), cluster.writes) == ([], [])


def test_the_finalizer_stays_until_cleanup_converges_and_never_brings_back_anothers():
    def cleanup(ctx):
        if "example.com/other" in ctx.object.finalizers:
            cluster.patch(
                WIDGETS, "a", {"metadata": {"finalizers": ["example.com/ours", "example.com/last"]}}
            )
        return Stop("InUse") if ctx.get(CONFIG_MAPS, "a-0") else Continue()

    held = {**widget(), "metadata": {"name": "a", "finalizers": ["example.com/other", "example.com/last"]}}
    cluster = FakeCluster(widgets(finalizer="example.com/ours", cleanup=[cleanup]), [held])
    cluster.settle()
    assert cluster.get(WIDGETS, "a").finalizers == (
        "example.com/other",
        "example.com/last",
        "example.com/ours",
    )
    cluster.delete(WIDGETS, "a")
    cluster.settle()
    assert synced(cluster)["reason"] == "InUse"
    cluster.delete(CONFIG_MAPS, "a-0")
    cluster.settle()
    assert cluster.get(WIDGETS, "a").finalizers == ("example.com/last",)


def test_a_crd_that_prunes_our_status_causes_no_writes_at_rest():
    class Theirs(View, frozen=True):
        parts: int = 0

    def report(ctx, outcome):
        ctx.status.update(parts=len(ctx.owned(CONFIG_MAPS)), ours=True)

    crd = custom_resource_definition(WIDGETS, description="Another operator's.", spec=Spec, status=Theirs)
    cluster = FakeCluster(widgets(report=report), [widget()], crds=[crd])
    cluster.settle()
    assert cluster.manifest(WIDGETS, "a")["status"] == {"parts": 1}
    cluster.clear()
    cluster.clock.advance(100)
    assert cluster.sync("a").converged
    assert cluster.writes == []


def test_a_sync_past_its_deadline_writes_only_why():
    def slow(ctx):
        cluster.clock.advance(301)
        ctx.create(CONFIG_MAPS, config_map("late"))
        return Continue()

    cluster = FakeCluster(widgets(slow), [widget()])
    cluster.sync("a")
    assert (synced(cluster)["reason"], cluster.list(CONFIG_MAPS)) == ("DeadlineExceeded", [])


def test_reading_a_kind_that_is_not_watched_is_an_error_and_not_an_empty_answer():
    with pytest.raises(LookupError, match="does not watch pods"):
        FakeCluster(widgets(), [widget()]).context("a").list(PODS)


def test_a_refused_release_of_the_finalizer_reaches_the_status_once_and_clears():
    held = {**widget(), "metadata": {"name": "a", "finalizers": ["example.com/other"]}}
    cluster = FakeCluster(widgets(finalizer="example.com/ours"), [held])
    cluster.settle()

    def policy(request, manifest):
        if not request.subresource:
            raise Forbidden("denied by a policy")

    cluster.api.admission.append(policy)
    cluster.delete(WIDGETS, "a")
    cluster.run_for(5)
    assert synced(cluster)["message"] == "remove finalizer failed (Forbidden): denied by a policy"
    cluster.clear()
    cluster.run_for(120)
    assert {repr(write) for write in cluster.writes} == {"patch Widget default/a"}
    cluster.api.admission.clear()
    cluster.settle()
    assert cluster.get(WIDGETS, "a").finalizers == ("example.com/other",)
    assert synced(cluster)["status"] == "True"


@pytest.mark.parametrize(
    "first", [Stop("Long", "pod\n" * 5000), Stop("Two words", "why")], ids=["long", "spaced"]
)
def test_an_odd_stop_hides_no_other_and_causes_no_write_at_rest(first):
    stages = independent(answering(first, "first")), answering(Stop("Waiting"), "second")
    cluster = FakeCluster(widgets(*stages), [widget()])
    cluster.sync("a")
    cluster.clock.advance(10)
    cluster.sync("a")
    assert [entry.reason for entry in stored_in(cluster.manifest(WIDGETS, "a")["status"])] == [
        first.reason,
        "Waiting",
    ]
    assert len(cluster.writes) == 1


def test_a_sync_past_its_deadline_calls_no_port_but_its_job_may():
    def slow(ctx):
        cluster.clock.advance(301)
        ctx.job("copy", lambda: ctx.port(Registry).add("by the job"))
        ctx.port(Registry).add("by the stage")
        return Continue()

    cluster = FakeCluster(widgets(slow), [widget()], ports={Registry: FakeRegistry()})
    assert cluster.sync("a").reason == "DeadlineExceeded"
    assert cluster.ports[Registry].names == ["by the job"]


def test_a_conflict_that_never_passes_shows_in_the_log_and_the_metrics():
    cluster, metrics, warnings = FakeCluster(widgets(), [widget()]), Metrics("host", 300), []
    cluster.synced = metrics.synced

    def scrape():
        return metrics.page(Observed([], [], [], None, EventRecorder(cluster.api))).body.decode()

    gauge = 'kubestage_resource_in_sync{controller="widget",kind="Widget",name="a",namespace="default"}'
    cluster.settle()
    cluster.fail("create", CONFIG_MAPS, Conflict("taken"), times=float("inf"))
    cluster.apply(widget(size=2))
    sink = logger.add(lambda line: warnings.append(line.record["message"]), level="WARNING")
    try:
        cluster.run_for(2)
        assert (warnings, f"{gauge} 1.0" in scrape()) == ([], True)
        cluster.run_for(300)
    finally:
        logger.remove(sink)
    assert warnings == ["keep parts failed (Conflict): taken"]
    assert f"{gauge} 0.0" in scrape()
    assert 'controller_runtime_reconcile_errors_total{controller="widget"} ' in scrape()
