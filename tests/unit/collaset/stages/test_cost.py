"""Upper bounds on the writes and reads of a creation and an update.

How the time grows with the size of a set is measured by the benchmarks, not here.
"""

import pytest

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running


def test_one_changed_pod_is_the_only_one_decoded(monkeypatch):
    cluster = running(m.colla_set(20, m.DATA))
    changed, decoded, decode = cluster.pod(3), [], Pod.__init__
    monkeypatch.setattr(Pod, "__init__", lambda self, obj: (decoded.append(obj.name), decode(self, obj))[1])
    cluster.label(changed, "note")
    cluster.settle()
    assert cluster.outcomes and decoded == [changed.name]


def test_one_sync_creates_every_pod_with_at_most_five_other_writes():
    cluster = CollaSetCluster(m.colla_set(100))
    cluster.sync("web")
    assert cluster.status()["replicas"] == 100
    assert len(cluster.writes) - cluster.count("create", PODS) <= 5


def test_an_update_in_place_costs_at_most_eight_writes_a_pod_and_one_of_the_pool():
    cluster = running(m.colla_set(20, m.AT_ONCE))
    cluster.change(m.image("v2"))
    assert (cluster.tags(), cluster.created(PODS)) == (["v2"] * 20, 0)
    written = sum(request.resource == PODS for request in cluster.writes)
    assert written <= 8 * 20
    assert cluster.count("patch", PODS) - written <= 20 + 1  # dry runs of each change, and of one gate
    assert cluster.count("patch", names.RESOURCE_CONTEXTS) <= 1


def count_reads(cluster):
    """A list that gets the number of pods and claims that each later sync of a set reads."""

    def count(report):
        if report.controller.name == "collaset":
            reads.append(sum(obj.resource in (PODS, PERSISTENT_VOLUME_CLAIMS) for obj in report.inputs))

    reads = []
    cluster.after_sync.append(count)
    return reads


def test_a_pod_that_fails_and_returns_is_the_only_one_read():
    cluster = running(m.colla_set(30, m.DATA), kubelet=Kubelet(ready=lambda pod: "unwell" not in pod.labels))
    reads = count_reads(cluster)
    cluster.label(cluster.pod(3), "warm-up")
    cluster.settle()
    cluster.label(cluster.pod(7), "unwell")
    cluster.run_for(5)
    assert (cluster.status()["readyReplicas"], cluster.status()["replicas"]) == (29, 30)
    cluster.delete_pod(cluster.pod(7))
    cluster.settle()

    cluster.assert_whole()
    assert max(reads[1:]) <= 3  # the old pod, the new one and their claim


@pytest.mark.sweep("edit", [m.policy("InPlaceIfPossible"), m.merged(m.policy("Recreate"), m.DATA)], every=2)
def test_a_rollout_of_one_pod_at_a_time_walks_the_set_and_writes_the_pool_once_a_window(edit):
    size = 60
    cluster = running(m.colla_set(size, m.rolling(maxUnavailable=1), m.NO_WAITS, edit))
    reads = count_reads(cluster)
    cluster.change(m.image("v2"))

    assert cluster.tags() == ["v2"] * size
    windows = (
        10 + 7
    )  # the first pods have none, the next windows are small, and the last write clears the marks
    assert cluster.count("patch", names.RESOURCE_CONTEXTS) <= windows
    assert sum(count >= size for count in reads) <= windows + 3  # and the rollout's start and end
    assert max(count for count in reads if count < size) <= 8


def test_pods_that_need_nothing_get_no_sync_of_their_own_at_a_start_or_a_resync():
    cluster = running(m.colla_set(5))
    cluster.restart()
    cluster.settle()
    cluster.resync()
    cluster.settle()
    assert [key for key, _ in cluster.outcomes] == ["default/web"] * 2
