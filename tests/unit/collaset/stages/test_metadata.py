"""A change of metadata restarts the containers only if they would miss it."""

import itertools

import pytest

from controller.kube.resources import PODS
from informers import Forbidden, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running

RELEASE = [{"name": "RELEASE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['release']"}}}]
GREEN = m.template_metadata(labels={"release": "green"})
INJECT = "sidecar.istio.io/inject"


def with_mesh(cluster):
    """Admission as on a real server: a token volume with a random name, and a sidecar where it is asked for."""
    serial = itertools.count()

    def admit(request, new):
        if (request.verb, request.resource) == ("create", PODS):
            new["spec"].setdefault("volumes", []).append({"name": f"kube-api-access-{next(serial)}"})
            if new["metadata"].get("annotations", {}).get(INJECT) == "true":
                new["spec"]["containers"].append({"name": "mesh", "image": "mesh:v1", "env": RELEASE})

    cluster.api.admission.append(admit)
    return cluster


def assert_made_anew_one_at_a_time(cluster, patch):
    uids, available = cluster.uids(), cluster.watch_availability()
    cluster.change(patch)
    assert (set(uids) & set(cluster.uids()), min(available)) == (set(), len(uids) - 1)
    cluster.assert_whole()


def test_a_label_that_a_variable_reads_starts_the_containers_anew():
    cluster = running(
        m.colla_set(2, m.image("v1", env=RELEASE), m.template_metadata(labels={"release": "blue"}))
    )
    assert_made_anew_one_at_a_time(cluster, GREEN)


@pytest.mark.parametrize("key", ["checksum/config", "kubectl.kubernetes.io/restartedAt"])
def test_an_annotation_that_exists_to_force_a_restart_does_so(key):
    assert_made_anew_one_at_a_time(running(m.colla_set(3)), m.template_metadata(annotations={key: "1"}))


def test_metadata_that_changes_what_admission_injects_or_what_that_reads_makes_new_pods():
    cluster = with_mesh(running(m.colla_set(2)))
    assert_made_anew_one_at_a_time(cluster, m.template_metadata(annotations={INJECT: "true"}))
    assert cluster.tags("mesh") == ["v1"] * 2
    assert_made_anew_one_at_a_time(cluster, GREEN)


def test_a_new_image_for_the_only_reader_still_goes_in_place():
    cluster = running(m.colla_set(1, m.image("v1", env=RELEASE)))
    uids = cluster.uids()
    cluster.change(
        m.merged(m.image("v2", env=RELEASE), GREEN, m.template_metadata(annotations={"checksum/a": "1"}))
    )
    assert (cluster.uids(), cluster.pod(0).restarts, cluster.pod(0).labels["release"]) == (uids, 1, "green")


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "InPlaceOnly", "Recreate", "Replace"])
@pytest.mark.parametrize("source", ["template", "decoration"])
def test_other_metadata_is_patched_with_no_drain_under_every_policy(policy, source):
    cluster = with_mesh(running(m.colla_set(2, m.DATA, m.policy(policy))))
    before, available = (cluster.uids(), cluster.claim_names()), cluster.watch_availability()
    if source == "template":
        cluster.edit(GREEN)
    else:
        cluster.apply(m.decoration(template={"metadata": [{"labels": {"release": "green"}}]}))
    cluster.settle()
    assert (cluster.uids(), cluster.claim_names(), min(available)) == (*before, 2)
    assert [(pod.labels["release"], pod.restarts) for pod in cluster.pods()] == [("green", 0)] * 2
    cluster.assert_whole()


def test_in_place_only_refuses_a_restart_and_names_the_annotation():
    cluster = running(m.colla_set(1, m.policy("InPlaceOnly")))
    cluster.change(m.template_metadata(annotations={"checksum/config": "1"}))
    assert "metadata.annotations[checksum/config]" in cluster.condition("Update")["message"]
    assert cluster.status()["updatedReplicas"] == 0


@pytest.mark.parametrize("error", [ServerError("a webhook is down", code=500), Forbidden("denied", code=403)])
@pytest.mark.parametrize("times", [1, 2, 3])
def test_a_dry_run_that_fails_for_a_while_restarts_nothing(error, times):
    cluster = running(m.colla_set(2))
    uids, available = cluster.uids(), cluster.watch_availability()
    cluster.fail("create", PODS, error, times=times)
    cluster.change(GREEN)
    assert (cluster.uids(), min(available), cluster.status()["updatedReplicas"]) == (uids, 2, 2)


def test_a_label_that_a_full_quota_keeps_from_being_tried_replaces_no_claim():
    cluster = running(m.colla_set(2, m.DATA, m.policy("Replace")))
    before = cluster.uids(), cluster.claim_names()
    lift = cluster.limit_pods(2)
    cluster.change(GREEN)
    assert "no dry run could show" in cluster.condition("Update")["message"]
    lift()
    cluster.settle()
    assert (cluster.uids(), cluster.claim_names(), cluster.status()["updatedReplicas"]) == (*before, 2)
