"""What people do to a cluster besides changing its spec."""

import pytest

from controller.kube.client import Request
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, POD_DISRUPTION_BUDGETS, PODS, SECRETS
from informers import TooManyRequests
from tests.support.ndb.sandbox_cluster import VOLUME, Running, start_operator
from tests.support.sandbox.polling import consistently, eventually


def test_a_cluster_is_placed_paused_restarted_drained_and_deleted(
    sandbox, namespace, operator_process, kubectl
):
    start_operator(operator_process)
    pinned = {"ndbPodSpec": {"nodeSelector": {"kubernetes.io/hostname": "node-2"}}}
    spec = {"dataNode": {"nodeCount": 4, "pvcSpec": VOLUME}, "managementNode": pinned}
    cluster = Running(sandbox, namespace).create(**spec)
    cluster.settle().write_row()

    nodes = {name: pod["spec"]["nodeName"] for name, pod in cluster.pods().items()}
    assert nodes["mgmd-0"] == nodes["mgmd-1"] == "node-2"
    assert len({node for name, node in nodes.items() if name.startswith("ndbmtd")}) == 3

    a_requested_restart_waits_for_the_end_of_a_pause(cluster)
    eviction_never_takes_a_second_data_node(cluster)
    deletion_keeps_what_a_new_cluster_needs_to_open_the_data(cluster, kubectl, spec)


def a_requested_restart_waits_for_the_end_of_a_pause(cluster):
    before = cluster.uids()
    cluster.annotate("paused", "true")
    cluster.annotate("restart", "once")
    eventually(lambda: cluster.condition("Synced")["reason"] == "Paused")
    consistently(lambda: cluster.uids() == before)
    with cluster.starts() as started:
        cluster.annotate("paused", None)
        cluster.settle()
    waves = [started[:2], sorted(started[2:4]), sorted(started[4:6]), started[6:]]
    assert waves == [["mgmd-1", "mgmd-0"], ["ndbmtd-0", "ndbmtd-2"], ["ndbmtd-1", "ndbmtd-3"], ["mysqld-0"]]


def eviction_never_takes_a_second_data_node(cluster):
    def evict(pod):
        name = f"db-{pod}"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.client.api.send(Request("create", PODS, cluster.namespace, name, "eviction", body))

    for first, partner, budget in (("ndbmtd-0", "ndbmtd-1", "pdb-ndbmtd"), ("mgmd-1", "mgmd-0", "pdb-mgmd")):
        eventually(
            lambda budget=budget: cluster.get(POD_DISRUPTION_BUDGETS, budget)["status"]["disruptionsAllowed"]
        )
        evicted = cluster.uids()[first]
        cluster.sandbox.kubelet.hold(cluster.namespace, f"db-{first}")
        evict(first)
        eventually(lambda first=first, evicted=evicted: cluster.uids().get(first, evicted) != evicted)
        with pytest.raises(TooManyRequests, match="disruption budget"):
            evict(partner)
        cluster.sandbox.kubelet.release(cluster.namespace, f"db-{first}")
        eventually(
            lambda budget=budget: cluster.get(POD_DISRUPTION_BUDGETS, budget)["status"]["disruptionsAllowed"]
        )
    assert cluster.settle().has_row()


def deletion_keeps_what_a_new_cluster_needs_to_open_the_data(cluster, kubectl, spec):
    def kept():
        return {
            obj.name
            for kind in (PERSISTENT_VOLUME_CLAIMS, SECRETS)
            for obj in cluster.client.list(kind, cluster.namespace)
        }

    password = cluster.root_password()
    kubectl("delete", "ndb/db", "--cascade=foreground", "--timeout=200s")
    eventually(lambda: not cluster.pods())
    assert kept() >= {"db-mysqld-root-password", "db-ndb-operator-password", "ndbmtd-data-vol-db-ndbmtd-3"}

    assert cluster.create(**spec, volumeRetention="Delete").settle().has_row(password=password)
    kubectl("delete", "ndb/db", "--timeout=200s")
    eventually(lambda: not kept())


def test_an_autoscaler_scales_the_sql_servers(sandbox, namespace, operator_process, kubectl):
    """The sandbox has no metrics, so the real autoscaler acts on its lower bound alone."""
    start_operator(operator_process)
    cluster = Running(sandbox, namespace).create().settle()
    with cluster.starts() as started:
        kubectl("autoscale", "ndb/db", "--min=2", "--max=3")
        eventually(lambda: cluster.get()["spec"].get("mysqlNode", {}).get("nodeCount") == 2, 120)
        cluster.settle()
    assert started == ["mysqld-1"]
