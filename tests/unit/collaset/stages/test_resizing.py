"""CPU, memory and native sidecars change in the running pod."""

import pytest

from controller.collaset.api import names
from controller.collaset.explain.preview import preview
from controller.kube.resources import PODS
from controller.testing import Kubelet
from informers import Forbidden
from informers.errors import NotServed
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running, with_spec

TOO_MUCH = "2k"


def containers(cluster, group="containerStatuses"):
    return [cluster.manifest(PODS, pod.name)["status"][group][0] for pod in cluster.pods()]


def cpus(cluster, group="containerStatuses"):
    return [status["resources"]["requests"]["cpu"] for status in containers(cluster, group)]


def restarts(cluster, group="containerStatuses"):
    return [status["restartCount"] for status in containers(cluster, group)]


def refuse_resizes(cluster, error):
    def intercept(act):
        if act.subresource == "resize":
            raise error

    cluster.injector.interceptors.append(intercept)


def test_a_resize_drains_and_restarts_nothing_and_takes_one_pod_at_a_time():
    cluster = running(m.colla_set(3, m.cpu("1")))
    uids, available = cluster.uids(), cluster.watch_availability()
    cluster.edit(m.cpu("1500m"))
    cluster.run_for(4)
    assert sorted(cpus(cluster)) == ["1", "1", "1500m"]
    cluster.settle()
    assert (cluster.uids(), cpus(cluster), restarts(cluster)) == (uids, ["1500m"] * 3, [0] * 3)
    assert min(available) == 3
    assert not any(pod.sizes for pod in cluster.pods())
    cluster.assert_whole()
    cluster.assert_at_rest()


@pytest.mark.parametrize(
    ("before", "after"),
    [(m.cpu("1", **m.RESTARTING), m.cpu("2", **m.RESTARTING)), (m.cpu("1"), m.cpu("2", "v2"))],
)
def test_a_container_that_restarts_is_drained_first_and_starts_at_its_new_size(before, after):
    cluster = running(m.colla_set(2, before))
    uids = cluster.uids()
    cluster.change(after)
    assert (cluster.uids(), cpus(cluster), restarts(cluster)) == (uids, ["2", "2"], [1, 1])
    for uid in uids:
        states = (change.new.to_dict() for change in cluster.api.history if change.new.uid == uid)
        first = next(
            p for p in states if any(c["restartCount"] for c in p["status"].get("containerStatuses", ()))
        )
        assert names.SERVICE_AVAILABLE not in first["metadata"]["labels"]
        assert first["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"] == "2"


def test_a_limit_takes_along_the_request_that_was_left_to_follow_it():
    cluster = running(m.colla_set(1, m.image("v1", resources={"limits": {"cpu": "2"}})))
    uids = cluster.uids()
    cluster.change(m.image("v1", resources={"limits": {"cpu": "1"}}))
    assert (cluster.uids(), cpus(cluster)) == (uids, ["1"])


READS_CPU = {"env": [{"name": "GOMAXPROCS", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}]}


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (m.image("v1"), m.cpu("1"), "QOS Class"),
        (m.cpu("1"), m.image("v1", resources={"requests": {"memory": "1Gi"}}), "loses a request"),
        (m.cpu("1", **READS_CPU), m.cpu("2", **READS_CPU), "a variable reads"),
        (m.cpu("1"), m.cpu("2", **m.RESTARTING), "resizePolicy"),
        (m.merged(m.cpu("1"), m.policy("Recreate")), m.cpu("2"), "resources"),
    ],
)
def test_what_a_resize_cannot_do_is_planned_and_done_with_a_new_pod(before, after, cause):
    cluster = running(m.colla_set(1, before))
    uids = cluster.uids()
    steps = preview(cluster.context("web", proposed=with_spec(cluster, after)))
    assert [step.action for step in steps if step.kind == "Pod" and cause in step.reason] == ["recreate"]
    cluster.change(after)
    assert cluster.uids() != uids
    cluster.assert_whole()


@pytest.mark.parametrize(
    ("error", "said"),
    [(NotServed("not found"), "has no pods/resize"), (Forbidden("cannot patch pods/resize"), "cannot patch")],
)
def test_without_the_subresource_or_the_right_pods_are_recreated_and_the_set_says_why(error, said):
    cluster = running(m.colla_set(2, m.cpu("1")))
    refuse_resizes(cluster, error)
    cluster.change(m.cpu("2"))
    assert cpus(cluster) == ["2", "2"]
    assert any(said in event.message for event in cluster.events if event.reason == "ResizeRefused")
    cluster.assert_whole()


def test_an_infeasible_resize_recreates_the_pods_within_max_unavailable():
    cluster = running(m.colla_set(3, m.cpu("1")))
    uids, available = cluster.uids(), cluster.watch_availability()
    cluster.change(m.cpu(TOO_MUCH))
    assert (cpus(cluster), min(available)) == ([TOO_MUCH] * 3, 2)
    assert not set(uids) & set(cluster.uids())
    cluster.assert_whole()


