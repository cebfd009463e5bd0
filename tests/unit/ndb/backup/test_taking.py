"""The NdbBackup controller on fakes: its phases, its turns with rollouts, and what a failure or deletion leaves."""

import json

import pytest

from controller.kube.resources import CONFIG_MAPS, JOBS, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS
from controller.ndb.api.backup_spec import NDB_BACKUPS
from controller.ndb.api.names import PAUSED
from informers import Forbidden
from tests.support.ndb.fake_backups import SUMMARY, ndb_backup, run_until, status_of, with_backups
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, secret
from tests.support.ndb.scenarios import DATA, RESTART, THROWAWAY

DOWN = {"reason": "StoreFailed", "message": "the store is down"}


@pytest.fixture
def cluster():
    return with_backups()


def condition(cluster, type="Synced", name="nightly"):
    return next(each for each in status_of(cluster, name)["conditions"] if each["type"] == type)


def taken(cluster, name="nightly", **spec):
    cluster.apply(ndb_backup(name, **spec))
    cluster.settle(patience=20)
    return status_of(cluster, name)


def begun(cluster, phase="Snapshotting", **spec):
    cluster.apply(ndb_backup(**spec))
    run_until(cluster, phase)


def pod_spec(cluster, job):
    return cluster.manifest(JOBS, job)["spec"]["template"]["spec"]


def request_of(cluster, job="nightly-take"):
    variables = pod_spec(cluster, job)["containers"][0]["env"]
    return json.loads(next(each["value"] for each in variables if each["name"] == "NDB_BACKUP_REQUEST"))


def assert_tidy(cluster):
    assert not cluster.list(JOBS)
    assert not cluster.backups.pods()
    assert not cluster.backups.node_files
    assert "kubestage.io/backup" not in cluster.get(CONFIG_MAPS, "db-config").annotations


def test_a_backup_shows_its_progress_completes_and_restarts_nothing(cluster):
    begun(cluster)
    assert status_of(cluster)["progress"] == 30
    run_until(cluster, "Uploading")
    cluster.settle()

    status = status_of(cluster)
    assert (status["phase"], status["progress"], status["bytes"]) == ("Completed", 100, 1234)
    assert status["location"] == f"claim://vault/default/db/backups/{status['id']}"
    assert cluster.backups.store == {status["id"]: "complete"}
    assert condition(cluster, "Ready")["status"] == "True"
    assert not cluster.get(NDB_BACKUPS, "nightly").finalizers
    assert cluster.started == []
    assert_tidy(cluster)


def test_only_one_pod_mounts_the_target_and_readers_run_beside_their_nodes(cluster):
    begun(cluster)

    def claims(job):
        volumes = pod_spec(cluster, job)["volumes"]
        return [
            each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each
        ]

    assert claims("nightly-take") == ["vault"]
    assert claims("nightly-serve-4") == ["ndbmtd-data-vol-db-ndbmtd-1"]
    assert pod_spec(cluster, "nightly-serve-4")["nodeName"] == "node-0"


def test_a_pod_that_a_quota_refuses_is_named_with_the_cause(cluster):
    cluster.backups.trouble = {"pods": "refused"}
    cluster.fail("create", PODS, Forbidden("must specify limits.memory"), times=99)
    cluster.apply(ndb_backup())
    cluster.run_for(20)
    assert "cannot be created: must specify limits.memory" in condition(cluster)["message"]


def test_every_container_gets_the_limits():
    cluster = with_backups(backup={"storage": {"claim": {"name": "v"}}, "limits": {"memory": "1Gi"}})
    begun(cluster)
    specs = [pod.to_dict()["spec"] for pod in cluster.backups.pods()]
    containers = [each for spec in specs for each in (*spec.get("initContainers", ()), *spec["containers"])]
    assert [each["resources"]["limits"] for each in containers] == [{"memory": "1Gi"}] * 4


def test_a_backup_completes_though_its_progress_cannot_be_read(cluster):
    cluster.backups.reachable = False
    assert taken(cluster)["phase"] == "Completed"


