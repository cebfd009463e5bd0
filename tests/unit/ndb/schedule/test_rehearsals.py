"""Rehearsals: what their cluster may be, how they end, and that nothing is left of them."""

import contextlib
from functools import partial

import pytest

from controller.kube.resources import NETWORK_POLICIES, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS
from controller.ndb.api.schedule_spec import NDB_BACKUP_SCHEDULES
from controller.ndb.api.spec import NdbCluster
from controller.ndb.backup.rehearsal.checks import Verdict
from controller.ndb.checks import validation
from controller.ndb.config import optionfile
from controller.runtime import Journal
from controller.testing import Incident, Scenario, crash_sweep, late_writes, stale_reads
from informers import Forbidden
from tests.support.ndb.fake_cluster import PVC_SPEC
from tests.support.ndb.fake_schedule import CONTROLLER, HOUR, ScheduledCluster, schedule
from tests.support.runtime.scraping import Scraper

QUERY = "SELECT COUNT(*) FROM `sh'op`.t WHERE a = '$(id) %s \\' AND b = \"canary\""


def assert_nothing_is_left(cluster):
    kinds = (PODS, SECRETS, PERSISTENT_VOLUME_CLAIMS, NETWORK_POLICIES)
    assert [obj.name for kind in kinds for obj in cluster.list(kind) if "rehearsal" in obj.name] == []
    assert cluster.throwaways == []
    assert not any(each.finalizers for each in cluster.list(NDB_BACKUP_SCHEDULES))


def restoring(source=None, name="nightly", **rehearsal):
    cluster = ScheduledCluster(source)
    cluster.restores_end = None
    cluster.apply(schedule(name, rehearsal=rehearsal))
    cluster.settle()
    assert len(cluster.throwaways) == 1
    return cluster


def test_each_backup_is_rehearsed_and_the_result_and_its_time_are_recorded():
    cluster = restoring(query=QUERY)
    assert cluster.status["rehearsal"]["waitingFor"] == "it is Restoring"
    assert cluster.condition("Ready")[0] == "True"
    cluster.run_for(600)
    cluster.restores_end = "Restored"
    cluster.settle()
    result = cluster.status["lastGoodRehearsal"]
    assert 600 <= result["seconds"] <= 620 and result["backupId"] == cluster.status["lastGoodBackup"]["id"]
    assert_nothing_is_left(cluster)
    cluster.run_days(1)
    assert cluster.inspector.queries == [QUERY, QUERY]
    titles = [row[0] for row in CONTROLLER.describe(cluster.context("nightly"))[0].rows]
    assert titles == ["Next backup", "Last good backup", "Last rehearsal"]


def test_the_metrics_tell_the_last_good_backup_and_rehearsal():
    scraper = Scraper(cluster := restoring())
    began = cluster.get(NDB_BACKUP_SCHEDULES, "nightly").created.timestamp()

    def gauges():
        found = {each.name: each.value for each in scraper.samples() if "last_success" in each.name}
        return {name.removeprefix("kubestage_"): value for name, value in found.items()}

    assert gauges() == {"backup_last_success_timestamp_seconds": began}
    cluster.run_for(600)
    cluster.restores_end = "Restored"
    cluster.settle()
    took = gauges()["rehearsal_last_success_duration_seconds"]
    assert gauges()["rehearsal_last_success_timestamp_seconds"] == pytest.approx(began + took, abs=2)
    assert 600 <= took <= 620


def test_with_times_of_its_own_it_rehearses_the_newest_backup_then():
    cluster = ScheduledCluster.running(rehearsal={"schedule": "0 12 * * THU"})
    cluster.run_days(8)
    assert len(cluster.inspector.queries) == 1
    assert cluster.status["lastRehearsal"]["backupId"].startswith("20300103T02")


