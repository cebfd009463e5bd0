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
from tests.support.slo.fake_cluster import NAME, WINDOW, World, manifest
from tests.support.slo.scenarios import CROWDED, FIRST_ID, foreign_slo
from tests.support.slo.wiring import MONITOR, TIME_SLICE


def test_the_slo_goes_without_force_before_the_resource_does():
    world = World.with_slo()
    world.delete_resource()
    world.settle()
    assert (world.resource, world.ids) == (None, [])
    assert [call.query for call in world.datadog.calls("DELETE")] == [{"force": "false"}]
    assert [(event.reason, event.message) for event in world.events] == [
        ("SLODeleted", f"Deleted SLO {FIRST_ID}: its resource default/checkout was deleted"),
        ("Delete DatadogSLO", "default/checkout"),
    ]


def test_a_deletion_whose_reply_is_lost_still_gets_its_event():
    world = World.with_slo()
    world.datadog.stage(Fault("DELETE", lose_reply=True))
    world.delete_resource()
    world.run_for(10)
    assert world.resource is None and FIRST_ID in world.told("SLODeleted")[0].message


def adopted():
    world = World()
    foreign_slo(world)
    world.apply(manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}))
    world.settle()
    world.annotate(ADOPT_ANNOTATION, None)
    return world


def taken_over():
    world = World()
    world.left_by_upstream()
    return world


def with_policy(policy, **changes):
    return lambda: World.with_slo(manifest(annotations={POLICY_ANNOTATION: policy}, **changes))


def with_misspelt_policy():
    world = World.with_slo()
    world.annotate(POLICY_ANNOTATION, "retain")
    world.run_for(1)
    assert "must be Retain or Delete" in world.condition("Error")["message"]
    return world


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
    world = start()
    world.run_for(1)
    world.datadog.edit(
        FIRST_ID, name="Edited", thresholds=[{"timeframe": t, "target": 9} for t in ("7d", "30d")]
    )
    expected = world.slo
    expected["tags"] = [tag for tag in expected["tags"] if not tag.startswith("kubestage")]
    expected["description"] = expected["description"].partition("\n")[0]
    world.delete_resource()
    world.run_for(0)
    assert (world.resource, world.datadog.slos()) == (None, [expected])
    (event,) = world.told("SLOKept")
    assert FIRST_ID in event.message and reason in event.message


@pytest.mark.parametrize("start", [adopted, taken_over])
def test_the_policy_delete_also_deletes_an_slo_that_we_did_not_make(start):
    world = start()
    world.run_for(1)
    world.annotate(POLICY_ANNOTATION, "Delete")
    world.delete_resource()
    world.run_for(1)
    assert (world.resource, world.ids) == (None, [])


def test_an_slo_whose_owner_tag_somebody_removed_is_kept():
    world = World.with_slo()
    world.datadog.edit(FIRST_ID, tags=[])
    world.delete_resource()
    world.run_for(1)
    assert (world.resource, world.ids) == (None, [FIRST_ID])


def test_a_tag_that_datadog_refuses_to_remove_does_not_hold_up_the_deletion():
    world = with_policy("Retain")()
    world.datadog.stage(Fault("PUT", status=400, times=math.inf))
    world.delete_resource()
    world.run_for(1)
    assert (world.resource, world.ids, len(world.told("TagNotRemoved"))) == (None, [FIRST_ID], 1)


def test_an_slo_that_is_gone_already_releases_the_finalizer():
    world = World.with_slo()
    world.datadog.remove(FIRST_ID)
    world.delete_resource()
    world.run_for(1)
    assert world.resource is None


def test_an_slo_whose_id_is_not_in_the_status_is_found_by_the_record():
    world = World.with_slo()
    world.patch(DATADOG_SLOS, NAME, [{"op": "remove", "path": "/status"}], subresource="status")
    world.delete_resource()
    world.run_for(1)
    assert (world.resource, world.ids) == (None, [])


@pytest.mark.parametrize(
    "fault", [Fault("POST", delay=WINDOW - 5), Fault("POST", status=500)], ids=["late", "never"]
)
def test_an_open_claim_is_waited_out(fault):
    world = World()
    world.datadog.stage(fault)
    world.apply(manifest())
    world.step()
    world.delete_resource()
    world.run_for(WINDOW - 10)
    assert world.condition("Synced")["reason"] == "AwaitingCreate"
    world.run_for(20)
    assert (world.resource, world.ids, world.count("POST")) == (None, [], 1)


def test_a_refused_delete_keeps_the_finalizer_shows_the_reason_and_is_forced_only_on_request():
    world = World.with_slo()
    world.datadog.dashboards[FIRST_ID] = "Overview"
    world.delete_resource()
    world.run_for(600)
    assert (world.resource.finalizers, world.ids) == ((FINALIZER,), [FIRST_ID])
    assert world.condition("Error")["reason"] == "DeletingSLO"
    assert "used in dashboard Overview" in world.condition("Error")["message"]
    assert world.told("DeleteRefused")[0].warning and world.count("DELETE") <= 21
    world.annotate(FORCE_DELETE_ANNOTATION, "true")
    world.run_for(1)
    assert (world.resource, world.ids) == (None, [])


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
    world = World.with_slo()
    world.datadog.stage(fault)
    world.delete_resource()
    world.run_for(300)
    assert (world.status["syncStatus"], world.ids) == ("error deleting SLO", [FIRST_ID])
    world.datadog.recover()
    world.run_for(120)
    assert (world.resource, world.ids) == (None, [])


@pytest.mark.parametrize(
    "keys", [{}, {"DD_API_KEY": "wrong", "DD_APP_KEY": "wrong"}], ids=["missing", "wrong"]
)
def test_bad_keys_hold_up_only_a_resource_that_may_have_an_slo(keys):
    world = World(keys=keys)
    world.left_by_upstream()
    world.apply(manifest(name="never-created"))
    world.run_for(1)
    for resource in world.list(DATADOG_SLOS):
        world.delete(DATADOG_SLOS, resource.name)
    world.run_for(1)
    assert [resource.name for resource in world.list(DATADOG_SLOS)] == [NAME]


def test_a_resource_whose_spec_does_not_decode_can_be_deleted():
    world = World.with_slo(crds=())
    world.apply(manifest(tags="not a list"))
    world.delete_resource()
    world.run_for(1)
    assert (world.resource, world.ids) == (None, [])


@pytest.mark.parametrize(("annotations", "left"), [(None, []), ({POLICY_ANNOTATION: "Retain"}, [FIRST_ID])])
def test_an_slo_made_for_a_resource_that_vanished_meanwhile_follows_the_policy(annotations, left):
    world = World()

    def vanish():
        world.patch(DATADOG_SLOS, NAME, {"metadata": {"finalizers": None}})
        world.delete_resource()

    world.during_next("create", vanish)
    world.apply(manifest(annotations=annotations))
    world.settle()
    assert (world.count("POST"), world.ids) == (1, left)
