"""Scaling out and in, and pods that come back."""

import pytest

from controller.collaset import Settings
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.testing import Kubelet
from informers import Conflict, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, TRAFFIC, CollaSetCluster, running


def test_a_new_pod_is_the_template_with_an_id_a_revision_an_owner_and_the_gate():
    cluster = CollaSetCluster(m.colla_set(1, m.image("v1", resizePolicy=[{"resourceName": "cpu"}])))
    cluster.sync("web")
    (obj,) = cluster.list(PODS)
    assert names.CREATING in obj.labels
    cluster.settle()
    pod = cluster.manifest(PODS, obj.name)
    assert pod["metadata"]["generateName"] == "web-"
    assert pod["metadata"]["labels"].keys() == {
        *("app", names.CONTROL, names.INSTANCE_ID, names.REVISION, names.SERVICE_AVAILABLE)
    }
    assert (
        obj.labels[names.REVISION]
        == cluster.status()["updatedRevision"]
        == cluster.status()["currentRevision"]
    )
    assert obj.controller.uid == cluster.get(names.COLLA_SETS, "web").uid
    assert pod["spec"]["readinessGates"] == [{"conditionType": names.READINESS_GATE}]
    assert pod["spec"]["containers"][0]["resizePolicy"] == [{"resourceName": "cpu"}]


def test_a_terminating_pod_gets_a_successor_at_once_and_scale_ins_complete():
    cluster = running(m.colla_set(2, m.scaling(operationDelaySeconds=3)))
    old = cluster.pod(0)
    cluster.finalize(old, HOLD)
    cluster.delete_pod(old)
    cluster.settle()
    assert (cluster.ids(), len(cluster.all_pods())) == ([0, 1], 3)
    assert (cluster.status()["replicas"], cluster.status()["terminatingReplicas"]) == (2, 1)
    cluster.change(m.replicas(1))
    assert len(cluster.pods()) == 1
    cluster.change(m.replicas(0))
    assert cluster.pods() == []
    assert list(cluster.pool()) == [0], "an ID is freed only when no pod has it"
    cluster.finalize(old)
    cluster.settle()
    assert cluster.pool() is None


def test_a_sequential_successor_waits_for_the_old_pod_to_go():
    cluster = running(m.colla_set(20, m.SEQUENTIAL))
    assert {pod.name for pod in cluster.pods()} == {f"web-{number}" for number in range(20)}
    old = cluster.pod(7)
    cluster.finalize(old, HOLD)
    cluster.delete_pod(old)
    cluster.settle()
    assert (len(cluster.pods()), cluster.status()["replicas"], cluster.count("create", PODS)) == (19, 20, 0)
    cluster.finalize(old)
    cluster.settle()
    assert (cluster.pod(7).name, cluster.pod(7).uid != old.uid) == ("web-7", True)


def test_raising_replicas_again_puts_a_draining_pod_back_into_service():
    cluster = running(m.colla_set(2))
    before = cluster.uids()
    for pod in cluster.pods():
        cluster.finalize(pod, TRAFFIC)
    cluster.change(m.replicas(1))
    assert names.PREPARING_TO_DELETE in cluster.pod(1).labels
    assert (cluster.available(), cluster.status()["operatingReplicas"]) == (1, 1)
    cluster.change(m.replicas(2))
    assert cluster.uids() == before
    assert names.PREPARING_TO_DELETE not in cluster.pod(1).labels
    cluster.assert_whole()


def test_a_scale_in_mark_is_cleared_when_its_pod_was_never_deleted():
    cluster = running(m.colla_set(3))
    before = cluster.uids()
    cluster.fail("delete", PODS, ServerError("etcd is away", code=500), times=float("inf"))
    cluster.edit(m.replicas(2))
    cluster.run_for(5)
    assert (cluster.pool()[2]["ScaleIn"], cluster.verdict("Scale")) == ("true", ("False", "ScaleInFailed"))
    cluster.change(m.replicas(4))
    assert cluster.uids()[:3] == before
    assert cluster.verdict("Scale") == ("True", "ScaleOut")
    cluster.assert_whole()


