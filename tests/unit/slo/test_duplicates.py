"""The create intent, adoption and the sweep."""

import math

import pytest

from controller.sandbox.datadog.api import APP_KEY, Fault
from controller.slo.api.spec import ADOPT_ANNOTATION, DATADOG_SLOS, RECORD_ANNOTATION
from controller.slo.decide.create_intent import CreateIntent, Phase
from informers import Forbidden
from tests.support.slo.fake_cluster import NAME, PERIOD, WINDOW, SloCluster, manifest
from tests.support.slo.scenarios import CROWDED, FIRST_ID, foreign_slo, with_late_duplicate
from tests.support.slo.wiring import MONITOR, payload

STRANGER = "someone@example.com"


def creating(fault, resource=None, list_lag=0):
    cluster = SloCluster()
    cluster.datadog.list_lag = list_lag
    cluster.datadog.stage(fault)
    cluster.apply(resource or manifest())
    return cluster


def test_the_intent_is_stored_before_the_post_and_closed_with_the_id():
    cluster, seen = SloCluster(), []
    cluster.during_next("create", lambda: seen.append(cluster.condition("Creating")["status"]))
    cluster.apply(manifest())
    cluster.settle(until=lambda: "id" in cluster.status)
    assert (seen, cluster.condition("Creating")["status"]) == (["True"], "False")


@pytest.mark.parametrize("status", [408, 500, 503])
def test_after_a_doubtful_post_the_next_waits_for_the_whole_window(status):
    cluster = creating(Fault("POST", status=status))
    cluster.run_for(WINDOW - 1)
    assert (cluster.count("POST"), cluster.condition("Synced")["reason"]) == (1, "AwaitingCreate")
    assert cluster.count("GET") < 20
    cluster.run_for(2)
    assert (cluster.count("POST"), cluster.status["syncStatus"]) == (2, "OK")


@pytest.mark.parametrize("status", [400, 401, 403, 429])
def test_a_refused_post_closes_the_intent(status):
    cluster = creating(Fault("POST", status=status))
    cluster.run_for(1)
    assert (cluster.count("POST"), cluster.condition("Creating")["status"]) == (1, "False")


def test_the_window_is_timed_from_first_sight_whatever_the_intent_says():
    cluster = creating(Fault("POST", status=500))
    cluster.run_for(WINDOW - 10)
    cluster.restart()
    cluster.run_for(WINDOW - 1)
    assert cluster.count("POST") == 1


def test_a_list_that_began_inside_the_window_is_not_believed_however_late_it_ends():
    cluster = creating(Fault("POST", lose_reply=True), list_lag=100)
    cluster.run_for(90)
    cluster.wire.after_reply = lambda: cluster.clock.advance(40)
    cluster.run_for(WINDOW)
    assert (cluster.count("POST"), cluster.status["id"]) == (1, FIRST_ID)


def test_a_failed_list_never_ends_the_wait():
    cluster = creating(Fault("POST", lose_reply=True))
    cluster.step()
    cluster.datadog.stage(Fault("GET", status=500, times=math.inf))
    cluster.run_for(5 * WINDOW)
    assert cluster.count("POST") == 1


def test_an_intent_that_could_not_be_stored_holds_nothing_up():
    cluster = SloCluster()
    cluster.during_next("find", lambda: cluster.fail("patch", DATADOG_SLOS, Forbidden("no", code=403)))
    cluster.apply(manifest())
    cluster.run_for(5)
    assert (cluster.count("POST"), cluster.status["syncStatus"]) == (1, "OK")


def test_an_intent_that_took_long_to_store_is_withdrawn_unused():
    cluster = SloCluster()
    slow = [11]

    def stall_the_intent(request, manifest):
        if request.subresource == "status" and slow:
            cluster.clock.advance(slow.pop())

    cluster.api.admission.append(stall_the_intent)
    cluster.apply(manifest())
    cluster.sync(NAME)
    assert (cluster.count("POST"), cluster.condition("Synced")["reason"]) == (0, "ClaimTooOld")
    cluster.run_for(1)
    assert (cluster.count("POST"), cluster.status["syncStatus"]) == (1, "OK")


def test_a_spec_edit_during_the_post_is_validated_and_applied_afterwards():
    for changes, sync_status in (
        ({"targetThreshold": 99}, "OK"),
        ({"timeframe": "1d"}, "error validating SLO"),
    ):
        cluster = SloCluster()
        cluster.during_next("create", lambda w=cluster, c=changes: w.apply(manifest(**c)) and None)
        cluster.apply(manifest())
        cluster.run_for(1)
        assert (cluster.count("POST"), cluster.status["syncStatus"]) == (1, sync_status)
        assert cluster.slo["target_threshold"] == changes.get("targetThreshold", 99.9)