@pytest.mark.parametrize("options", [{}, m.RESTARTING])
def test_in_place_only_reports_an_infeasible_resize_and_a_rollback_takes_it_back(options):
    cluster = running(m.colla_set(2, m.cpu("1", **options), m.policy("InPlaceOnly")))
    uids = cluster.uids()
    cluster.change(m.cpu(TOO_MUCH, **options))
    assert "Infeasible: Node didn't have enough capacity" in cluster.condition("Update")["message"]
    assert (cluster.available(), cluster.status()["updatedReplicas"]) == (2, 0)
    cluster.change(m.cpu("1", **options))
    asked = [pod.to_dict()["spec"]["containers"][0]["resources"] for pod in cluster.list(PODS)]
    assert (cluster.uids(), asked, restarts(cluster)) == (uids, [{"requests": {"cpu": "1"}}] * 2, [0, 0])
    assert cluster.verdict("Synced")[0] == "True"


@pytest.mark.parametrize(("full_for", "kept"), [(30, True), (90, False)])
def test_a_deferred_resize_is_awaited_for_a_minute(full_for, kept):
    room = []
    cluster = running(m.colla_set(1, m.cpu("1")), kubelet=Kubelet(has_room=lambda pod: bool(room)))
    uids = cluster.uids()
    cluster.edit(m.cpu("2"))
    cluster.run_for(10)
    assert "waits for its kubelet to resize it: Deferred" in cluster.condition("Synced")["message"]
    cluster.run_for(full_for - 10)
    room.append(True)
    cluster.settle()
    assert (cpus(cluster), cluster.uids() == uids) == (["2"], kept)


def test_a_quantity_that_is_none_changes_no_pod():
    cluster = running(m.colla_set(1, m.cpu("1"), m.policy("InPlaceOnly")))
    before = cluster.list(PODS)
    cluster.change(m.cpu("lots"))
    assert (
        cluster.list(PODS) == before and "'lots' is not a quantity" in cluster.condition("Synced")["message"]
    )


def test_an_aborted_canary_of_a_resize_is_rolled_back_in_place():
    cluster = running(m.colla_set(2, m.cpu("1"), m.canary((1, "manual")), m.ROLLBACK))
    uids = cluster.uids()
    cluster.change(m.cpu("2"))
    assert sorted(cpus(cluster)) == ["1", "2"]
    cluster.request(names.ABORT)
    cluster.settle()
    assert (cluster.uids(), cpus(cluster), restarts(cluster)) == (uids, ["1", "1"], [0, 0])


def test_a_partition_limits_a_resize():
    cluster = running(m.colla_set(3, m.cpu("1"), m.partition(2)))
    cluster.change(m.cpu("2"))
    assert sorted(cpus(cluster)) == ["1", "1", "2"]


def test_a_native_sidecar_gets_its_image_and_size_in_place_and_alone():
    cluster = running(m.colla_set(2, m.sidecar("v1", resources={"requests": {"cpu": "1"}})))
    uids, available = cluster.uids(), cluster.watch_availability()
    cluster.change(m.sidecar("v2", resources={"requests": {"cpu": "2"}}))
    assert (cluster.uids(), cluster.tags("proxy"), min(available)) == (uids, ["v2", "v2"], 1)
    assert (restarts(cluster), restarts(cluster, "initContainerStatuses")) == ([0, 0], [1, 1])
    assert cpus(cluster, "initContainerStatuses") == ["2", "2"]


def test_a_sidecar_that_cannot_be_pulled_stops_the_rollout_at_its_first_pod():
    cluster = running(m.colla_set(3, m.sidecar("v1")))
    cluster.change(m.sidecar("unpullable"))
    assert (sorted(cluster.tags("proxy")), cluster.available()) == (["unpullable", "v1", "v1"], 2)


def test_a_plain_init_containers_image_still_needs_a_new_pod():
    cluster = running(m.colla_set(1, m.sidecar("v1", restartPolicy=None)))
    uids = cluster.uids()
    cluster.change(m.sidecar("v2", restartPolicy=None))
    assert cluster.uids() != uids


@pytest.mark.parametrize("change", [m.cpu("2"), m.sidecar("v2")])
def test_only_the_pod_on_an_old_kubelet_is_recreated(change):
    cluster = running(m.colla_set(2, m.cpu("1"), m.sidecar("v1")))
    old, new = cluster.pods()

    def old_kubelet(request, pod):
        for status in pod["status"]["containerStatuses"] if request.name == old.name else ():
            status.pop("resources", None)

    cluster.api.admission.append(old_kubelet)
    cluster.label(old, "touched")
    cluster.change(change)
    assert set(cluster.uids()) & {old.uid, new.uid} == {new.uid}
    assert cluster.status()["updatedAvailableReplicas"] == 2


def test_only_the_pod_whose_resize_is_refused_is_recreated():
    def refuse(request, new):
        if request.subresource == "resize" and request.name == odd.name:
            raise Forbidden("not this pod", code=403)

    cluster = running(m.colla_set(3, m.cpu("100m")))
    odd, *others = cluster.pods()
    cluster.api.admission.append(refuse)
    cluster.change(m.cpu("200m"))
    assert cluster.uids()[1:] == [pod.uid for pod in others] and odd.uid not in cluster.uids()
    assert cluster.verdict("Synced")[0] == "True"
