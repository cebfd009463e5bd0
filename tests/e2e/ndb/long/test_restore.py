"""Restores of an encrypted cluster, to a point in time and under faults: two data nodes, then four, then two.

The cases run in order, and each cluster is made from the one before.
"""

import json
import re
from dataclasses import dataclass, field

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.history import PodHistory, serving
from tests.e2e.ndb import drill, rehearsal
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import (
    DATA_PODS,
    FIRST_KEY,
    INIT_SCRIPTS,
    NAME,
    ROOT_PASSWORD,
    SELECTOR,
    SMALL,
    SQL_PODS,
    Database,
    merged,
)
from tests.e2e.releases import NDB_RELEASE
from tests.e2e.s3 import NodeS3
from tests.support.s3 import CREDENTIALS

RESTORE_STEPS = ("Creating the tables", "Loading the rows", "Building the indexes", "Creating accounts")


@dataclass
class Chain:
    node: object
    cluster: object
    database: Database
    store: NodeS3
    #: What the next cluster must hold, and the id of the backup that has it.
    expected: drill.Contents | None = None
    backup_id: str = ""
    time: str = ""
    logs: list = field(default_factory=list)

    def remove_cluster(self):
        self.database.remove()
        self.database.cluster.kubectl("delete", "ndbbackups", "--all")

    def replace_cluster(self, spec):
        """Nothing is left of the one before but the bucket."""
        self.remove_cluster()
        backup = {"backup": {"storage": self.store.storage(self.database.cluster)}}
        self.database.create(merged(merged(SMALL, backup), spec), FIRST_KEY, INIT_SCRIPTS)

    def back_up(self, name):
        status, self.expected = drill.back_up_under_writes(self.database, name)
        self.backup_id = status["id"]
        return status

    def wait_for_data_nodes(self):
        def started():
            return all(serving(self.database.cluster.get("pods", pod)) for pod in DATA_PODS)

        eventually(started, "both data nodes have started", self.database.patience)

    def restore_log(self):
        """Of the attempt that runs or has just failed."""
        namespace = self.database.cluster
        pods = [
            pod
            for pod in namespace.list("pods", drill.RESTORE_PODS)
            if "deletionTimestamp" not in pod["metadata"]
        ]
        self.logs.append("".join(map(namespace.logs, pods)))
        return self.logs[-1]


@pytest.fixture(scope="module")
def chain(node, cluster, namespace, operator_log, settings):
    with PodHistory(namespace, SELECTOR) as history, NodeS3(node) as store:
        chain = Chain(node, cluster, Database(namespace, history, settings), store)
        try:
            yield chain
        finally:
            chain.remove_cluster()


def test_a_manifest_with_restore_starts_empty_while_the_bucket_is(chain):
    chain.replace_cluster({"backup": {"archiveLogs": True}, "restore": {"ifNoBackup": "StartEmpty"}})
    chain.database.wait_until_up_to_date()
    assert chain.database.condition("Restored")["reason"] == "StartedEmpty"
    eventually(
        lambda: chain.database.condition("LogsArchived").get("status") == "True", "the log is archived"
    )
    drill.fill(chain.database)
    status = chain.back_up("first")
    assert "in_innodb" in " ".join(status["leftOut"])


def test_a_table_is_dropped_after_a_rolling_restart_and_the_log_has_no_gap(chain):
    database = chain.database
    with Clients(database):
        mark = database.history.mark()
        database.annotate("kubestage.io/restart-mysqld", "once")
        database.wait_until_replaced(SQL_PODS, mark)
        database.wait_until_up_to_date()
    database.sql(
        SQL_PODS[1], "UPDATE shop.blobs SET body = REVERSE(body); DELETE FROM shop.child WHERE id < 9"
    )
    chain.expected = drill.contents(database)

    second_before = "SELECT DATE_FORMAT(UTC_TIMESTAMP(), '%Y-%m-%dT%TZ')"
    chain.time = database.sql(SQL_PODS[0], f"DO SLEEP(2); {second_before}; DO SLEEP(1); DROP TABLE shop.big")

    stored = len(chain.store.paths())
    database.sql(SQL_PODS[0], "INSERT INTO shop.orders VALUES (1)")
    eventually(lambda: len(chain.store.paths()) > stored, "the log is archived beyond the drop")
    recovery = database.resource()["status"]["recovery"]
    assert (len(recovery["windows"]), recovery.get("gaps", [])) == (1, [])


