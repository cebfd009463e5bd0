"""`Healthy` tells an outage from a failed node, and both from a restart that a rollout makes."""

import pytest

from kubestage.cli.status.summary import summarize
from tests.support.ndb.fake_cluster import NDB_CLUSTERS
from tests.support.ndb.scenarios import RESTART, SINGLE, running


def verdict(cluster):
    state = summarize(cluster.controllers[0], cluster.get(NDB_CLUSTERS, "db")).state
    return cluster.condition("Healthy")["reason"], state


def warnings(cluster):
    return [event.reason for event in cluster.events if event.warning]


def remove(cluster, *pods):
    for pod in pods:
        cluster.keep_down(pod)
        cluster.evict(pod)
    cluster.run_for(60)


@pytest.mark.parametrize(
    ("pods", "reason"),
    [
        (["ndbmtd-0"], "NodesDown"),
        (["mysqld-0", "mysqld-1"], "SQLServersDown"),
        (["ndbmtd-0", "ndbmtd-1"], "ClusterDown"),
        (["mgmd-0", "mgmd-1", "ndbmtd-0", "ndbmtd-1"], "ClusterDown"),
    ],
)
def test_lost_pods_are_trouble_and_never_a_wait(pods, reason):
    cluster = running()
    cluster.tolerates_outage = True
    remove(cluster, *pods)
    assert verdict(cluster) == (reason, "unhealthy")
    assert warnings(cluster).count(reason) == 1


def test_a_rollouts_restart_is_no_trouble_until_it_is_overdue():
    cluster = running()
    cluster.keep_down("ndbmtd-0")
    cluster.edit(RESTART)
    cluster.run_for(240)
    assert (verdict(cluster), warnings(cluster)) == (("Restarting", "waiting"), [])
    assert cluster.condition("Healthy")["status"] == "False"
    cluster.run_for(120)
    assert (verdict(cluster), warnings(cluster)) == (("NodesDown", "unhealthy"), ["NodesDown"])


def test_the_restart_of_the_only_management_node_is_no_trouble():
    cluster = running(**SINGLE)
    cluster.keep_down("mgmd-0")
    cluster.edit({"kubestage.io/restart-mgmd": "now"})
    cluster.run_for(60)
    assert (verdict(cluster), warnings(cluster)) == (("Restarting", "waiting"), [])


def test_a_crash_during_a_rollout_is_trouble():
    cluster = running()
    cluster.keep_down("mysqld-1")
    cluster.edit({"kubestage.io/restart-mysqld": "now"})
    cluster.run_for(30)
    cluster.crash("ndbmtd-0")
    cluster.run_for(30)
    assert "NodesDown" in warnings(cluster)
