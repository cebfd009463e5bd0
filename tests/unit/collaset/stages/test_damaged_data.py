"""Damaged or deeply nested data on one object harms no other."""

import pytest

from controller.collaset.api import names
from controller.collaset.explain.describe import describe
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime.stages import INTERNAL_ERROR
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running
from tests.support.damage import DAMAGED, nested

ANNOTATIONS = [
    names.AVAILABLE_CONDITIONS,
    names.SKIPPED_RULES,
    names.DECORATION_REVISIONS,
    names.LAST_POD_STATUS,
    names.LAST_CONTAINERS,
    names.GRANTED_BY,
    names.GIVEN_UP_AS,
    names.TAKEN_BACK,
]


def assert_no_bug(cluster):
    runs = [run for _, outcome in cluster.outcomes for run in outcome.runs]
    assert not [run.result for run in runs if getattr(run.result, "reason", "") == INTERNAL_ERROR]


@pytest.mark.sweep("damage", DAMAGED, sample=["deep list", "deep map", "infinite"])
def test_a_set_scales_and_updates_whatever_the_annotations_of_one_pod_hold(damage):
    cluster = running(m.colla_set(2, m.DATA), m.transition_rule(m.budget(maxUnavailableValue=1)))
    patch = {"metadata": {"annotations": dict.fromkeys(ANNOTATIONS, DAMAGED[damage])}}
    cluster.patch(PODS, cluster.pod(0).name, patch)
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, min(cluster.claim_names()), patch)
    cluster.catch_up()
    assert describe(cluster.context("web"))
    cluster.change(m.replicas(3), m.image("v2"))
    assert (cluster.tags(), cluster.available()) == (["v2"] * 3, 3)
    assert_no_bug(cluster)


def test_a_deep_template_is_refused_by_its_path_and_the_set_can_be_mended():
    cluster = running(m.colla_set(2), m.colla_set(1, name="api"))
    uids = cluster.uids()
    cluster.change({"template": {"spec": {"free": nested(150)}}})
    assert cluster.verdict("Synced") == ("False", "InvalidSpec")
    assert "spec.template.spec.free[0] is nested more than" in cluster.condition("Synced")["message"]
    cluster.change(m.replicas(2), name="api")
    cluster.assert_whole("api")
    cluster.change({"template": {"spec": {"free": None}}})
    cluster.assert_whole()
    assert cluster.uids() == uids
    assert_no_bug(cluster)


@pytest.mark.parametrize(
    "template",
    [
        {"containers": [{"name": "proxy", "image": "proxy:v1", "free": nested(150)}]},
        {
            "metadata": [
                {"patchPolicy": "MergePatchJson", "annotations": {"a": DAMAGED["decodable but deep"]}}
            ]
        },
    ],
    ids=["field", "patch"],
)
def test_a_deep_decoration_is_refused_and_stops_no_set(template):
    cluster = running(m.colla_set(2))
    cluster.apply(m.decoration(template=template))
    cluster.change(m.replicas(3))
    assert "nested" in cluster.condition("Synced", "proxy", names.POD_DECORATIONS)["message"]
    assert cluster.available() == 3
    assert_no_bug(cluster)
