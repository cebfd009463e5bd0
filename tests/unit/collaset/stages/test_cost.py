"""Upper bounds on the writes of a creation and an update, and that an unchanged pod is not decoded again.

How the time grows with the size of a set is measured by the benchmarks, not here.
"""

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


def test_one_sync_creates_every_pod_with_at_most_five_other_writes():
    cluster = CollaSetCluster(m.colla_set(100))
    cluster.sync("web")
    assert cluster.status()["replicas"] == 100
    assert len(cluster.writes) - cluster.count("create", PODS) <= 5


def test_an_update_in_place_costs_at_most_eight_writes_a_pod_and_one_of_the_pool():
    cluster = running(m.colla_set(20, m.AT_ONCE))
    cluster.change(m.image("v2"))
    assert (cluster.tags(), cluster.created(PODS)) == (["v2"] * 20, 0)
    written = sum(request.resource == PODS for request in cluster.writes)
    assert written <= 8 * 20
    assert cluster.count("patch", PODS) - written <= 20 + 1  # dry runs of each change, and of one gate
    assert cluster.count("patch", names.RESOURCE_CONTEXTS) <= 1
