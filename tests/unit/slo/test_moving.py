"""Backups, copies, and two clusters that share one Datadog organisation. All on default settings."""

import pytest

from controller.slo.api.spec import ADOPT_ANNOTATION, DATADOG_SLOS, POLICY_ANNOTATION, RECORD_ANNOTATION
from controller.slo.datadog.tags import Marker
from controller.slo.explain.preview import plan
from tests.support.slo.fake_cluster import NAME, PERIOD, SloCluster, backup_of, manifest, run_together
from tests.support.slo.scenarios import CROWDED, FIRST_ID, foreign_slo
from tests.support.slo.wiring import MONITOR

with_and_without_status = pytest.mark.parametrize("status", [False, True], ids=["no status", "status"])


def owner_of(slo):
    (uid,) = Marker.OWNER.values(slo["tags"], slo["description"])
    return uid


def owned(cluster):
    return cluster.condition("Owned")["status"], cluster.condition("Owned")["reason"]


def adopted_original():
    cluster = SloCluster()
    foreign_slo(cluster)
    cluster.apply(manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}))
    cluster.settle()
    return cluster


def handed_over():
    old = SloCluster.with_slo()
    new = old.other_cluster()
    new.apply(manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}, targetThreshold=95))
    new.run_for(1)
    return old, new


@pytest.mark.parametrize("noticed_for", [0, PERIOD], ids=["not noticed", "noticed"])
@pytest.mark.parametrize("policy", [None, "Delete"])
def test_after_a_handover_deleting_the_old_resource_leaves_the_slo(noticed_for, policy):
    old, new = handed_over()
    before = new.slo
    run_together(noticed_for, old, new)
    old.annotate(POLICY_ANNOTATION, policy)
    old.delete_resource()
    run_together(2 * PERIOD, old, new)
    assert (old.resource, old.datadog.slos(), owner_of(before)) == (None, [before], new.resource.uid)
    assert FIRST_ID in old.told("SLOKept")[0].message
    assert (owned(new), new.told("AdoptionRefused")) == (("True", "Adopted"), [])


def test_the_resource_that_lost_its_slo_says_so_and_stops_writing():
    old, new = handed_over()
    old.apply(manifest(targetThreshold=90))
    run_together(4 * PERIOD, old, new)
    assert (new.slo["target_threshold"], old.count("PUT")) == (95, 1)
    assert (owned(old), old.condition("Synced")["reason"]) == (("False", "NotOwner"), "NotOwner")
    assert [event.warning for event in old.told("NotOwner")] == [True]
    assert [step.action for step in plan(old.context(NAME, proposed=manifest()))] == ["refuse"]


def test_the_loser_does_not_come_back_when_the_slo_is_released_or_deleted():
    old, new = handed_over()
    run_together(PERIOD, old, new)
    new.delete_resource()
    run_together(2 * PERIOD, old, new)
    assert old.slo["target_threshold"] == 95
    old.datadog.remove(FIRST_ID)
    old.run_for(2 * PERIOD)
    assert (old.ids, owned(old)) == ([], ("False", "NotOwner"))


def test_each_request_takes_the_slo_once_so_two_annotations_do_not_fight():
    old, new = handed_over()
    old.annotate(ADOPT_ANNOTATION, FIRST_ID)
    run_together(4 * PERIOD, old, new)
    assert (owner_of(old.slo), owned(new), old.count("PUT")) == (old.resource.uid, ("False", "NotOwner"), 2)
    assert "set it again" in new.condition("Owned")["message"]
    for value in (None, FIRST_ID):
        new.annotate(ADOPT_ANNOTATION, value)
        run_together(PERIOD, old, new)
    assert owner_of(new.slo) == new.resource.uid


@with_and_without_status
@pytest.mark.parametrize("tags", [["env:prod"], CROWDED], ids=["tag", "description"])
def test_a_restored_resource_finds_its_slo_and_takes_it_once_the_owner_has_stayed_silent(status, tags):
    lost = SloCluster.with_slo(manifest(tags=tags))
    cluster = lost.other_cluster()
    cluster.load(backup_of(lost.resource, status=status))
    cluster.run_for(1)
    assert (cluster.status["id"], cluster.condition("Synced")["status"]) == (FIRST_ID, "True")
    cluster.apply(manifest(tags=tags, targetThreshold=95))
    cluster.run_for(PERIOD)
    assert (cluster.slo["target_threshold"], cluster.condition("Synced")["reason"]) == (99.9, "AwaitingOwner")
    assert [step.action for step in plan(cluster.context(NAME, proposed=manifest()))] == ["wait"]
    cluster.restart()
    cluster.run_for(PERIOD + 1)
    assert (cluster.slo["target_threshold"], owner_of(cluster.slo)) == (95, cluster.resource.uid)
    assert (cluster.ids, owned(cluster)) == ([FIRST_ID], ("True", "Restored"))
    assert "successor" not in str(cluster.slo)
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [FIRST_ID])


