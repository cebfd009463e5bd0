"""The parts of a spec that go to Kubernetes as they are may not have fields that it would drop."""

import pytest

from controller.kube.resources import PODS, STATEFUL_SETS
from tests.support.ndb.fake_cluster import PVC_SPEC, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import DATA

TOLERATION = {"ndbPodSpec": {"tolerations": [{"key": "a", "efect": "NoSchedule"}]}}


@pytest.mark.parametrize(
    ("section", "field"),
    [
        (TOLERATION, "tolerations[0].efect"),
        ({"ndbPodSpec": {"affinity": {"nodeAfinity": {}}}}, "affinity.nodeAfinity"),
        ({"pvcSpec": {**PVC_SPEC, "storageClass": "fast"}}, "spec.storageClass"),
    ],
)
def test_a_new_cluster_with_a_misspelt_field_is_refused_by_name(section, field):
    cluster = FakeNdbCluster()
    cluster.apply(ndb_cluster(dataNode={"nodeCount": 2, **section}))
    cluster.settle()
    assert field in cluster.condition()["message"]
    assert cluster.list(STATEFUL_SETS) == []


def test_an_edit_with_a_misspelt_field_restarts_nothing():
    cluster = FakeNdbCluster.running()
    cluster.change(dataNode=TOLERATION)
    assert "tolerations[0].efect" in cluster.condition()["message"]
    assert not cluster.started


def test_a_cluster_that_already_runs_with_a_misspelt_field_goes_on_healing(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("controller.testing.server.api.refuse_unknown_fields", lambda *arguments: None)
        cluster = FakeNdbCluster.running(dataNode={"nodeCount": 2, **TOLERATION})
    cluster.restart()
    cluster.evict(DATA[0])
    cluster.delete(STATEFUL_SETS, "db-mysqld")
    pods = {pod.name for pod in cluster.list(PODS)}
    cluster.settle()
    assert cluster.up_to_date
    assert pods <= {pod.name for pod in cluster.list(PODS)}
