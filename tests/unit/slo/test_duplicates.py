"""The claim, adoption and the sweep."""

import math

import pytest

from controller.sandbox.datadog.api import APP_KEY, Fault
from controller.slo.api.spec import ADOPT_ANNOTATION, DATADOG_SLOS, RECORD_ANNOTATION
from controller.slo.decide.create_intent import Claim, Phase
from informers import Forbidden
from tests.support.slo.fake_cluster import NAME, PERIOD, WINDOW, World, manifest
from tests.support.slo.scenarios import CROWDED, FIRST_ID, foreign_slo, with_late_duplicate
from tests.support.slo.wiring import MONITOR, payload

STRANGER = "someone@example.com"


def creating(fault, resource=None, list_lag=0):
    world = World()
    world.datadog.list_lag = list_lag
    world.datadog.stage(fault)
    world.apply(resource or manifest())
    return world


def test_the_claim_is_stored_before_the_post_and_closed_with_the_id():
    world, seen = World(), []
    world.during_next("create", lambda: seen.append(world.condition("Creating")["status"]))
    world.apply(manifest())
    world.settle(until=lambda: "id" in world.status)
    assert (seen, world.condition("Creating")["status"]) == (["True"], "False")


@pytest.mark.parametrize("status", [408, 500, 503])
def test_after_a_doubtful_post_the_next_waits_for_the_whole_window(status):
    world = creating(Fault("POST", status=status))
    world.run_for(WINDOW - 1)
    assert (world.count("POST"), world.condition("Synced")["reason"]) == (1, "AwaitingCreate")
    assert world.count("GET") < 20
    world.run_for(2)
    assert (world.count("POST"), world.status["syncStatus"]) == (2, "OK")


@pytest.mark.parametrize("status", [400, 401, 403, 429])
def test_a_refused_post_closes_the_claim(status):
    world = creating(Fault("POST", status=status))
    world.run_for(1)
    assert (world.count("POST"), world.condition("Creating")["status"]) == (1, "False")


def test_the_window_is_timed_from_first_sight_whatever_the_claim_says():
    world = creating(Fault("POST", status=500))
    world.run_for(WINDOW - 10)
    world.restart()
    world.run_for(WINDOW - 1)
    assert world.count("POST") == 1


def test_a_list_that_began_inside_the_window_is_not_believed_however_late_it_ends():
    world = creating(Fault("POST", lose_reply=True), list_lag=100)
    world.run_for(90)
    world.wire.after_reply = lambda: world.clock.advance(40)
    world.run_for(WINDOW)
    assert (world.count("POST"), world.status["id"]) == (1, FIRST_ID)


def test_a_failed_list_never_ends_the_wait():
    world = creating(Fault("POST", lose_reply=True))
    world.step()
    world.datadog.stage(Fault("GET", status=500, times=math.inf))
    world.run_for(5 * WINDOW)
    assert world.count("POST") == 1


def test_a_claim_that_could_not_be_stored_holds_nothing_up():
    world = World()
    world.during_next("find", lambda: world.fail("patch", DATADOG_SLOS, Forbidden("no", code=403)))
    world.apply(manifest())
    world.run_for(5)
    assert (world.count("POST"), world.status["syncStatus"]) == (1, "OK")


def test_a_claim_that_took_long_to_store_is_withdrawn_unused():
    world = World()
    slow = [11]

    def stall_the_claim(request, manifest):
        if request.subresource == "status" and slow:
            world.clock.advance(slow.pop())

    world.api.admission.append(stall_the_claim)
    world.apply(manifest())
    world.sync(NAME)
    assert (world.count("POST"), world.condition("Synced")["reason"]) == (0, "ClaimTooOld")
    world.run_for(1)
    assert (world.count("POST"), world.status["syncStatus"]) == (1, "OK")