def test_a_restored_resource_takes_its_slo_at_once_on_request():
    lost = SloCluster.with_slo()
    cluster = lost.other_cluster()
    cluster.load(backup_of(lost.resource))
    cluster.run_for(1)
    cluster.annotate(ADOPT_ANNOTATION, FIRST_ID)
    cluster.run_for(1)
    assert (cluster.ids, owner_of(cluster.slo)) == ([FIRST_ID], cluster.resource.uid)


@pytest.mark.parametrize(("policy", "same"), [("Retain", True), (None, False)])
def test_a_resource_restored_after_its_deletion_takes_the_slo_that_was_kept_or_makes_one(policy, same):
    cluster = SloCluster.with_slo()
    cluster.annotate(POLICY_ANNOTATION, policy)
    backup = backup_of(cluster.resource)
    cluster.delete_resource()
    cluster.run_for(1)
    cluster.load(backup)
    cluster.run_for(10)
    assert (cluster.ids, owner_of(cluster.slo)) == ([cluster.status["id"]], cluster.resource.uid)
    assert (cluster.ids == [FIRST_ID]) == same


@with_and_without_status
@pytest.mark.parametrize("original", [SloCluster.with_slo, adopted_original])
@pytest.mark.parametrize("lives_for", [0, 60, 4 * PERIOD])
def test_a_rehearsal_neither_takes_nor_deletes_the_slo_of_an_owner_that_lives(status, original, lives_for):
    production = original()
    production.annotate(POLICY_ANNOTATION, "Delete")
    before = production.slo | {"modified_at": 0}
    rehearsal = production.other_cluster()
    backup = backup_of(production.resource, status=status)
    backup["spec"]["targetThreshold"] = 50
    rehearsal.load(backup)
    run_together(lives_for, rehearsal, production)
    assert (production.slo["target_threshold"], owner_of(production.slo)) == (99.9, production.resource.uid)
    if lives_for > PERIOD:
        assert owned(rehearsal) == ("False", "NotOwner") and len(production.told("SuccessorRefused")) == 1
    rehearsal.delete_resource()
    rehearsal.run_for(1)
    assert rehearsal.resource is None
    assert [slo | {"modified_at": 0} for slo in production.datadog.slos()] == [before]


@pytest.mark.parametrize("edit", [{"timeframe": "1d"}, {"base": MONITOR}], ids=["invalid", "other type"])
def test_an_owner_whose_spec_is_refused_still_keeps_its_slo(edit):
    production = SloCluster.with_slo()
    rehearsal = production.other_cluster()
    rehearsal.load(backup_of(production.resource))
    production.apply(manifest(**edit))
    run_together(3 * PERIOD, rehearsal, production)
    assert (owner_of(production.slo), owned(rehearsal)) == (production.resource.uid, ("False", "NotOwner"))


def test_a_rehearsal_that_checks_more_often_waits_for_the_owners_checks():
    production = SloCluster.with_slo()
    rehearsal = production.other_cluster(force_sync_period=60)
    rehearsal.load(backup_of(production.resource))
    run_together(3 * PERIOD, rehearsal, production)
    assert (owner_of(production.slo), owned(rehearsal)) == (production.resource.uid, ("False", "NotOwner"))


@with_and_without_status
@pytest.mark.parametrize("annotations", [False, True], ids=["no annotations", "annotations"])
@pytest.mark.parametrize("original", [SloCluster.with_slo, adopted_original])
@pytest.mark.parametrize("key", ["default/copy", f"elsewhere/{NAME}"])
@pytest.mark.parametrize("lives_for", [0, 2 * PERIOD])
def test_a_copy_gets_its_own_slo_and_never_touches_the_originals(
    status, annotations, original, key, lives_for
):
    cluster = original()
    before = cluster.slo
    cluster.load(backup_of(cluster.resource, status=status, annotations=annotations, key=key))
    if lives_for:
        cluster.run_for(lives_for)
        assert cluster.ids == [FIRST_ID, cluster.manifest(DATADOG_SLOS, key)["status"]["id"]]
    cluster.delete(DATADOG_SLOS, key)
    cluster.run_for(1)
    assert (cluster.get(DATADOG_SLOS, key), cluster.datadog.slos()) == (None, [before])


