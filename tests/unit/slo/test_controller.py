"""Creating, updating and reporting: what Datadog's own operator does, and each of its known faults."""

import copy
import math

import pytest

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import DATADOG_SLOS, FINALIZER
from tests.support.slo.fake_cluster import CRDS, NAME, PERIOD, SloCluster, manifest
from tests.support.slo.scenarios import CROWDED, FIRST_ID
from tests.support.slo.wiring import MONITOR

BAD_QUERY = {"numerator": "nonsense", "denominator": "sum:all{*}"}


def summary(condition):
    return condition["status"], condition["reason"], condition["message"]


def test_a_create_is_reported_in_upstreams_words():
    cluster = SloCluster()
    cluster.apply(manifest())
    cluster.settle()
    began = "2030-01-01T00:00:00Z"
    expected = {"id": FIRST_ID, "creator": "sandbox@example.com", "created": began, "syncStatus": "OK"}
    assert cluster.status.items() >= (expected | {"lastForceSyncTime": began}).items()
    assert summary(cluster.condition("Created")) == ("True", "CreatingSLO", "DatadogSLO Created")
    assert cluster.resource.finalizers == (FINALIZER,)
    told = [(event.controller, event.reason, event.message, event.warning) for event in cluster.events]
    assert told == [("DatadogSLO", "Create DatadogSLO", "default/checkout", False)]
    assert [call.method for call in cluster.datadog.calls()] == ["GET", "POST"]


def test_an_update_is_reported_in_upstreams_words():
    cluster = SloCluster.with_slo()
    cluster.clock.advance_to(600)
    cluster.apply(manifest(targetThreshold=99))
    cluster.settle()
    assert (cluster.slo["target_threshold"], cluster.status["lastForceSyncTime"]) == (
        99,
        "2030-01-01T00:10:00Z",
    )
    assert summary(cluster.condition("Updated")) == ("True", "UpdatingSLO", "DatadogSLO Updated")
    assert [event.reason for event in cluster.events] == ["Update DatadogSLO"]


def test_the_spec_is_never_written_and_the_tags_go_into_the_request_only():
    cluster = SloCluster()
    uid = cluster.apply(manifest()).uid
    cluster.run_for(2 * PERIOD)
    assert (cluster.resource.generation, cluster.resource.to_dict()["spec"]) == (1, manifest()["spec"])
    *given, token, owner = cluster.slo["tags"]
    assert (given, owner) == (["env:prod", "generated:kubernetes"], f"kubestage_uid:{uid}")
    assert token.startswith("kubestage_create:") and cluster.count("PUT") == 0


def test_between_force_syncs_nothing_is_called_or_written():
    cluster = SloCluster.with_slo()
    cluster.relabel()
    cluster.resync()
    cluster.run_for(PERIOD / 2)
    assert cluster.outcomes and cluster.injector.acts == []


def test_a_status_write_starts_no_sync():
    cluster = SloCluster.with_slo()
    cluster.patch(DATADOG_SLOS, NAME, {"status": {"syncStatus": "edited"}}, subresource="status")
    cluster.run_for(60)
    assert cluster.outcomes == []


def test_a_force_sync_writes_to_datadog_only_on_a_difference():
    cluster = SloCluster.with_slo(manifest(MONITOR, targetThreshold="99.999", tags=["Team: Shop"]))
    before = cluster.status["lastForceSyncTime"]
    cluster.run_for(PERIOD)
    assert cluster.status["lastForceSyncTime"] > before and cluster.count("PUT") == 0
    cluster.datadog.edit(FIRST_ID, name="Edited", tags=[])
    cluster.run_for(PERIOD)
    assert (cluster.slo["name"], len(cluster.slo["tags"]), cluster.count("PUT")) == ("Checkout", 3, 1)


def test_force_syncs_of_resources_applied_together_are_spread_out():
    cluster = SloCluster()
    for number in range(10):
        cluster.apply(manifest(name=f"slo-{number}"))
    cluster.run_for(PERIOD)
    times = {obj.to_dict()["status"]["lastForceSyncTime"] for obj in cluster.list(DATADOG_SLOS)}
    assert len(times) > 5 and min(times) >= "2030-01-01T00:54:00Z"


