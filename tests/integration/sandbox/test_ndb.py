"""The simulated NDB daemons under the sandbox's kubelet, with the Go operator's pods and no operator."""

import socket
from contextlib import closing

import pymysql
import pytest

from controller.kube.resources import CONFIG_MAPS, PODS, STATEFUL_SETS
from tests.support.ndb.upstream_objects import GENERATED_PASSWORD, OPERATOR_NAME, upstream_objects
from tests.support.sandbox.polling import eventually

SPREAD = (
    "SELECT t.database_name, t.table_name, COUNT(DISTINCT f.current_primary) FROM ndbinfo.dictionary_tables t"
    " JOIN ndbinfo.table_fragments f USING (table_id) GROUP BY 1, 2"
)


class UpstreamCluster:
    def __init__(self, sandbox, namespace, apply, scenario, *, edit=lambda objects: None):
        cluster, users, children = upstream_objects(scenario, namespace)
        self.sandbox, self.namespace, self.name = sandbox, namespace, cluster["metadata"]["name"]
        self.site = sandbox.ndb.site(namespace, self.name)
        self.site.client_name = OPERATOR_NAME
        for child in children:
            del child["metadata"]["ownerReferences"]
            # The sandbox's nodes have none of the labels and schedulers that these ask for.
            for field in ("affinity", "nodeSelector", "schedulerName"):
                child.get("spec", {}).get("template", {}).get("spec", {}).pop(field, None)
        edit({(obj["kind"], obj["metadata"]["name"]): obj for obj in users + children})
        apply(users + children)

    def pod(self, suffix):
        found = self.sandbox.client.get(PODS, self.namespace, f"{self.name}-{suffix}")
        return found.to_dict() if found else {}

    def ready(self, suffix):
        """The pod's address, once it is ready."""

        def address():
            status = self.pod(suffix).get("status", {})
            ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ()))
            return ready and status["podIP"]

        return eventually(address, timeout=180, what=f"{suffix} is ready")

    def failure(self, suffix):
        def message():
            status = self.pod(suffix).get("status", {})
            for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
                ended = container["lastState"].get("terminated", {})
                if ended.get("exitCode"):
                    return ended["message"]
            return None

        return eventually(message, timeout=180, what=f"{suffix} has failed")

    def ask(self, request, timeout=30):
        with socket.create_connection((self.ready("mgmd-0"), 1186), timeout) as connection:
            connection.sendall(request.encode())
            reply = b""
            while not reply.endswith(b"\n\n") and (data := connection.recv(65536)):
                reply += data
            return reply.decode("latin-1")

    def sql(
        self, *statements, pod="mysqld-0", user="ndb-operator-user", password=GENERATED_PASSWORD, **options
    ):
        connection = pymysql.connect(
            host=self.ready(pod), user=user, password=password, autocommit=True, **options
        )
        with closing(connection), connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


def test_a_cluster_comes_up_and_serves_both_protocols(sandbox, namespace, apply):
    db = UpstreamCluster(sandbox, namespace, apply, "full")

    assert db.sql(SPREAD, pod="mysqld-1") == [("shop", "items", 4)]
    assert db.sql("SELECT @@max_connections") == [(300,)]
    status = db.ask("get status\n\n")
    assert status.count("status: STARTED") == 4
    assert "node.6.node_group: 1\n" in status
    assert "node.151.status: CONNECTED\n" in status
    assert db.site.cluster.serving()[3].volume.files.password == "example-tde-password"

    # Accounts are matched by the client's address, and a client in another pod is never localhost.
    with pytest.raises(pymysql.OperationalError, match="1045"):
        db.sql(user="root", password="example-root-password")
    db.sql("CREATE USER app@'127.0.0.2' IDENTIFIED BY 'p'")
    assert db.sql("SELECT 1", user="app", password="p", bind_address="127.0.0.2") == [(1,)]
    with pytest.raises(pymysql.OperationalError, match="1045"):
        db.sql(user="app", password="p")

    reorganize = "ALTER TABLE `shop`.`items` ALGORITHM=INPLACE, REORGANIZE PARTITION"
    db.site.redistribution = "fails"
    with pytest.raises(pymysql.MySQLError, match="1296"):
        db.sql(reorganize)
    db.site.redistribution = "runs"
    db.sql(reorganize)
    assert db.site.reorganized == ["`shop`.`items`"]

    db.site.management_fault["full-mgmd-0"] = "garbage"
    assert db.ask("get status\n\n").startswith("HTTP")
    db.site.management_fault["full-mgmd-0"] = "silent"
    with pytest.raises(TimeoutError):
        db.ask("get status\n\n", timeout=0.3)


