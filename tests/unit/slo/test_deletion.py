import math

import pytest

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import (
    ADOPT_ANNOTATION,
    DATADOG_SLOS,
    FINALIZER,
    FORCE_DELETE_ANNOTATION,
    POLICY_ANNOTATION,
)
from tests.support.slo.fake_cluster import NAME, WINDOW, SloCluster, manifest
from tests.support.slo.scenarios import CROWDED, FIRST_ID, foreign_slo
from tests.support.slo.wiring import MONITOR, TIME_SLICE


def test_the_slo_goes_without_force_before_the_resource_does():
    cluster = SloCluster.with_slo()
    cluster.delete_resource()
    cluster.settle()
    assert (cluster.resource, cluster.ids) == (None, [])
    assert [call.query for call in cluster.datadog.calls("DELETE")] == [{"force": "false"}]
    assert [(event.reason, event.message) for event in cluster.events] == [
        ("SLODeleted", f"Deleted SLO {FIRST_ID}: its resource default/checkout was deleted"),
        ("Delete DatadogSLO", "default/checkout"),
    ]


def test_a_deletion_whose_reply_is_lost_still_gets_its_event():
    cluster = SloCluster.with_slo()
    cluster.datadog.stage(Fault("DELETE", lose_reply=True))
    cluster.delete_resource()
    cluster.run_for(10)
    assert cluster.resource is None and FIRST_ID in cluster.told("SLODeleted")[0].message


def adopted():
    cluster = SloCluster()
    foreign_slo(cluster)
    cluster.apply(manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}))
    cluster.settle()
    cluster.annotate(ADOPT_ANNOTATION, None)
    return cluster


def taken_over():
    cluster = SloCluster()
    cluster.left_by_upstream()
    return cluster


def with_policy(policy, **changes):
    return lambda: SloCluster.with_slo(manifest(annotations={POLICY_ANNOTATION: policy}, **changes))


def with_misspelt_policy():
    cluster = SloCluster.with_slo()
    cluster.annotate(POLICY_ANNOTATION, "retain")
    cluster.run_for(1)
    assert "must be Retain or Delete" in cluster.condition("Error")["message"]
    return cluster


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (adopted, "it was adopted"),
        (taken_over, "nothing proves"),
        (with_policy("Retain"), "is Retain"),
        (with_policy("Retain", tags=CROWDED, description="Text."), "is Retain"),
        (with_policy("Retain", base=MONITOR, groups=["a"]), "is Retain"),
        (with_policy("Retain", base=TIME_SLICE), "is Retain"),
        (with_misspelt_policy, "is not Delete"),
    ],
)
def test_a_kept_slo_loses_our_markers_and_nothing_else(start, reason):
    cluster = start()
    cluster.run_for(1)
    cluster.datadog.edit(
        FIRST_ID, name="Edited", thresholds=[{"timeframe": t, "target": 9} for t in ("7d", "30d")]
    )
    expected = cluster.slo
    expected["tags"] = [tag for tag in expected["tags"] if not tag.startswith("kubestage")]
    expected["description"] = expected["description"].partition("\n")[0]
    cluster.delete_resource()
    cluster.run_for(0)
    assert (cluster.resource, cluster.datadog.slos()) == (None, [expected])
    (event,) = cluster.told("SLOKept")
    assert FIRST_ID in event.message and reason in event.message


@pytest.mark.parametrize("start", [adopted, taken_over])
def test_the_policy_delete_also_deletes_an_slo_that_we_did_not_make(start):
    cluster = start()
    cluster.run_for(1)
    cluster.annotate(POLICY_ANNOTATION, "Delete")
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [])


def test_an_slo_whose_owner_tag_somebody_removed_is_kept():
    cluster = SloCluster.with_slo()
    cluster.datadog.edit(FIRST_ID, tags=[])
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [FIRST_ID])


def test_a_tag_that_datadog_refuses_to_remove_does_not_hold_up_the_deletion():
    cluster = with_policy("Retain")()
    cluster.datadog.stage(Fault("PUT", status=400, times=math.inf))
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids, len(cluster.told("TagNotRemoved"))) == (None, [FIRST_ID], 1)


