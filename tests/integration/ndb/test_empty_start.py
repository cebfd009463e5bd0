"""Data nodes without volumes lose their pods, while the SQL server runs on."""

from controller.kube.resources import PODS
from tests.support.ndb.sandbox_cluster import VOLUME, WAIT_TIMEOUT, Running, start_operator
from tests.support.sandbox.polling import eventually


def test_an_empty_start_is_reported_and_root_gets_in_again(sandbox, namespace, operator_process):
    start_operator(operator_process)
    cluster = (
        Running(sandbox, namespace)
        .create({"kubestage.io/ephemeral": "true"}, mysqlNode={"pvcSpec": VOLUME})
        .settle()
    )
    cluster.write_row()
    server = cluster.uids()["mysqld-0"]

    for pod in ("db-ndbmtd-0", "db-ndbmtd-1"):
        sandbox.client.delete(PODS, namespace, pod)
    eventually(lambda: cluster.condition("Healthy")["reason"] == "StartedEmpty", WAIT_TIMEOUT)
    with sandbox.ndb.hold(namespace, "db") as site:
        site.cluster.outages.clear()
        site.cluster.risks.clear()

    eventually(lambda: cluster.sql("SHOW TABLES FROM `my-app`") == [])
    assert cluster.uids()["mysqld-0"] == server
    cluster.annotate("acknowledge-empty-start", cluster.condition("Healthy")["message"].rpartition("=")[2])
    eventually(lambda: cluster.condition("Healthy")["status"] == "True")