def test_a_spec_edit_during_the_post_is_validated_and_applied_afterwards():
    for changes, sync_status in (
        ({"targetThreshold": 99}, "OK"),
        ({"timeframe": "1d"}, "error validating SLO"),
    ):
        world = World()
        world.during_next("create", lambda w=world, c=changes: w.apply(manifest(**c)) and None)
        world.apply(manifest())
        world.run_for(1)
        assert (world.count("POST"), world.status["syncStatus"]) == (1, sync_status)
        assert world.slo["target_threshold"] == changes.get("targetThreshold", 99.9)


@pytest.mark.parametrize("later_tags", [CROWDED, []], ids=["still crowded", "tags removed meanwhile"])
def test_a_marker_in_the_description_is_found_after_a_lost_reply(later_tags):
    world = creating(Fault("POST", lose_reply=True), manifest(tags=CROWDED))
    world.step()
    world.apply(manifest(tags=later_tags))
    world.run_for(2 * WINDOW)
    assert (world.count("POST"), world.status["id"]) == (1, FIRST_ID)


def test_a_create_that_lands_after_the_window_is_swept_one_window_later():
    world = creating(Fault("POST", delay=WINDOW + 30))
    world.run_for(WINDOW + 31)
    assert len(world.ids) == 2
    world.run_for(WINDOW)
    (event,) = world.told("DuplicateDeleted")
    assert world.ids == [world.status["id"]] and world.status["id"] in event.message
    assert world.datadog.calls("DELETE")[0].query == {"force": "false"}


def test_with_the_status_lost_the_record_tells_the_slo_from_its_copies():
    world = World.with_slo()
    copies = [world.copy_slo() for _ in range(3)]
    world.patch(DATADOG_SLOS, NAME, [{"op": "remove", "path": "/status"}], subresource="status")
    world.restart()
    world.settle()
    assert (world.status["id"], world.ids, world.count("POST")) == (FIRST_ID, [FIRST_ID, *copies], 1)


def test_a_deleted_slo_that_the_list_still_shows_is_not_adopted():
    world = creating(Fault("POST", lose_reply=True))
    world.step()
    world.datadog.list_lag = 10 * WINDOW
    world.datadog.remove(FIRST_ID)
    world.run_for(2 * WINDOW)
    assert world.ids == [world.status["id"]] and world.told("Recreated") == []


def test_a_restart_sweeps():
    world = with_late_duplicate()
    world.restart()
    world.run_for(1)
    assert world.ids == [FIRST_ID]


def test_a_create_that_lands_hours_late_is_swept_and_one_that_never_does_is_forgotten():
    for fault in (Fault("POST", delay=10 * PERIOD), Fault("POST", status=500)):
        world = creating(fault, manifest(tags=CROWDED))
        world.run_for(26 * PERIOD)
        assert world.ids == [FIRST_ID] and "creates" not in world.resource.annotations[RECORD_ANNOTATION]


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
    world = with_late_duplicate(**settings)
    extra = world.ids[-1]
    use(world.datadog, extra)
    world.run_for(PERIOD)
    world.datadog.alerts.clear()
    world.datadog.dashboards.clear()
    world.run_for(2 * PERIOD)
    (event,) = world.told("DuplicateKept")
    assert extra in world.condition("Duplicate")["message"] and reason in event.message
    assert (world.ids, world.status["syncStatus"]) == ([FIRST_ID, extra], "OK")
    world.delete_resource()
    world.settle()
    assert (world.resource, world.ids) == (None, [extra])


def test_the_report_ends_when_the_extra_loses_the_tag():
    world = World.with_slo()
    extra = world.copy_slo(creator=STRANGER)
    world.run_for(PERIOD)
    world.datadog.edit(extra, tags=[])
    world.run_for(PERIOD)
    assert world.condition("Duplicate") == {}


def test_a_resource_that_never_posted_has_no_duplicates_of_its_own():
    world = World()
    world.left_by_upstream()
    world.settle()
    extra = world.copy_slo()
    world.run_for(PERIOD)
    assert extra in world.ids and extra in world.condition("Duplicate")["message"]


