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
    """A running set whose later pods get ready only after `fleet.let_ready()`."""
    state = {"open": True, "known": set()}
    fleet = running(manifest, kubelet=Kubelet(ready=lambda pod: state["open"] or pod.uid in state["known"]))
    state.update(open=False, known=set(fleet.uids()))

    def let_ready():
        state["open"] = True
        fleet.settle()

    fleet.let_ready = let_ready
    return fleet


def mid_replace(*patches):
    fleet = slow(m.colla_set(1, m.DATA, m.DELETE, *patches))
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.settle()
    return fleet, fleet.pod(0), fleet.pod(1)


@pytest.mark.parametrize("label", [names.TO_REPLACE, names.OLD_TO_REPLACE])
def test_a_labelled_pod_is_replaced_with_a_new_id_and_its_claims_follow_the_policy(label):
    fleet = slow(m.colla_set(1, m.DATA, m.DELETE))
    origin, available = fleet.pod(0), fleet.watch_availability()
    fleet.label(origin, label)
    fleet.settle()
    assert fleet.pod(0).labels[names.PAIR_NEW_ID] == "1" == fleet.pool()[0]["ReplaceNewPodID"]
    assert fleet.pod(1).labels[names.PAIR_ORIGIN_NAME] == origin.name
    assert (fleet.pool()[1]["ReplaceOriginPodID"], fleet.status()["replicas"]) == ("0", 2)
    fleet.let_ready()
    assert (fleet.ids(), fleet.claim_ids(), min(available)) == ([1], [1], 1)
    assert len(fleet.claims()) == 1
    assert "ReplacePod" in fleet.reasons()
    fleet.assert_whole()


@pytest.mark.parametrize("label", [names.TO_DELETE, names.OLD_TO_DELETE])
def test_a_pod_labelled_for_deletion_is_drained_first_and_returns_with_its_claims(label):
    fleet = running(m.colla_set(1, m.DATA))
    pod = fleet.pod(0)
    fleet.finalize(pod, TRAFFIC)
    fleet.label(pod, label)
    fleet.settle()
    assert (fleet.uids(), fleet.pod(0).gate) == ([pod.uid], False)
    fleet.finalize(pod)
    fleet.settle()
    assert (fleet.pod(0).uid != pod.uid, fleet.pod(0).claims) == (True, pod.claims)


def test_taking_the_delete_label_off_puts_the_pod_back():
    fleet = running(m.colla_set(1))
    pod = fleet.pod(0)
    fleet.finalize(pod, TRAFFIC)
    fleet.label(pod, names.TO_DELETE)
    fleet.settle()
    fleet.label(pod, names.TO_DELETE, None)
    fleet.settle()
    assert (fleet.pod(0).uid, fleet.pod(0).labels.keys()) == (pod.uid, pod.labels.keys())


def test_the_replace_policy_pairs_as_many_pods_as_the_partition_allows():
    fleet = slow(m.colla_set(4, REPLACE))
    for held in (4, 3, 2, 1, 0):
        fleet.change(m.merged(m.image("v2"), m.partition(held)))
        assert len(fleet.pods()) == 8 - held
    assert not any(pod.to_delete for pod in fleet.pods())
    fleet.let_ready()
    assert fleet.tags() == ["v2"] * 4
    fleet.assert_whole()


def test_a_finished_replacement_keeps_its_place_in_the_partition():
    fleet = running(m.colla_set(3, REPLACE))
    fleet.change(m.merged(m.image("v2"), m.partition(2)))
    assert (fleet.tags(), fleet.count("create", PODS)) == (["v1", "v1", "v2"], 2)  # one is the dry run


def test_by_label_only_labelled_pods_get_a_pair():
    fleet = slow(m.colla_set(3, REPLACE, m.BY_LABEL))
    fleet.label(fleet.pod(1), names.UPDATE_INCLUDED)
    fleet.change(m.image("v2"))
    assert [pod.to_replace for pod in fleet.pods()] == [False, True, False, False]
    fleet.let_ready()
    assert (fleet.ids(), fleet.tags()) == ([0, 2, 3], ["v1", "v1", "v2"])


