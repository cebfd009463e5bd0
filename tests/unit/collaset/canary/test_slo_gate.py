"""A canary that a DatadogSLO judges, with both controllers and the simulated Datadog."""

import contextlib

import pytest

from controller.collaset.api import names
from controller.runtime.journal.writer import Journal
from controller.sandbox.datadog.api import Fault
from controller.testing import Incident, Scenario, crash_sweep
from informers import Forbidden
from tests.support.collaset import manifests as m
from tests.support.collaset.canary import GatedCluster, gated, gated_cluster
from tests.support.collaset.fake_cluster import running
from tests.support.slo import fake_cluster as slos

STEPS = gated((1, "90s"), ("50%", None))


def assert_held(cluster, cause):
    assert sorted(cluster.tags()) == ["buggy", "v1"]
    assert cluster.verdict("Reconciling") == ("True", "AwaitingSLO")
    assert cause in cluster.condition("Synced")["message"]


def test_a_good_release_passes_and_the_sli_is_read_only_meanwhile():
    cluster = gated_cluster(4, STEPS)
    assert cluster.reads() == []
    cluster.change(m.image("v2"))
    cluster.run_for(7200)
    assert (cluster.tags(), cluster.verdict("Ready")[0]) == (["v2"] * 4, "True")
    windows = [int(call.query["to_ts"]) - int(call.query["from_ts"]) for call in cluster.reads()]
    assert windows == [60, 90, 60]
    assert not any(key.startswith("sli.") for key in cluster.slo()["metadata"]["annotations"])


def test_a_release_that_burns_the_slo_is_taken_back_at_the_first_step():
    cluster = gated_cluster(4, STEPS)
    cluster.change(m.image("buggy"))
    assert cluster.tags() == ["v1"] * 4
    assert sum(pod.restarts > 0 for pod in cluster.pods()) == 1
    assert cluster.verdict("Stalled") == ("True", "SLOBurning")
    assert "at step 1 of 2: DatadogSLO checkout had an SLI of 97.5%" in cluster.status()["rollout"]["message"]
    (reading,) = cluster.slo()["status"]["readings"]
    assert (reading["reader"], reading["sli"], reading["burnRate"]) == ("web", 97.5, 25)
    assert len(cluster.reads()) == 1
    cluster.assert_at_rest()


def test_a_manual_pause_is_judged_too():
    cluster = gated_cluster(2, gated((1, "manual")))
    cluster.change(m.image("buggy"))
    assert cluster.verdict("Stalled") == ("True", "SLOBurning")


def test_no_data_holds_the_step_past_the_deadline_until_data_comes():
    cluster = gated_cluster(2, STEPS, m.deadline(60))
    cluster.has_traffic = False
    cluster.edit(m.image("buggy"))
    cluster.run_for(300)
    assert_held(cluster, "Datadog has no data")
    cluster.has_traffic = True
    cluster.run_for(120)
    assert cluster.tags() == ["v1"] * 2


@pytest.mark.parametrize("pause", ["3m", "7m"])
def test_data_that_has_stopped_coming_does_not_pass_the_step(pause):
    cluster = gated_cluster(2, gated((1, pause)))
    cluster.edit(m.image("v2"))
    cluster.run_for(40)
    cluster.has_traffic = False
    cluster.run_for(450)
    assert sorted(cluster.tags()) == ["v1", "v2"]
    assert "Datadog has no data after" in cluster.condition("Synced")["message"]
    cluster.has_traffic = True
    cluster.run_for(120)
    assert cluster.tags() == ["v2"] * 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 500}, "answered 500"),
        ({"status": 403}, "answered 403"),
        ({"body": b'{"data": {"overall": {"sli_value": "high"}}}'}, "unreadable"),
        ({"body": b'{"data": {"overall": {"sli_value": 100, "errors": [{}]}}}'}, "errors beside"),
        ({"status": 429, "headers": {"X-RateLimit-Reset": "900"}}, "rate limit"),
    ],
)
def test_an_error_holds_the_step_and_is_no_fault_of_the_slo(fault, cause):
    cluster = gated_cluster(2, STEPS)
    path = f"/api/v1/slo/{cluster.slo()['status']['id']}/history"
    cluster.datadog.stage(Fault(path=path, times=float("inf"), **fault))
    cluster.edit(m.image("buggy"))
    cluster.run_for(180)
    assert_held(cluster, cause)
    assert len(cluster.reads()) == (1 if fault.get("status") == 429 else 3)
    cluster.apply(slos.manifest(description="edited"))
    cluster.run_for(1)
    assert (cluster.slo()["status"]["syncStatus"], cluster.datadog.slos()[0]["description"]) == (
        "OK",
        "edited",
    )


def test_a_spent_rate_limit_is_not_exceeded():
    cluster = gated_cluster(2, gated((1, "manual")))
    cluster.datadog.stage(Fault(headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "600"}))
    cluster.edit(m.image("v2"))
    cluster.run_for(200)
    assert len(cluster.reads()) == 1


def test_without_the_slo_or_its_controller_the_step_holds_until_it_is_promoted():
    cluster = running(m.colla_set(2, gated((1, "30s"))))
    cluster.edit(m.image("buggy"))
    cluster.run_for(100)
    assert_held(cluster, "it does not exist in namespace default, or its CRD is not installed")
    cluster.client.create(
        names.DATADOG_SLOS, slos.manifest() | {"metadata": {"namespace": "default", "name": slos.NAME}}
    )
    cluster.run_for(100)
    assert_held(cluster, "slo controller must run")
    cluster.fail("get", names.DATADOG_SLOS, Forbidden("not allowed", code=403), times=float("inf"))
    cluster.run_for(100)
    assert_held(cluster, "not allowed")
    cluster.request(names.PROMOTE, 1)
    cluster.settle()
    assert cluster.tags() == ["buggy"] * 2


def test_two_sets_share_one_slo():
    cluster = gated_cluster(2, STEPS)
    cluster.apply(m.colla_set(2, STEPS, name="api"))
    cluster.settle()
    cluster.edit(m.image("v2"), name="api")
    cluster.change(m.image("v2"))
    assert cluster.tags() == cluster.tags(name="api") == ["v2"] * 2
    assert {reading["reader"] for reading in cluster.slo()["status"]["readings"]} == {"web", "api"}


@pytest.mark.parametrize(
    "window", ["", "soon", "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z/2026-01-01T00:00:00Z"]
)
def test_a_request_that_is_no_window_is_ignored(window):
    cluster = gated_cluster(0)
    cluster.apply(slos.manifest(annotations={"sli.kubestage.io/web": window}))
    cluster.settle()
    assert (cluster.reads(), cluster.slo()["status"]["syncStatus"]) == ([], "OK")


@pytest.mark.sweep("moments", [None], sample=[3])
@pytest.mark.parametrize("tag", ["v2", "buggy"])
def test_a_crash_at_any_write_changes_no_verdict(tag, moments):
    def start():
        return gated_cluster(2, gated((1, "10s")))

    assert crash_sweep(
        Scenario(start=start, change=lambda cluster: cluster.edit(m.image(tag))), moments=moments
    )


def test_a_journal_replays_to_the_same_verdict(tmp_path):
    path, controllers = tmp_path / "journal", GatedCluster().controllers
    with contextlib.closing(Journal(path, controllers)) as journal:
        gated_cluster(2, STEPS, recorder=journal).change(m.image("buggy"))
    assert Incident(path, controllers).differences() == {}
