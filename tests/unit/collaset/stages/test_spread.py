"""A scale-in keeps the spread that the template asks for."""

import pytest

from controller.collaset.api import names
from controller.collaset.explain.preview import preview
from controller.kube.resources import NODES
from controller.testing import Kubelet
from informers import Forbidden, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running, with_spec

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
#: By instance ID. The letter is the zone, so removing the highest IDs would empty zone c.
PLACES = ["a1", "a2", "b1", "b1", "c1", "c2"]


def term(key, app="web"):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def spread(*terms):
    constraints = [{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **each} for each in terms]
    return {"template": {"spec": {"topologySpreadConstraints": constraints}}}


def avoiding(key):
    weighted = [{"weight": 1, "podAffinityTerm": term(key)}]
    affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": weighted}}
    return {"template": {"spec": {"affinity": affinity}}}


def placed(*patches, places=PLACES, **options):
    nodes = [
        {"kind": "Node", "metadata": {"name": name, "labels": {ZONE: name[0]}}} for name in sorted({*places})
    ]
    kubelet = Kubelet(node=lambda pod: places[int(pod.labels[names.INSTANCE_ID])], **options)
    return running(m.colla_set(len(places), *patches), kubelet=kubelet, objects=nodes)


def zones(cluster):
    return "".join(pod.node[0] for pod in cluster.pods())


@pytest.mark.parametrize("asked", [spread(term(ZONE)), avoiding(ZONE), spread(term(HOST), term(ZONE))])
def test_each_zone_keeps_a_pod_and_plan_names_those_that_go(asked):
    cluster = placed(asked)
    before = {pod.name for pod in cluster.pods()}
    steps = preview(cluster.context("web", proposed=with_spec(cluster, m.replicas(3))))
    cluster.change(m.replicas(3))
    assert zones(cluster) == "abc"
    assert {step.name for step in steps if step.action == "delete"} == before - {
        pod.name for pod in cluster.pods()
    }


def test_within_a_zone_the_fullest_node_loses_a_pod():
    cluster = placed(spread(term(HOST), term(ZONE)), places=["a1", "a1", "a2", "b1", "b2"])
    cluster.change(m.replicas(4))
    assert [pod.node for pod in cluster.pods()] == ["a1", "a2", "b1", "b2"]


def test_a_spread_over_nodes_reads_no_node():
    cluster = placed(spread(term(HOST)))
    cluster.change(m.replicas(5))
    assert (len({pod.node for pod in cluster.pods()}), cluster.count("get", NODES)) == (5, 0)


def test_named_and_unready_pods_still_go_first_and_the_rest_is_evened_out():
    cluster = placed(spread(term(ZONE)), ready=lambda pod: pod.labels[names.INSTANCE_ID] != "0")
    cluster.change(m.replicas(3), m.scaling(podToDelete=[cluster.pod(2).name]))
    assert cluster.ids() == [1, 3, 4]


@pytest.mark.parametrize("patches", [(), (spread(term(ZONE, "other")),), (spread(term(ZONE)), m.SEQUENTIAL)])
def test_other_sets_scale_in_as_before_and_read_no_node(patches):
    cluster = placed(*patches)
    cluster.change(m.replicas(3))
    assert (cluster.ids(), cluster.count("get", NODES)) == ([0, 1, 2], 0)


def test_without_the_right_to_get_nodes_the_set_scales_in_and_says_so():
    cluster = placed(spread(term(ZONE)))
    cluster.fail("get", NODES, Forbidden("no"), times=float("inf"))
    cluster.change(m.replicas(3))
    assert (cluster.ids(), "SpreadUnknown" in cluster.reasons()) == ([0, 1, 2], True)


def test_a_passing_error_delays_the_choice():
    cluster = placed(spread(term(ZONE)))
    cluster.fail("get", NODES, ServerError("later", code=500), times=3)
    cluster.change(m.replicas(3))
    assert zones(cluster) == "abc"