def test_routine_checks_do_not_read_the_whole_list_however_many_tags_there_are():
    cluster = SloCluster()
    for number in range(3):
        cluster.apply(manifest(name=f"slo-{number}", tags=CROWDED))
    cluster.run_for(3 * PERIOD)
    lists = [call.query for call in cluster.datadog.calls("GET") if call.path == "/api/v1/slo"]
    assert len(lists) > 9 and all("tags_query" in query for query in lists)
    assert (len(cluster.ids), cluster.count("PUT")) == (3, 0)


def test_with_a_period_of_zero_every_sync_checks_and_one_comes_each_minute():
    cluster = SloCluster(force_sync_period=0)
    cluster.apply(manifest())
    cluster.run_for(1)
    cluster.datadog.edit(FIRST_ID, name="Edited")
    cluster.run_for(60)
    assert cluster.slo["name"] == "Checkout" and cluster.count() < 10


def test_a_sync_time_from_a_wrong_clock_puts_off_no_check():
    cluster = SloCluster()
    cluster.left_by_upstream()
    cluster.settle()
    cluster.patch(
        DATADOG_SLOS, NAME, {"status": {"lastForceSyncTime": "2099-01-01T00:00:00Z"}}, subresource="status"
    )
    cluster.sync(NAME)
    assert cluster.status["lastForceSyncTime"].startswith("2030")


def test_a_failed_update_keeps_the_old_hash_is_retried_soon_and_then_clears_the_error():
    cluster = SloCluster.with_slo()
    before = cluster.status["currentHash"]
    cluster.datadog.stage(Fault("PUT", status=503))
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(1)
    assert (cluster.status["currentHash"], cluster.status["syncStatus"]) == (before, "error updating SLO")
    assert summary(cluster.condition("Error"))[:2] == ("True", "UpdatingSLO")
    cluster.run_for(10)
    assert (cluster.slo["target_threshold"], cluster.status["syncStatus"]) == (99, "OK")
    assert (cluster.condition("Error")["status"], cluster.condition("Error")["observedGeneration"]) == (
        "False",
        2,
    )


def test_undoing_an_edit_whose_reply_was_lost_undoes_it_in_datadog_too():
    cluster = SloCluster.with_slo()
    cluster.datadog.stage(Fault("PUT", lose_reply=True))
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(1)
    cluster.apply(manifest())
    cluster.run_for(1)
    assert cluster.slo["target_threshold"] == 99.9


def test_a_stale_spec_is_never_sent_over_a_newer_one():
    cluster = SloCluster.with_slo()
    cluster.hold(DATADOG_SLOS)
    cluster.apply(manifest(targetThreshold=99))
    cluster.datadog.edit(FIRST_ID, thresholds=[{"timeframe": "7d", "target": 99}])  # by another replica
    cluster.run_for(PERIOD)
    assert cluster.outcomes and cluster.count("PUT") == 0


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
    cluster = SloCluster.with_slo(crds=())
    cluster.apply(manifest(**changes))
    cluster.run_for(2 * PERIOD)
    assert cluster.status["syncStatus"] == "error validating SLO"
    assert [call.method for call in cluster.calls] == ["get", "get"]  # the periodic checks
    assert cluster.condition("Error")["reason"] == "ValidatingSLO"
    assert complaint in cluster.condition("Error")["message"]
    cluster.apply(manifest())
    cluster.step()
    assert (cluster.status["syncStatus"], cluster.condition("Error")["status"]) == ("OK", "False")


def test_a_changed_type_is_explained_and_the_slo_is_left_alone():
    cluster = SloCluster.with_slo()
    before = cluster.slo
    cluster.apply(manifest(MONITOR))
    cluster.run_for(PERIOD)
    assert "cannot change that to monitor" in cluster.condition("Error")["message"]
    assert (cluster.datadog.slos(), cluster.count("PUT")) == ([before], 0)


def test_a_404_on_update_is_confirmed_and_leads_to_a_new_slo_that_is_announced():
    cluster = SloCluster.with_slo()
    cluster.during_next("update", lambda: cluster.datadog.remove(FIRST_ID))
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(4)
    assert (cluster.ids, cluster.condition("Synced")["reason"]) == ([], "SLOMissing")
    cluster.run_for(10)
    (event,) = cluster.told("Recreated")
    assert cluster.slo["target_threshold"] == 99
    assert FIRST_ID in event.message and cluster.status["id"] in event.message