def test_the_older_pod_survives_a_scale_in():
    cluster = running(m.colla_set(2))
    cluster.clock.advance(10)
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    cluster.change(m.replicas(1))
    assert cluster.ids() == [1]
    assert {"BeginScaleInLifecycle", "PodScaleInLifecycle", "ScaleIn", "PodDeleted"} <= set(cluster.reasons())
    assert cluster.verdict("Scale") == ("True", "ScaleIn")


def test_scale_in_takes_unscheduled_then_unready_then_restarted_pods_then_the_highest_id():
    def instance(pod):
        return int(pod.labels[names.INSTANCE_ID])

    kubelet = Kubelet(schedulable=lambda pod: instance(pod) != 0, ready=lambda pod: instance(pod) != 1)
    cluster = running(m.colla_set(5), kubelet=kubelet)
    cluster.patch(
        PODS, cluster.pod(2).name, [{"op": "replace", "path": "/spec/containers/0/image", "value": "app:x"}]
    )
    cluster.run_for(0)
    assert (cluster.pod(2).restarts, cluster.pod(2).ready_changed) == (1, cluster.pod(3).ready_changed)
    for left in ([1, 2, 3, 4], [2, 3, 4], [3, 4], [3]):
        cluster.change(m.replicas(len(left)))
        assert cluster.ids() == left


def test_a_victim_stays_the_victim_when_another_pod_turns_unready():
    unready = set()
    cluster = running(m.colla_set(3), kubelet=Kubelet(ready=lambda pod: pod.name not in unready))
    cluster.finalize(cluster.pod(2), TRAFFIC)
    cluster.change(m.replicas(2))
    unready.add(cluster.pod(0).name)
    cluster.settle()
    assert [pod.undergoing for pod in cluster.pods()] == ["", "", "scale-in"]


def test_scale_in_waits_its_own_delay_from_when_the_pod_is_drained():
    cluster = running(
        m.colla_set(1, m.scaling(operationDelaySeconds=30), {"updateStrategy": {"operationDelaySeconds": 5}})
    )
    cluster.finalize(cluster.pod(0), TRAFFIC)
    cluster.edit(m.replicas(0))
    cluster.run_for(100)
    cluster.finalize(cluster.pod(0))
    cluster.run_for(29)
    assert cluster.pod(0).drained_at(ops.SET_ID) is not None
    cluster.run_for(2)
    assert cluster.all_pods() == []


def test_new_ids_are_the_lowest_free_ones():
    cluster = running(m.colla_set(4))
    cluster.change(m.merged(m.replicas(2), m.scaling(podToDelete=[cluster.pod(0).name, cluster.pod(2).name])))
    assert cluster.ids() == [1, 3]
    cluster.change(m.replicas(5))
    assert cluster.ids() == [0, 1, 2, 3, 4]


def test_each_id_returns_on_its_own_revision_with_its_claims():
    cluster = running(m.colla_set(2, m.DATA))
    cluster.change(m.merged(m.image("v2"), m.partition(1)))
    before = cluster.pods()
    for pod in before:
        cluster.delete_pod(pod)
    cluster.settle()
    assert sorted(cluster.tags()) == ["v1", "v2"]
    assert [(pod.version, pod.claims) for pod in cluster.pods()] == [
        (pod.version, pod.claims) for pod in before
    ]
    assert not set(cluster.uids()) & {pod.uid for pod in before}


def test_an_id_whose_revision_is_gone_returns_on_the_current_one_with_a_warning():
    cluster = running(m.colla_set(2))
    cluster.change(m.merged(m.image("v2"), m.partition(1)))
    pod = cluster.pods()[cluster.tags().index("v2")]
    cluster.change(m.merged(m.image("v3"), m.partition(2)))
    cluster.delete(CONTROLLER_REVISIONS, pod.version.revision)
    cluster.delete_pod(pod)
    cluster.settle()
    assert cluster.tags() == ["v1", "v1"]
    assert "RevisionNotFound" in cluster.reasons()