@with_and_without_status
def test_a_copy_under_another_name_in_another_cluster_gets_its_own_slo(status):
    original = SloCluster.with_slo()
    before = original.slo
    cluster = original.other_cluster()
    cluster.load(backup_of(original.resource, status=status, key="default/copy"))
    cluster.run_for(1)
    assert cluster.ids == [FIRST_ID, cluster.manifest(DATADOG_SLOS, "copy")["status"]["id"]]
    assert original.slo == before


def test_a_copy_of_a_resource_that_upstream_left_gets_its_own_slo():
    cluster = SloCluster()
    cluster.left_by_upstream()
    cluster.clock.advance(5)
    cluster.load(backup_of(cluster.resource, status=True, key="default/a-copy"))
    cluster.run_for(1)
    assert cluster.ids == [cluster.status["id"], cluster.manifest(DATADOG_SLOS, "a-copy")["status"]["id"]]


def test_a_copy_whose_file_is_applied_again_or_whose_status_is_restored_late_keeps_its_own_slo():
    cluster = SloCluster.with_slo()
    copy = backup_of(cluster.resource, key="default/copy")
    cluster.load(copy)
    cluster.run_for(1)
    before = cluster.datadog.slos()
    cluster.patch(DATADOG_SLOS, "copy", {"status": cluster.status}, subresource="status")
    cluster.run_for(PERIOD)
    cluster.apply(copy)
    cluster.run_for(PERIOD)
    assert cluster.datadog.slos() == before
    assert cluster.manifest(DATADOG_SLOS, "copy")["status"]["id"] == before[1]["id"]


@pytest.mark.parametrize("text", [None, "", "{", "[]", '{"uid": "u", "resource": "r", "id": "../monitor"}'])
def test_with_the_record_lost_or_unreadable_the_slo_is_still_managed_but_no_longer_deleted(text):
    cluster = SloCluster.with_slo()
    cluster.annotate(RECORD_ANNOTATION, text)
    cluster.run_for(1)
    assert owned(cluster) == ("True", "OriginUnknown")
    cluster.delete_resource()
    cluster.run_for(1)
    assert (cluster.resource, cluster.ids) == (None, [FIRST_ID])


@with_and_without_status
@pytest.mark.parametrize("policy", [None, "Delete"])
@pytest.mark.parametrize("tags", [["env:prod"], CROWDED], ids=["tag", "description"])
def test_after_a_move_by_backup_deleting_the_old_resource_leaves_the_slo_to_the_restored_one(
    status, policy, tags
):
    old = SloCluster.with_slo(manifest(tags=tags))
    old.annotate(POLICY_ANNOTATION, policy)
    old.run_for(1)
    new = old.other_cluster()
    new.load(backup_of(old.resource, status=status))
    new.run_for(1)
    assert new.condition("Synced")["status"] == "True"
    old.delete_resource()
    old.run_for(1)
    assert (old.resource, old.ids) == (None, [FIRST_ID])
    new.run_for(PERIOD + 1)
    assert (new.ids, owner_of(new.slo), owned(new)) == ([FIRST_ID], new.resource.uid, ("True", "Restored"))


@pytest.mark.parametrize("how", ["record stripped", "restored", "restored with status"])
def test_the_loser_stays_out_of_a_released_slo_when_it_is_replaced_or_restored(how):
    old, new = handed_over()
    old.annotate(POLICY_ANNOTATION, "Delete")
    run_together(PERIOD, old, new)
    new.delete_resource()
    new.run_for(1)
    before, cluster = old.datadog.slos(), old
    if how == "record stripped":
        old.annotate(RECORD_ANNOTATION, None)
    else:
        cluster = old.other_cluster()
        cluster.load(backup_of(old.resource, status=how == "restored with status"))
    cluster.run_for(3 * PERIOD)
    assert (cluster.datadog.slos(), owned(cluster)) == (before, ("False", "NotOwner"))
    cluster.annotate(ADOPT_ANNOTATION, FIRST_ID)
    cluster.run_for(1)
    assert owner_of(cluster.slo) == cluster.resource.uid
