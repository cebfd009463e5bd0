"""A decoration is chosen for the pod that is about to be, and moves no pod to another revision of its set."""

from tests.unit.collaset import manifests as m
from tests.unit.collaset.fleet import HOLD, running


def test_by_label_a_pod_made_again_for_a_decoration_stays_on_its_revision():
    fleet = running(m.colla_set(1, m.BY_LABEL, m.SEQUENTIAL))
    fleet.change(m.image("v2"))
    old = fleet.pod(0)
    fleet.finalize(old, HOLD)
    fleet.apply(m.decoration())
    fleet.settle()
    fleet.finalize(old)
    fleet.settle()
    assert (fleet.tags(), fleet.tags("proxy")) == (["v1"], ["v1"])


def test_a_pod_made_again_for_a_decoration_is_not_rolled_back_to_the_current_revision():
    fleet = running(m.colla_set(2, m.SEQUENTIAL))
    fleet.change(m.merged(m.image("v2"), m.partition(1)))
    fleet.change(m.merged(m.image("v3"), m.partition(2)))
    pods, tags = fleet.pods(), fleet.tags()
    for pod in pods:
        fleet.finalize(pod, HOLD)
    fleet.apply(m.decoration())
    fleet.settle()
    for pod in pods:
        fleet.finalize(pod)
    fleet.settle()
    assert (fleet.tags(), fleet.tags("proxy")) == (tags, ["v1", "v1"])