def test_a_passing_create_error_moves_no_id_past_the_partition():
    cluster = running(m.colla_set(2))
    cluster.fail("create", PODS, ServerError("try again", code=500), times=3)
    cluster.change(m.merged(m.image("v2"), m.partition(4), m.replicas(4)))
    assert cluster.tags() == ["v1"] * 4


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
def test_a_pod_named_for_deletion_goes_and_its_name_leaves_the_list(count, naming):
    cluster = running(m.colla_set(3, naming, m.DATA))
    named, others = cluster.pod(0), cluster.uids()[1:]
    cluster.change(m.merged(m.replicas(count), m.scaling(podToDelete=[named.name, "unknown"])))
    assert named.uid not in cluster.uids() and set(others) <= set(cluster.uids())
    assert "podToDelete" not in cluster.spec()["scaleStrategy"]
    assert [pod.claims for pod in cluster.pods() if pod.id == 0] == ([] if count == 2 else [named.claims])
    assert [request.name for request in cluster.writes if request.verb == "delete"] == [named.name]
    cluster.assert_whole()


def test_with_the_gate_off_the_spec_is_not_edited_and_each_entry_acts_once():
    cluster = running(
        m.colla_set(2, m.SEQUENTIAL), settings=Settings.from_feature_gates("ReclaimPodToDelete=false")
    )
    cluster.change(m.scaling(podToDelete=["web-0"]))
    assert (cluster.spec()["scaleStrategy"]["podToDelete"], cluster.count("delete", PODS)) == (["web-0"], 1)
    cluster.change(m.scaling(podToDelete=None))
    cluster.change(m.scaling(podToDelete=["web-0"]))
    assert cluster.count("delete", PODS) == 2
    cluster.assert_whole()


def test_trimming_the_list_keeps_an_edit_made_meanwhile():
    cluster = running(m.colla_set(2))
    kept = cluster.pod(1)
    cluster.finalize(kept, TRAFFIC)
    edits = [m.scaling(podToDelete=["gone", kept.name])]

    def edit_first(act):
        if edits and act.resource == names.COLLA_SETS and not act.subresource:
            cluster.edit(edits.pop())

    cluster.injector.interceptors.append(edit_first)
    cluster.change(m.scaling(podToDelete=["gone"]))
    assert cluster.spec()["scaleStrategy"]["podToDelete"] == [kept.name]


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
def test_a_finished_pod_is_deleted_and_made_again_but_not_in_a_tight_loop(naming):
    cluster = CollaSetCluster(m.colla_set(1, naming))
    cluster.run_for(1)
    failed = cluster.pod(0)
    cluster.patch(PODS, failed.name, {"status": {"phase": "Failed"}}, subresource="status")
    cluster.run_for(1)
    assert [pod.uid for pod in cluster.all_pods()] == [failed.uid]
    cluster.settle()
    assert [pod.uid != failed.uid for pod in cluster.all_pods()] == [True]
    cluster.assert_whole()


def test_only_sequential_pods_get_a_hostname_and_an_update_in_place_keeps_it():
    cluster = running(m.colla_set(1, m.SEQUENTIAL), m.colla_set(1, name="other"))
    uid = cluster.pod(0).uid
    cluster.change(m.image("v2"))
    assert (cluster.pod(0).uid, cluster.manifest(PODS, "web-0")["spec"]["hostname"]) == (uid, "web-0")
    assert "hostname" not in cluster.manifest(PODS, cluster.pod(0, "other").name)["spec"]


def test_placeholders_are_given_up_when_replicas_falls():
    cluster = CollaSetCluster(m.colla_set(5, m.image("bad")))
    cluster.refuse_pods("bad")
    cluster.run_for(5)
    assert len(cluster.pool()) == 5
    cluster.edit(m.replicas(2))
    cluster.run_for(5)
    assert list(cluster.pool()) == [0, 1]


def test_an_id_is_held_until_its_claims_are_gone_and_their_deletion_is_tried_again():
    cluster = running(m.colla_set(2, m.DATA, m.DELETE))
    (deleted_claim,) = cluster.pod(1).claims.values()
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, deleted_claim, {"metadata": {"finalizers": [HOLD]}})
    cluster.fail("delete", PERSISTENT_VOLUME_CLAIMS, ServerError("try again", code=500), times=2)
    cluster.change(m.replicas(1))
    assert cluster.get(PERSISTENT_VOLUME_CLAIMS, deleted_claim).deleting
    cluster.change(m.replicas(2))
    assert (cluster.ids(), list(cluster.pool())) == ([0, 2], [0, 1, 2])
    assert deleted_claim not in cluster.pod(2).claims.values()
    cluster.patch(PERSISTENT_VOLUME_CLAIMS, deleted_claim, {"metadata": {"finalizers": []}})
    cluster.settle()
    cluster.assert_whole()


