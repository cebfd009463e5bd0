"""The work for each pod does not grow with the set. Counted, not timed."""

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import Fleet, running


def test_one_changed_pod_is_the_only_one_decoded(monkeypatch):
    fleet = running(m.colla_set(20, m.DATA))
    changed, decoded, decode = fleet.pod(3), [], Pod.__init__
    monkeypatch.setattr(Pod, "__init__", lambda self, obj: (decoded.append(obj.name), decode(self, obj))[1])
    fleet.label(changed, "note")
    fleet.settle()
    assert fleet.outcomes and decoded == [changed.name]


def test_one_sync_creates_every_pod_with_two_writes_of_the_pool():
    fleet = Fleet(m.colla_set(100))
    fleet.sync("web")
    assert (fleet.status()["replicas"], len(fleet.writes) - fleet.count("create", PODS)) == (100, 5)


def test_an_update_in_place_costs_eight_writes_a_pod_and_one_of_the_pool():
    fleet = running(m.colla_set(20, m.AT_ONCE))
    fleet.change(m.image("v2"))
    assert (fleet.count("patch", PODS), fleet.count("patch", names.RESOURCE_CONTEXTS)) == (8 * 20, 1)
