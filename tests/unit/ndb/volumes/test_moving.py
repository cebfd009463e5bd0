"""Clusters that run without claims, and their move onto claims."""

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS
from controller.testing.actors import is_ready
from tests.support.ndb.fake_cluster import PVC_SPEC, FakeNdbCluster
from tests.support.ndb.scenarios import DATA, MOVE, SQL, deleted, planned_steps, without_claims

UNAVAILABLE = {"pvcSpec": {"storageClassName": "unavailable"}}
MY_CNF = {"myCnf": "max-connections=300"}


def on_claims(world):
    pods = (pod for pod in world.list(PODS) if "persistentVolumeClaim" in str(pod.to_dict()["spec"]))
    return sorted(pod.name.partition("-")[2] for pod in pods)


def assert_moved(world):
    assert world.up_to_date, world.status
    assert on_claims(world) == sorted(DATA + SQL)
    assert world.condition("DataAtRisk")["status"] == "False"
    assert ("my-app", "items") in world.site.cluster.database.tables


def has_claim_template(world):
    found = world.get(STATEFUL_SETS, "db-ndbmtd")
    return found and "volumeClaimTemplates" in found.to_dict()["spec"]


def test_a_cluster_taken_over_without_claims_is_told_so_and_can_be_moved():
    world = FakeNdbCluster.made_by_upstream("minimal")
    world.create_table("my-app", "items")
    world.settle()
    risk = world.condition("DataAtRisk")
    assert (world.up_to_date, world.started, on_claims(world)) == (True, [], [])
    assert risk["status"] == "True"
    assert "add `pvcSpec: {}` to spec.dataNode" in risk["message"]

    world.change(**MOVE)

    assert world.up_to_date, world.status
    assert on_claims(world) == sorted(DATA + SQL)
    assert ("my-app", "items") in world.site.cluster.database.tables


@pytest.mark.parametrize("pod", DATA + SQL)
@pytest.mark.parametrize("failure", [FakeNdbCluster.evict, FakeNdbCluster.crash])
def test_a_pod_may_fail_just_as_the_stateful_set_gets_its_claim_template(pod, failure):
    world = without_claims()
    world.edit(**MOVE)
    world.settle(until=lambda: has_claim_template(world))

    failure(world, pod)
    world.node(world)  # No operator can allow for a death that nothing has reported yet.
    world.settle()

    assert_moved(world)


def test_a_pod_that_kubernetes_will_not_make_comes_back_even_while_paused():
    world = without_claims()
    world.edit(**MOVE)
    world.settle(until=lambda: has_claim_template(world))
    world.edit({"kubestage.io/paused": "true"})

    world.evict("ndbmtd-1")
    world.settle()

    assert on_claims(world) == ["ndbmtd-1"]
    assert all(map(is_ready, world.list(PODS)))


@pytest.mark.parametrize("way_out", [{"storageClassName": "fast"}, None], ids=["corrected", "taken back"])
def test_a_claim_that_gets_no_volume_costs_one_node_until_the_spec_is_mended(way_out):
    world = without_claims(dataNode={"nodeCount": 4})

    world.edit(dataNode=UNAVAILABLE)
    world.run_for(600)
    assert deleted(world) == ["ndbmtd-0"]
    assert "unbound" in world.condition()["message"]
    assert world.condition("DataAtRisk")["status"] == "True"

    world.change(dataNode={"pvcSpec": way_out})
    assert world.up_to_date, world.status
    assert len(on_claims(world)) == len(world.list(PERSISTENT_VOLUME_CLAIMS)) == (4 if way_out else 0)
    assert ("my-app", "items") in world.site.cluster.database.tables


def test_the_pod_with_the_last_copy_is_kept_although_the_plan_has_claims():
    world = without_claims()
    world.tolerates_outage = True
    world.change(dataNode=UNAVAILABLE)

    world.keep_down("ndbmtd-1")
    world.node.crash("default/db-ndbmtd-1", 255)
    world.run_for(1500)

    assert deleted(world) == ["ndbmtd-0"]
    assert "may be the last copy" in world.condition()["message"]


def test_no_node_is_stopped_while_there_is_no_default_class():
    world = without_claims()
    world.node.default_class = None

    world.change(**MOVE)
    assert "no default storage class" in world.condition()["message"]
    assert deleted(world) == []

    world.node.default_class = "new"
    world.settle()
    assert_moved(world)


def test_no_node_starts_on_an_old_claim_of_its_name():
    world = without_claims()
    name = "ndbmtd-data-vol-db-ndbmtd-1"
    world.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": PVC_SPEC}
    )

    assert [step.action for step in planned_steps(world, **MOVE)] == ["refuse"]
    world.change(**MOVE)
    assert f"kubectl -n default delete pvc {name}" in world.condition()["message"]
    assert deleted(world) == []

    world.delete(PERSISTENT_VOLUME_CLAIMS, name)
    world.settle()
    assert_moved(world)


def test_the_only_copy_is_not_moved_even_with_consent():
    world = without_claims(redundancyLevel=1)

    world.change({"kubestage.io/allow-disruption": "data-loss"}, **MOVE)

    assert "with redundancyLevel 1 it has none" in world.condition()["message"]
    assert deleted(world) == []


@pytest.mark.parametrize(
    "edit", [MY_CNF, {"pvcSpec": {}}, {"nodeCount": 1}], ids=["restart", "move", "scaling"]
)
def test_a_server_without_a_volume_stays_while_it_holds_tables_outside_ndb(edit):
    world = without_claims()
    world.backend.local_tables["db-mysqld-1"] = ["`shop`.`notes`"]
    server = world.get(PODS, "db-mysqld-1").uid
    assert "data" in [step.risk for step in planned_steps(world, mysqlNode=edit)]

    world.change(mysqlNode=edit)
    assert "`shop`.`notes`" in world.condition()["message"]
    assert world.get(PODS, "db-mysqld-1").uid == server

    world.backend.local_tables.clear()
    world.settle()
    assert world.up_to_date, world.status
    assert "FilesDiscarded" in [event.reason for event in world.events]


def test_such_tables_can_be_given_up_for_one_rollout():
    world = without_claims()
    world.backend.local_tables = {f"db-{pod}": ["`shop`.`notes`"] for pod in SQL}
    world.change(mysqlNode=MY_CNF)

    world.change({"kubestage.io/allow-disruption": world.condition()["message"].rpartition("=")[2]})
    assert world.up_to_date, world.status
    world.change(mysqlNode={"myCnf": None})

    assert deleted(world) == SQL
    assert not world.up_to_date