def test_a_restore_to_the_second_before_the_drop_and_from_two_nodes_to_four(chain):
    chain.replace_cluster({"dataNode": {"nodeCount": 4}, "restore": {"time": chain.time}})
    assert drill.wait_until_restored(chain.database)["backup"]["recoveredTo"] == chain.time
    drill.assert_restored(chain.database, chain.expected)
    query = "SELECT COUNT(DISTINCT node_id) FROM ndbinfo.memory_per_fragment WHERE fq_name = 'shop/def/big'"
    assert chain.database.sql(SQL_PODS[0], f"{query} AND fixed_elem_count > 0") == "4"
    chain.back_up("of-four")


def test_a_restore_refuses_a_changed_file_before_it_writes(chain):
    database = chain.database
    path = next(path for path in chain.store.paths() if chain.backup_id in path and path.endswith(".Data"))
    content = chain.store.get(path)
    chain.store.put(path, content[:-1] + bytes([content[-1] ^ 1]))

    chain.replace_cluster({"restore": {}, "mysqlNode": {"nodeCount": 1}})
    eventually(
        lambda: database.condition("Restored")["reason"] == "RestoreRefused", "a refusal", database.patience
    )

    assert path in database.condition("Restored")["message"]
    assert "mysqld" not in chain.restore_log()
    assert database.pod_names("mysqld") == []
    chain.store.put(path, content)


def test_a_restore_waits_for_a_store_that_is_down(chain):
    database = chain.database
    chain.store.kill()
    database.cluster.kubectl(
        *re.search("delete job .*", database.condition("Restored")["message"])[0].split()
    )
    eventually(
        lambda: database.resource()["status"]["restore"].get("failedAttempts"), "an attempt has failed"
    )
    NDB_RELEASE.kill_leader(chain.node, chain.cluster)
    assert "s3://" in database.condition("Restored")["message"]
    chain.store.start()


@pytest.mark.parametrize("step", RESTORE_STEPS)
def test_a_restore_goes_on_or_begins_again_after_kills(chain, step):
    """At each step a data node, the store and the operator are killed together."""
    database = chain.database
    eventually(lambda: step in chain.restore_log(), f"the restore is at {step!r}", database.patience)
    assert database.pod_names("mysqld") == []
    database.signal(DATA_PODS[1], "KILL")
    if step != RESTORE_STEPS[-1]:
        # An attempt that survived would be over before the data node is back for the next step.
        database.cluster.kubectl("delete", "pods", "-l", drill.RESTORE_PODS, "--wait=false")
    chain.store.kill()
    NDB_RELEASE.kill_leader(chain.node, chain.cluster)
    chain.store.start()
    chain.wait_for_data_nodes()


def test_after_all_that_the_restore_from_four_nodes_to_two_is_whole(chain, operator_log):
    status = drill.wait_until_restored(chain.database)
    print(f"restored after {status['failedAttempts']} failed attempts")
    assert status["backup"]["backupId"] == chain.backup_id
    drill.assert_restored(chain.database, chain.expected)

    objects = chain.database.cluster.kubectl("get", "ndbclusters,configmaps,events", "--output=json")
    text = "".join([*chain.logs, json.dumps(chain.database.history.events), objects, operator_log()])
    assert f"{NAME}-restore-1" in text
    words = (FIRST_KEY, ROOT_PASSWORD, CREDENTIALS["AWS_SECRET_ACCESS_KEY"])
    assert [word for word in words if word.split()[0] in text] == []
    assert "command not found" not in text


def test_a_schedule_rehearses_a_restore(chain):
    rehearsal.rehearse(chain.database)
