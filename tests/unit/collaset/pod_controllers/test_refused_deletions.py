"""A pod whose deletion is refused, for a `to-delete` label or a scale-in, is kept in service or returned to it."""

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.kube.resources import PODS
from informers import Forbidden, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running


def label(cluster):
    cluster.label(cluster.pod(1), names.TO_DELETE)


def scale_in(cluster):
    cluster.edit(m.replicas(1))


both_ways = pytest.mark.parametrize("remove", [label, scale_in])


def refuse(cluster, pod, *, dry_runs=True, error=None):
    """Refuses to delete the pod. Returns the function that ends that."""

    def intercept(request):
        if (request.verb, request.name) == ("delete", pod.name) and (dry_runs or request.writes):
            raise error or Forbidden("policy frozen denies it", code=403)

    cluster.injector.interceptors.append(intercept)
    return lambda: cluster.injector.interceptors.remove(intercept)


def drains(cluster):
    keys = [ops.label(ops.OPERATING, operation) for operation in (ops.SET_ID, ops.DELETE_ID)]
    patches = (each.body for each in cluster.writes if (each.verb, each.resource) == ("patch", PODS))
    return sum(any(map(patch["metadata"].get("labels", {}).get, keys)) for patch in patches)


def drained_for(remove):
    cluster = running(m.colla_set(2))
    remove(cluster)
    cluster.settle(until=lambda: not cluster.pod(1).ready)
    return cluster, cluster.pod(1)


def assert_goes(cluster, pod, lift, seconds=120):
    lift()
    cluster.run_for(seconds)
    cluster.assert_whole()
    assert pod.uid not in cluster.uids() and cluster.verdict("Synced")[0] == "True"


@both_ways
@pytest.mark.parametrize("error", [Forbidden("frozen", code=403), ServerError("frozen", code=500)])
def test_a_drained_pod_returns_to_service_when_its_deletion_fails(remove, error):
    cluster, pod = drained_for(remove)
    lift = refuse(cluster, pod, error=error)
    cluster.run_for(15 if isinstance(error, Forbidden) else 80)
    assert cluster.available() == 2 and "frozen" in cluster.condition("Synced")["message"]
    cluster.run_for(100)
    assert (cluster.available(), drains(cluster)) == (2, 1)
    assert "frozen" in cluster.condition("Synced")["message"]
    assert_goes(cluster, pod, lift)


@both_ways
def test_a_refusal_that_no_dry_run_shows_is_retried_ever_more_slowly(remove):
    cluster, pod = drained_for(remove)
    lift = refuse(cluster, pod, dry_runs=False)
    cluster.run_for(400)  # time for attempts after 0, 1 and 3 minutes
    assert (cluster.available(), drains(cluster)) == (2, 3)
    assert "frozen denies it; it is tried again from" in cluster.condition("Synced")["message"]
    assert_goes(cluster, pod, lift)


@both_ways
def test_a_failed_deletion_is_forgotten_once_the_pod_is_to_stay(remove):
    cluster, pod = drained_for(remove)
    refuse(cluster, pod)
    cluster.run_for(15)
    assert names.FAILED_DELETION in cluster.pod(1).annotations
    cluster.label(pod, names.TO_DELETE, None)
    cluster.change(m.replicas(2))
    cluster.assert_whole()
    assert names.FAILED_DELETION not in cluster.pod(1).annotations


def test_a_pod_that_is_out_of_service_is_not_drained_if_it_cannot_be_deleted():
    cluster = running(m.colla_set(2))
    pod = cluster.pod(1)
    lift = refuse(cluster, pod)
    labels = {names.STAY_OFFLINE: "true", names.SERVICE_AVAILABLE: None, names.TO_DELETE: "true"}
    cluster.patch(PODS, pod.name, {"metadata": {"labels": labels}})
    cluster.run_for(20)
    assert drains(cluster) == 0 and "frozen" in cluster.condition("Synced")["message"]
    assert_goes(cluster, pod, lift)


def test_a_labelled_pod_that_cannot_be_deleted_gives_its_turn_to_another():
    cluster = running(m.colla_set(2))
    other, protected = cluster.pods()
    refuse(cluster, protected)
    available = cluster.watch_availability()
    for pod in (other, protected):
        cluster.label(pod, names.TO_DELETE)
    cluster.run_for(30)
    assert other.uid not in cluster.uids() and (min(available), cluster.available()) == (1, 2)


@pytest.mark.parametrize("text", ["[", '{"answer":"","until":1e300,"wait":1e308}'])
def test_a_damaged_record_holds_up_no_deletion(text):
    cluster = running(m.colla_set(2))
    pod = cluster.pod(1)
    cluster.patch(PODS, pod.name, {"metadata": {"annotations": {names.FAILED_DELETION: text}}})
    assert_goes(cluster, pod, lambda: label(cluster), 30)
