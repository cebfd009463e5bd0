"""Retention, by the real helper on a real folder."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from controller.kube.resources import JOBS, PODS
from controller.ndb.api.schedule_spec import LOG_BASE, NDB_BACKUP_SCHEDULES
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.folder import FolderStore
from informers import Forbidden
from tests.support.ndb.fake_cluster import ndb_cluster
from tests.support.ndb.fake_schedule import STORAGE, ScheduledCluster, run_helper, schedule, store_backup


class Stored:
    """Backups are known by their day of January."""

    def __init__(self, claim):
        self.claim, self.store, self.ids = claim, FolderStore(claim, "default/db", "claim://backups"), {}

    def add(self, *days, **fields):
        for day in days:
            time = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=day - 1)
            self.ids[day] = store_backup(self.store, time, **fields)

    def damage(self, day, file, content=None):
        path = f"{catalog.folder_of(self.ids[day])}/{file}"
        self.store.delete(path) if content is None else self.store.put(path, [content])

    def prune(self, *, newest=None, spared=(), **keep):
        request = {"schedule": "nightly", "keep": keep, "newest": self.ids[newest or max(self.ids)]}
        request["spared"] = [self.ids[day] for day in spared]
        given = {contract.REQUEST: request, contract.PLACE: {"storage": STORAGE, "cluster": "default/db"}}
        _, report = run_helper(
            "prune", {name: json.dumps(value) for name, value in given.items()}, self.claim
        )
        self.report = json.loads(report)
        left = catalog.backup_ids(self.store)
        return sorted(day for day, id in self.ids.items() if id in left)


@pytest.fixture
def stored(tmp_path):
    return Stored(tmp_path)


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ({"count": 1}, [20]),
        ({"count": 9}, [1, 2, 10, 19, 20]),
        ({"age": "1h"}, [19, 20]),
        ({"age": "10d"}, [10, 19, 20]),
        ({"age": "241h"}, [2, 10, 19, 20]),
        ({"age": "1d", "count": 4}, [2, 10, 19, 20]),
        ({"age": "7d", "count": 1}, [10, 19, 20]),
        ({}, [1, 2, 10, 19, 20]),
    ],
)
def test_count_and_age(stored, keep, left):
    stored.add(1, 2, 10, 19, 20)
    assert stored.prune(**keep) == left


def test_backups_by_hand_of_other_schedules_and_in_use_stay(stored):
    stored.add(1, schedule="")
    stored.add(2, schedule="weekly")
    stored.add(3, 4, 5)
    assert stored.prune(count=1, spared=[3]) == [1, 2, 3, 5]
    assert stored.report["result"]["leftAlone"] == 2


def test_a_cluster_that_started_empty_never_pushes_out_the_lost_ones_backups(stored):
    stored.add(1, 2)
    stored.add(3, 4, 5, incarnation="empty")
    assert stored.prune(count=1) == [1, 2, 5]


def test_a_restored_cluster_carries_on_with_the_backups_of_its_ancestors(stored):
    stored.add(1, 2)
    stored.add(3, incarnation="second", restored_from="first")
    stored.add(4, incarnation="empty")
    stored.add(5, incarnation="third", restored_from="second")
    assert stored.prune(count=2) == [3, 4, 5]


def test_a_copy_leaves_the_backups_of_an_original_that_lives_on(stored):
    stored.add(1, 2, 4)
    stored.add(3, 5, incarnation="copy", restored_from="first")
    assert stored.prune(count=2) == [1, 2, 3, 4, 5]


def test_a_logs_base_is_not_counted_and_stays_while_any_schedule_reaches_beyond_it(stored):
    stored.add(1, 3, 6, 7, schedule=LOG_BASE)
    stored.add(2, schedule="weekly")
    stored.add(4, 5, 8)
    assert stored.prune(count=2) == [2, 3, 5, 6, 7, 8]


def test_a_damaged_backup_takes_no_good_ones_place(stored):
    stored.add(1, 2, 3, 4, 5, 6)
    stored.damage(1, "manifest.json", b'{"format": 2}')
    stored.damage(4, "ndb/2/rows", b"ro")
    stored.damage(5, "ndb/2/rows")
    assert stored.prune(count=2) == [1, 3, 4, 5, 6]


@pytest.mark.parametrize("file", ["manifest.json", "ndb/2/rows"])
def test_nothing_is_removed_unless_the_newest_is_whole(stored, file):
    stored.add(1, 2, 3)
    stored.damage(3, file)
    assert stored.prune(count=1) == [1, 2, 3]
    assert "nothing was removed" in stored.report["failure"]["message"]


def test_a_later_backup_and_a_recent_unfinished_one_stay(stored):
    stored.add(1, 39, 40, 41)
    stored.damage(1, "manifest.json")
    stored.damage(39, "manifest.json")
    assert stored.prune(count=1, newest=40) == [39, 40, 41]


def test_a_schedule_removes_data_and_resources_together_and_reports_it():
    cluster = ScheduledCluster.running(keep={"count": 2})
    cluster.run_days(3)
    assert (cluster.stored_days, cluster.backups) == (["0102", "0103"], ["20300102-0200", "20300103-0200"])
    told = [event.message for event in cluster.events if event.reason == "BackupsRemoved"]
    assert [text.split()[1][:11] for text in told] == ["20300101T00", "20300101T02"]
    assert cluster.message("RetentionFailing") == "Backups kept: 2; removed: 1; left alone: 0"
    assert cluster.list(JOBS) == []


def test_a_new_schedule_of_the_same_name_goes_by_what_the_store_holds():
    cluster = ScheduledCluster.running()
    cluster.run_days(3)
    cluster.delete(NDB_BACKUP_SCHEDULES, "nightly")
    cluster.settle()
    cluster.apply(schedule(keep={"count": 2}))
    cluster.settle()
    assert cluster.stored_days == ["0103", "0104"]


@pytest.mark.parametrize(("field", "key"), [("backupName", "name"), ("backupId", "id")])
def test_a_backup_stays_while_a_cluster_is_restored_from_it(field, key):
    cluster = ScheduledCluster.running(keep={"count": 1})
    cluster.restores_end = None
    cluster.apply(ndb_cluster("copy", restore={field: cluster.status["lastGoodBackup"][key]}))
    cluster.run_days(2)
    assert cluster.stored_days == ["0101", "0102"]
    cluster.restores_end = "Restored"
    cluster.run_days(1)
    assert cluster.stored_days == ["0103"]


@pytest.mark.parametrize(
    ("source", "left"), [("default/db", ["0101", "0101", "0102"]), ("default/other", ["0102"])]
)
def test_all_backups_stay_while_a_cluster_is_restored_to_a_time(source, left):
    cluster = ScheduledCluster.running(keep={"count": 1})
    cluster.restores_end = None
    restore = {"storage": STORAGE, "cluster": source, "time": "2030-01-01T01:00:00Z"}
    cluster.apply(ndb_cluster("copy", restore=restore))
    cluster.run_days(2)
    assert cluster.stored_days == left
    cluster.restores_end = "Restored"
    cluster.run_days(1)
    assert cluster.stored_days == ["0103"]


def test_a_backup_stays_while_its_restore_is_refused():
    cluster = ScheduledCluster.running(keep={"count": 1})
    cluster.restores_end = "RestoreRefused"
    cluster.apply(ndb_cluster("copy", restore={"backupId": cluster.status["lastGoodBackup"]["id"]}))
    cluster.run_days(2)
    assert cluster.stored_days == ["0101", "0102"]


def test_a_backup_from_a_host_whose_clock_is_ahead_expires_no_others(monkeypatch):
    cluster = ScheduledCluster.running(keep={"age": "7d"})
    cluster.run_days(2)
    write = catalog.write_manifest

    def ahead(store, manifest):
        write(store, replace(manifest, snapshot_time=manifest.snapshot_time + timedelta(days=400)))

    monkeypatch.setattr(catalog, "write_manifest", ahead)
    cluster.run_days(1)
    assert cluster.message("RetentionFailing") == "Backups kept: 4; removed: 0; left alone: 0"


def test_a_job_that_gets_no_pod_says_why():
    cluster = ScheduledCluster.running()
    cluster.actors.remove(cluster._run_jobs)
    cluster.fail("create", PODS, Forbidden("must specify limits.cpu", code=403), times=float("inf"))
    cluster.patch(NDB_BACKUP_SCHEDULES, "nightly", {"spec": {"keep": {"count": 1}}})
    cluster.run_for(20)
    assert "must specify limits.cpu" in cluster.message("Synced")


def test_nothing_expires_while_backups_fail():
    cluster = ScheduledCluster.running(keep={"age": "2d"})
    cluster.run_days(1)
    cluster.backups_end = "Failed"
    cluster.run_days(6)
    assert cluster.stored_days == ["0101", "0101"]


def test_a_failure_is_told_and_the_next_backup_tries_again():
    cluster = ScheduledCluster.running()
    cluster.store.delete_folder(f"backups/{cluster.status['lastGoodBackup']['id']}/ndb")
    cluster.change(keep={"count": 1})
    assert cluster.condition("RetentionFailing") == ("True", "Failed")
    cluster.run_days(1)
    assert (cluster.condition("RetentionFailing"), len(cluster.stored_days)) == (("False", "Applied"), 1)
