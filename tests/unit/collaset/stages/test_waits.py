"""A long scale-out gives way to a newer spec, and each wait in scaling names its cause and comes to an end."""

import contextlib

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime.journal.writer import Journal
from controller.testing import Incident
from informers import Forbidden
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, CollaSetCluster, running


def at_create(cluster, number, act):
    """Calls `act` while the pod of this number is being created, and shows its writes to the caches."""

    def intercept(request):
        if (request.verb, request.resource) == ("create", PODS) and cluster.created(PODS) == number:
            act()
            cluster.catch_up()

    cluster.injector.interceptors.append(intercept)


def test_a_corrected_count_ends_a_scale_out_after_the_running_batch_and_replays_so(tmp_path):
    path, recorded = tmp_path / "journal", controllers(Settings())
    with contextlib.closing(Journal(path, recorded)) as journal:
        cluster = CollaSetCluster(m.colla_set(100), recorder=journal)
        at_create(cluster, 2, lambda: cluster.edit(m.replicas(4)))
        cluster.settle()
    assert cluster.created(PODS) == 4
    cluster.assert_whole()
    assert Incident(path, recorded).differences() == {}


def test_deleting_the_set_ends_a_scale_out():
    cluster = CollaSetCluster(m.colla_set(100))
    at_create(cluster, 2, lambda: cluster.delete(names.COLLA_SETS, "web"))
    cluster.settle()
    assert (cluster.created(PODS), cluster.all_pods()) == (3, [])


def test_a_long_scale_out_shows_its_count_before_it_ends():
    cluster, seen = CollaSetCluster(m.colla_set(256)), []
    at_create(cluster, 256, lambda: seen.append(cluster.status().get("replicas")))
    cluster.sync("web")
    assert (seen, cluster.status()["replicas"]) == ([255], 256)


def test_a_scale_in_names_the_pod_that_it_waits_for():
    cluster = running(m.colla_set(2))
    leaving = cluster.pod(1)
    cluster.finalize(leaving, TRAFFIC)
    cluster.change(m.replicas(1))
    stop = next(stop for stop in cluster.status()["stoppedStages"] if stop["stage"] == "scale")
    assert f"waits for pod {leaving.name}: finalizer {TRAFFIC}" in stop["message"]


def test_a_wait_for_another_sets_claim_ends_when_that_claim_is_deleted():
    cluster = running(m.colla_set(1, m.DATA, name="old"))
    cluster.change(m.replicas(0), name="old")
    (awaited,) = cluster.claims()
    heir = m.colla_set(1, m.DATA)
    heir["metadata"]["annotations"] = {names.ADOPT_CLAIMS_OF: "old"}
    cluster.apply(heir)
    cluster.settle()
    assert f"claim {awaited.name} still belongs to set old" in cluster.condition("Synced")["message"]
    cluster.delete(PERSISTENT_VOLUME_CLAIMS, awaited.name)
    cluster.settle()
    cluster.assert_whole()


def test_a_pod_that_may_not_be_deleted_is_not_drained_to_scale_in():
    cluster = running(m.colla_set(2))
    cluster.fail("delete", PODS, Forbidden("denied by keep-pods", code=403), times=float("inf"))
    cluster.change(m.replicas(1))
    assert (cluster.available(), cluster.verdict("Scale")) == (2, ("False", "ScaleInFailed"))
    assert "keep-pods" in cluster.condition("Scale")["message"]
    cluster.injector.interceptors.pop()
    cluster.settle()
    cluster.assert_whole()