def test_nothing_is_swept_unless_the_keeper_still_answers():
    world = with_late_duplicate()
    extra = world.ids[-1]
    world.during_next("find", lambda: world.datadog.remove(FIRST_ID))
    world.run_for(PERIOD + 60)
    assert (world.ids, world.status["id"], world.count("DELETE")) == ([extra], extra, 0)


def test_somebodys_copy_is_not_adopted_when_our_slo_is_deleted_even_if_a_reply_is_then_lost():
    world = World.with_slo()
    theirs = world.copy_slo(creator=STRANGER)
    world.datadog.remove(FIRST_ID)
    world.datadog.list_lag = 30
    world.datadog.stage(Fault("POST", lose_reply=True))
    world.run_for(2 * PERIOD)
    assert world.ids == [theirs, world.status["id"]] and world.count("PUT") == 0


def test_our_create_is_adopted_although_the_keys_changed_hands():
    world = World.with_slo()
    world.datadog.users[APP_KEY] = "successor@example.com"
    world.datadog.remove(FIRST_ID)
    world.datadog.stage(Fault("POST", lose_reply=True))
    world.run_for(2 * PERIOD)
    assert world.ids == [world.status["id"]] and world.count("POST") == 2


def test_a_rejected_update_does_not_hold_up_the_sweep():
    world = with_late_duplicate()
    world.datadog.stage(Fault("PUT", status=400, times=math.inf))
    world.apply(manifest(targetThreshold=99))
    world.run_for(1)
    assert (world.ids, world.status["syncStatus"]) == ([FIRST_ID], "error updating SLO")


@pytest.mark.parametrize(
    ("status", "reason", "phase"),
    [
        ("True", "Other", Phase.RECLAIMED),
        ("True", "Settled", Phase.RECLAIMED),
        ("False", "Other", Phase.SWEEP_DUE),
    ],
)
def test_an_unfamiliar_claim_is_read_with_caution(status, reason, phase):
    assert Claim.from_condition({"status": status, "reason": reason, "message": "t"}) == Claim(phase, "t")


def adopting(slo_id, **changes):
    return manifest(annotations={ADOPT_ANNOTATION: slo_id}, **changes)


def test_after_a_restore_the_annotation_adopts_the_slo_and_moves_the_owner_tag():
    world = World()
    world.datadog.add(payload(uid="a-uid-from-before-the-restore"))
    uid = world.apply(adopting(FIRST_ID)).uid
    world.settle()
    assert (world.status["id"], world.count("POST")) == (FIRST_ID, 0)
    assert [tag for tag in world.slo["tags"] if "uid" in tag] == [f"kubestage_uid:{uid}"]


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
    world = World.with_slo(manifest() | {"metadata": {"name": NAME, "namespace": "elsewhere"}})
    before = world.datadog.slos()
    world.apply(resource)
    world.run_for(2 * WINDOW)
    assert complaint in world.condition("Error")["message"]
    world.delete_resource()
    world.settle()
    assert (world.resource, world.datadog.slos()) == (None, before)


def test_an_annotation_added_later_switches_over_and_the_former_slo_is_only_reported():
    world = World.with_slo()
    original = world.datadog.add(payload(uid="before-the-restore"))["id"]
    world.annotate(ADOPT_ANNOTATION, original)
    world.run_for(PERIOD)
    assert (world.status["id"], world.ids) == (original, [FIRST_ID, original])
    assert FIRST_ID in world.condition("Duplicate")["message"]


def test_an_adopted_slo_that_is_deleted_is_made_again_despite_the_annotation():
    world = World()
    foreign_slo(world)
    world.apply(adopting(FIRST_ID))
    world.settle()
    world.datadog.remove(FIRST_ID)
    world.run_for(3 * PERIOD)
    assert (world.ids, world.count("POST"), world.status["syncStatus"]) == ([world.status["id"]], 1, "OK")