def test_what_is_left_out_is_named_in_the_status_and_a_warning(cluster):
    cluster.backups.summary = SUMMARY | {"leftOut": ["the rows of `a`.`b`"], "leftOutCount": 3}
    assert taken(cluster)["leftOut"] == ["the rows of `a`.`b`"]
    (event,) = [event for event in cluster.events if event.reason == "LeftOut"]
    assert event.warning
    assert "`a`.`b`, and 2 more" in event.message


def test_a_rollout_waits_for_the_backup_however_long_and_then_goes_before_the_next(cluster):
    begun(cluster)
    cluster.backups.trouble = {"take": "hang"}
    cluster.edit(RESTART)
    cluster.apply(ndb_backup("second"))
    cluster.run_for(300)
    assert cluster.started == []
    assert cluster.condition("Synced")["reason"] == "AwaitingBackup"
    assert "nightly is running" in condition(cluster, name="second")["message"]

    cluster.backups.trouble = {}
    run_until(cluster, "Starting", "second")

    assert cluster.started == DATA
    assert cluster.up_to_date
    assert status_of(cluster)["phase"] == "Completed"


def paused_in_a_rollout(cluster, **spec):
    """One management server stays down, so the rollout gets no further."""
    cluster.keep_down("mgmd-1")
    cluster.edit(**spec)
    cluster.run_for(20)
    cluster.apply(ndb_backup())
    cluster.run_for(20)
    assert status_of(cluster)["phase"] == "Waiting"
    cluster.edit({PAUSED: "true"})
    return condition(cluster)["message"]


def test_a_paused_rollout_lets_a_backup_begin_and_waits_for_it_afterwards(cluster):
    assert f"{PAUSED}=true" in paused_in_a_rollout(cluster, freeAPISlots=3)
    run_until(cluster, "Snapshotting")
    cluster.backups.trouble = {"take": "hang"}
    cluster.let_start("mgmd-1")
    cluster.edit({PAUSED: None})
    cluster.run_for(120)
    assert cluster.condition("Synced")["reason"] == "AwaitingBackup"
    assert not set(cluster.started) & set(DATA)

    cluster.backups.trouble = {}
    cluster.settle()
    assert status_of(cluster)["phase"] == "Completed"
    assert cluster.up_to_date and set(cluster.started) >= set(DATA)
    assert "kubestage.io/rollout-held" not in cluster.get(CONFIG_MAPS, "db-config").annotations


def test_a_pause_is_not_enough_while_the_image_changes(cluster):
    paused_in_a_rollout(cluster, image="mysql/community-cluster:9.7.1")
    cluster.run_for(30)
    assert "the image is changing" in condition(cluster)["message"]


def test_a_renewal_waits_for_the_backup_while_the_sql_servers_take_their_certificate(cluster):
    begun(cluster)
    cluster.backups.trouble = {"take": "hang"}
    cluster.edit({"kubestage.io/renew-certificates": "now", "kubestage.io/replace-sql-authority": "now"})
    cluster.run_for(100)
    assert cluster.condition("Synced")["reason"] == "RenewingSqlCertificate"
    assert cluster.started == []


@pytest.mark.parametrize("first", ["ndb", "ndb-backup"])
def test_of_a_backup_and_a_rollout_on_stale_caches_only_one_begins(cluster, first):
    cluster.hold(CONFIG_MAPS)
    cluster.apply(ndb_backup())
    cluster.edit(RESTART)
    syncs = [("db", "ndb"), ("nightly", "ndb-backup")]

    outcomes = [cluster.sync(name, controller=kind) for name, kind in syncs[:: 1 if first == "ndb" else -1]]

    assert outcomes[1].lost_a_race
    cluster.release()
    cluster.settle()
    assert (status_of(cluster)["phase"], cluster.started) == ("Completed", DATA)


def test_a_change_that_restarts_nothing_does_not_wait(cluster):
    begun(cluster)
    cluster.backups.trouble = {"take": "hang"}
    cluster.edit(mysqlNode={"nodeCount": 3})
    cluster.run_for(60)
    assert cluster.started == ["mysqld-2"]


