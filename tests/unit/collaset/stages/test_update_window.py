"""The ID pool records an update for a window of pods at once, and a lost pod still comes back as it should."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, running

AHEAD = "kubestage.io/Ahead"
ONE_AT_A_TIME = m.merged(m.rolling(maxUnavailable=1), m.NO_WAITS)


def ahead(cluster):
    """The serving pods whose entry names a later revision than they have."""
    pool = cluster.pool()
    return [pod for pod in cluster.pods() if pod.serving and pool[pod.id]["Revision"] != pod.version.revision]


def with_a_window(*patches):
    cluster = running(m.colla_set(20, ONE_AT_A_TIME, *patches))
    cluster.edit(m.image("v2"))
    cluster.settle(until=lambda: len(ahead(cluster)) == 3)
    return cluster


def revision_of_next_pod(cluster):
    cluster.clear()
    cluster.settle(until=lambda: cluster.created(PODS))
    (created,) = [each for each in cluster.writes if (each.verb, each.resource) == ("create", PODS)]
    return created.body["metadata"]["labels"][names.REVISION]


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate"])
def test_no_pod_gets_a_version_before_its_entry_does_and_no_mark_is_left(policy):
    def check(act):
        pool = cluster.pool()
        updated = [pod for pod in cluster.pods() if pod.containers[0].image == "app:v2"]
        assert all(pool[pod.id]["Revision"] == pod.version.revision for pod in updated)

    cluster = running(m.colla_set(20, ONE_AT_A_TIME, m.policy(policy)))
    cluster.injector.interceptors.append(check)
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"] * 20
    cluster.assert_whole()


def test_a_version_that_no_pod_has_served_on_is_not_stored_ahead():
    cluster = running(m.colla_set(20, ONE_AT_A_TIME))
    cluster.change(m.image("unready"))
    assert cluster.tags().count("unready") == 1
    assert not any(AHEAD in data for data in cluster.pool().values())


def test_a_pod_that_is_deleted_before_its_turn_comes_back_as_it_was():
    cluster = with_a_window()
    lost = ahead(cluster)[0]
    cluster.finalize(lost, HOLD)  # the fake kubelet would end it at once
    cluster.delete_pod(lost)
    assert revision_of_next_pod(cluster) == lost.version.revision


def test_an_updated_pod_that_vanishes_unseen_never_returns_to_the_old_version():
    cluster = with_a_window()
    lost = ahead(cluster)[0]
    cluster.settle(until=lambda: cluster.pod(lost.id).version != lost.version)
    cluster.client.delete(PODS, "default", lost.name, grace_seconds=0)
    cluster.restart()
    assert revision_of_next_pod(cluster) == cluster.status()["updatedRevision"]


@pytest.mark.parametrize(
    "edit", [m.PAUSED, m.partition(20), m.image("v1")], ids=["pause", "partition", "undo"]
)
def test_the_window_is_taken_back_when_the_rollout_stops(edit):
    cluster = with_a_window()
    cluster.change(edit)
    assert ahead(cluster) == []
    assert not any(AHEAD in data for data in cluster.pool().values())


def test_new_pods_take_the_places_that_a_partition_leaves_before_those_of_the_window():
    cluster = with_a_window(m.partition(6))
    begun = sum(not pod.serving or pod.containers[0].image == "app:v2" for pod in cluster.pods())
    cluster.edit(m.replicas(40), m.partition(40 - begun - 5))
    cluster.settle(until=lambda: len(cluster.pods()) == 40)
    assert cluster.tags()[20:].count("v2") == 5


def test_a_pod_that_leaves_the_set_before_its_turn_is_followed_by_one_of_its_own_version():
    cluster = with_a_window(m.DATA)
    released = ahead(cluster)[-1]
    cluster.label(released, "app", "debug")
    cluster.settle(until=lambda: released.id not in cluster.ids())
    cluster.change(m.PAUSED)
    cluster.delete_pod(released)
    assert revision_of_next_pod(cluster) == released.version.revision


def test_a_pod_that_vanishes_unseen_does_not_come_back_on_a_revision_that_was_undone():
    cluster = with_a_window()
    lost = ahead(cluster)[-1]
    cluster.client.delete(PODS, "default", lost.name, grace_seconds=0)
    cluster.edit(m.image("v1"))
    assert revision_of_next_pod(cluster) == lost.version.revision


@pytest.mark.parametrize("is_seen", [True, False])
def test_data_that_the_new_version_has_written_never_gets_the_old_one_for_a_refusal(is_seen):
    def done():
        pool = cluster.pool()
        marked = (pod for pod in cluster.pods() if pod.serving and AHEAD in pool[pod.id])
        return [pod for pod in marked if pod.containers[0].image == "app:v2"]

    cluster = with_a_window(m.DATA, m.policy("Recreate"))
    cluster.settle(until=done)
    lost = done()[0]
    cluster.refuse_pods("v2")
    cluster.client.delete(PODS, "default", lost.name, grace_seconds=None if is_seen else 0)
    cluster.run_for(30)
    assert lost.id not in cluster.ids()
    assert "v2 is not allowed" in cluster.condition("Synced")["message"]