def test_an_id_that_is_still_leaving_is_taken_back_if_its_claims_are_retained():
    cluster = running(m.colla_set(2, m.DATA, m.RETAIN))
    leaving = cluster.pod(1)
    cluster.finalize(leaving, HOLD)
    cluster.change(m.replicas(1))
    cluster.change(m.replicas(2))
    assert (cluster.ids(), list(cluster.pool())) == ([0], [0, 1])
    cluster.finalize(leaving)
    cluster.settle()
    assert cluster.pod(1).claims == leaving.claims


def test_sets_that_share_a_context_get_disjoint_ids_and_keep_each_others_entries():
    shared = m.scaling(context="pool")
    cluster = running(m.colla_set(2, shared), m.colla_set(2, shared, name="api"))
    cluster.fail("patch", names.RESOURCE_CONTEXTS, Conflict("changed", code=409), times=2)
    cluster.edit(m.replicas(3))
    cluster.change(m.replicas(3), name="api")
    assert sorted(cluster.ids() + cluster.ids("api")) == list(range(6))
    cluster.delete(names.COLLA_SETS, "api")
    cluster.settle()
    assert list(cluster.pool("pool")) == cluster.ids()


def test_a_stale_view_of_a_shared_context_doubles_no_id():
    shared = m.scaling(context="pool")
    cluster = running(m.colla_set(1, shared), m.colla_set(1, shared, name="api"))
    cluster.hold(names.RESOURCE_CONTEXTS, 10)
    cluster.edit(m.replicas(3))
    cluster.change(m.replicas(3), name="api")
    assert sorted(cluster.ids() + cluster.ids("api")) == list(range(6))
    assert cluster.count("create", PODS) == 4


def test_a_private_context_drops_the_entries_of_sets_that_do_not_use_it():
    entries = [{"id": 0, "data": {"Owner": "long-gone"}}]
    pool = {"apiVersion": m.API_VERSION, "kind": "ResourceContext", "metadata": {"name": "web"}}
    guest = m.colla_set(1, m.scaling(context="web"), name="guest")
    cluster = running(m.colla_set(2), guest, objects=[{**pool, "spec": {"contexts": entries}}])
    assert sorted(data["Owner"] for data in cluster.pool().values()) == ["guest", "web", "web"]


def test_a_paused_set_starts_nothing_but_keeps_its_pods_and_its_status():
    cluster = running(m.colla_set(2))
    cluster.change(m.merged(m.PAUSED, m.replicas(3), m.image("v2")))
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    assert (cluster.tags(), cluster.verdict("Synced")) == (["v1", "v1"], ("False", "Paused"))
    assert (cluster.status()["observedGeneration"], cluster.status()["updatedReplicas"]) == (2, 0)
    cluster.change(m.replicas(1))
    assert cluster.available() == 2
    cluster.change({"paused": False})
    assert cluster.tags() == ["v2"]


@pytest.mark.parametrize("change", [m.replicas(0), m.image("v2")], ids=["scale-in", "update"])
def test_pausing_puts_drained_pods_back(change):
    cluster = running(m.colla_set(1))
    cluster.finalize(cluster.pod(0), TRAFFIC)
    cluster.change(change)
    assert cluster.available() == 0
    cluster.change(m.PAUSED)
    assert (cluster.available(), cluster.tags()) == (1, ["v1"])


@pytest.mark.parametrize(
    ("gates", "expected"),
    [
        ("", (True, False)),
        ("ReclaimPodToDelete=false", (False, False)),
        ("ReclaimPodScaleStrategy=false", (False, False)),
        (" ReclaimScaleStrategy=true, GraceDeleteWebhook=false", (True, True)),
    ],
)
def test_feature_gates_are_read_under_all_their_names(gates, expected):
    settings = Settings.from_feature_gates(gates)
    assert (settings.reclaim_pod_to_delete, settings.reclaim_exclude_include) == expected


@pytest.mark.parametrize("gates", ["Reclaim=true", "ReclaimPodToDelete", "GraceDeleteWebhook=true"])
def test_a_feature_gate_that_cannot_be_honoured_is_refused_by_name(gates):
    with pytest.raises(ValueError, match=gates.partition("=")[0]):
        Settings.from_feature_gates(gates)
