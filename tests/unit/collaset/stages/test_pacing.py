"""On default settings, updates and deletions keep the service up and give every drain its time."""

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PODS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running


def label_all(cluster, label=names.TO_DELETE):
    for pod in cluster.pods():
        cluster.label(pod, label)


def watch_delays(cluster):
    """A list that gets the seconds since its drain, for each pod that is deleted or gets a new image."""
    delays = []

    def watch(request):
        if (
            request.resource == PODS
            and request.writes
            and (request.verb == "delete" or (request.verb == "patch" and "spec" in request.body))
        ):
            pod = cluster.get(PODS, request.name).derive(Pod)
            drained = max(filter(None, map(pod.drained_at, pod.operations)))
            delays.append(round(cluster.clock.now().timestamp() - drained))

    cluster.injector.interceptors.append(watch)
    return delays


DISRUPTIONS = {
    "in place": lambda cluster: cluster.edit(m.image("v2")),
    "recreate": lambda cluster: cluster.edit(m.env("fast")),
    "decorate": lambda cluster: cluster.apply(m.decoration()),
    "to-delete": label_all,
    "podToDelete": lambda cluster: cluster.edit(m.scaling(podToDelete=[pod.name for pod in cluster.pods()])),
}
REMOVALS = {
    "scale in": lambda cluster: cluster.edit(m.replicas(0)),
    "replace": lambda cluster: label_all(cluster, names.TO_REPLACE),
    "delete the set": lambda cluster: cluster.delete(names.COLLA_SETS, "web"),
}


@pytest.mark.parametrize("disrupt", DISRUPTIONS.values(), ids=DISRUPTIONS)
@pytest.mark.parametrize(
    ("count", "patch", "fewest"),
    [
        (8, {}, 6),
        (3, {}, 2),
        (8, m.DATA, 7),
        (3, m.AT_ONCE, 0),
        (3, m.rolling(maxUnavailable=0, maxSurge=1), 3),
    ],
    ids=["a quarter", "at least one", "claims", "100%", "0"],
)
def test_every_pod_is_reached_within_the_limit(disrupt, count, patch, fewest):
    cluster = running(m.colla_set(count, patch))
    before, available = {(pod.uid, pod.restarts) for pod in cluster.pods()}, cluster.watch_availability()
    disrupt(cluster)
    cluster.settle()
    assert min(available) == fewest
    assert not before & {(pod.uid, pod.restarts) for pod in cluster.pods()}
    cluster.assert_whole()


def test_an_update_and_delete_labels_share_one_limit():
    cluster = running(m.colla_set(4))
    available = cluster.watch_availability()
    for pod in cluster.pods()[:2]:
        cluster.label(pod, names.TO_DELETE)
    cluster.change(m.image("v2"))
    assert (min(available), cluster.tags()) == (3, ["v2"] * 4)


def test_a_delete_label_says_why_it_waits_and_a_broken_pod_goes_at_once():
    broken = set()
    cluster = running(m.colla_set(3), kubelet=Kubelet(ready=lambda pod: pod.uid not in broken))
    uids = cluster.uids()
    broken.add(uids[0])
    cluster.settle()
    cluster.label(cluster.pod(1), names.TO_DELETE)
    cluster.settle()
    assert cluster.uids() == uids and "maxUnavailable" in cluster.condition("Synced")["message"]
    cluster.label(cluster.pod(0), names.TO_DELETE)
    cluster.settle()
    assert set(cluster.uids()) & set(uids) == {uids[2]}


@pytest.mark.parametrize("act", [*DISRUPTIONS.values(), *REMOVALS.values()], ids=[*DISRUPTIONS, *REMOVALS])
@pytest.mark.parametrize("seconds", [None, 0, 12])
def test_every_drained_pod_gets_the_delay(act, seconds):
    cluster = running(m.colla_set(2, {"updateStrategy": {"operationDelaySeconds": seconds}}))
    delays = watch_delays(cluster)
    act(cluster)
    cluster.settle()
    assert delays == [5 if seconds is None else seconds] * 2


def test_deletions_can_have_a_delay_of_their_own():
    cluster = running(m.colla_set(1, m.scaling(operationDelaySeconds=30)))
    delays = watch_delays(cluster)
    cluster.change(m.image("v2"))
    label_all(cluster)
    cluster.settle()
    assert delays == [5, 30]


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
def test_an_image_that_is_ready_only_for_a_moment_takes_one_pod(policy):
    def ready(pod):
        return pod.derive(Pod).containers[0].image != "app:flaky" or cluster.clock.monotonic() % 10 < 3

    cluster = running(m.colla_set(4, m.policy(policy)), kubelet=Kubelet(ready=ready))
    cluster.edit(m.image("flaky"))
    for _ in range(60):
        cluster.run_for(1)
    assert cluster.tags().count("v1") == (4 if policy == "Replace" else 3)
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"] * 4


@pytest.mark.parametrize("bad", ["unpullable", "crashing", "unready"])
@pytest.mark.parametrize("pace", [{}, m.AT_ONCE], ids=["one broken", "all broken"])
def test_broken_pods_do_not_block_their_own_fix(bad, pace):
    cluster = running(m.colla_set(4, m.DATA, pace))
    cluster.change(m.image(bad))
    assert cluster.available() == (0 if pace else 3)
    cluster.change(m.image("v2"), m.rolling(maxUnavailable=None))
    assert (cluster.tags(), cluster.available()) == (["v2"] * 4, 4)


def test_pods_that_are_all_down_and_need_each_other_are_fixed_together():
    quorum = {"tags": list}
    cluster = running(
        m.colla_set(3, m.DATA), kubelet=Kubelet(ready=lambda pod: quorum["tags"]().count("v2") > 1)
    )
    quorum["tags"] = cluster.tags
    cluster.change(m.image("v2"))
    assert cluster.available() == 3


def test_a_pod_that_a_rule_holds_gives_way_to_one_that_it_lets_through():
    rule = {"name": "approved", "labelCheck": {"requires": {"matchLabels": {"approved": "true"}}}}
    cluster = running(m.colla_set(3), m.transition_rule(rule))
    cluster.change(m.image("v2"))
    assert [pod.undergoing for pod in cluster.pods()] == ["", "", ops.UPDATE]
    cluster.label(cluster.pod(0), "approved")
    cluster.settle()
    assert cluster.tags() == ["v2", "v1", "v1"]
    cluster.assert_at_rest()


def test_an_update_whose_surge_pod_a_quota_refuses_says_so_and_goes_on_when_there_is_room():
    cluster = running(m.colla_set(2, m.rolling(maxSurge=1)))
    lift, available = cluster.limit_pods(2), cluster.watch_availability()
    cluster.change(m.image("v2"))
    assert "a quota has no room for a surge pod" in cluster.condition("Synced")["message"]
    lift()
    cluster.run_for(600)
    assert (cluster.tags(), min(available)) == (["v2"] * 2, 2)


def test_room_for_one_surge_pod_is_enough():
    cluster = running(m.colla_set(3, m.rolling(maxSurge=1)))
    cluster.limit_pods(3 + 1)
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"] * 3 and "UpdateFailed" not in cluster.reasons()
