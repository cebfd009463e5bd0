"""Which Services a cluster has, and which of them are headless or load balancers."""

import pytest

from controller.kube.resources import SERVICES
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import planned_steps

BALANCED = {"managementNode": {"enableLoadBalancer": True}, "mysqlNode": {"enableLoadBalancer": True}}


def kinds(world):
    specs = {
        service.name.removeprefix(f"{world.name}-"): service.to_dict()["spec"]
        for service in world.list(SERVICES)
    }
    return {
        name: "headless" if spec.get("clusterIP") == "None" else spec["type"] for name, spec in specs.items()
    }


def test_a_new_cluster_starts_under_kube_dns_with_load_balancers():
    world = FakeNdbCluster()
    world.node.kube_dns = True
    world.apply(ndb_cluster(**BALANCED))
    world.settle()

    assert world.up_to_date
    assert kinds(world) == {
        **dict.fromkeys(["mgmd", "ndbmtd", "mysqld"], "headless"),
        **dict.fromkeys(["mgmd-ready", "mysqld-ready"], "LoadBalancer"),
    }


def test_kube_dns_gives_no_name_to_a_pod_under_a_service_with_a_cluster_ip():
    world = FakeNdbCluster.made_by_upstream("minimal")
    world.node.kube_dns = True
    world.evict("mysqld-0")
    world.run_for(60)
    assert world.started == []


def test_load_balancers_are_turned_on_later_without_a_restart():
    world = FakeNdbCluster.running()
    steps = planned_steps(world, **BALANCED)
    world.change(**BALANCED)

    balancers = [f"db-{name}" for name, kind in kinds(world).items() if kind == "LoadBalancer"]
    assert balancers == sorted(step.name for step in steps) == ["db-mgmd-ready", "db-mysqld-ready"]
    assert world.started == []


@pytest.mark.parametrize("deleted", [None, "mgmd", "mysqld"])
def test_an_older_cluster_keeps_its_cluster_ips_and_the_names_of_its_load_balancers(deleted):
    world = FakeNdbCluster.made_by_upstream("minimal")
    if deleted:
        world.delete(SERVICES, f"{world.name}-{deleted}")
    world.change(**BALANCED)

    assert kinds(world) == {
        "mgmd": "LoadBalancer",
        "ndbmtd": "headless",
        "mysqld": "LoadBalancer",
        "mysqld-ready": "ClusterIP",
    }
    assert world.started == []