def test_the_throwaway_cluster_takes_nothing_that_reaches_the_outside_or_the_sources_data():
    exposed = {"enableLoadBalancer": True}
    sql = {"nodeCount": 3, "myCnf": "event-scheduler=ON\n[client]\nport=1", "initScripts": {"sql": []}}
    sql |= {"rootPasswordSecretName": "root", "ndbPodSpec": {"nodeSelector": {"disk": "fast"}}}
    source = {
        "managementNode": exposed,
        "dataNode": {"nodeCount": 4, "pvcSpec": PVC_SPEC | {"volumeName": "theirs", "selector": {}}},
        "mysqlNode": sql | exposed,
        "ndbClients": [{"podSelector": {}}],
        "tdeSecretName": "key",
    }
    cluster = restoring(source, name="n" * 32)
    (throwaway,) = cluster.throwaways
    spec = throwaway.view(NdbCluster).spec
    assert validation.problems(throwaway.name, spec) == []
    assert (spec.backup, spec.ndb_clients, spec.volume_retention) == (None, None, "Delete")
    assert not (spec.management_node.enable_load_balancer or spec.mysql_node.enable_load_balancer)
    assert not (spec.mysql_node.init_scripts or spec.mysql_node.root_password_secret_name)
    assert (spec.data_node.node_count, spec.data_node.pvc_spec, spec.tde_secret_name) == (4, PVC_SPEC, "key")
    assert spec.mysql_node.ndb_pod_spec.node_selector == {"disk": "fast"}
    assert optionfile.parse(spec.mysql_node.my_cnf).settings[-1] == optionfile.Setting(
        "event-scheduler", "OFF"
    )
    (policy,) = (each.to_dict()["spec"] for each in cluster.list(NETWORK_POLICIES))
    assert policy["ingress"] == [
        {"from": [{"podSelector": {"matchLabels": {CLUSTER_LABEL: throwaway.name}}}]}
    ]


def test_the_throwaway_server_has_what_its_options_need_but_no_volume_that_the_source_writes_to():
    volumes = [
        {"name": "files", "secret": {"secretName": "files"}},
        {"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}},
        {"name": "host", "hostPath": {"path": "/srv"}},
    ]
    pods = {
        "resources": {"limits": {"cpu": "2", "memory": "2Gi"}},
        "env": [{"name": "TZ", "value": "UTC"}],
        "volumeMounts": [{"name": each["name"], "mountPath": f"/mnt/{each['name']}"} for each in volumes],
    }
    given = pods | {"volumes": [*volumes, {"name": "of-a-sidecar", "secret": {"secretName": "other"}}]}
    source = {"mysqlNode": {"myCnf": "ssl-cert=/mnt/files/tls.crt", "ndbPodSpec": given}}
    (throwaway,) = restoring(source).throwaways
    spec = throwaway.to_dict()["spec"]
    emptied = [{"name": name, "emptyDir": {}} for name in ("logs", "host")]
    assert spec["mysqlNode"]["ndbPodSpec"] == pods | {"volumes": [volumes[0], *emptied]}
    assert spec["tls"] == {"enabled": False}
    assert validation.problems(throwaway.name, throwaway.view(NdbCluster).spec) == []


def refuse(cluster):
    cluster.restores_end = "RestoreRefused"


def give_zero(cluster):
    cluster.restores_end, cluster.inspector.verdict = "Restored", Verdict(False, "the query gave 0")


def stay_silent(cluster):
    cluster.restores_end, cluster.inspector.unreachable = "Restored", 10**6


def delete_it(cluster):
    cluster.delete(NDB_CLUSTERS, cluster.throwaways[0].name)


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (refuse, "it is RestoreRefused"),
        (give_zero, "the query gave 0"),
        (stay_silent, "still checking after 300 s: cannot connect"),
        (delete_it, "was deleted"),
        (lambda cluster: None, "still restoring after 300 s: it is Restoring"),
    ],
)
def test_a_failure_is_told_and_its_cluster_is_removed(trouble, cause):
    cluster = restoring(deadlineSeconds=300)
    trouble(cluster)
    cluster.run_for(HOUR)
    assert cluster.condition("RehearsalsFailing") == ("True", "Failed")
    assert cause in cluster.message("RehearsalsFailing")
    assert "lastGoodRehearsal" not in cluster.status
    assert_nothing_is_left(cluster)