@pytest.mark.expects_outage
def test_losing_a_node_group_is_a_fault_but_losing_a_node_is_not(sandbox, namespace, apply):
    db = UpstreamCluster(sandbox, namespace, apply, "minimal")
    db.ready("ndbmtd-0"), db.ready("ndbmtd-1")

    assert "result: Ok" in db.ask("stop v2\nnode: 3\nabort: 0\n\n")
    eventually(lambda: len(db.site.cluster.serving()) == 2)
    assert db.site.cluster.outages == []

    for ordinal in (0, 1):
        sandbox.kubelet.hold(namespace, f"{db.name}-ndbmtd-{ordinal}")
        sandbox.client.delete(PODS, namespace, f"{db.name}-ndbmtd-{ordinal}")
    eventually(lambda: db.site.cluster.outages)
    for ordinal in (0, 1):
        sandbox.kubelet.release(namespace, f"{db.name}-ndbmtd-{ordinal}")

    # These pods keep their files in an emptyDir.
    eventually(lambda: [outage.cause for outage in db.site.cluster.outages] == ["NodeGroupLost", "DataLost"])
    assert sum(f"{namespace}/{db.name}" in fault for fault in sandbox.faults()) == 2


def test_deleting_a_cluster_is_no_fault(sandbox, namespace, apply):
    db = UpstreamCluster(sandbox, namespace, apply, "minimal")
    db.ready("ndbmtd-0"), db.ready("ndbmtd-1")

    for node_type in ("ndbmtd", "mgmd", "mysqld"):
        sandbox.client.delete(STATEFUL_SETS, namespace, f"{db.name}-{node_type}")

    eventually(lambda: not sandbox.client.list(PODS, namespace))
    assert (db.site.cluster.database, db.site.cluster.outages) == (None, [])


def test_bad_files_fail_the_pods_that_read_them(sandbox, namespace, apply):
    def misspell(objects):
        data = objects["ConfigMap", "full-config"]["data"]
        data["my.cnf"] = data["my.cnf"].replace("max-connections", "max-conections")

    db = UpstreamCluster(sandbox, namespace, apply, "full", edit=misspell)
    assert "unknown variable 'max-conections=300'" in db.failure("mysqld-0")

    db.ready("mgmd-1")
    sandbox.client.patch(
        CONFIG_MAPS, namespace, "full-config", {"data": {"config.ini": "[ndbd]\nDataMemry=1G\n"}}
    )
    eventually(
        lambda: (
            "DataMemry" in sandbox.kubelet.find("ConfigMap", namespace, "full-config")["data"]["config.ini"]
        )
    )
    sandbox.client.delete(PODS, namespace, "full-mgmd-1")
    assert "Unknown parameter: DataMemry" in db.failure("mgmd-1")


def test_clusters_that_share_a_mysql_keep_their_own_accounts(sandbox, namespace, apply):
    with sandbox.ndb.sharing_mysql():
        first, second = (
            UpstreamCluster(sandbox, namespace, apply, scenario) for scenario in ("minimal", "single-secure")
        )
        assert first.sql("SELECT @@port") == second.sql("SELECT @@port")

    first.sql("CREATE USER IF NOT EXISTS 'root'@'%' IDENTIFIED BY 'first'")
    second.sql("CREATE USER IF NOT EXISTS 'root'@'%' IDENTIFIED BY 'second'")

    assert second.sql("SELECT 1", user="root", password="second") == [(1,)]
    with pytest.raises(pymysql.OperationalError, match="1045"):
        second.sql(user="root", password="first")
