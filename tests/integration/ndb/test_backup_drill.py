"""Backups, schedules, rehearsals and restores together: the real helper and MySQL, and a simulated NDB."""

import json
import subprocess

from controller.kube.resources import JOBS, NETWORK_POLICIES, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS
from controller.ndb.api.backup_spec import NDB_BACKUPS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.schedule_spec import NDB_BACKUP_SCHEDULES
from controller.runtime.conditions import stored_status
from tests.support.ndb.sandbox_cluster import VOLUME, WAIT_TIMEOUT, Running, start_operator
from tests.support.sandbox.operators import KUBESTAGE, clean_environment
from tests.support.sandbox.polling import eventually

SETUP = (
    "CREATE VIEW `my-app`.ids AS SELECT id FROM `my-app`.`it's`",
    "CREATE TABLE `my-app`.notes (id INT PRIMARY KEY) ENGINE=InnoDB",
    "CREATE EVENT `my-app`.tick ON SCHEDULE EVERY 1 DAY STARTS NOW() + INTERVAL 1 DAY DO DO 1",
    "INSERT INTO `my-app`.`it's` VALUES (43), (44)",
)
# It passes only with the view, every node's rows, no events running, and its own text unchanged.
QUERY = r"""SELECT SUM(id) = 129 AND @@event_scheduler = 'OFF' AND LENGTH('$(x) %s \' "') = 11
FROM `my-app`.ids"""


def test_an_encrypted_cluster_is_backed_up_rehearsed_and_pruned(sandbox, client, namespace, operator_process):
    def kubestage(*words, input=None):
        command = [KUBESTAGE, *words, "-n", namespace, f"--kubeconfig={sandbox.kubeconfig}"]
        done = subprocess.run(command, input=input, capture_output=True, text=True, env=clean_environment())
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    def at_rest():
        status = stored_status(client.get(NDB_BACKUP_SCHEDULES, namespace, "nightly"))
        assert {"lastRehearsal", "lastRetention"} <= status.keys() and "rehearsal" not in status, status
        return status

    start_operator(operator_process)
    client.create(
        PERSISTENT_VOLUME_CLAIMS, {"metadata": {"namespace": namespace, "name": "safe"}, "spec": VOLUME}
    )
    db = Running(sandbox, namespace)
    db.set_secret("key", "the key")
    db.create(tdeSecretName="key", backup={"storage": {"claim": {"name": "safe"}}}).settle().write_row()
    for statement in SETUP:
        db.sql(statement)
    pods = db.uids()

    code, said = kubestage("backup", "take", "db", "--name=by-hand")
    assert code == 0 and "Completed: " in said and "Left out: the rows of `my-app`.`notes`" in said, said

    spec = {
        "clusterName": "db",
        "schedule": "0 0 29 2 *",
        "keep": {"count": 1},
        "rehearsal": {"query": QUERY},
    }
    kind = {"apiVersion": NDB_BACKUP_SCHEDULES.api_version, "kind": NDB_BACKUP_SCHEDULES.kind}
    schedule = kind | {"metadata": {"namespace": namespace, "name": "nightly"}, "spec": spec}
    code, said = kubestage("plan", "-f-", input=json.dumps(schedule))
    assert code == 0 and "a run is due at once" in said and "nightly-rehearsal-*" in said, said
    client.create(NDB_BACKUP_SCHEDULES, schedule)
    status = eventually(at_rest, 2 * WAIT_TIMEOUT)
    assert status["lastRehearsal"]["message"] == "Restored 1 table with 3 rows, and the query passed"
    assert (status["lastRetention"]["kept"], status["lastRetention"]["leftAlone"]) == (1, 1)

    kinds = (NDB_CLUSTERS, PODS, JOBS, SECRETS, PERSISTENT_VOLUME_CLAIMS, NETWORK_POLICIES)
    eventually(
        lambda: not any("rehearsal" in obj.name for kind in kinds for obj in client.list(kind, namespace))
    )
    assert pods.items() <= db.uids().items()
    assert len(client.list(NDB_BACKUPS, namespace)) == 2
    code, said = kubestage("status", "ndbbackupschedule/nightly")
    assert code == 0 and "Passed in" in said and status["lastGoodBackup"]["id"] in said, said
