import math

import pytest

from controller.sandbox.datadog import Fault
from controller.slo.spec import DATADOG_SLOS, FINALIZER, FORCE_DELETE_ANNOTATION
from tests.unit.slo.scenarios import FIRST_ID
from tests.unit.slo.world import NAME, WINDOW, World, manifest


def test_the_slo_goes_without_force_before_the_resource_does():
    world = World.with_slo()
    world.delete_resource()
    world.settle()
    assert (world.resource, world.ids) == (None, [])
    assert [call.query for call in world.datadog.calls("DELETE")] == [{"force": "false"}]
    assert [(event.reason, event.message) for event in world.events] == [
        ("Delete DatadogSLO", "default/checkout")
    ]


def test_an_slo_that_is_gone_already_releases_the_finalizer():
    world = World.with_slo()
    world.datadog.remove(FIRST_ID)
    world.delete_resource()
    world.run_for(1)
    assert world.resource is None


def test_an_slo_whose_id_is_not_in_the_status_is_found_by_its_tag():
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
    ids=["no reply", "403", "429", "500", "failed list"],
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


def test_an_slo_made_for_a_resource_that_vanished_meanwhile_is_removed():
    world = World()

    def vanish():
        world.patch(DATADOG_SLOS, NAME, {"metadata": {"finalizers": None}})
        world.delete_resource()

    world.during_next("create", vanish)
    world.apply(manifest())
    world.settle()
    assert (world.count("POST"), world.ids) == (1, [])
