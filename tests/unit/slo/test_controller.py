"""Creating, updating and reporting: what Datadog's own operator does, and each of its known faults."""

import copy
import math

import pytest

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import DATADOG_SLOS, FINALIZER
from tests.support.slo.fake_cluster import CRDS, NAME, PERIOD, World, manifest
from tests.support.slo.scenarios import CROWDED, FIRST_ID
from tests.support.slo.wiring import MONITOR

BAD_QUERY = {"numerator": "nonsense", "denominator": "sum:all{*}"}


def summary(condition):
    return condition["status"], condition["reason"], condition["message"]


def test_a_create_is_reported_in_upstreams_words():
    world = World()
    world.apply(manifest())
    world.settle()
    began = "2030-01-01T00:00:00Z"
    expected = {"id": FIRST_ID, "creator": "sandbox@example.com", "created": began, "syncStatus": "OK"}
    assert world.status.items() >= (expected | {"lastForceSyncTime": began}).items()
    assert summary(world.condition("Created")) == ("True", "CreatingSLO", "DatadogSLO Created")
    assert world.resource.finalizers == (FINALIZER,)
    told = [(event.controller, event.reason, event.message, event.warning) for event in world.events]
    assert told == [("DatadogSLO", "Create DatadogSLO", "default/checkout", False)]
    assert [call.method for call in world.datadog.calls()] == ["GET", "POST"]


def test_an_update_is_reported_in_upstreams_words():
    world = World.with_slo()
    world.clock.advance_to(600)
    world.apply(manifest(targetThreshold=99))
    world.settle()
    assert (world.slo["target_threshold"], world.status["lastForceSyncTime"]) == (99, "2030-01-01T00:10:00Z")
    assert summary(world.condition("Updated")) == ("True", "UpdatingSLO", "DatadogSLO Updated")
    assert [event.reason for event in world.events] == ["Update DatadogSLO"]


def test_the_spec_is_never_written_and_the_tags_go_into_the_request_only():
    world = World()
    uid = world.apply(manifest()).uid
    world.run_for(2 * PERIOD)
    assert (world.resource.generation, world.resource.to_dict()["spec"]) == (1, manifest()["spec"])
    *given, token, owner = world.slo["tags"]
    assert (given, owner) == (["env:prod", "generated:kubernetes"], f"kubestage_uid:{uid}")
    assert token.startswith("kubestage_create:") and world.count("PUT") == 0


def test_between_force_syncs_nothing_is_called_or_written():
    world = World.with_slo()
    world.relabel()
    world.resync()
    world.run_for(PERIOD / 2)
    assert world.outcomes and world.seams.acts == []


def test_a_status_write_starts_no_sync():
    world = World.with_slo()
    world.patch(DATADOG_SLOS, NAME, {"status": {"syncStatus": "edited"}}, subresource="status")
    world.run_for(60)
    assert world.outcomes == []


def test_a_force_sync_writes_to_datadog_only_on_a_difference():
    world = World.with_slo(manifest(MONITOR, targetThreshold="99.999", tags=["Team: Shop"]))
    before = world.status["lastForceSyncTime"]
    world.run_for(PERIOD)
    assert world.status["lastForceSyncTime"] > before and world.count("PUT") == 0
    world.datadog.edit(FIRST_ID, name="Edited", tags=[])
    world.run_for(PERIOD)
    assert (world.slo["name"], len(world.slo["tags"]), world.count("PUT")) == ("Checkout", 3, 1)


def test_force_syncs_of_resources_applied_together_are_spread_out():
    world = World()
    for number in range(10):
        world.apply(manifest(name=f"slo-{number}"))
    world.run_for(PERIOD)
    times = {obj.to_dict()["status"]["lastForceSyncTime"] for obj in world.list(DATADOG_SLOS)}
    assert len(times) > 5 and min(times) >= "2030-01-01T00:54:00Z"


def test_routine_checks_do_not_read_the_whole_list_however_many_tags_there_are():
    world = World()
    for number in range(3):
        world.apply(manifest(name=f"slo-{number}", tags=CROWDED))
    world.run_for(3 * PERIOD)
    lists = [call.query for call in world.datadog.calls("GET") if call.path == "/api/v1/slo"]
    assert len(lists) > 9 and all("tags_query" in query for query in lists)
    assert (len(world.ids), world.count("PUT")) == (3, 0)