@pytest.mark.parametrize("later_tags", [CROWDED, []], ids=["still crowded", "tags removed meanwhile"])
def test_a_marker_in_the_description_is_found_after_a_lost_reply(later_tags):
    cluster = creating(Fault("POST", lose_reply=True), manifest(tags=CROWDED))
    cluster.step()
    cluster.apply(manifest(tags=later_tags))
    cluster.run_for(2 * WINDOW)
    assert (cluster.count("POST"), cluster.status["id"]) == (1, FIRST_ID)


def test_a_create_that_lands_after_the_window_is_swept_one_window_later():
    cluster = creating(Fault("POST", delay=WINDOW + 30))
    cluster.run_for(WINDOW + 31)
    assert len(cluster.ids) == 2
    cluster.run_for(WINDOW)
    (event,) = cluster.told("DuplicateDeleted")
    assert cluster.ids == [cluster.status["id"]] and cluster.status["id"] in event.message
    assert cluster.datadog.calls("DELETE")[0].query == {"force": "false"}


def test_with_the_status_lost_the_record_tells_the_slo_from_its_copies():
    cluster = SloCluster.with_slo()
    copies = [cluster.copy_slo() for _ in range(3)]
    cluster.patch(DATADOG_SLOS, NAME, [{"op": "remove", "path": "/status"}], subresource="status")
    cluster.restart()
    cluster.settle()
    assert (cluster.status["id"], cluster.ids, cluster.count("POST")) == (FIRST_ID, [FIRST_ID, *copies], 1)


def test_a_deleted_slo_that_the_list_still_shows_is_not_adopted():
    cluster = creating(Fault("POST", lose_reply=True))
    cluster.step()
    cluster.datadog.list_lag = 10 * WINDOW
    cluster.datadog.remove(FIRST_ID)
    cluster.run_for(2 * WINDOW)
    assert cluster.ids == [cluster.status["id"]] and cluster.told("Recreated") == []


def test_a_restart_sweeps():
    cluster = with_late_duplicate()
    cluster.restart()
    cluster.run_for(1)
    assert cluster.ids == [FIRST_ID]


def test_a_create_that_lands_hours_late_is_swept_and_one_that_never_does_is_forgotten():
    for fault in (Fault("POST", delay=10 * PERIOD), Fault("POST", status=500)):
        cluster = creating(fault, manifest(tags=CROWDED))
        cluster.run_for(26 * PERIOD)
        assert cluster.ids == [FIRST_ID] and "creates" not in cluster.resource.annotations[RECORD_ANNOTATION]


@pytest.mark.parametrize(
    ("use", "settings", "reason"),
    [
        (lambda datadog, extra: datadog.alerts.update({extra: [5]}), {}, "alerts are built on it"),
        (lambda datadog, extra: datadog.dashboards.update({extra: "Shop"}), {}, "used in dashboard Shop"),
        (lambda datadog, extra: datadog.edit(extra, name="Mine now"), {}, "it has been edited"),
        (lambda datadog, extra: None, {"sweep": "report"}, "report only"),
    ],
    ids=["alerts", "dashboard", "edited", "report only"],
)
def test_our_duplicate_that_somebody_uses_is_reported_and_kept_for_good(use, settings, reason):
    cluster = with_late_duplicate(**settings)
    extra = cluster.ids[-1]
    use(cluster.datadog, extra)
    cluster.run_for(PERIOD)
    cluster.datadog.alerts.clear()
    cluster.datadog.dashboards.clear()
    cluster.run_for(2 * PERIOD)
    (event,) = cluster.told("DuplicateKept")
    assert extra in cluster.condition("Duplicate")["message"] and reason in event.message
    assert (cluster.ids, cluster.status["syncStatus"]) == ([FIRST_ID, extra], "OK")
    cluster.delete_resource()
    cluster.settle()
    assert (cluster.resource, cluster.ids) == (None, [extra])


def test_the_report_ends_when_the_extra_loses_the_tag():
    cluster = SloCluster.with_slo()
    extra = cluster.copy_slo(creator=STRANGER)
    cluster.run_for(PERIOD)
    cluster.datadog.edit(extra, tags=[])
    cluster.run_for(PERIOD)
    assert cluster.condition("Duplicate") == {}


def test_a_resource_that_never_posted_has_no_duplicates_of_its_own():
    cluster = SloCluster()
    cluster.left_by_upstream()
    cluster.settle()
    extra = cluster.copy_slo()
    cluster.run_for(PERIOD)
    assert extra in cluster.ids and extra in cluster.condition("Duplicate")["message"]


