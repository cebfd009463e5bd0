"""Data that a retention policy keeps survives other sets, temporary pods and changes that a claim can take."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, running

KEPT_WHEN_DELETED = m.retention(whenScaled="Delete")
SLOW = m.claims(m.claim(storageClassName="slow"))
FAST = m.claims(m.claim(storageClassName="fast"))


def delete_set(fleet, name="web", **options):
    fleet.delete(names.COLLA_SETS, name, **options)
    fleet.settle()


@pytest.mark.parametrize("own", [SLOW, FAST], ids=["same-class", "other-class"])
def test_a_running_set_with_a_wider_selector_leaves_a_deleted_sets_claims_alone(own):
    labels = {"app": "web", "track": "canary"}
    narrow = {"selector": {"matchLabels": labels}, **m.template_metadata(labels=labels)}
    canary = m.colla_set(2, SLOW, KEPT_WHEN_DELETED, narrow, name="canary")
    fleet = running(m.colla_set(1, own, m.DELETE), canary)
    kept = {pod.claims["data"] for pod in fleet.pods("canary")}
    delete_set(fleet, "canary")
    delete_set(fleet)
    assert fleet.claim_names() == kept


def renamed(name, adopting=None):
    annotations = {names.ADOPT_CLAIMS_OF: adopting} if adopting else {}
    return {**m.colla_set(2, m.DATA, m.DELETE), "metadata": {"name": name, "annotations": annotations}}


@pytest.mark.parametrize("name", ["web-test", "w"])
def test_a_set_of_another_name_leaves_retained_claims_alone(name):
    fleet = running(m.colla_set(2, m.DATA))
    kept = fleet.claim_names()
    delete_set(fleet)
    fleet.apply(renamed(name))
    fleet.settle()
    assert len(fleet.claim_names() - kept) == 2
    delete_set(fleet, name)
    assert fleet.claim_names() == kept


def test_a_set_that_asks_for_another_sets_claims_waits_for_them_and_mounts_them():
    fleet = running(m.colla_set(2, m.DATA))
    mounts = [pod.claims for pod in fleet.pods()]
    fleet.apply(renamed("renamed", adopting="web"))
    fleet.settle()
    assert (
        fleet.pods("renamed") == []
        and "belongs to set web" in fleet.condition("Synced", "renamed")["message"]
    )
    fleet.assert_no_claim_is_shared()
    delete_set(fleet)
    assert [pod.claims for pod in fleet.pods("renamed")] == mounts and len(fleet.claims()) == 2


@pytest.mark.parametrize("name", ["web", "w" * 60])
def test_a_set_made_again_with_a_longer_selector_runs_on_its_old_claims(name):
    fleet = running(m.colla_set(2, m.DATA, name=name))
    mounts = [pod.claims for pod in fleet.pods(name)]
    delete_set(fleet, name)
    longer = m.merged({"selector": {"matchLabels": {"tier": "a"}}}, m.template_metadata(labels={"tier": "a"}))
    fleet.apply(m.colla_set(2, m.DATA, longer, name=name))
    fleet.settle()
    assert [pod.claims for pod in fleet.pods(name)] == mounts


@pytest.mark.parametrize("other", [FAST, m.claims(m.claim("store"))], ids=["class", "name"])
def test_a_set_made_again_with_another_template_starts_on_no_empty_claim_without_consent(other):
    fleet = running(m.colla_set(1, m.DATA))
    kept = fleet.claim_names()
    delete_set(fleet)
    fleet.apply(m.colla_set(1, other))
    fleet.settle()
    assert (fleet.pods(), fleet.claim_names()) == ([], kept)
    assert "volumeClaimTemplates[data]" in fleet.condition("Scale")["message"]
    fleet.consent()
    assert fleet.claim_names() == kept | set(fleet.pod(0).claims.values()) and len(fleet.claims()) == 2


def test_a_temporary_pod_takes_no_claim_that_would_be_deleted_with_it():
    fleet = running(m.colla_set(2, m.DATA, KEPT_WHEN_DELETED))
    kept = fleet.claim_names()
    delete_set(fleet)
    fleet.apply(m.colla_set(1, m.DATA, KEPT_WHEN_DELETED, m.rolling(maxSurge=1)))
    fleet.settle()
    fleet.change(m.image("v2"))
    assert (fleet.tags(), fleet.claim_names()) == (["v2"], kept)


@pytest.mark.parametrize("first", [{}, {"volumeAttributesClassName": "silver"}])
def test_another_attributes_class_goes_onto_the_existing_claim(first):
    fleet = running(m.colla_set(1, m.claims(m.claim(**first))))
    before = fleet.uids(), fleet.claim_names()
    fleet.change(m.claims(m.claim(volumeAttributesClassName="gold")))
    assert (fleet.uids(), fleet.claim_names()) == before
    assert fleet.claims()[0].to_dict()["spec"]["volumeAttributesClassName"] == "gold"


def test_a_retained_claim_that_a_template_mounted_by_name_never_becomes_the_sets():
    fleet = running(m.colla_set(1, m.DATA, KEPT_WHEN_DELETED, name="old"))
    (kept,) = fleet.claim_names()
    delete_set(fleet, "old")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": kept}}
    fleet.apply(m.colla_set(1, {"template": {"spec": {"volumes": [volume]}}}))
    fleet.settle()
    fleet.change({"template": {"spec": {"volumes": None}}})
    assert [(claim.name, claim.owners) for claim in fleet.claims()] == [(kept, ())]


def test_a_sequential_set_made_again_after_orphaning_gives_each_pod_its_predecessors_claim():
    manifest = m.colla_set(2, m.DATA, m.SEQUENTIAL)
    fleet = running(manifest)
    orphans = fleet.pods()
    delete_set(fleet, propagation="Orphan")
    fleet.apply(manifest)
    fleet.run_for(10)
    assert "web-0" in fleet.condition("Synced")["message"]
    for pod in orphans:
        fleet.delete_pod(pod)
        fleet.run_for(10)
    fleet.settle()
    assert [pod.claims for pod in fleet.pods()] == [pod.claims for pod in orphans]
    assert len(fleet.claims()) == 2


@pytest.mark.parametrize("count", [1, 2], ids=["scaled-in", "scaled-out-again"])
def test_an_id_that_waits_for_its_claim_to_go_names_the_claim_and_the_finalizer(count):
    fleet = running(m.colla_set(2, m.DATA, m.SEQUENTIAL, m.DELETE))
    claim = fleet.pod(1).claims["data"]
    fleet.patch(PERSISTENT_VOLUME_CLAIMS, claim, {"metadata": {"finalizers": [HOLD]}})
    fleet.change(m.merged(m.replicas(1), m.scaling(podToDelete=["web-1"])))
    fleet.change(m.replicas(count))
    message = fleet.condition("Synced")["message"]
    assert claim in message and HOLD in message


def test_a_pod_that_loses_the_control_label_gets_no_double_on_its_claim():
    fleet = running(m.colla_set(1, m.DATA))
    pod = fleet.pod(0)
    fleet.label(pod, names.CONTROL, None)
    fleet.settle()
    assert (fleet.uids(), fleet.pod(0).labels[names.CONTROL]) == ([pod.uid], "true")
    assert "ControlLabelRestored" in fleet.reasons()
    fleet.assert_at_rest()


def test_a_claim_that_loses_the_control_label_is_still_mounted_by_its_ids_next_pod():
    fleet = running(m.colla_set(1, m.DATA))
    pod = fleet.pod(0)
    fleet.patch(PERSISTENT_VOLUME_CLAIMS, pod.claims["data"], {"metadata": {"labels": {names.CONTROL: None}}})
    fleet.delete_pod(pod)
    fleet.settle()
    assert (fleet.pod(0).claims, len(fleet.claims())) == (pod.claims, 1)
