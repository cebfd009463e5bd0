"""A cluster with `spec.restore` gets SQL servers only once its data is complete, and is never restored twice."""

import contextlib
import json

import pytest

from controller import ndb
from controller.kube.resources import (
    JOBS,
    NETWORK_POLICIES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SECRETS,
    STATEFUL_SETS,
)
from controller.ndb.api.backup_spec import NDB_BACKUPS
from controller.runtime.journal.writer import Journal
from informers import Forbidden
from tests.support.canaries import assert_hidden_and_exact
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, ndb_cluster, secret
from tests.support.ndb.fake_restore import (
    BACKUP,
    FROM_BUCKET,
    STORAGE,
    fetch_fails,
    ready_to_restore,
    reports,
    script_fails,
)

DAMAGED = fetch_fails("BackupDamaged", "ndb/3/BACKUP-1.3.log is missing")
PATIENCE = 25


def small(**spec):
    return ndb_cluster(redundancyLevel=1, **spec)


def restoring(*endings, objects=(), seconds=None, **spec):
    cluster = ready_to_restore(*endings, objects=objects)
    cluster.apply(small(**FROM_BUCKET | spec))
    if seconds:
        cluster.run_for(seconds)
    else:
        cluster.settle(PATIENCE)
    return cluster


def restored(cluster):
    condition = cluster.condition("Restored")
    return condition.get("status"), condition.get("reason")


def has_sql_servers(cluster):
    return "db-mysqld" in [each.name for each in cluster.list(STATEFUL_SETS)]


def containers(cluster):
    """Of the last Job, by name."""
    pod = list(cluster.jobs.seen.values())[-1]["spec"]["template"]["spec"]
    return {each["name"]: each for each in (*pod.get("initContainers", ()), *pod["containers"])}


def asked(cluster, variable):
    values = {each["name"]: each.get("value") for each in containers(cluster)["fetch"]["env"]}
    return json.loads(values[f"NDB_BACKUP_{variable}"])


def delete_cluster(cluster, *claims):
    cluster.tolerates_outage = True
    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle(PATIENCE)
    for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS):
        if claim.name.startswith(claims):
            cluster.delete(PERSISTENT_VOLUME_CLAIMS, claim.name)
    cluster.settle(PATIENCE)


def create_again(cluster, **spec):
    cluster.apply(small(**spec))
    cluster.settle(PATIENCE)


def test_clients_are_kept_out_until_the_data_is_complete():
    client = {"podSelector": {"matchLabels": {"app": "reader"}}}
    cluster = restoring(None, ndbClients=[client])

    def admitted():
        return {"from": [client]} in cluster.manifest(NETWORK_POLICIES, "db-ndb-ports")["spec"]["ingress"]

    assert (restored(cluster), has_sql_servers(cluster), admitted()) == (("False", "Restoring"), False, False)
    assert "db-restore-1" in cluster.condition()["message"]

    cluster.jobs.endings = [reports()]
    cluster.settle(PATIENCE)
    assert (restored(cluster), cluster.up_to_date, admitted()) == (("True", "Restored"), True, True)
    assert cluster.status["restore"]["backup"] == BACKUP
    assert asked(cluster, "PLACE")["cluster"] == "default/db"
    assert cluster.list(JOBS) == []


def test_what_the_backup_lacks_is_named():
    lacking = BACKUP | {"leftOut": ["the rows of `a`.`b`"], "leftOutCount": 3}
    message = restoring(reports(backup=lacking, notCreated=2)).condition("Restored")["message"]
    assert "the rows of `a`.`b`; and 2 more" in message
    assert "2 of its accounts, views and routines" in message


def test_a_failed_attempt_is_begun_again_after_a_pause():
    cluster = restoring(
        fetch_fails("StoreFailed", "connection refused"), script_fails("4010: node failure"), None
    )
    assert [job.name for job in cluster.list(JOBS)] == ["db-restore-3"]
    assert "4010: node failure" in cluster.condition("Restored")["message"]
    assert not has_sql_servers(cluster)

    cluster.jobs.endings = [reports()]
    cluster.settle(PATIENCE)
    assert cluster.up_to_date
    assert cluster.status["restore"]["failedAttempts"] == 2