def test_a_replacement_outside_the_scope_has_its_origins_revision():
    fleet = running(m.colla_set(1, m.partition(1)))
    fleet.change(m.image("v2"))
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.settle()
    assert (fleet.ids(), fleet.tags()) == ([1], ["v1"])


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "InPlaceOnly", "Recreate", "Replace"])
def test_a_new_template_during_a_replacement_makes_the_new_pod_again(policy, naming):
    fleet, origin, first = mid_replace(m.policy(policy), naming)
    fleet.change(m.image("v2"))
    assert fleet.tags() == ["v1", "v2"] and fleet.pod(1).uid != first.uid
    assert (fleet.pod(0).uid, fleet.pod(0).replace_update) == (origin.uid, fleet.status()["updatedRevision"])
    fleet.let_ready()
    assert fleet.tags() == ["v2"]
    fleet.assert_whole()


def test_a_replace_update_is_aimed_at_a_third_template_without_looping():
    fleet = slow(m.colla_set(1, REPLACE))
    fleet.change(m.image("v2"))
    fleet.change(m.image("v3"))
    assert (fleet.tags(), fleet.count("delete", PODS)) == (["v1", "v3"], 1)


def test_when_the_origin_vanishes_before_the_new_pod_serves_it_returns_with_its_data():
    fleet, origin, _ = mid_replace()
    fleet.delete_pod(origin)
    fleet.settle()
    assert ([pod.claims for pod in fleet.pods()], list(fleet.pool())) == ([origin.claims], [0])


def test_when_the_new_pod_vanishes_another_is_made_with_the_reserved_id():
    fleet, origin, new = mid_replace()
    fleet.delete_pod(new)
    fleet.change(m.replicas(2))
    assert fleet.ids() == [0, 1, 2] and fleet.pod(1).uid != new.uid
    assert fleet.pod(1).labels[names.PAIR_ORIGIN_NAME] == origin.name


def test_when_both_halves_vanish_the_origin_returns_with_its_data():
    fleet, origin, new = mid_replace()
    fleet.delete_pod(origin)
    fleet.delete_pod(new)
    fleet.let_ready()
    assert ([pod.claims for pod in fleet.pods()], fleet.claim_ids()) == ([origin.claims], [0])
    fleet.assert_whole()


def test_a_named_new_pod_stays_until_its_terminating_origin_has_gone():
    fleet, origin, new = mid_replace()
    fleet.finalize(origin, HOLD)
    fleet.let_ready()
    fleet.change(m.merged(m.replicas(0), m.scaling(podToDelete=[new.name])))
    assert [(pod.uid, pod.serving) for pod in fleet.pods()] == [(new.uid, True)]
    fleet.finalize(origin)
    fleet.settle()
    assert (fleet.all_pods(), fleet.pool()) == ([], None)


@pytest.mark.parametrize("new_pod_is_available", [False, True])
def test_cancelling_always_leaves_one_pod_one_id_and_the_origins_claims(new_pod_is_available):
    fleet, origin, _ = mid_replace()
    if new_pod_is_available:
        fleet.fail("patch", names.RESOURCE_CONTEXTS, ServerError("later", code=500), times=float("inf"))
        fleet.let_ready()
        assert fleet.available() == 2
        fleet.seams.interceptors.clear()
    fleet.label(origin, names.TO_REPLACE, None)
    fleet.settle()
    assert (fleet.uids(), fleet.claim_ids()) == ([origin.uid], [0])
    fleet.assert_whole()


def test_cancelling_once_the_origin_is_draining_lets_the_replacement_finish():
    fleet, origin, new = mid_replace()
    fleet.finalize(origin, TRAFFIC)
    fleet.let_ready()
    fleet.assert_at_rest()  # to-delete is written once
    fleet.label(origin, names.TO_REPLACE, None)
    fleet.finalize(origin)
    fleet.settle()
    assert fleet.uids() == [new.uid]
    fleet.assert_whole()


