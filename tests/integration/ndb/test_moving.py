"""The move onto claims, under the real StatefulSet controller and a real MySQL server."""

from controller.kube.resources import PODS
from tests.support.ndb.sandbox_cluster import WAIT_TIMEOUT, Running, start_operator
from tests.support.sandbox.polling import consistently, eventually


def on_claims(cluster):
    return sorted(name for name, pod in cluster.pods().items() if "persistentVolumeClaim" in str(pod["spec"]))


def test_a_cluster_moves_onto_claims_and_the_operator_makes_the_pod_that_kubernetes_will_not(
    sandbox, namespace, operator_process
):
    operator = start_operator(operator_process)
    cluster = Running(sandbox, namespace)
    cluster.create({"kubestage.io/ephemeral": "true"}, mysqlNode={"nodeCount": 2}).settle()
    cluster.write_row()
    cluster.sql("CREATE TABLE `my-app`.notes (id INT) ENGINE=InnoDB", pod="mysqld-1")
    cluster.annotate("ephemeral", None)
    eventually(lambda: cluster.condition("DataAtRisk")["status"] == "True")

    cluster.patch(dataNode={"pvcSpec": {}}, mysqlNode={"pvcSpec": {}})
    cluster.fails_with("db-mysqld-1 has no volume, and would lose its tables outside NDB: `my-app`.`notes`.")
    assert on_claims(cluster) == ["ndbmtd-0", "ndbmtd-1"]

    operator.kill()
    cluster.sql("DROP TABLE `my-app`.notes", pod="mysqld-1")
    sandbox.client.delete(PODS, namespace, "db-mysqld-1")
    eventually(lambda: "mysqld-1" not in cluster.pods(), WAIT_TIMEOUT)
    consistently(lambda: "mysqld-1" not in cluster.pods(), 3)
    start_operator(operator_process)

    assert cluster.settle().has_row()
    assert on_claims(cluster) == ["mysqld-0", "mysqld-1", "ndbmtd-0", "ndbmtd-1"]
    assert cluster.condition("DataAtRisk")["reason"] == "OnVolumes"