@pytest.mark.parametrize(
    "fault", [Fault("GET", status=404), Fault("GET", status=500, times=20)], ids=["404", "500s"]
)
def test_neither_one_404_nor_any_other_error_leads_to_a_new_slo(fault):
    cluster = SloCluster.with_slo()
    for _ in range(2):  # the first 404 must not count towards the second
        cluster.datadog.stage(fault)
        cluster.datadog.list_lag = math.inf
        cluster.run_for(2 * PERIOD)
    assert (cluster.count("POST"), cluster.status["id"], cluster.status["syncStatus"]) == (1, FIRST_ID, "OK")
    assert cluster.told("Create DatadogSLO") == []


@pytest.mark.parametrize(("method", "verb"), [("GET", "updating"), ("POST", "creating")])
def test_a_failed_periodic_check_is_shown_and_does_not_count_as_done(method, verb):
    cluster = SloCluster.with_slo()
    before = cluster.status["lastForceSyncTime"]
    cluster.datadog.remove(FIRST_ID)
    cluster.datadog.stage(Fault(method, status=403, times=math.inf))
    cluster.run_for(PERIOD + 60)
    assert (cluster.status["lastForceSyncTime"], cluster.status["syncStatus"]) == (
        before,
        f"error {verb} SLO",
    )
    cluster.datadog.recover()
    cluster.run_for(120)
    assert cluster.status["lastForceSyncTime"] > before and len(cluster.ids) == 1


def test_a_rejected_create_is_retried_slowly_but_at_once_on_an_edit():
    cluster = SloCluster()
    cluster.apply(manifest(query=BAD_QUERY))
    cluster.run_for(650)
    assert (cluster.count("POST"), cluster.status["syncStatus"]) == (3, "error creating SLO")
    assert "the numerator is not a metric query" in cluster.condition("Error")["message"]
    cluster.apply(manifest())
    cluster.run_for(1)
    assert cluster.status["syncStatus"] == "OK"


def test_a_403_backs_off_says_so_and_writes_the_status_once():
    cluster = SloCluster()
    cluster.datadog.users.clear()
    cluster.apply(manifest())
    cluster.run_for(600)
    assert cluster.count() <= 21 and len(cluster.writes) == 2
    assert "403: Forbidden; check the site and the keys" in cluster.condition("Error")["message"]


def test_a_429_pauses_every_resource_until_the_reset():
    cluster = SloCluster.with_slo()
    before = cluster.count()
    cluster.datadog.stage(Fault("POST", status=429, headers={"X-RateLimit-Reset": "90"}))
    cluster.apply(manifest(name="other"))
    cluster.run_for(1)
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(88)
    assert cluster.count() == before + 2 and cluster.condition("Synced")["reason"] == "RateLimited"
    cluster.run_for(2)
    assert len(cluster.ids) == 2 and cluster.slo["target_threshold"] == 99


def test_missing_keys_give_a_condition_and_no_call():
    cluster = SloCluster(keys={})
    cluster.apply(manifest())
    cluster.run_for(600)
    assert cluster.count() == 0
    assert "set DD_API_KEY and DD_APP_KEY" in cluster.condition("Error")["message"]


def test_a_takeover_keeps_the_id_adds_the_owner_tag_and_clears_upstreams_stale_error():
    cluster = SloCluster()
    error = {"type": "Error", "status": "True", "reason": "UpdatingSLO", "message": "long ago"}
    slo_id = cluster.left_by_upstream(conditions=[error | {"lastTransitionTime": "2029-01-01T00:00:00Z"}])
    older_duplicate = cluster.copy_slo()
    cluster.run_for(2 * PERIOD)
    assert (cluster.status["id"], cluster.ids, cluster.count("POST")) == (
        slo_id,
        [slo_id, older_duplicate],
        0,
    )
    assert f"kubestage_uid:{cluster.resource.uid}" in cluster.slo["tags"]
    assert cluster.condition("Error")["status"] == "False"


def test_under_a_crd_that_prunes_our_one_extra_field_it_comes_to_rest():
    crds = copy.deepcopy(CRDS)
    status = crds[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    del status["properties"]["observedGeneration"]
    cluster = SloCluster.with_slo(crds=crds)
    cluster.sync(NAME)
    assert (cluster.status["syncStatus"], cluster.writes, cluster.count("POST")) == ("OK", [], 1)
