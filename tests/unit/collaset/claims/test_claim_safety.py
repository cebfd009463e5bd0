"""Data that a retention policy keeps survives other sets, temporary pods and changes that a claim can take."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, running

KEPT_WHEN_DELETED = m.retention(whenScaled="Delete")
SLOW = m.claims(m.claim(storageClassName="slow"))
FAST = m.claims(m.claim(storageClassName="fast"))


def delete_set(cluster, name="web", **options):
    cluster.delete(names.COLLA_SETS, name, **options)
    cluster.settle()


@pytest.mark.parametrize("own", [SLOW, FAST], ids=["same-class", "other-class"])
def test_a_running_set_with_a_wider_selector_leaves_a_deleted_sets_claims_alone(own):
    labels = {"app": "web", "track": "canary"}
    narrow = {"selector": {"matchLabels": labels}, **m.template_metadata(labels=labels)}
    canary = m.colla_set(2, SLOW, KEPT_WHEN_DELETED, narrow, name="canary")
    cluster = running(m.colla_set(1, own, m.DELETE), canary)
    kept = {pod.claims["data"] for pod in cluster.pods("canary")}
    delete_set(cluster, "canary")
    delete_set(cluster)
    assert cluster.claim_names() == kept


def renamed(name, adopting=None):
    annotations = {names.ADOPT_CLAIMS_OF: adopting} if adopting else {}
    return {**m.colla_set(2, m.DATA, m.DELETE), "metadata": {"name": name, "annotations": annotations}}


@pytest.mark.parametrize("name", ["web-test", "w"])
def test_a_set_of_another_name_leaves_retained_claims_alone(name):
    cluster = running(m.colla_set(2, m.DATA))
    kept = cluster.claim_names()
    delete_set(cluster)
    cluster.apply(renamed(name))
    cluster.settle()
    assert len(cluster.claim_names() - kept) == 2
    delete_set(cluster, name)
    assert cluster.claim_names() == kept


def test_a_set_that_asks_for_another_sets_claims_waits_for_them_and_mounts_them():
    cluster = running(m.colla_set(2, m.DATA))
    mounts = [pod.claims for pod in cluster.pods()]
    cluster.apply(renamed("renamed", adopting="web"))
    cluster.settle()
    assert (
        cluster.pods("renamed") == []
        and "belongs to set web" in cluster.condition("Synced", "renamed")["message"]
    )
    cluster.assert_no_claim_is_shared()
    delete_set(cluster)
    assert [pod.claims for pod in cluster.pods("renamed")] == mounts and len(cluster.claims()) == 2


@pytest.mark.parametrize("name", ["web", "w" * 60])
def test_a_set_made_again_with_a_longer_selector_runs_on_its_old_claims(name):
    cluster = running(m.colla_set(2, m.DATA, name=name))
    mounts = [pod.claims for pod in cluster.pods(name)]
    delete_set(cluster, name)
    longer = m.merged({"selector": {"matchLabels": {"tier": "a"}}}, m.template_metadata(labels={"tier": "a"}))
    cluster.apply(m.colla_set(2, m.DATA, longer, name=name))
    cluster.settle()
    assert [pod.claims for pod in cluster.pods(name)] == mounts


@pytest.mark.parametrize("other", [FAST, m.claims(m.claim("store"))], ids=["class", "name"])
def test_a_set_made_again_with_another_template_starts_on_no_empty_claim_without_consent(other):
    cluster = running(m.colla_set(1, m.DATA))
    kept = cluster.claim_names()
    delete_set(cluster)
    cluster.apply(m.colla_set(1, other))
    cluster.settle()
    assert (cluster.pods(), cluster.claim_names()) == ([], kept)
    assert "volumeClaimTemplates[data]" in cluster.condition("Scale")["message"]
    cluster.consent()
    assert cluster.claim_names() == kept | set(cluster.pod(0).claims.values()) and len(cluster.claims()) == 2


def test_a_temporary_pod_takes_no_claim_that_would_be_deleted_with_it():
    cluster = running(m.colla_set(2, m.DATA, KEPT_WHEN_DELETED))
    kept = cluster.claim_names()
    delete_set(cluster)
    cluster.apply(m.colla_set(1, m.DATA, KEPT_WHEN_DELETED, m.rolling(maxSurge=1)))
    cluster.settle()
    cluster.change(m.image("v2"))
    assert (cluster.tags(), cluster.claim_names()) == (["v2"], kept)


@pytest.mark.parametrize("first", [{}, {"volumeAttributesClassName": "silver"}])
def test_another_attributes_class_goes_onto_the_existing_claim(first):
    cluster = running(m.colla_set(1, m.claims(m.claim(**first))))
    before = cluster.uids(), cluster.claim_names()
    cluster.change(m.claims(m.claim(volumeAttributesClassName="gold")))
    assert (cluster.uids(), cluster.claim_names()) == before
    assert cluster.claims()[0].to_dict()["spec"]["volumeAttributesClassName"] == "gold"


def test_a_retained_claim_that_a_template_mounted_by_name_never_becomes_the_sets():
    cluster = running(m.colla_set(1, m.DATA, KEPT_WHEN_DELETED, name="old"))
    (kept,) = cluster.claim_names()
    delete_set(cluster, "old")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": kept}}
    cluster.apply(m.colla_set(1, {"template": {"spec": {"volumes": [volume]}}}))
    cluster.settle()
    cluster.change({"template": {"spec": {"volumes": None}}})
    assert [(claim.name, claim.owners) for claim in cluster.claims()] == [(kept, ())]


def test_a_sequential_set_made_again_after_orphaning_gives_each_pod_its_predecessors_claim():
    manifest = m.colla_set(2, m.DATA, m.SEQUENTIAL)
    cluster = running(manifest)
    orphans = cluster.pods()
    delete_set(cluster, propagation="Orphan")
    cluster.apply(manifest)
    cluster.run_for(10)
    assert "web-0" in cluster.condition("Synced")["message"]
    for pod in orphans:
        cluster.delete_pod(pod)
        cluster.run_for(10)
    cluster.settle()
    assert [pod.claims for pod in cluster.pods()] == [pod.claims for pod in orphans]
    assert len(cluster.claims()) == 2


@pytest.mark.parametrize("count", [1, 2], ids=["scaled-in", "scaled-out-again"])
def test_an_id_that_waits_for_its_claim_to_go_names_the_claim_and_the_finalizer(count):
    cluster = running(m.colla_set(2, m.DATA, m.SEQUENTIAL, m.DELETE))
    claim = cluster.pod(1).claims["data"]
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, claim, {"metadata": {"finalizers": [HOLD]}})
    cluster.change(m.merged(m.replicas(1), m.scaling(podToDelete=["web-1"])))
    cluster.change(m.replicas(count))
    message = cluster.condition("Synced")["message"]
    assert claim in message and HOLD in message


def test_a_pod_that_loses_the_control_label_gets_no_double_on_its_claim():
    cluster = running(m.colla_set(1, m.DATA))
    pod = cluster.pod(0)
    cluster.label(pod, names.CONTROL, None)
    cluster.settle()
    assert (cluster.uids(), cluster.pod(0).labels[names.CONTROL]) == ([pod.uid], "true")
    assert "ControlLabelRestored" in cluster.reasons()
    cluster.assert_at_rest()


def test_a_claim_that_loses_the_control_label_is_still_mounted_by_its_ids_next_pod():
    cluster = running(m.colla_set(1, m.DATA))
    pod = cluster.pod(0)
    cluster.patch(
        PERSISTENT_VOLUME_CLAIMS, pod.claims["data"], {"metadata": {"labels": {names.CONTROL: None}}}
    )
    cluster.delete_pod(pod)
    cluster.settle()
    assert (cluster.pod(0).claims, len(cluster.claims())) == (pod.claims, 1)