def test_a_store_that_fails_never_counts_as_an_empty_one():
    failure = fetch_fails("StoreFailed", "connection refused")
    cluster = restoring(failure, restore={"ifNoBackup": "StartEmpty"}, seconds=240)
    assert restored(cluster) == ("False", "RestoreRetrying")
    assert 3 < len(cluster.jobs.seen) < 10
    assert not has_sql_servers(cluster)


def test_a_pod_that_ends_without_a_report_is_no_success():
    cluster = restoring(("restore", 0, ""), None)
    assert (len(cluster.jobs.seen), has_sql_servers(cluster)) == (2, False)


@pytest.mark.parametrize("remedy", ["delete the Job", "name another backup"])
def test_a_refusal_stands_until_the_user_acts(remedy):
    cluster = restoring(DAMAGED, reports())
    assert (restored(cluster), len(cluster.jobs.seen)) == (("False", "RestoreRefused"), 1)
    assert "BACKUP-1.3.log is missing" in cluster.condition()["message"]
    assert not has_sql_servers(cluster)

    if remedy == "delete the Job":
        cluster.delete(JOBS, "db-restore-1")
    else:
        cluster.edit(restore={"backupId": "20250101T000000Z-old"})
    cluster.settle(PATIENCE)
    assert cluster.up_to_date


def test_the_next_attempt_waits_for_the_last_ones_pod():
    cluster = restoring(None)
    [pod] = cluster.list(PODS, "mysql.oracle.com/resource-type=restore")
    cluster.patch(PODS, pod.name, {"metadata": {"finalizers": ["example.com/slow"]}})
    cluster.delete(JOBS, "db-restore-1")
    cluster.settle(PATIENCE)
    assert (len(cluster.jobs.seen), cluster.condition("Restored")["message"]) == (
        1,
        f"{pod.name} of an earlier attempt has yet to stop",
    )


def test_the_same_manifest_serves_the_first_start_and_the_recovery():
    spec = FROM_BUCKET | {"restore": {"ifNoBackup": "StartEmpty"}}
    cluster = restoring(reports("StartedEmpty"), reports(), **spec)
    assert (restored(cluster), cluster.up_to_date) == (("False", "StartedEmpty"), True)

    delete_cluster(cluster)
    create_again(cluster, **spec)
    assert (restored(cluster), cluster.up_to_date, len(cluster.jobs.seen)) == (("False", "DataKept"), True, 1)

    delete_cluster(cluster, "ndbmtd", "mysqld")
    create_again(cluster, **spec)
    assert (restored(cluster), cluster.up_to_date) == (("True", "Restored"), True)


@pytest.mark.parametrize(
    ("archives", "restore", "time"),
    [(True, {}, "latest"), (True, {"backupId": BACKUP["backupId"]}, None), (False, {}, None)],
)
def test_a_cluster_that_archives_its_log_comes_back_with_all_of_it(archives, restore, time):
    cluster = restoring(None, backup={"storage": STORAGE, "archiveLogs": archives}, restore=restore)
    assert asked(cluster, "REQUEST").get("time") == time
    assert ("replay" in containers(cluster)) == bool(time)


def test_the_field_does_nothing_to_a_cluster_that_runs():
    cluster = ready_to_restore()
    create_again(cluster)
    cluster.clear()
    cluster.change(restore={"backupName": "missing", "backupId": "contradicts"})
    assert (restored(cluster), cluster.up_to_date) == (("False", "DataKept"), True)
    assert (cluster.jobs.seen, cluster.started) == ({}, [])


@pytest.mark.parametrize(("spec", "parts"), [(FROM_BUCKET, {"fetch", "restore"}), ({}, {"restore"})])
def test_claims_with_half_a_restore_are_not_taken_for_data(spec, parts):
    cluster = restoring(None)
    delete_cluster(cluster)
    create_again(cluster, **spec)
    assert (len(cluster.jobs.seen), has_sql_servers(cluster)) == (2, False)
    assert containers(cluster).keys() == parts


