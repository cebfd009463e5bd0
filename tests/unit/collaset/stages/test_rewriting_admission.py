"""Admission that changes the labels, owners or IDs on which a set relies."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running

CREATE, UPDATE, BOTH = ("create",), ("patch",), ("create", "patch")


def label(key, value=None):
    def edit(new):
        labels = {**new["metadata"].get("labels", {}), key: value}
        new["metadata"]["labels"] = {name: text for name, text in labels.items() if text is not None}

    return edit


def disown(new):
    new["metadata"].pop("ownerReferences", None)


def rewrite(cluster, resource, verbs, edit, *, dry_runs=True):
    """Adds a mutating webhook, and returns the function that removes it."""

    def admit(request, new):
        applies = request.resource == resource and request.verb in verbs and not request.subresource
        if applies and (dry_runs or request.writes):
            edit(new)

    cluster.api.admission.append(admit)
    return lambda: cluster.api.admission.remove(admit)


def assert_explained(cluster, word):
    assert cluster.verdict("Stuck") == ("True", "ChangedByAdmission")
    assert word in cluster.condition("Stuck")["message"]
    assert word in cluster.condition("Synced")["message"]
    assert any(event.warning and word in event.message for event in cluster.events)


def assert_heals(cluster, mend, claims=0):
    mend()
    cluster.settle()
    cluster.assert_whole()
    assert (len(cluster.all_pods()), len(cluster.claims())) == (2, claims)
    assert cluster.verdict("Stuck")[0] == "False"
    assert not any(names.REWRITTEN in pod.annotations for pod in cluster.pods())
    kinds = (PODS, PERSISTENT_VOLUME_CLAIMS, CONTROLLER_REVISIONS)
    assert all(obj.controller for kind in kinds for obj in cluster.list(kind))


POD_REWRITES = {
    "app": label("app", "other"),
    names.CONTROL: label(names.CONTROL),
    names.INSTANCE_ID: label(names.INSTANCE_ID, "7"),
    names.REVISION: label(names.REVISION, "other"),
    "owner reference": disown,
}
REMOVALS = {key: label(key, "true") for key in (names.TO_DELETE, names.TO_REPLACE, names.TO_EXCLUDE)}


@pytest.mark.sweep("word", [*POD_REWRITES, *REMOVALS], sample=["app", "owner reference"])
def test_a_new_pod_that_admission_changed_is_deleted_and_the_next_are_only_dry_run(word):
    cluster = CollaSetCluster(m.colla_set(2, m.DATA))
    mend = rewrite(cluster, PODS, CREATE, (POD_REWRITES | REMOVALS)[word])
    cluster.settle()
    assert (cluster.created(PODS), cluster.all_pods(), cluster.claim_ids()) == (1, [], [0])
    assert_explained(cluster, word)
    assert_heals(cluster, mend, claims=2)


@pytest.mark.sweep("claims", [0, 2], sample=[0])
@pytest.mark.sweep("word", POD_REWRITES, sample=["app", "owner reference"])
def test_pods_that_admission_changes_at_each_update_get_no_successors(word, claims):
    cluster = CollaSetCluster(m.colla_set(2, m.DATA if claims else {}))
    mend = rewrite(cluster, PODS, UPDATE, POD_REWRITES[word])
    cluster.settle()
    assert cluster.created(PODS) <= 3
    assert_explained(cluster, word)
    assert_heals(cluster, mend, claims)


@pytest.mark.sweep("word", ["app", names.CONTROL, "owner reference"], sample=["app"])
def test_a_changed_pod_whose_create_got_no_reply_is_not_left_behind(word):
    cluster, faults = CollaSetCluster(m.colla_set(2)), ["lose reply"]
    cluster.injector.interceptors.append(
        lambda act: faults.pop() if faults and (act.verb, act.resource) == ("create", PODS) else None
    )
    mend = rewrite(cluster, PODS, CREATE, POD_REWRITES[word])
    cluster.settle()
    assert_heals(cluster, mend)


def test_a_webhook_that_skips_dry_runs_gets_ever_fewer_pods():
    cluster = CollaSetCluster(m.colla_set(2))
    rewrite(cluster, PODS, CREATE, label("app", "other"), dry_runs=False)
    cluster.run_for(600)
    assert cluster.created(PODS) <= 9
    assert cluster.all_pods() == []
    assert_explained(cluster, "app")


CLAIM_REWRITES = {
    names.CONTROL: label(names.CONTROL),
    names.CLAIM_TEMPLATE: label(names.CLAIM_TEMPLATE, "other"),
    names.INSTANCE_ID: label(names.INSTANCE_ID, "7"),
    "owner reference": disown,
}


@pytest.mark.sweep("word", CLAIM_REWRITES, sample=[names.CLAIM_TEMPLATE])
def test_a_claim_that_admission_keeps_changing_is_kept_and_no_other_is_made(word):
    cluster = CollaSetCluster(m.colla_set(2, m.DATA, m.DELETE))
    mend = rewrite(cluster, PERSISTENT_VOLUME_CLAIMS, BOTH, CLAIM_REWRITES[word])
    cluster.settle()
    (first,) = cluster.claims()
    assert cluster.all_pods() == []
    assert_explained(cluster, word)
    assert_heals(cluster, mend, claims=2)
    assert cluster.get(PERSISTENT_VOLUME_CLAIMS, cluster.pod(0).claims["data"]).uid == first.uid


def test_a_claim_that_admission_changed_only_at_its_creation_is_corrected_with_a_warning():
    cluster = CollaSetCluster(m.colla_set(2, m.DATA))
    rewrite(cluster, PERSISTENT_VOLUME_CLAIMS, CREATE, label(names.INSTANCE_ID))
    assert_heals(cluster, lambda: None, claims=2)
    assert any(event.warning and names.INSTANCE_ID in event.message for event in cluster.events)


def test_a_set_is_not_let_go_while_admission_makes_it_the_owner_of_claims_that_must_stay():
    cluster = running(m.colla_set(1, m.DATA))
    (claim,) = cluster.claims()
    owners = claim.to_dict()["metadata"]["ownerReferences"]
    mend = rewrite(
        cluster, PERSISTENT_VOLUME_CLAIMS, UPDATE, lambda new: new["metadata"].update(ownerReferences=owners)
    )
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    assert_explained(cluster, "keeps its owner reference")
    mend()
    cluster.settle()
    assert (cluster.get(names.COLLA_SETS, "web"), cluster.claim_names()) == (None, {claim.name})


def test_revisions_that_lose_their_owner_do_not_pile_up():
    cluster = CollaSetCluster(m.colla_set(2))
    mend = rewrite(cluster, CONTROLLER_REVISIONS, BOTH, disown)
    cluster.settle()
    assert (cluster.created(CONTROLLER_REVISIONS), cluster.list(CONTROLLER_REVISIONS)) == (1, [])
    assert_explained(cluster, "ControllerRevision")
    assert_heals(cluster, mend)


@pytest.mark.parametrize("before", [0, 1], ids=["create", "patch"])
def test_a_context_whose_new_ids_get_another_owner_does_not_grow(before):
    def edit(new):
        for entry in new["spec"]["contexts"][before:]:
            entry["data"]["Owner"] = "other"

    cluster = running(m.colla_set(before, m.scaling(context="pool")))
    mend = rewrite(cluster, names.RESOURCE_CONTEXTS, BOTH, edit)
    cluster.change(m.replicas(2))
    assert len(cluster.pool("pool") or ()) == len(cluster.pods()) == before
    assert_explained(cluster, "ResourceContext pool")
    assert_heals(cluster, mend)


def test_labels_that_nothing_relies_on_may_be_changed():
    cluster = CollaSetCluster(m.colla_set(2, m.DATA, m.template_metadata(labels={"team": "a"})))
    rewrite(cluster, PODS, BOTH, label("team", "b"))
    rewrite(cluster, PERSISTENT_VOLUME_CLAIMS, BOTH, label("app", "other"))
    rewrite(cluster, CONTROLLER_REVISIONS, BOTH, label("app", "other"))
    assert_heals(cluster, lambda: None, claims=2)
    assert not {"ChangedByAdmission", "MetadataRestored"} & set(cluster.reasons())