def test_an_slo_that_is_gone_already_releases_the_finalizer():
    cluster = SloCluster.with_slo()
    cluster.datadog.remove(FIRST_ID)
    cluster.delete_resource()
    cluster.run_for(1)
    assert cluster.resource is None


def test_an_slo_whose_id_is_not_in_the_status_is_found_by_the_record():
    cluster = SloCluster.with_slo()
    cluster.patch(DATADOG_SLOS, NAME, [{"op": "remove", "path": "/status"}], subresource="status")
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [])


@pytest.mark.parametrize(
    "fault", [Fault("POST", delay=WINDOW - 5), Fault("POST", status=500)], ids=["late", "never"]
)
def test_an_open_intent_is_waited_out(fault):
    cluster = SloCluster()
    cluster.datadog.stage(fault)
    cluster.apply(manifest())
    cluster.step()
    cluster.delete_resource()
    cluster.run_for(WINDOW - 10)
    assert cluster.condition("Synced")["reason"] == "AwaitingCreate"
    cluster.run_for(20)
    assert (cluster.resource, cluster.ids, cluster.count("POST")) == (None, [], 1)


def test_a_refused_delete_keeps_the_finalizer_shows_the_reason_and_is_forced_only_on_request():
    cluster = SloCluster.with_slo()
    cluster.datadog.dashboards[FIRST_ID] = "Overview"
    cluster.delete_resource()
    cluster.run_for(600)
    assert (cluster.resource.finalizers, cluster.ids) == ((FINALIZER,), [FIRST_ID])
    assert cluster.condition("Error")["reason"] == "DeletingSLO"
    assert "used in dashboard Overview" in cluster.condition("Error")["message"]
    assert cluster.told("DeleteRefused")[0].warning and cluster.count("DELETE") <= 21
    cluster.annotate(FORCE_DELETE_ANNOTATION, "true")
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [])


@pytest.mark.parametrize(
    "fault",
    [
        Fault("DELETE", lose_reply=True, commit=False, times=math.inf),
        *[Fault("DELETE", status=status, times=math.inf) for status in (403, 429, 500)],
        Fault("GET", status=500, times=math.inf),
    ],
    ids=["no reply", "403", "429", "500", "failed get"],
)
def test_a_failed_delete_is_retried_and_keeps_the_finalizer(fault):
    cluster = SloCluster.with_slo()
    cluster.datadog.stage(fault)
    cluster.delete_resource()
    cluster.run_for(300)
    assert (cluster.status["syncStatus"], cluster.ids) == ("error deleting SLO", [FIRST_ID])
    cluster.datadog.recover()
    cluster.run_for(120)
    assert (cluster.resource, cluster.ids) == (None, [])


@pytest.mark.parametrize(
    "keys", [{}, {"DD_API_KEY": "wrong", "DD_APP_KEY": "wrong"}], ids=["missing", "wrong"]
)
def test_bad_keys_hold_up_only_a_resource_that_may_have_an_slo(keys):
    cluster = SloCluster(keys=keys)
    cluster.left_by_upstream()
    cluster.apply(manifest(name="never-created"))
    cluster.run_for(1)
    for resource in cluster.list(DATADOG_SLOS):
        cluster.delete(DATADOG_SLOS, resource.name)
    cluster.run_for(1)
    assert [resource.name for resource in cluster.list(DATADOG_SLOS)] == [NAME]


def test_a_resource_whose_spec_does_not_decode_can_be_deleted():
    cluster = SloCluster.with_slo(crds=())
    cluster.apply(manifest(tags="not a list"))
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [])


@pytest.mark.parametrize(("annotations", "left"), [(None, []), ({POLICY_ANNOTATION: "Retain"}, [FIRST_ID])])
def test_an_slo_made_for_a_resource_that_vanished_meanwhile_follows_the_policy(annotations, left):
    cluster = SloCluster()

    def vanish():
        cluster.patch(DATADOG_SLOS, NAME, {"metadata": {"finalizers": None}})
        cluster.delete_resource()

    cluster.during_next("create", vanish)
    cluster.apply(manifest(annotations=annotations))
    cluster.settle()
    assert (cluster.count("POST"), cluster.ids) == (1, left)