def test_a_backup_that_is_removed_by_force_holds_up_no_rollout(cluster):
    begun(cluster)
    cluster.patch(NDB_BACKUPS, "nightly", {"metadata": {"finalizers": []}})
    cluster.delete(NDB_BACKUPS, "nightly")
    cluster.change(RESTART)
    assert cluster.started == DATA


def test_a_node_that_stays_down_is_backed_up_through_its_partner(cluster):
    for pod in ("ndbmtd-1", "mysqld-0"):
        cluster.keep_down(pod)
        cluster.evict(pod)
    cluster.run_for(30)
    cluster.apply(ndb_backup())
    cluster.run_for(30)
    assert "db-ndbmtd-1 is restarting" in condition(cluster)["message"]

    cluster.settle(patience=400, until=lambda: cluster.list(JOBS))

    assert (request_of(cluster)["layout"]["nodeIds"], request_of(cluster)["serversDown"]) == ([3], [0])


@pytest.mark.parametrize("phase", ["Starting", "Snapshotting"])
def test_a_data_node_that_dies_fails_the_backup_which_leaves_nothing(cluster, phase):
    begun(cluster, phase)
    cluster.crash("ndbmtd-1")
    cluster.settle()
    assert status_of(cluster)["cause"]["reason"] == "SnapshotFailed"
    assert cluster.backups.store == {}
    assert_tidy(cluster)


def test_a_reader_gives_up_the_claim_of_a_pod_that_is_evicted(cluster):
    begun(cluster, "Uploading")
    cluster.backups.trouble = {"take": "hang"}
    cluster.evict("ndbmtd-1")
    cluster.settle()
    assert status_of(cluster)["cause"]["message"] == "db-ndbmtd-1 has been deleted or evicted"
    assert_tidy(cluster)


def test_a_failure_is_told_to_deploy_tools_and_leaves_nothing(cluster):
    cluster.backups.trouble = {"take": DOWN}
    status = taken(cluster)
    assert (status["phase"], status["cause"]) == ("Failed", DOWN)
    assert (condition(cluster, "Stalled")["status"], condition(cluster, "Ready")["status"]) == (
        "True",
        "False",
    )
    assert cluster.backups.store == {}
    assert_tidy(cluster)


def test_a_clean_up_that_fails_keeps_the_first_cause_and_warns(cluster):
    cluster.backups.trouble = {"take": DOWN, "settle": {"reason": "StoreRefused", "message": "no access"}}
    status = taken(cluster)
    assert (status["phase"], status["cause"], status["mayHaveFiles"]) == ("Failed", DOWN, True)
    assert any(event.reason == "CleanUpFailed" and "no access" in event.message for event in cluster.events)
    assert_tidy(cluster)


def test_a_backup_whose_report_was_lost_is_found_complete(cluster):
    begun(cluster)
    cluster.operators.clear()
    cluster.run_for(30)
    cluster.delete(JOBS, "nightly-take")
    cluster.add_operator()
    cluster.settle()
    status = status_of(cluster)
    assert (status["phase"], status["bytes"], status.get("cause")) == ("Completed", 1234, None)
    assert cluster.backups.store == {status["id"]: "complete"}


OVERDUE = {
    "no cluster": ({"clusterName": "other"}, {}, "after waiting for 20 s, there is no NdbCluster other"),
    "no Secret": ({"storage": {"s3": {"bucket": "b", "credentialsSecretName": "s"}}}, {}, "no Secret 's'"),
    "no host": ({}, {"take": "unschedulable"}, "cannot be scheduled: no host has room"),
    "silent pod": ({}, {"take": "hang"}, "has not ended within 120 s"),
    "silent clean-up": ({}, {"take": "hang", "settle": "hang"}, "has not ended within 120 s"),
}


