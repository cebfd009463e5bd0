"""Pods that the kubelet rejects, and pods whose claim was deleted before they started."""

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running

REJECTED = {"phase": "Failed", "reason": "OutOfcpu", "message": "Node didn't have enough resource: cpu"}
PROTECTION = "kubernetes.io/pvc-protection"


def rejecting(cluster):
    """Makes the kubelet end each new pod of the image `app:huge`. Returns the function that stops that."""

    def reject(cluster):
        for pod in cluster.all_pods():
            if pod.live and pod.containers[0].image == "app:huge":
                cluster.patch(PODS, pod.name, {"status": REJECTED}, subresource="status")

    cluster.actors.insert(0, reject)
    return lambda: cluster.actors.remove(reject)


def test_rejected_pods_are_made_ever_more_slowly_even_across_restarts_and_the_set_stays_stuck():
    cluster = CollaSetCluster(m.colla_set(1, m.image("huge")))
    make_room = rejecting(cluster)
    cluster.run_for(10)
    since = len(cluster.api.history)
    for _ in range(10):
        cluster.restart()
        cluster.run_for(60)
    assert cluster.created(PODS) == 7
    assert cluster.verdict("Stuck") == ("True", "PodsKeepFailing")
    assert "OutOfcpu: Node didn't have enough resource: cpu" in cluster.condition("Stuck")["message"]
    written = (
        change.new for change in cluster.api.history[since:] if change.new.resource == names.COLLA_SETS
    )
    conditions = (each for obj in written for each in obj.to_dict()["status"]["conditions"])
    assert {each["status"] for each in conditions if each["type"] == "Stuck"} == {"True"}
    make_room()
    cluster.settle(301)
    cluster.assert_whole()
    assert cluster.verdict("Stuck")[0] == "False"


def test_a_corrected_template_or_a_scale_in_does_not_wait_for_the_next_try():
    cluster = CollaSetCluster(m.colla_set(2, m.image("huge")))
    rejecting(cluster)
    cluster.run_for(400)
    cluster.edit(m.image("v2"), m.replicas(1))
    cluster.run_for(10)
    assert (cluster.tags(), len(cluster.all_pods())) == (["v2"], 1)
    cluster.assert_whole()


def test_a_single_eviction_is_not_reported_as_stuck():
    cluster = CollaSetCluster(m.colla_set(1))
    cluster.run_for(1)
    status = {"phase": "Failed", "reason": "Evicted"}
    cluster.patch(PODS, cluster.pod(0).name, {"status": status}, subresource="status")
    cluster.run_for(1)
    assert (cluster.verdict("Stuck")[0], "Evicted" in cluster.condition("Synced")["message"]) == (
        "False",
        True,
    )


def test_a_pending_pod_whose_claim_was_deleted_gets_a_new_claim_and_runs():
    cordoned = []
    cluster = running(m.colla_set(1, m.DATA), kubelet=Kubelet(schedulable=lambda pod: not cordoned))
    cordoned.append(True)
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    (lost,) = cluster.claims()
    cluster.delete(PERSISTENT_VOLUME_CLAIMS, lost.name)
    cluster.settle()
    cordoned.clear()
    cluster.settle()
    (new,) = cluster.claims()
    assert (new.uid != lost.uid, cluster.pod(0).claims) == (True, {"data": new.name})
    assert [event.warning for event in cluster.events if event.reason == "ClaimLost"] == [True]
    cluster.assert_whole()


def test_a_pending_pod_stays_if_its_claim_is_only_hidden_from_the_cache():
    cluster = running(m.colla_set(1, m.DATA), kubelet=Kubelet(schedulable=lambda pod: False))
    before = cluster.uids()
    hidden = {"metadata": {"labels": {names.CONTROL: None}}}
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, cluster.pod(0).claims["data"], hidden)
    cluster.settle()
    assert (cluster.uids(), len(cluster.claims())) == (before, 1)


def test_a_pod_on_a_node_is_all_that_keeps_a_deleted_claims_data_so_it_stays_and_says_so():
    cluster = running(m.colla_set(1, m.DATA, m.image("unpullable")))
    before, name = cluster.uids(), cluster.pod(0).claims["data"]
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, name, {"metadata": {"finalizers": [PROTECTION]}})
    cluster.delete(PERSISTENT_VOLUME_CLAIMS, name)
    cluster.settle()
    assert (cluster.uids(), cluster.verdict("Stuck")) == (before, ("True", "ClaimDeleted"))
    assert "ClaimBeingDeleted" in cluster.reasons()