@pytest.mark.parametrize("retreat", [m.image("v1"), m.partition(2)], ids=["rollback", "out-of-scope"])
def test_a_replace_update_that_is_no_longer_wanted_leaves_the_original_pods(retreat):
    fleet = slow(m.colla_set(2, REPLACE, m.DATA, m.DELETE))
    uids, claims = fleet.uids(), fleet.claim_names()
    fleet.change(m.image("v2"))
    fleet.change(retreat)
    assert (fleet.uids(), fleet.claim_names()) == (uids, claims)
    assert not any(pod.to_replace or pod.replace_update for pod in fleet.pods())
    fleet.assert_whole()


def test_after_a_switch_to_in_place_the_pair_carries_on_and_the_next_pod_is_patched():
    fleet = slow(m.colla_set(2, REPLACE, m.partition(1)))
    fleet.change(m.image("v2"))
    staying = fleet.pod(0)
    fleet.change(m.merged(m.policy("InPlaceIfPossible"), m.partition(0)))
    assert fleet.tags() == ["v2", "v1", "v2"]
    fleet.let_ready()
    assert (fleet.ids(), fleet.pod(0).uid) == ([0, 2], staying.uid)


@pytest.mark.parametrize("named", [(), (0,), (0, 1), (1,)], ids=["neither", "origin", "both", "new"])
def test_scaling_in_a_pair_leaves_no_pod_and_no_id(named):
    fleet, *halves = mid_replace()
    fleet.change(m.merged(m.replicas(0), m.scaling(podToDelete=[halves[each].name for each in named])))
    if named == (1,):
        assert len(fleet.pods()) == 2, "it waits for the replacement to end"
        fleet.let_ready()
    assert (fleet.all_pods(), fleet.pool(), fleet.claims()) == ([], None, [])


def test_scaling_in_a_pair_keeps_retained_claims():
    fleet, origin, _ = mid_replace(m.RETAIN)
    fleet.change(m.replicas(0))
    assert fleet.all_pods() == [] and set(origin.claims.values()) <= fleet.claim_names()


def test_a_pod_that_is_scaling_in_is_not_replaced():
    fleet = running(m.colla_set(1))
    fleet.finalize(fleet.pod(0), TRAFFIC)
    fleet.change(m.replicas(0))
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.settle()
    assert fleet.count("create", PODS) == 0


def test_a_replacement_never_takes_an_id_with_retained_claims():
    fleet = running(m.colla_set(2, m.DATA, m.RETAIN))
    fleet.change(m.replicas(1))
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.settle()
    assert (fleet.ids(), fleet.claim_ids()) == ([2], [1, 2])


def test_the_pair_is_stored_before_its_pod_is_made_and_a_failure_is_retried():
    fleet = running(m.colla_set(1))
    fleet.fail("create", PODS, ServerError("try again", code=500), times=2)
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.sync("web")
    assert (fleet.ids(), fleet.pool()[0]["ReplaceNewPodID"]) == ([0], "1")
    fleet.restart()
    fleet.settle()
    assert fleet.ids() == [1]


def test_a_pair_survives_the_loss_of_its_context():
    fleet, _, new = mid_replace()
    fleet.delete(names.RESOURCE_CONTEXTS, "web")
    fleet.settle()
    assert fleet.pool()[0]["ReplaceNewPodID"] == "1"
    fleet.let_ready()
    assert fleet.uids() == [new.uid]


@pytest.mark.parametrize("half", [0, 1], ids=["origin", "new"])
def test_excluding_half_of_a_pair_waits_for_the_replacement_to_end(half):
    fleet, *halves = mid_replace()
    fleet.change(m.merged(m.replicas(half ^ 1), m.scaling(podToExclude=[halves[half].name])))
    assert fleet.ids() == [0, 1]
    fleet.let_ready()
    (survivor,) = fleet.list(PODS)
    assert (survivor.uid, survivor.controller is None) == (halves[1].uid, half == 1)