@pytest.mark.sweep("case", list(OVERDUE), sample=["no cluster", "silent clean-up"])
def test_every_phase_ends_at_its_deadline(cluster, case):
    spec, trouble, cause = OVERDUE[case]
    phases = ("waiting", "starting", "snapshot", "upload", "cleanUp")
    cluster.backups.trouble = trouble
    cluster.apply(ndb_backup(deadlines={f"{phase}Seconds": 20 for phase in phases}, **spec))
    cluster.run_for(170)
    status = status_of(cluster)
    assert (status["phase"], status["cause"]["reason"]) == ("Failed", "DeadlineExceeded")
    assert cause in status["cause"]["message"]
    assert_tidy(cluster)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [({"backup": None}, "NoStorage"), ({"annotations": THROWAWAY, "dataNode": {}}, "NoClaims")],
)
def test_a_cluster_that_cannot_be_backed_up_is_refused_at_once(spec, reason):
    assert taken(with_backups(**spec))["cause"]["reason"] == reason


@pytest.mark.parametrize(("policy", "kept"), [("Retain", 1), ("Delete", 0)])
def test_deleting_the_resource_keeps_the_backup_unless_the_policy_says_otherwise(cluster, policy, kept):
    taken(cluster, deletionPolicy=policy)
    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()
    assert len(cluster.backups.store) == 1
    cluster.delete(NDB_BACKUPS, "nightly")
    cluster.settle()
    assert (len(cluster.backups.store), cluster.list(NDB_BACKUPS)) == (kept, [])


def test_a_deletion_that_fails_is_retried_and_can_be_given_up(cluster):
    taken(cluster, deletionPolicy="Delete")
    cluster.backups.trouble = {"discard": DOWN}
    cluster.delete(NDB_BACKUPS, "nightly")
    cluster.run_for(100)
    assert "the store is down; to keep" in condition(cluster)["message"]
    assert sum(write.verb == "delete" and write.name == "nightly-discard" for write in cluster.writes) == 1

    cluster.patch(NDB_BACKUPS, "nightly", {"spec": {"deletionPolicy": "Retain"}})
    cluster.settle()

    assert (len(cluster.backups.store), cluster.list(NDB_BACKUPS)) == (1, [])


def test_a_namespace_that_is_being_deleted_is_not_held_up(cluster):
    begun(cluster, deletionPolicy="Delete")
    cluster.fail("create", JOBS, Forbidden("it is being terminated", fields=["metadata.namespace"]), times=99)
    cluster.delete(NDB_BACKUPS, "nightly")
    cluster.run_for(10)
    assert cluster.list(NDB_BACKUPS) == []


def test_after_an_empty_start_no_backup_passes_for_one_of_the_lost_data(cluster):
    begun(cluster)
    before = request_of(cluster)["incarnation"]
    cluster.settle()
    cluster.tolerates_outage = True
    for pod in DATA:
        cluster.delete(PERSISTENT_VOLUME_CLAIMS, f"ndbmtd-data-vol-db-{pod}")
        cluster.evict(pod)
    cluster.settle()
    cluster.apply(ndb_backup("second"))
    cluster.run_for(20)
    assert condition(cluster, name="second")["reason"] == "StartedEmpty"

    found_at = cluster.condition("Healthy")["message"].rpartition("=")[2].split()[0]
    cluster.edit({"kubestage.io/acknowledge-empty-start": found_at})
    run_until(cluster, "Snapshotting", "second")

    assert request_of(cluster, "second-take")["incarnation"] == f"{before}-1"


def test_each_key_is_kept_beyond_the_cluster_and_none_is_shown():
    cluster = with_backups(backup={"storage": {"claim": {"name": "v"}}, "encryptionSecretName": "key-b"})
    taken(cluster, "earlier")
    cluster.apply(secret("key-b", "third key"))
    begun(cluster)

    assert request_of(cluster)["key"] == "key-2"
    kept = cluster.get(SECRETS, "db-ndb-backup-keys")
    assert (sorted(kept.to_dict()["data"]), kept.controller) == (["key-1", "key-2"], None)
    shown = [obj.to_dict() for kind in (JOBS, PODS, NDB_BACKUPS) for obj in cluster.list(kind)]
    assert "third key" not in json.dumps(shown) + str(cluster.events)


def test_the_backup_of_an_encrypted_cluster_is_encrypted():
    cluster = with_backups(tdeSecretName="key-a")
    begun(cluster)
    assert (request_of(cluster)["key"], status_of(cluster)["encryptionSecretName"]) == ("key-1", "key-a")