def test_the_sql_disks_of_an_earlier_cluster_are_refused():
    cluster = restoring()
    delete_cluster(cluster, "ndbmtd")
    create_again(cluster, **FROM_BUCKET)
    assert "delete pvc mysqld-data-vol-db-mysqld-0" in cluster.condition("Restored")["message"]
    assert cluster.list(STATEFUL_SETS) == []


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"backup": None}, "give backupName or storage"),
        ({"restore": {"backupName": "a", "backupId": "b"}}, "spec.restore.backupName"),
        ({"restore": {"time": "2026-02-30T00:00:00Z"}}, "spec.restore.time"),
        ({"restore": {"backupId": "b", "ifNoBackup": "StartEmpty"}}, "spec.restore.ifNoBackup"),
    ],
)
def test_a_spec_that_cannot_be_restored_is_refused_before_any_pod(spec, field):
    cluster = restoring(**spec)
    assert field in cluster.condition()["message"]
    assert cluster.list(STATEFUL_SETS) == []
    cluster.apply(small(**FROM_BUCKET))
    cluster.settle(PATIENCE)
    assert restored(cluster) == ("True", "Restored")


def test_every_container_has_limits_if_the_sql_servers_do():
    limits = {"cpu": "2", "memory": "2Gi"}
    servers = {"ndbPodSpec": {"resources": {"limits": limits}}}
    cluster = restoring(None, backup=None, restore={"storage": STORAGE, "time": "latest"}, mysqlNode=servers)
    assert [each["resources"]["limits"] for each in containers(cluster).values()] == [limits] * 3


def test_corrected_limits_replace_the_job():
    cluster = restoring(None)
    cluster.edit(backup={"limits": {"memory": "1Gi"}})
    cluster.run_for(200)
    assert containers(cluster)["fetch"]["resources"]["limits"] == {"memory": "1Gi"}


def test_a_job_that_gets_no_pod_says_why():
    cluster = restoring(None)
    cluster.actors.remove(cluster.jobs)
    cluster.fail("create", PODS, Forbidden("exceeded quota: small", code=403), times=float("inf"))
    cluster.delete(JOBS, "db-restore-1")
    cluster.run_for(20)
    assert "exceeded quota: small" in cluster.condition("Restored")["message"]


def test_a_missing_secret_is_named_and_awaited():
    cluster = restoring(restore={"encryptionSecretName": "old-key"}, seconds=100)
    assert "'old-key'" in cluster.condition("Restored")["message"]
    cluster.load(secret("old-key", "key"))
    cluster.settle(70)
    assert cluster.up_to_date


def test_a_named_backup_is_awaited_and_gives_its_place_and_key():
    backup = {"apiVersion": "kubestage.io/v1alpha1", "kind": "NdbBackup", "metadata": {"name": "monday"}}
    objects = [secret("old-key", "key")]
    cluster = restoring(objects=objects, backup=None, restore={"backupName": "monday"}, seconds=100)
    assert "there is no NdbBackup 'monday'" in cluster.condition("Restored")["message"]

    status = {
        "phase": "Completed",
        "id": BACKUP["backupId"],
        "storage": STORAGE,
        "encryptionSecretName": "old-key",
    }
    cluster.api.load(
        NDB_BACKUPS,
        backup
        | {
            "metadata": {"name": "monday", "namespace": "default"},
            "spec": {"clusterName": "old"},
            "status": status,
        },
    )
    cluster.settle(70)
    assert cluster.up_to_date
    assert (asked(cluster, "PLACE")["cluster"], asked(cluster, "REQUEST")) == (
        "default/old",
        {"backupId": BACKUP["backupId"]},
    )
    assert '"old-key"' in json.dumps(cluster.jobs.seen)


def test_plan_shows_the_restore_before_the_sql_servers():
    cluster = ready_to_restore()
    controller = ndb.controllers(ndb.Settings())[0]
    steps = controller.plan(cluster.context("db", proposed=ndb_cluster(**FROM_BUCKET)))
    assert [step.name for step in steps] == ["db-mgmd", "db-ndbmtd", "db-restore-1", "db-mysqld"]
    assert steps[2].reason == "restores the newest backup in s3://backups/default/db"


def test_a_journal_replays_alike(tmp_path):
    long_refusal = fetch_fails("StoreFailed", "x" * 500)
    with contextlib.closing(Journal(tmp_path / "journal", ndb.controllers(ndb.Settings()))) as journal:
        cluster = ready_to_restore(
            long_refusal, reports(backup=BACKUP | {"leftOut": ["y" * 160] * 5}), recorder=journal
        )
        create_again(cluster, **FROM_BUCKET)
    assert cluster.up_to_date
    assert_hidden_and_exact(tmp_path / "journal", cluster.password("db-mysqld-root-password"))
    assert "kubestage.io/restoring" not in cluster.get(SECRETS, "db-ndb-applied-passwords").annotations
