"""Upgrading under pods that release 0.1.0 decorated otherwise than we do, or built from a misspelt template.

decorated-0.1.0.jsonl is every object of four settled `CollaSetCluster`s at commit 85d41d2, each with a set "web" and a
decoration "agent". It records a release, so never make it again with later code.
"""

import json

import pytest

from controller.collaset.api import names
from tests.support.collaset import manifests as m
from tests.support.collaset.decorated import (
    LINUX,
    REQUIRED,
    TOKEN,
    ZONE,
    agent,
    app_set,
    containers_of,
    planned,
    pod_writes,
    spec_of,
    told,
)
from tests.support.collaset.fake_cluster import CollaSetCluster
from tests.support.paths import RELEASED

RECORDING = RELEASED / "decorated-0.1.0.jsonl"


def upgraded(case):
    lines = map(json.loads, RECORDING.read_text().splitlines())
    # With the recording's seed, new objects would get the UIDs of old ones.
    cluster = CollaSetCluster(objects=[line["object"] for line in lines if line["case"] == case], seed=1)
    cluster.settle()
    return cluster


def remake(cluster, instance):
    cluster.delete_pod(cluster.pod(instance))
    cluster.settle()


def cache_of(cluster, instance):
    container = containers_of(cluster, instance)["cache"]
    return container["image"], container.get("env")


@pytest.mark.parametrize("case", ["named", "placed", "hiding", "misspelt"])
def test_an_upgrade_touches_no_pod_and_the_set_still_heals_and_scales(case):
    cluster = upgraded(case)
    assert pod_writes(cluster) == []
    assert [step.action for step in planned(cluster)] == (["refuse"] if case == "hiding" else [])
    claims, survivor = cluster.pod(0).claims["data"], cluster.pod(1).uid
    remake(cluster, 0)
    cluster.change(m.replicas(3))
    assert (cluster.available(), cluster.pod(0).claims["data"], cluster.pod(1).uid) == (3, claims, survivor)
    cluster.assert_at_rest()


def test_a_set_with_a_misspelt_field_survives_losing_every_pod_and_its_next_update_is_refused():
    cluster = upgraded("misspelt")
    for pod in cluster.pods():
        cluster.delete_pod(pod)
    cluster.settle()
    assert cluster.available() == 2
    cluster.edit(m.image("v2", volumeMount=[{"name": "data", "mountPath": "/data"}]))
    cluster.run_for(30)
    assert "volumeMount" in told(cluster) and cluster.tags() == ["v1"] * 2


def test_the_next_pod_is_patched_by_name():
    cluster = upgraded("named")
    remake(cluster, 0)
    assert (cache_of(cluster, 0), cache_of(cluster, 1)) == (("cache:v1", None), ("app:v2", [TOKEN]))


@pytest.mark.parametrize("edit", [{"image": "app:v3"}, {"targetPolicy": "ByName"}])
def test_a_change_of_the_misread_patch_makes_only_the_misread_pod_again(edit):
    cluster = upgraded("named")
    remake(cluster, 0)
    corrected, misread = cluster.uids()
    cluster.apply(agent({"primaryContainers": [{"name": "app", "image": "app:v2", "env": [TOKEN], **edit}]}))
    cluster.settle()
    assert [cache_of(cluster, instance) for instance in (0, 1)] == [("cache:v1", None)] * 2
    assert cluster.pod(0).uid == corrected and cluster.pod(1).uid != misread


def test_other_changes_go_in_place_and_the_next_pod_is_placed_rightly():
    def terms(instance):
        return spec_of(cluster, instance)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]

    cluster = upgraded("placed")
    uids = cluster.uids()
    cluster.apply(app_set(tag="v2"))
    sidecar = {"name": "agent", "image": "agent:v2"}
    cluster.apply(
        agent({"containers": [sidecar], "affinity": {"nodeSelectorTerms": [{"matchExpressions": [LINUX]}]}})
    )
    cluster.settle()
    assert (cluster.uids(), cluster.tags(), cluster.tags("agent")) == (uids, ["v2"] * 2, ["v2"] * 2)
    remake(cluster, 0)
    assert terms(0) == [{"matchExpressions": [ZONE, LINUX]}]
    assert terms(1) == [{"matchExpressions": [ZONE]}, {"matchExpressions": [LINUX]}]


def test_a_decoration_that_hides_data_is_reported_and_left_out_of_the_next_pod():
    cluster = upgraded("hiding")
    assert "volumes[0].name" in told(cluster) and "volumes[0].name" in told(cluster, "agent")
    remake(cluster, 0)
    assert ["files" in pod.claims for pod in cluster.pods()] == [True, False]
    assert "RevisionNotFound" not in cluster.reasons()
    cluster.delete(names.POD_DECORATIONS, "agent")
    cluster.settle()
    assert (["files" in pod.claims for pod in cluster.pods()], told(cluster)) == ([True, True], "")
