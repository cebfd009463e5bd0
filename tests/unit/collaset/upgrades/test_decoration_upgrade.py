"""Upgrading under pods that release 0.1.0 decorated otherwise than we do, or built from a misspelt template.

decorated-0.1.0.jsonl is every object of four settled `Fleet`s at commit 85d41d2, each with a set "web" and a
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
from tests.support.collaset.fake_cluster import Fleet
from tests.support.paths import RELEASED

RECORDING = RELEASED / "decorated-0.1.0.jsonl"


def upgraded(case):
    lines = map(json.loads, RECORDING.read_text().splitlines())
    # With the recording's seed, new objects would get the UIDs of old ones.
    fleet = Fleet(objects=[line["object"] for line in lines if line["case"] == case], seed=1)
    fleet.settle()
    return fleet


def remake(fleet, instance):
    fleet.delete_pod(fleet.pod(instance))
    fleet.settle()


def cache_of(fleet, instance):
    container = containers_of(fleet, instance)["cache"]
    return container["image"], container.get("env")


@pytest.mark.parametrize("case", ["named", "placed", "hiding", "misspelt"])
def test_an_upgrade_touches_no_pod_and_the_set_still_heals_and_scales(case):
    fleet = upgraded(case)
    assert pod_writes(fleet) == []
    assert [step.action for step in planned(fleet)] == (["refuse"] if case == "hiding" else [])
    claims, survivor = fleet.pod(0).claims["data"], fleet.pod(1).uid
    remake(fleet, 0)
    fleet.change(m.replicas(3))
    assert (fleet.available(), fleet.pod(0).claims["data"], fleet.pod(1).uid) == (3, claims, survivor)
    fleet.assert_at_rest()


def test_a_set_with_a_misspelt_field_survives_losing_every_pod_and_its_next_update_is_refused():
    fleet = upgraded("misspelt")
    for pod in fleet.pods():
        fleet.delete_pod(pod)
    fleet.settle()
    assert fleet.available() == 2
    fleet.edit(m.image("v2", volumeMount=[{"name": "data", "mountPath": "/data"}]))
    fleet.run_for(30)
    assert "volumeMount" in told(fleet) and fleet.tags() == ["v1"] * 2


def test_the_next_pod_is_patched_by_name():
    fleet = upgraded("named")
    remake(fleet, 0)
    assert (cache_of(fleet, 0), cache_of(fleet, 1)) == (("cache:v1", None), ("app:v2", [TOKEN]))


@pytest.mark.parametrize("edit", [{"image": "app:v3"}, {"targetPolicy": "ByName"}])
def test_a_change_of_the_misread_patch_makes_only_the_misread_pod_again(edit):
    fleet = upgraded("named")
    remake(fleet, 0)
    corrected, misread = fleet.uids()
    fleet.apply(agent({"primaryContainers": [{"name": "app", "image": "app:v2", "env": [TOKEN], **edit}]}))
    fleet.settle()
    assert [cache_of(fleet, instance) for instance in (0, 1)] == [("cache:v1", None)] * 2
    assert fleet.pod(0).uid == corrected and fleet.pod(1).uid != misread


def test_other_changes_go_in_place_and_the_next_pod_is_placed_rightly():
    def terms(instance):
        return spec_of(fleet, instance)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]

    fleet = upgraded("placed")
    uids = fleet.uids()
    fleet.apply(app_set(tag="v2"))
    sidecar = {"name": "agent", "image": "agent:v2"}
    fleet.apply(
        agent({"containers": [sidecar], "affinity": {"nodeSelectorTerms": [{"matchExpressions": [LINUX]}]}})
    )
    fleet.settle()
    assert (fleet.uids(), fleet.tags(), fleet.tags("agent")) == (uids, ["v2"] * 2, ["v2"] * 2)
    remake(fleet, 0)
    assert terms(0) == [{"matchExpressions": [ZONE, LINUX]}]
    assert terms(1) == [{"matchExpressions": [ZONE]}, {"matchExpressions": [LINUX]}]


def test_a_decoration_that_hides_data_is_reported_and_left_out_of_the_next_pod():
    fleet = upgraded("hiding")
    assert "volumes[0].name" in told(fleet) and "volumes[0].name" in told(fleet, "agent")
    remake(fleet, 0)
    assert ["files" in pod.claims for pod in fleet.pods()] == [True, False]
    assert "RevisionNotFound" not in fleet.reasons()
    fleet.delete(names.POD_DECORATIONS, "agent")
    fleet.settle()
    assert (["files" in pod.claims for pod in fleet.pods()], told(fleet)) == ([True, True], "")