def test_with_a_period_of_zero_every_sync_checks_and_one_comes_each_minute():
    world = World(force_sync_period=0)
    world.apply(manifest())
    world.run_for(1)
    world.datadog.edit(FIRST_ID, name="Edited")
    world.run_for(60)
    assert world.slo["name"] == "Checkout" and world.count() < 10


def test_a_sync_time_from_a_wrong_clock_puts_off_no_check():
    world = World()
    world.left_by_upstream()
    world.settle()
    world.patch(
        DATADOG_SLOS, NAME, {"status": {"lastForceSyncTime": "2099-01-01T00:00:00Z"}}, subresource="status"
    )
    world.sync(NAME)
    assert world.status["lastForceSyncTime"].startswith("2030")


def test_a_failed_update_keeps_the_old_hash_is_retried_soon_and_then_clears_the_error():
    world = World.with_slo()
    before = world.status["currentHash"]
    world.datadog.stage(Fault("PUT", status=503))
    world.apply(manifest(targetThreshold=99))
    world.run_for(1)
    assert (world.status["currentHash"], world.status["syncStatus"]) == (before, "error updating SLO")
    assert summary(world.condition("Error"))[:2] == ("True", "UpdatingSLO")
    world.run_for(10)
    assert (world.slo["target_threshold"], world.status["syncStatus"]) == (99, "OK")
    assert (world.condition("Error")["status"], world.condition("Error")["observedGeneration"]) == (
        "False",
        2,
    )


def test_undoing_an_edit_whose_reply_was_lost_undoes_it_in_datadog_too():
    world = World.with_slo()
    world.datadog.stage(Fault("PUT", lose_reply=True))
    world.apply(manifest(targetThreshold=99))
    world.run_for(1)
    world.apply(manifest())
    world.run_for(1)
    assert world.slo["target_threshold"] == 99.9


def test_a_stale_spec_is_never_sent_over_a_newer_one():
    world = World.with_slo()
    world.hold(DATADOG_SLOS)
    world.apply(manifest(targetThreshold=99))
    world.datadog.edit(FIRST_ID, thresholds=[{"timeframe": "7d", "target": 99}])  # by another replica
    world.run_for(PERIOD)
    assert world.outcomes and world.count("PUT") == 0


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"warningThreshold": 50}, "must be above spec.targetThreshold"),
        ({"base": MONITOR, "monitorIDs": [1, 2], "groups": ["a"]}, "exactly one id"),
        ({"tags": [*CROWDED, "one-more"]}, "spec.tags has 33 tags, counting generated:kubernetes"),
        ({"targetThreshold": [99]}, "spec.targetThreshold"),
    ],
)
def test_an_invalid_spec_gives_a_condition_and_no_write_and_a_revert_recovers_at_once(changes, complaint):
    world = World.with_slo(crds=())
    world.apply(manifest(**changes))
    world.run_for(2 * PERIOD)
    assert world.status["syncStatus"] == "error validating SLO"
    assert [call.method for call in world.calls] == ["get", "get"]  # the periodic checks
    assert world.condition("Error")["reason"] == "ValidatingSLO"
    assert complaint in world.condition("Error")["message"]
    world.apply(manifest())
    world.step()
    assert (world.status["syncStatus"], world.condition("Error")["status"]) == ("OK", "False")


def test_a_changed_type_is_explained_and_the_slo_is_left_alone():
    world = World.with_slo()
    before = world.slo
    world.apply(manifest(MONITOR))
    world.run_for(PERIOD)
    assert "cannot change that to monitor" in world.condition("Error")["message"]
    assert (world.datadog.slos(), world.count("PUT")) == ([before], 0)


def test_a_404_on_update_is_confirmed_and_leads_to_a_new_slo_that_is_announced():
    world = World.with_slo()
    world.during_next("update", lambda: world.datadog.remove(FIRST_ID))
    world.apply(manifest(targetThreshold=99))
    world.run_for(4)
    assert (world.ids, world.condition("Synced")["reason"]) == ([], "SLOMissing")
    world.run_for(10)
    (event,) = world.told("Recreated")
    assert world.slo["target_threshold"] == 99
    assert FIRST_ID in event.message and world.status["id"] in event.message