def test_a_cluster_that_cannot_be_created_fails_at_the_deadline_and_backups_go_on():
    cluster = ScheduledCluster()
    cluster.fail("create", NDB_CLUSTERS, Forbidden("exceeded quota"), times=float("inf"))
    cluster.apply(schedule(schedule="*/2 * * * *", rehearsal={"deadlineSeconds": 150}))
    cluster.run_for(160)
    assert len(cluster.backups) == 2
    assert "exceeded quota" in cluster.status["lastRehearsal"]["message"]


def test_a_corrected_query_is_tried_at_once():
    cluster = restoring(query="SELECT 0")
    give_zero(cluster)
    cluster.settle()
    cluster.inspector.verdict = Verdict(True, "passed")
    cluster.change(rehearsal={"query": "SELECT 1"})
    assert cluster.condition("RehearsalsFailing") == ("False", "Rehearsed")


@pytest.mark.parametrize(
    "end",
    [
        lambda cluster: cluster.delete(NDB_BACKUP_SCHEDULES, "nightly"),
        lambda cluster: cluster.delete(NDB_BACKUP_SCHEDULES, "nightly", propagation="Orphan"),
        lambda cluster: cluster.change(rehearsal=None),
        lambda cluster: cluster.change(clusterName="other"),
    ],
    ids=["deleted", "orphaned", "turned off", "another cluster"],
)
def test_the_cluster_goes_with_the_wish_for_it_and_the_source_is_untouched(end):
    cluster = restoring()
    labelled = {"name": "data-db-0", "labels": {CLUSTER_LABEL: "db"}}
    cluster.load({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": labelled, "spec": {}})
    end(cluster)
    cluster.settle()
    assert_nothing_is_left(cluster)
    assert cluster.get(NDB_CLUSTERS, "db") and cluster.get(PERSISTENT_VOLUME_CLAIMS, "data-db-0")


def test_retention_spares_the_last_backup_that_was_proved():
    cluster = ScheduledCluster.running(immediate=False, keep={"count": 1}, rehearsal={})
    cluster.run_days(1)
    refuse(cluster)
    cluster.run_days(3)
    assert cluster.stored_days == ["0101", "0104"]
    assert cluster.condition("RehearsalsFailing") == ("True", "Overdue")


def test_a_journal_replays_and_holds_no_query(tmp_path):
    path = tmp_path / "journal"
    with contextlib.closing(Journal(path, [CONTROLLER])) as journal:
        source = {"mysqlNode": {"myCnf": "report-password=canary"}}
        spec = {"keep": {"count": 1}, "rehearsal": {"query": QUERY}}
        ScheduledCluster.running(source, {"recorder": journal}, **spec).run_for(2.1 * HOUR)
    assert "canary" not in path.read_text()
    assert Incident(path, CONTROLLER).differences() == {}


def masked(manifest):
    """Without what depends on the second. A fault also decides whether retention or the rehearsal ends first."""
    if manifest["kind"] != NDB_BACKUP_SCHEDULES.kind:
        return None if manifest["kind"] == "NdbBackup" else manifest
    status = manifest["status"]
    conditions = {each["type"]: each["reason"] for each in status["conditions"]}
    return {"conditions": conditions, "fields": sorted(status), "backup": status["lastGoodBackup"]["name"]}


def outside(cluster):
    assert cluster.condition("RehearsalsFailing") == ("False", "Rehearsed")
    assert_nothing_is_left(cluster)
    return cluster.stored_days


def before_the_next_run():
    cluster = ScheduledCluster.running(keep={"count": 1}, rehearsal={})
    cluster.run_for(HOUR)
    return cluster


NEXT_RUN = Scenario(
    start=before_the_next_run,
    change=lambda cluster: cluster.patch(
        NDB_BACKUP_SCHEDULES, "nightly", {"spec": {"schedule": "30 0 * * *"}}
    ),
    outside=outside,
    mask=masked,
    patience=700,
)


SOME_CRASHES = partial(crash_sweep, moments=2)


@pytest.mark.sweep("check", [SOME_CRASHES, crash_sweep, late_writes, stale_reads], sample=[SOME_CRASHES])
def test_a_backup_its_retention_and_its_rehearsal_end_alike_under_faults(check):
    check(NEXT_RUN)
