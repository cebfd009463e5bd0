"""The work for each pod does not grow with the set. Counted, not timed."""

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running


def test_one_changed_pod_is_the_only_one_decoded(monkeypatch):
    cluster = running(m.colla_set(20, m.DATA))
    changed, decoded, decode = cluster.pod(3), [], Pod.__init__
    monkeypatch.setattr(Pod, "__init__", lambda self, obj: (decoded.append(obj.name), decode(self, obj))[1])
    cluster.label(changed, "note")
    cluster.settle()
    assert cluster.outcomes and decoded == [changed.name]


def test_one_sync_creates_every_pod_with_two_writes_of_the_pool():
    cluster = CollaSetCluster(m.colla_set(100))
    cluster.sync("web")
    assert (cluster.status()["replicas"], len(cluster.writes) - cluster.count("create", PODS)) == (100, 5)


def test_an_update_in_place_costs_eight_writes_a_pod_and_one_of_the_pool():
    cluster = running(m.colla_set(20, m.AT_ONCE))
    cluster.change(m.image("v2"))
    assert (cluster.count("patch", PODS), cluster.count("patch", names.RESOURCE_CONTEXTS)) == (8 * 20, 1)
