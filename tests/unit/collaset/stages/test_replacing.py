"""Replacing and deleting by label, and the Replace policy."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PODS
from controller.testing import Kubelet
from informers import ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, TRAFFIC, running

REPLACE = m.policy("Replace")


def slow(manifest):
    """A running set whose later pods get ready only after `cluster.let_ready()`."""
    state = {"open": True, "known": set()}
    cluster = running(manifest, kubelet=Kubelet(ready=lambda pod: state["open"] or pod.uid in state["known"]))
    state.update(open=False, known=set(cluster.uids()))

    def let_ready():
        state["open"] = True
        cluster.settle()

    cluster.let_ready = let_ready
    return cluster


def mid_replace(*patches):
    cluster = slow(m.colla_set(1, m.DATA, m.DELETE, *patches))
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.settle()
    return cluster, cluster.pod(0), cluster.pod(1)


@pytest.mark.parametrize("label", [names.TO_REPLACE, names.OLD_TO_REPLACE])
def test_a_labelled_pod_is_replaced_with_a_new_id_and_its_claims_follow_the_policy(label):
    cluster = slow(m.colla_set(1, m.DATA, m.DELETE))
    origin, available = cluster.pod(0), cluster.watch_availability()
    cluster.label(origin, label)
    cluster.settle()
    assert cluster.pod(0).labels[names.PAIR_NEW_ID] == "1" == cluster.pool()[0]["ReplaceNewPodID"]
    assert cluster.pod(1).labels[names.PAIR_ORIGIN_NAME] == origin.name
    assert (cluster.pool()[1]["ReplaceOriginPodID"], cluster.status()["replicas"]) == ("0", 2)
    cluster.let_ready()
    assert (cluster.ids(), cluster.claim_ids(), min(available)) == ([1], [1], 1)
    assert len(cluster.claims()) == 1
    assert "ReplacePod" in cluster.reasons()
    cluster.assert_whole()


@pytest.mark.parametrize("label", [names.TO_DELETE, names.OLD_TO_DELETE])
def test_a_pod_labelled_for_deletion_is_drained_first_and_returns_with_its_claims(label):
    cluster = running(m.colla_set(1, m.DATA))
    pod = cluster.pod(0)
    cluster.finalize(pod, TRAFFIC)
    cluster.label(pod, label)
    cluster.settle()
    assert (cluster.uids(), cluster.pod(0).gate) == ([pod.uid], False)
    cluster.finalize(pod)
    cluster.settle()
    assert (cluster.pod(0).uid != pod.uid, cluster.pod(0).claims) == (True, pod.claims)


def test_taking_the_delete_label_off_puts_the_pod_back():
    cluster = running(m.colla_set(1))
    pod = cluster.pod(0)
    cluster.finalize(pod, TRAFFIC)
    cluster.label(pod, names.TO_DELETE)
    cluster.settle()
    cluster.label(pod, names.TO_DELETE, None)
    cluster.settle()
    assert (cluster.pod(0).uid, cluster.pod(0).labels.keys()) == (pod.uid, pod.labels.keys())


def test_the_replace_policy_pairs_as_many_pods_as_the_partition_allows():
    cluster = slow(m.colla_set(4, REPLACE))
    for held in (4, 3, 2, 1, 0):
        cluster.change(m.merged(m.image("v2"), m.partition(held)))
        assert len(cluster.pods()) == 8 - held
    assert not any(pod.to_delete for pod in cluster.pods())
    cluster.let_ready()
    assert cluster.tags() == ["v2"] * 4
    cluster.assert_whole()


def test_a_finished_replacement_keeps_its_place_in_the_partition():
    cluster = running(m.colla_set(3, REPLACE))
    cluster.change(m.merged(m.image("v2"), m.partition(2)))
    assert (cluster.tags(), cluster.count("create", PODS)) == (["v1", "v1", "v2"], 2)  # one is the dry run


def test_by_label_only_labelled_pods_get_a_pair():
    cluster = slow(m.colla_set(3, REPLACE, m.BY_LABEL))
    cluster.label(cluster.pod(1), names.UPDATE_INCLUDED)
    cluster.change(m.image("v2"))
    assert [pod.to_replace for pod in cluster.pods()] == [False, True, False, False]
    cluster.let_ready()
    assert (cluster.ids(), cluster.tags()) == ([0, 2, 3], ["v1", "v1", "v2"])


def test_a_replacement_outside_the_scope_has_its_origins_revision():
    cluster = running(m.colla_set(1, m.partition(1)))
    cluster.change(m.image("v2"))
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.settle()
    assert (cluster.ids(), cluster.tags()) == ([1], ["v1"])


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "InPlaceOnly", "Recreate", "Replace"])
def test_a_new_template_during_a_replacement_makes_the_new_pod_again(policy, naming):
    cluster, origin, first = mid_replace(m.policy(policy), naming)
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v1", "v2"] and cluster.pod(1).uid != first.uid
    assert (cluster.pod(0).uid, cluster.pod(0).replace_update) == (
        origin.uid,
        cluster.status()["updatedRevision"],
    )
    cluster.let_ready()
    assert cluster.tags() == ["v2"]
    cluster.assert_whole()


def test_a_replace_update_is_aimed_at_a_third_template_without_looping():
    cluster = slow(m.colla_set(1, REPLACE))
    cluster.change(m.image("v2"))
    cluster.change(m.image("v3"))
    assert (cluster.tags(), cluster.count("delete", PODS)) == (["v1", "v3"], 1)


def test_when_the_origin_vanishes_before_the_new_pod_serves_it_returns_with_its_data():
    cluster, origin, _ = mid_replace()
    cluster.delete_pod(origin)
    cluster.settle()
    assert ([pod.claims for pod in cluster.pods()], list(cluster.pool())) == ([origin.claims], [0])


def test_when_the_new_pod_vanishes_another_is_made_with_the_reserved_id():
    cluster, origin, new = mid_replace()
    cluster.delete_pod(new)
    cluster.change(m.replicas(2))
    assert cluster.ids() == [0, 1, 2] and cluster.pod(1).uid != new.uid
    assert cluster.pod(1).labels[names.PAIR_ORIGIN_NAME] == origin.name


def test_when_both_halves_vanish_the_origin_returns_with_its_data():
    cluster, origin, new = mid_replace()
    cluster.delete_pod(origin)
    cluster.delete_pod(new)
    cluster.let_ready()
    assert ([pod.claims for pod in cluster.pods()], cluster.claim_ids()) == ([origin.claims], [0])
    cluster.assert_whole()


def test_a_named_new_pod_stays_until_its_terminating_origin_has_gone():
    cluster, origin, new = mid_replace()
    cluster.finalize(origin, HOLD)
    cluster.let_ready()
    cluster.change(m.merged(m.replicas(0), m.scaling(podToDelete=[new.name])))
    assert [(pod.uid, pod.serving) for pod in cluster.pods()] == [(new.uid, True)]
    cluster.finalize(origin)
    cluster.settle()
    assert (cluster.all_pods(), cluster.pool()) == ([], None)


@pytest.mark.parametrize("new_pod_is_available", [False, True])
def test_cancelling_always_leaves_one_pod_one_id_and_the_origins_claims(new_pod_is_available):
    cluster, origin, _ = mid_replace()
    if new_pod_is_available:
        cluster.fail("patch", names.RESOURCE_CONTEXTS, ServerError("later", code=500), times=float("inf"))
        cluster.let_ready()
        assert cluster.available() == 2
        cluster.injector.interceptors.clear()
    cluster.label(origin, names.TO_REPLACE, None)
    cluster.settle()
    assert (cluster.uids(), cluster.claim_ids()) == ([origin.uid], [0])
    cluster.assert_whole()


def test_cancelling_once_the_origin_is_draining_lets_the_replacement_finish():
    cluster, origin, new = mid_replace()
    cluster.finalize(origin, TRAFFIC)
    cluster.let_ready()
    cluster.assert_at_rest()  # to-delete is written once
    cluster.label(origin, names.TO_REPLACE, None)
    cluster.finalize(origin)
    cluster.settle()
    assert cluster.uids() == [new.uid]
    cluster.assert_whole()


@pytest.mark.parametrize("retreat", [m.image("v1"), m.partition(2)], ids=["rollback", "out-of-scope"])
def test_a_replace_update_that_is_no_longer_wanted_leaves_the_original_pods(retreat):
    cluster = slow(m.colla_set(2, REPLACE, m.DATA, m.DELETE))
    uids, claims = cluster.uids(), cluster.claim_names()
    cluster.change(m.image("v2"))
    cluster.change(retreat)
    assert (cluster.uids(), cluster.claim_names()) == (uids, claims)
    assert not any(pod.to_replace or pod.replace_update for pod in cluster.pods())
    cluster.assert_whole()


def test_after_a_switch_to_in_place_the_pair_carries_on_and_the_next_pod_is_patched():
    cluster = slow(m.colla_set(2, REPLACE, m.partition(1)))
    cluster.change(m.image("v2"))
    staying = cluster.pod(0)
    cluster.change(m.merged(m.policy("InPlaceIfPossible"), m.partition(0)))
    assert cluster.tags() == ["v2", "v1", "v2"]
    cluster.let_ready()
    assert (cluster.ids(), cluster.pod(0).uid) == ([0, 2], staying.uid)


@pytest.mark.parametrize("named", [(), (0,), (0, 1), (1,)], ids=["neither", "origin", "both", "new"])
def test_scaling_in_a_pair_leaves_no_pod_and_no_id(named):
    cluster, *halves = mid_replace()
    cluster.change(m.merged(m.replicas(0), m.scaling(podToDelete=[halves[each].name for each in named])))
    if named == (1,):
        assert len(cluster.pods()) == 2, "it waits for the replacement to end"
        cluster.let_ready()
    assert (cluster.all_pods(), cluster.pool(), cluster.claims()) == ([], None, [])


def test_scaling_in_a_pair_keeps_retained_claims():
    cluster, origin, _ = mid_replace(m.RETAIN)
    cluster.change(m.replicas(0))
    assert cluster.all_pods() == [] and set(origin.claims.values()) <= cluster.claim_names()


def test_a_pod_that_is_scaling_in_is_not_replaced():
    cluster = running(m.colla_set(1))
    cluster.finalize(cluster.pod(0), TRAFFIC)
    cluster.change(m.replicas(0))
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.settle()
    assert cluster.count("create", PODS) == 0


def test_a_replacement_never_takes_an_id_with_retained_claims():
    cluster = running(m.colla_set(2, m.DATA, m.RETAIN))
    cluster.change(m.replicas(1))
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.settle()
    assert (cluster.ids(), cluster.claim_ids()) == ([2], [1, 2])


def test_the_pair_is_stored_before_its_pod_is_made_and_a_failure_is_retried():
    cluster = running(m.colla_set(1))
    cluster.fail("create", PODS, ServerError("try again", code=500), times=2)
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.sync("web")
    assert (cluster.ids(), cluster.pool()[0]["ReplaceNewPodID"]) == ([0], "1")
    cluster.restart()
    cluster.settle()
    assert cluster.ids() == [1]


def test_a_pair_survives_the_loss_of_its_context():
    cluster, _, new = mid_replace()
    cluster.delete(names.RESOURCE_CONTEXTS, "web")
    cluster.settle()
    assert cluster.pool()[0]["ReplaceNewPodID"] == "1"
    cluster.let_ready()
    assert cluster.uids() == [new.uid]


@pytest.mark.parametrize("half", [0, 1], ids=["origin", "new"])
def test_excluding_half_of_a_pair_waits_for_the_replacement_to_end(half):
    cluster, *halves = mid_replace()
    cluster.change(m.merged(m.replicas(half ^ 1), m.scaling(podToExclude=[halves[half].name])))
    assert cluster.ids() == [0, 1]
    cluster.let_ready()
    (survivor,) = cluster.list(PODS)
    assert (survivor.uid, survivor.controller is None) == (halves[1].uid, half == 1)
