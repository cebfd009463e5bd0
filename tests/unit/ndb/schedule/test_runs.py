"""When a schedule takes its backups, and what it says about them."""

import pytest

from controller.ndb.api.backup_spec import NDB_BACKUPS, Phase
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.schedule_spec import NDB_BACKUP_SCHEDULES
from controller.ndb.backup.schedule import runs
from tests.support.ndb.fake_schedule import CONTROLLER, HOUR, STORAGE, ScheduledCluster, schedule


def test_the_first_backup_is_taken_at_once_and_the_others_at_the_local_time():
    cluster = ScheduledCluster.running(timeZone="Asia/Tokyo")
    assert cluster.status["nextScheduleTime"] == "2030-01-01T17:00:00Z"
    cluster.run_days(2)
    assert cluster.backups == ["20300101-0000", "20300101-1700", "20300102-1700"]
    assert cluster.status["lastGoodBackup"]["name"] == "nightly-20300102-1700"
    assert cluster.condition("Ready")[0] == "True"


def test_without_immediate_it_waits_for_the_first_time_and_asks_nothing_meanwhile():
    cluster = ScheduledCluster.running(immediate=False)
    cluster.clear()
    cluster.run_for(HOUR)
    assert cluster.requests == []
    assert cluster.condition("BackupsFailing") == ("False", "NoBackupYet")
    cluster.run_for(HOUR)
    assert cluster.backups == ["20300101-0200"]


def test_runs_that_were_missed_during_an_outage_or_a_suspension_become_one():
    cluster = ScheduledCluster.running()
    cluster.clock.advance(3 * 24 * HOUR)
    cluster.restart()
    cluster.settle()
    assert cluster.backups == ["20300101-0000", "20300103-0200"]
    cluster.change(suspend=True)
    cluster.run_days(5)
    assert "nextScheduleTime" not in cluster.status
    assert cluster.condition("BackupsFailing") == ("False", "Suspended")
    cluster.change(suspend=False)
    assert cluster.backups[2:] == ["20300108-0200"]


def test_a_run_waits_for_the_backup_before_it():
    cluster = ScheduledCluster()
    cluster.backups_end = None
    cluster.apply(schedule(schedule="*/10 * * * *"))
    cluster.run_for(35 * 60)
    assert cluster.backups == ["20300101-0000"]
    assert "waits for NdbBackup nightly-20300101-0000" in cluster.message("Synced")
    cluster.backups_end = "Completed"
    cluster.settle()
    assert cluster.backups == ["20300101-0000", "20300101-0030"]


def test_deleting_a_backups_resource_takes_no_backup_and_forgets_no_success():
    cluster = ScheduledCluster.running()
    cluster.delete(NDB_BACKUPS, "nightly-20300101-0000")
    cluster.settle()
    assert cluster.backups == []
    assert cluster.condition("BackupsFailing") == ("False", "BackedUp")


def test_failures_are_told_then_become_overdue_and_end_with_a_good_backup():
    cluster = ScheduledCluster.running()
    cluster.backups_end = "Failed"
    cluster.run_days(1)
    assert cluster.condition("BackupsFailing") == ("True", "Failed")
    assert "db-ndbmtd-0 has no room" in cluster.message("Ready")
    cluster.run_days(5)
    assert cluster.condition("BackupsFailing") == ("True", "Overdue")
    assert cluster.backups == ["20300101-0000", "20300104-0200", "20300105-0200", "20300106-0200"]
    cluster.backups_end = "Completed"
    cluster.run_days(1)
    assert cluster.condition("Ready")[0] == "True"
    assert cluster.backups == ["20300101-0000", "20300107-0200"]


def test_its_backups_get_its_deadlines():
    cluster = ScheduledCluster.running(deadlines={"uploadSeconds": 86400})
    assert (
        cluster.manifest(NDB_BACKUPS, "nightly-20300101-0000")["spec"]["deadlines"]["uploadSeconds"] == 86400
    )


def test_old_resources_go_while_their_data_stays(monkeypatch):
    monkeypatch.setitem(runs.MOST_RECORDS, Phase.COMPLETED, 3)
    cluster = ScheduledCluster.running(schedule="0 * * * *")
    cluster.patch(NDB_BACKUPS, "nightly-20300101-0000", {"spec": {"deletionPolicy": "Delete"}})
    cluster.run_for(5 * HOUR)
    assert len(cluster.stored_days) == 6
    assert (len(cluster.backups), cluster.backups[:2]) == (4, ["20300101-0000", "20300101-0300"])


def test_deleting_the_schedule_leaves_the_stored_backups():
    cluster = ScheduledCluster.running(keep={"count": 1})
    cluster.delete(NDB_BACKUP_SCHEDULES, "nightly")
    cluster.settle()
    assert (cluster.backups, cluster.stored_days) == ([], ["0101"])


def test_it_waits_for_a_cluster_that_can_be_backed_up():
    cluster = ScheduledCluster.running(source={"backup": None}, clusterName="other")
    assert cluster.condition("Synced") == ("False", "ClusterNotFound")
    cluster.patch(NDB_CLUSTERS, "db", {"status": {"processedGeneration": None}}, subresource="status")
    cluster.change(clusterName="db")
    assert cluster.condition("Stalled") == ("True", "NoStorage")
    cluster.patch(NDB_CLUSTERS, "db", {"spec": {"backup": {"storage": STORAGE}}})
    cluster.settle()
    assert (cluster.condition("Synced"), cluster.backups) == (("False", "ClusterStarting"), [])
    cluster.patch(NDB_CLUSTERS, "db", {"status": {"processedGeneration": 2}}, subresource="status")
    cluster.settle()
    assert cluster.backups == ["20300101-0000"]


def test_another_clusters_success_does_not_count():
    cluster = ScheduledCluster.running()
    cluster.change(clusterName="other")
    assert "lastGoodBackup" not in cluster.status


@pytest.mark.parametrize(
    ("spec", "field", "backups"),
    [
        ({"schedule": "0 0 2 * * *"}, "spec.schedule: needs five fields", 0),
        ({"timeZone": "Mars"}, "spec.timeZone: 'Mars'", 0),
        ({"rehearsal": {"schedule": "weekly"}}, "spec.rehearsal.schedule: needs five fields", 1),
    ],
)
def test_a_bad_time_is_refused_by_the_controller_and_by_plan(spec, field, backups):
    cluster = ScheduledCluster()
    (step,) = CONTROLLER.plan(cluster.context("nightly", proposed=schedule(**spec)))
    assert step.action == "refuse" and field in step.reason
    cluster.apply(schedule(**spec))
    cluster.settle()
    assert field in cluster.message("Stalled")
    assert len(cluster.backups) == backups


def test_plan_names_the_backup_that_comes_and_those_that_a_new_policy_removes():
    cluster = ScheduledCluster()
    (step,) = CONTROLLER.plan(cluster.context("nightly", proposed=schedule()))
    cluster.apply(schedule())
    cluster.run_days(3)
    assert (step.action, step.name) == ("create", f"nightly-{cluster.backups[0]}")
    assert CONTROLLER.plan(cluster.context("nightly", proposed=schedule())) == []
    steps = CONTROLLER.plan(cluster.context("nightly", proposed=schedule(keep={"count": 2})))
    before = set(cluster.backups)
    cluster.change(keep={"count": 2})
    removed = {f"nightly-{name}" for name in before - set(cluster.backups)}
    assert {step.name for step in steps if step.risk == "data"} == removed != set()
