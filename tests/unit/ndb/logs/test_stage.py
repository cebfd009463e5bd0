"""What the operator does for a cluster with `archiveLogs`."""

import json

import pytest

from controller.kube.resources import PODS
from controller.ndb import Settings, definition
from controller.ndb.api.backup_spec import NDB_BACKUPS, Cause
from controller.ndb.api.recovery_spec import Gap, Period, Recovery
from controller.ndb.backup.logs.contract import Report
from tests.support.ndb.fake_archiver import ARCHIVING, CURRENT, FakeArchiver
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.scenarios import ENCRYPTED, sized, users_objects
from tests.support.ndb.shell import ScriptPod

EARLY, LATE = "2020-01-01T00:00:00Z", "2020-01-02T00:00:00Z"
AFTER_A_GAP = Report(Recovery((Period(EARLY, LATE),), (Gap(LATE, None, "restart"),)), backup_wanted="1")


def archiving(**spec):
    # Only this controller, so that an NdbBackup stays as the test leaves it.
    cluster = FakeNdbCluster.running(
        *users_objects(), options={"controllers": definition.controllers(Settings())}, **spec
    )
    archiver = FakeArchiver(cluster)
    cluster.change(**ARCHIVING)
    cluster.clear()
    return cluster, archiver


def verdict(cluster):
    return cluster.condition("LogsArchived")["reason"]


def test_a_current_archive_has_an_open_window_and_costs_no_request():
    cluster, _ = archiving()

    cluster.run_for(100)

    assert (verdict(cluster), cluster.status["recovery"]) == (
        "Archiving",
        {"windows": [{"from": EARLY}], "gaps": []},
    )
    assert cluster.requests == []


def test_the_archiver_reads_every_server_and_is_given_the_key_as_a_file():
    _, archiver = archiving(**ENCRYPTED, mysqlNode={"nodeCount": 2})

    spec = archiver.pods()[0].to_dict()["spec"]

    variables = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
    servers = json.loads(variables["NDB_BACKUP_REQUEST"])["servers"]
    assert [server["host"] for server in servers] == [f"db-mysqld-{n}.db-mysqld.default.svc" for n in (0, 1)]
    assert {"name": "given-keys", "secret": {"secretName": "key-a", "optional": False}} in spec["volumes"]


def test_another_storage_replaces_only_the_archiver():
    cluster, archiver = archiving()
    (before,) = archiver.pods()

    cluster.change(backup={"storage": {"claim": {"name": "other"}}})

    (after,) = archiver.pods()
    assert (after.uid != before.uid, cluster.started) == (True, [])


def test_an_evicted_archiver_is_replaced():
    cluster, archiver = archiving()
    (before,) = archiver.pods()

    archiver.set_status(before, {"phase": "Failed"})
    cluster.run_for(40)

    assert [pod.uid != before.uid for pod in archiver.pods()] == [True]


def test_a_webhook_that_changes_its_label_does_not_cause_pods_without_end():
    cluster, archiver = archiving()

    def relabel(request, new):
        if (request.verb, request.resource) == ("create", PODS):
            new["metadata"]["labels"]["mysql.oracle.com/v1"] = "other"

    cluster.api.admission.append(relabel)
    cluster.edit(backup={"storage": {"claim": {"name": "other"}}})
    cluster.run_for(60)

    assert (len(archiver.pods()), verdict(cluster)) == (1, "Archiving")


def test_turning_it_off_removes_the_archiver_and_its_status():
    cluster, archiver = archiving()

    cluster.change(backup={"archiveLogs": None})

    assert archiver.pods() == []
    assert "recovery" not in cluster.status
    assert "LogsArchived" not in json.dumps(cluster.status)


@pytest.mark.parametrize(
    ("report", "reason"),
    [(None, "ArchiverSilent"), (Report(delay=Cause("StoreRefused", "denied")), "StoreRefused")],
)
def test_the_window_is_closed_while_the_archiver_cannot_vouch_for_it(report, reason):
    cluster, archiver = archiving()

    archiver.report = report
    cluster.run_for(330)

    assert (verdict(cluster), cluster.up_to_date) == (reason, True)
    assert cluster.status["recovery"]["windows"][0]["to"] > EARLY
    archiver.report = CURRENT
    cluster.run_for(10)
    assert cluster.status["recovery"]["windows"] == [{"from": EARLY}]


def finish(cluster, backup, phase):
    status = {
        "phase": phase,
        "completionTime": f"{cluster.clock.now():%FT%TZ}",
        "cause": {"reason": "NoRoom"},
    }
    cluster.client.patch(NDB_BACKUPS, "default", backup.name, {"status": status}, subresource="status")


def test_a_gap_is_followed_by_one_backup_which_is_tried_again_if_it_fails():
    cluster, archiver = archiving()

    archiver.report = AFTER_A_GAP
    cluster.run_for(120)

    (first,) = cluster.list(NDB_BACKUPS)
    assert cluster.status["recovery"]["gaps"] == [{"from": LATE, "cause": "restart"}]
    finish(cluster, first, "Failed")
    cluster.run_for(200)
    assert f"NdbBackup {first.name} failed" in cluster.condition("LogsArchived")["message"]
    cluster.run_for(120)
    assert [backup.uid != first.uid for backup in cluster.list(NDB_BACKUPS)] == [True]


def test_only_the_last_few_of_those_backups_keep_their_resources():
    cluster, archiver = archiving()

    for number in range(5):
        archiver.report = Report(AFTER_A_GAP.recovery, backup_wanted=str(number))
        cluster.run_for(45)
        (new,) = [backup for backup in cluster.list(NDB_BACKUPS) if "Completed" not in str(backup.to_dict())]
        finish(cluster, new, "Completed")

    assert len(cluster.list(NDB_BACKUPS)) == 3


@pytest.mark.parametrize(
    "option", ["skip-log-bin", "binlog_ignore_db=shop", "server-id=0", "ndb-log-bin=OFF"]
)
def test_options_that_leave_changes_out_of_the_log_are_refused(option):
    cluster, _ = archiving()

    cluster.change(mysqlNode={"myCnf": f"[mysqld]\n{option}"})

    assert "would leave changes out of the log" in cluster.condition()["message"]
    assert cluster.started == []


@pytest.mark.parametrize(("my_cnf", "limit"), [("", ["16"]), ("[mysqld]\nndb-log-bin", [])])
def test_the_logs_may_take_a_quarter_of_the_claim_unless_they_are_the_users_own(my_cnf, limit):
    cluster, _ = archiving(mysqlNode={"pvcSpec": sized("2Gi"), "myCnf": my_cnf})

    (container,) = cluster.manifest(PODS, "db-mysqld-0")["spec"]["containers"]

    assert container["readinessProbe"]["exec"]["command"][3:] == limit


@pytest.mark.parametrize(("files", "purged"), [(3, []), (5, ["binlog.000003"])])
def test_the_probe_removes_the_oldest_logs_beyond_the_limit(tmp_path, files, purged):
    pod = ScriptPod(tmp_path)
    names = [f"binlog.{number + 1:06}" for number in range(files)]
    for name in names:
        pod.write(f"data/{name}", "")
    pod.program(
        "mysql",
        f"""case $* in
          *SHOW\\ BINARY*) printf '%s\\t1\\tNo\\n' {" ".join(names)} ;;
          *PURGE*) echo "${{@: -1}}" ;;
          *) echo 'idle 1' ;;
        esac""",
    )

    code, output = pod.run("mysqld-healthcheck.sh", tmp_path / "data", "3")

    assert (code, output.split("'")[1:2]) == (0, purged)
