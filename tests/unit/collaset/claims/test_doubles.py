"""A create that lands late, or a second operator, makes no second claim and no second pod on a claim."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from informers import AlreadyExists, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, CollaSetCluster, running


def delay_create(cluster, resource):
    """Answers the next create with a timeout. Returns the list that then holds the request."""
    delayed = []

    def intercept(act):
        if not delayed and (act.verb, act.resource) == ("create", resource) and act.writes:
            delayed.append(act)
            raise ServerError("timeout", code=504)

    cluster.injector.interceptors.append(intercept)
    return delayed


@pytest.mark.parametrize("resource", [PERSISTENT_VOLUME_CLAIMS, PODS], ids=["claim", "pod"])
def test_a_create_that_arrives_after_its_retry_is_refused(resource):
    cluster = CollaSetCluster(m.colla_set(2, m.DATA))
    delayed = delay_create(cluster, resource)
    cluster.settle()
    with pytest.raises(AlreadyExists):
        cluster.api.send(*delayed)
    assert cluster.claim_ids() == cluster.ids() == [0, 1]


def test_a_lost_pods_successor_has_a_new_name_and_is_made_once():
    cluster = running(m.colla_set(1, m.DATA))
    old, delayed = cluster.pod(0), delay_create(cluster, PODS)
    cluster.delete_pod(old)
    cluster.settle()
    with pytest.raises(AlreadyExists):
        cluster.api.send(*delayed)
    assert (cluster.pod(0).name != old.name, cluster.pod(0).claims) == (True, old.claims)


@pytest.mark.parametrize("held", [[PODS], [PODS, PERSISTENT_VOLUME_CLAIMS]], ids=["pods", "both"])
def test_a_second_operator_whose_caches_lag_makes_nothing_twice(held):
    cluster = CollaSetCluster(m.colla_set(3, m.DATA))
    cluster.add_operator()
    cluster.assert_no_claim_is_shared()
    for resource in held:
        cluster.hold(resource, 10)
    cluster.settle()
    made = [change.new.resource for change in cluster.api.history if change.old is None]
    assert (made.count(PODS), made.count(PERSISTENT_VOLUME_CLAIMS)) == (3, 3)
    cluster.assert_whole()


def test_a_claim_that_is_being_deleted_gets_its_successor_when_it_is_gone():
    cluster = running(m.colla_set(1, m.DATA))
    (claim,) = cluster.claims()
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, claim.name, {"metadata": {"finalizers": [HOLD]}})
    cluster.delete(PERSISTENT_VOLUME_CLAIMS, claim.name)
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    assert (
        f"{claim.name} is being deleted, held by finalizer {HOLD}" in cluster.condition("Synced")["message"]
    )
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, claim.name, {"metadata": {"finalizers": []}})
    cluster.settle()
    assert [each.uid != claim.uid for each in cluster.claims()] == [True]
    cluster.assert_whole()


def test_a_claim_that_was_taken_out_of_the_set_by_hand_is_not_taken_back_for_its_name():
    cluster = running(m.colla_set(1, m.DATA))
    (claim,) = cluster.claims()
    cluster.change(m.replicas(0))
    cluster.patch(
        PERSISTENT_VOLUME_CLAIMS, claim.name, {"metadata": {"labels": None, "ownerReferences": None}}
    )
    cluster.change(m.replicas(1))
    assert cluster.pod(0).claims["data"] != claim.name
    assert cluster.get(PERSISTENT_VOLUME_CLAIMS, claim.name).labels == {}


def test_an_old_consent_does_not_cover_a_new_claim_of_the_same_name():
    fast = m.claims(m.claim(storageClassName="fast"))
    cluster = running(m.colla_set(1, m.DATA, m.DELETE))
    first = cluster.claim_names()
    cluster.change(fast)
    cluster.consent()
    for edit in (m.replicas(0), m.DATA, m.replicas(1), fast):
        cluster.change(edit)
    assert cluster.claim_names() == first
    assert cluster.verdict("Update") == ("False", "ClaimsNeedConsent")
    assert names.GIVE_UP_CLAIMS in cluster.get(names.COLLA_SETS, "web").annotations
