"""A decoration is chosen for the pod that is about to be, and moves no pod to another revision of its set."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, running


def test_replacing_for_a_decoration_that_selects_an_instance_id_comes_to_an_end():
    cluster = running(m.colla_set(1, m.policy("Replace")))
    cluster.apply(m.decoration(selector={"matchLabels": {names.INSTANCE_ID: "0"}}))
    for _ in range(60):
        cluster.step()
        cluster.clock.advance(1)
    assert cluster.created(PODS) == 1
    cluster.assert_whole()


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
@pytest.mark.parametrize(("before", "after", "sidecar"), [("a", "b", "v1"), ("b", "a", None)])
def test_a_template_label_that_brings_or_drops_a_decoration_makes_the_pod_once(
    policy, before, after, sidecar
):
    manifest = m.colla_set(1, m.policy(policy), m.template_metadata(labels={"tier": before}))
    cluster = running(m.decoration(selector={"matchLabels": {"tier": "b"}}), manifest)
    cluster.change(m.merged(m.template_metadata(labels={"tier": after}), m.env("fast")))
    assert (cluster.tags("proxy"), cluster.created(PODS)) == ([sidecar], 1)


def test_by_label_a_pod_made_again_for_a_decoration_stays_on_its_revision():
    cluster = running(m.colla_set(1, m.BY_LABEL, m.SEQUENTIAL))
    cluster.change(m.image("v2"))
    old = cluster.pod(0)
    cluster.finalize(old, HOLD)
    cluster.apply(m.decoration())
    cluster.settle()
    cluster.finalize(old)
    cluster.settle()
    assert (cluster.tags(), cluster.tags("proxy")) == (["v1"], ["v1"])


def test_a_pod_made_again_for_a_decoration_is_not_rolled_back_to_the_current_revision():
    cluster = running(m.colla_set(2, m.SEQUENTIAL))
    cluster.change(m.merged(m.image("v2"), m.partition(1)))
    cluster.change(m.merged(m.image("v3"), m.partition(2)))
    pods, tags = cluster.pods(), cluster.tags()
    for pod in pods:
        cluster.finalize(pod, HOLD)
    cluster.apply(m.decoration())
    cluster.settle()
    for pod in pods:
        cluster.finalize(pod)
    cluster.settle()
    assert (cluster.tags(), cluster.tags("proxy")) == (tags, ["v1", "v1"])
