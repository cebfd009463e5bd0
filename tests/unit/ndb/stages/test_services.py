"""Which Services a cluster has, and which of them are headless or load balancers."""

import pytest

from controller.kube.resources import SERVICES
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import planned_steps

BALANCED = {"managementNode": {"enableLoadBalancer": True}, "mysqlNode": {"enableLoadBalancer": True}}


def kinds(cluster):
    specs = {
        service.name.removeprefix(f"{cluster.name}-"): service.to_dict()["spec"]
        for service in cluster.list(SERVICES)
    }
    return {
        name: "headless" if spec.get("clusterIP") == "None" else spec["type"] for name, spec in specs.items()
    }


def test_a_new_cluster_starts_under_kube_dns_with_load_balancers():
    cluster = FakeNdbCluster()
    cluster.node.kube_dns = True
    cluster.apply(ndb_cluster(**BALANCED))
    cluster.settle()

    assert cluster.up_to_date
    assert kinds(cluster) == {
        **dict.fromkeys(["mgmd", "ndbmtd", "mysqld"], "headless"),
        **dict.fromkeys(["mgmd-ready", "mysqld-ready"], "LoadBalancer"),
    }


def test_kube_dns_gives_no_name_to_a_pod_under_a_service_with_a_cluster_ip():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    cluster.node.kube_dns = True
    cluster.evict("mysqld-0")
    cluster.run_for(60)
    assert cluster.started == []


def test_load_balancers_are_turned_on_later_without_a_restart():
    cluster = FakeNdbCluster.running()
    steps = planned_steps(cluster, **BALANCED)
    cluster.change(**BALANCED)

    balancers = [f"db-{name}" for name, kind in kinds(cluster).items() if kind == "LoadBalancer"]
    assert balancers == sorted(step.name for step in steps) == ["db-mgmd-ready", "db-mysqld-ready"]
    assert cluster.started == []


@pytest.mark.parametrize("deleted", [None, "mgmd", "mysqld"])
def test_an_older_cluster_keeps_its_cluster_ips_and_the_names_of_its_load_balancers(deleted):
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    if deleted:
        cluster.delete(SERVICES, f"{cluster.name}-{deleted}")
    cluster.change(**BALANCED)

    assert kinds(cluster) == {
        "mgmd": "LoadBalancer",
        "ndbmtd": "headless",
        "mysqld": "LoadBalancer",
        "mysqld-ready": "ClusterIP",
    }
    assert cluster.started == []