def test_nothing_is_swept_unless_the_slo_to_keep_still_answers():
    cluster = with_late_duplicate()
    extra = cluster.ids[-1]
    cluster.during_next("find", lambda: cluster.datadog.remove(FIRST_ID))
    cluster.run_for(PERIOD + 60)
    assert (cluster.ids, cluster.status["id"], cluster.count("DELETE")) == ([extra], extra, 0)


def test_somebodys_copy_is_not_adopted_when_our_slo_is_deleted_even_if_a_reply_is_then_lost():
    cluster = SloCluster.with_slo()
    theirs = cluster.copy_slo(creator=STRANGER)
    cluster.datadog.remove(FIRST_ID)
    cluster.datadog.list_lag = 30
    cluster.datadog.stage(Fault("POST", lose_reply=True))
    cluster.run_for(2 * PERIOD)
    assert cluster.ids == [theirs, cluster.status["id"]] and cluster.count("PUT") == 0


def test_our_create_is_adopted_although_the_keys_changed_hands():
    cluster = SloCluster.with_slo()
    cluster.datadog.users[APP_KEY] = "successor@example.com"
    cluster.datadog.remove(FIRST_ID)
    cluster.datadog.stage(Fault("POST", lose_reply=True))
    cluster.run_for(2 * PERIOD)
    assert cluster.ids == [cluster.status["id"]] and cluster.count("POST") == 2


def test_a_rejected_update_does_not_hold_up_the_sweep():
    cluster = with_late_duplicate()
    cluster.datadog.stage(Fault("PUT", status=400, times=math.inf))
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(1)
    assert (cluster.ids, cluster.status["syncStatus"]) == ([FIRST_ID], "error updating SLO")


@pytest.mark.parametrize(
    ("status", "reason", "phase"),
    [
        ("True", "Other", Phase.RECLAIMED),
        ("True", "Settled", Phase.RECLAIMED),
        ("False", "Other", Phase.SWEEP_DUE),
    ],
)
def test_an_unfamiliar_intent_is_read_with_caution(status, reason, phase):
    assert CreateIntent.from_condition({"status": status, "reason": reason, "message": "t"}) == CreateIntent(
        phase, "t"
    )


def adopting(slo_id, **changes):
    return manifest(annotations={ADOPT_ANNOTATION: slo_id}, **changes)


def test_after_a_restore_the_annotation_adopts_the_slo_and_moves_the_owner_tag():
    cluster = SloCluster()
    cluster.datadog.add(payload(uid="a-uid-from-before-the-restore"))
    uid = cluster.apply(adopting(FIRST_ID)).uid
    cluster.settle()
    assert (cluster.status["id"], cluster.count("POST")) == (FIRST_ID, 0)
    assert [tag for tag in cluster.slo["tags"] if "uid" in tag] == [f"kubestage_uid:{uid}"]


@pytest.mark.parametrize(
    ("resource", "complaint"),
    [
        (adopting("0" * 32), "Datadog does not know it"),
        (adopting("../monitor"), "must be the id of an SLO"),
        (adopting(FIRST_ID, base=MONITOR), "it is of type metric"),
        (adopting(FIRST_ID), "elsewhere/checkout manages it"),
    ],
    ids=["unknown", "malformed", "other type", "taken"],
)
def test_an_annotation_that_cannot_be_followed_creates_and_changes_nothing(resource, complaint):
    cluster = SloCluster.with_slo(manifest() | {"metadata": {"name": NAME, "namespace": "elsewhere"}})
    before = cluster.datadog.slos()
    cluster.apply(resource)
    cluster.run_for(2 * WINDOW)
    assert complaint in cluster.condition("Error")["message"]
    cluster.delete_resource()
    cluster.settle()
    assert (cluster.resource, cluster.datadog.slos()) == (None, before)


def test_an_annotation_added_later_switches_over_and_the_former_slo_is_only_reported():
    cluster = SloCluster.with_slo()
    original = cluster.datadog.add(payload(uid="before-the-restore"))["id"]
    cluster.annotate(ADOPT_ANNOTATION, original)
    cluster.run_for(PERIOD)
    assert (cluster.status["id"], cluster.ids) == (original, [FIRST_ID, original])
    assert FIRST_ID in cluster.condition("Duplicate")["message"]


def test_an_adopted_slo_that_is_deleted_is_made_again_despite_the_annotation():
    cluster = SloCluster()
    foreign_slo(cluster)
    cluster.apply(adopting(FIRST_ID))
    cluster.settle()
    cluster.datadog.remove(FIRST_ID)
    cluster.run_for(3 * PERIOD)
    assert (cluster.ids, cluster.count("POST"), cluster.status["syncStatus"]) == (
        [cluster.status["id"]],
        1,
        "OK",
    )
