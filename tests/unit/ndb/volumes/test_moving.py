"""Clusters that run without claims, and their move onto claims."""

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS
from controller.testing.actors import is_ready
from tests.support.ndb.fake_cluster import PVC_SPEC, FakeNdbCluster
from tests.support.ndb.scenarios import DATA, MOVE, SQL, deleted, planned_steps, without_claims

UNAVAILABLE = {"pvcSpec": {"storageClassName": "unavailable"}}
MY_CNF = {"myCnf": "max-connections=300"}


def on_claims(cluster):
    pods = (pod for pod in cluster.list(PODS) if "persistentVolumeClaim" in str(pod.to_dict()["spec"]))
    return sorted(pod.name.partition("-")[2] for pod in pods)


def assert_moved(cluster):
    assert cluster.up_to_date, cluster.status
    assert on_claims(cluster) == sorted(DATA + SQL)
    assert cluster.condition("DataAtRisk")["status"] == "False"
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def has_claim_template(cluster):
    found = cluster.get(STATEFUL_SETS, "db-ndbmtd")
    return found and "volumeClaimTemplates" in found.to_dict()["spec"]


def test_a_cluster_taken_over_without_claims_is_told_so_and_can_be_moved():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    cluster.create_table("my-app", "items")
    cluster.settle()
    risk = cluster.condition("DataAtRisk")
    assert (cluster.up_to_date, cluster.started, on_claims(cluster)) == (True, [], [])
    assert risk["status"] == "True"
    assert "add `pvcSpec: {}` to spec.dataNode" in risk["message"]

    cluster.change(**MOVE)

    assert cluster.up_to_date, cluster.status
    assert on_claims(cluster) == sorted(DATA + SQL)
    assert ("my-app", "items") in cluster.site.cluster.database.tables


@pytest.mark.sweep("pod", DATA + SQL, every=2)
@pytest.mark.parametrize("failure", [FakeNdbCluster.evict, FakeNdbCluster.crash])
def test_a_pod_may_fail_just_as_the_stateful_set_gets_its_claim_template(pod, failure):
    cluster = without_claims()
    cluster.edit(**MOVE)
    cluster.settle(until=lambda: has_claim_template(cluster))

    failure(cluster, pod)
    cluster.node(cluster)  # No operator can allow for a death that nothing has reported yet.
    cluster.settle()

    assert_moved(cluster)


def test_a_pod_that_kubernetes_will_not_make_comes_back_even_while_paused():
    cluster = without_claims()
    cluster.edit(**MOVE)
    cluster.settle(until=lambda: has_claim_template(cluster))
    cluster.edit({"kubestage.io/paused": "true"})

    cluster.evict("ndbmtd-1")
    cluster.settle()

    assert on_claims(cluster) == ["ndbmtd-1"]
    assert all(map(is_ready, cluster.list(PODS)))


@pytest.mark.parametrize("way_out", [{"storageClassName": "fast"}, None], ids=["corrected", "taken back"])
def test_a_claim_that_gets_no_volume_costs_one_node_until_the_spec_is_mended(way_out):
    cluster = without_claims(dataNode={"nodeCount": 4})

    cluster.edit(dataNode=UNAVAILABLE)
    cluster.run_for(600)
    assert deleted(cluster) == ["ndbmtd-0"]
    assert "unbound" in cluster.condition()["message"]
    assert cluster.condition("DataAtRisk")["status"] == "True"

    cluster.change(dataNode={"pvcSpec": way_out})
    assert cluster.up_to_date, cluster.status
    assert len(on_claims(cluster)) == len(cluster.list(PERSISTENT_VOLUME_CLAIMS)) == (4 if way_out else 0)
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_the_pod_with_the_last_copy_is_kept_although_the_plan_has_claims():
    cluster = without_claims()
    cluster.tolerates_outage = True
    cluster.change(dataNode=UNAVAILABLE)

    cluster.keep_down("ndbmtd-1")
    cluster.node.crash("default/db-ndbmtd-1", 255)
    cluster.run_for(1500)

    assert deleted(cluster) == ["ndbmtd-0"]
    assert "may be the last copy" in cluster.condition()["message"]


def test_no_node_is_stopped_while_there_is_no_default_class():
    cluster = without_claims()
    cluster.node.default_class = None

    cluster.change(**MOVE)
    assert "no default storage class" in cluster.condition()["message"]
    assert deleted(cluster) == []

    cluster.node.default_class = "new"
    cluster.settle()
    assert_moved(cluster)


def test_no_node_starts_on_an_old_claim_of_its_name():
    cluster = without_claims()
    name = "ndbmtd-data-vol-db-ndbmtd-1"
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": PVC_SPEC}
    )

    assert [step.action for step in planned_steps(cluster, **MOVE)] == ["refuse"]
    cluster.change(**MOVE)
    assert f"kubectl -n default delete pvc {name}" in cluster.condition()["message"]
    assert deleted(cluster) == []

    cluster.delete(PERSISTENT_VOLUME_CLAIMS, name)
    cluster.settle()
    assert_moved(cluster)


def test_the_only_copy_is_not_moved_even_with_consent():
    cluster = without_claims(redundancyLevel=1)

    cluster.change({"kubestage.io/allow-disruption": "data-loss"}, **MOVE)

    assert "with redundancyLevel 1 it has none" in cluster.condition()["message"]
    assert deleted(cluster) == []


@pytest.mark.parametrize(
    "edit", [MY_CNF, {"pvcSpec": {}}, {"nodeCount": 1}], ids=["restart", "move", "scaling"]
)
def test_a_server_without_a_volume_stays_while_it_holds_tables_outside_ndb(edit):
    cluster = without_claims()
    cluster.backend.local_tables["db-mysqld-1"] = ["`shop`.`notes`"]
    server = cluster.get(PODS, "db-mysqld-1").uid
    assert "data" in [step.risk for step in planned_steps(cluster, mysqlNode=edit)]

    cluster.change(mysqlNode=edit)
    assert "`shop`.`notes`" in cluster.condition()["message"]
    assert cluster.get(PODS, "db-mysqld-1").uid == server

    cluster.backend.local_tables.clear()
    cluster.settle()
    assert cluster.up_to_date, cluster.status
    assert "FilesDiscarded" in [event.reason for event in cluster.events]


def test_such_tables_can_be_given_up_for_one_rollout():
    cluster = without_claims()
    cluster.backend.local_tables = {f"db-{pod}": ["`shop`.`notes`"] for pod in SQL}
    cluster.change(mysqlNode=MY_CNF)

    cluster.change({"kubestage.io/allow-disruption": cluster.condition()["message"].rpartition("=")[2]})
    assert cluster.up_to_date, cluster.status
    cluster.change(mysqlNode={"myCnf": None})

    assert deleted(cluster) == SQL
    assert not cluster.up_to_date