@pytest.mark.parametrize(
    "fault", [Fault("GET", status=404), Fault("GET", status=500, times=20)], ids=["404", "500s"]
)
def test_neither_one_404_nor_any_other_error_leads_to_a_new_slo(fault):
    world = World.with_slo()
    for _ in range(2):  # the first 404 must not count towards the second
        world.datadog.stage(fault)
        world.datadog.list_lag = math.inf
        world.run_for(2 * PERIOD)
    assert (world.count("POST"), world.status["id"], world.status["syncStatus"]) == (1, FIRST_ID, "OK")
    assert world.told("Create DatadogSLO") == []


@pytest.mark.parametrize(("method", "verb"), [("GET", "updating"), ("POST", "creating")])
def test_a_failed_periodic_check_is_shown_and_does_not_count_as_done(method, verb):
    world = World.with_slo()
    before = world.status["lastForceSyncTime"]
    world.datadog.remove(FIRST_ID)
    world.datadog.stage(Fault(method, status=403, times=math.inf))
    world.run_for(PERIOD + 60)
    assert (world.status["lastForceSyncTime"], world.status["syncStatus"]) == (before, f"error {verb} SLO")
    world.datadog.recover()
    world.run_for(120)
    assert world.status["lastForceSyncTime"] > before and len(world.ids) == 1


def test_a_rejected_create_is_retried_slowly_but_at_once_on_an_edit():
    world = World()
    world.apply(manifest(query=BAD_QUERY))
    world.run_for(650)
    assert (world.count("POST"), world.status["syncStatus"]) == (3, "error creating SLO")
    assert "the numerator is not a metric query" in world.condition("Error")["message"]
    world.apply(manifest())
    world.run_for(1)
    assert world.status["syncStatus"] == "OK"


def test_a_403_backs_off_says_so_and_writes_the_status_once():
    world = World()
    world.datadog.users.clear()
    world.apply(manifest())
    world.run_for(600)
    assert world.count() <= 21 and len(world.writes) == 2
    assert "403: Forbidden; check the site and the keys" in world.condition("Error")["message"]


def test_a_429_pauses_every_resource_until_the_reset():
    world = World.with_slo()
    before = world.count()
    world.datadog.stage(Fault("POST", status=429, headers={"X-RateLimit-Reset": "90"}))
    world.apply(manifest(name="other"))
    world.run_for(1)
    world.apply(manifest(targetThreshold=99))
    world.run_for(88)
    assert world.count() == before + 2 and world.condition("Synced")["reason"] == "RateLimited"
    world.run_for(2)
    assert len(world.ids) == 2 and world.slo["target_threshold"] == 99


def test_missing_keys_give_a_condition_and_no_call():
    world = World(keys={})
    world.apply(manifest())
    world.run_for(600)
    assert world.count() == 0
    assert "set DD_API_KEY and DD_APP_KEY" in world.condition("Error")["message"]


def test_a_takeover_keeps_the_id_adds_the_owner_tag_and_clears_upstreams_stale_error():
    world = World()
    error = {"type": "Error", "status": "True", "reason": "UpdatingSLO", "message": "long ago"}
    slo_id = world.left_by_upstream(conditions=[error | {"lastTransitionTime": "2029-01-01T00:00:00Z"}])
    older_duplicate = world.copy_slo()
    world.run_for(2 * PERIOD)
    assert (world.status["id"], world.ids, world.count("POST")) == (slo_id, [slo_id, older_duplicate], 0)
    assert f"kubestage_uid:{world.resource.uid}" in world.slo["tags"]
    assert world.condition("Error")["status"] == "False"


def test_under_a_crd_that_prunes_our_one_extra_field_it_comes_to_rest():
    crds = copy.deepcopy(CRDS)
    status = crds[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    del status["properties"]["observedGeneration"]
    world = World.with_slo(crds=crds)
    world.sync(NAME)
    assert (world.status["syncStatus"], world.writes, world.count("POST")) == ("OK", [], 1)
