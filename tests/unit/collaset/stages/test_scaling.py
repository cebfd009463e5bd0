"""Scaling out and in, and pods that come back."""

import pytest

from controller.collaset import Settings
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.testing import Kubelet
from informers import Conflict, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, TRAFFIC, Fleet, running


def test_a_new_pod_is_the_template_with_an_id_a_revision_an_owner_and_the_gate():
    fleet = Fleet(m.colla_set(1, m.image("v1", resizePolicy=[{"resourceName": "cpu"}])))
    fleet.sync("web")
    (obj,) = fleet.list(PODS)
    assert names.CREATING in obj.labels
    fleet.settle()
    pod = fleet.manifest(PODS, obj.name)
    assert pod["metadata"]["generateName"] == "web-"
    assert pod["metadata"]["labels"].keys() == {
        *("app", names.CONTROL, names.INSTANCE_ID, names.REVISION, names.SERVICE_AVAILABLE)
    }
    assert (
        obj.labels[names.REVISION] == fleet.status()["updatedRevision"] == fleet.status()["currentRevision"]
    )
    assert obj.controller.uid == fleet.get(names.COLLA_SETS, "web").uid
    assert pod["spec"]["readinessGates"] == [{"conditionType": names.READINESS_GATE}]
    assert pod["spec"]["containers"][0]["resizePolicy"] == [{"resourceName": "cpu"}]


def test_a_terminating_pod_gets_a_successor_at_once_and_scale_ins_complete():
    fleet = running(m.colla_set(2, m.scaling(operationDelaySeconds=3)))
    old = fleet.pod(0)
    fleet.finalize(old, HOLD)
    fleet.delete_pod(old)
    fleet.settle()
    assert (fleet.ids(), len(fleet.all_pods())) == ([0, 1], 3)
    assert (fleet.status()["replicas"], fleet.status()["terminatingReplicas"]) == (2, 1)
    fleet.change(m.replicas(1))
    assert len(fleet.pods()) == 1
    fleet.change(m.replicas(0))
    assert fleet.pods() == []
    assert list(fleet.pool()) == [0], "an ID is freed only when no pod has it"
    fleet.finalize(old)
    fleet.settle()
    assert fleet.pool() is None


def test_a_sequential_successor_waits_for_the_old_pod_to_go():
    fleet = running(m.colla_set(20, m.SEQUENTIAL))
    assert {pod.name for pod in fleet.pods()} == {f"web-{each}" for each in range(20)}
    old = fleet.pod(7)
    fleet.finalize(old, HOLD)
    fleet.delete_pod(old)
    fleet.settle()
    assert (len(fleet.pods()), fleet.status()["replicas"], fleet.count("create", PODS)) == (19, 20, 0)
    fleet.finalize(old)
    fleet.settle()
    assert (fleet.pod(7).name, fleet.pod(7).uid != old.uid) == ("web-7", True)


def test_raising_replicas_again_puts_a_draining_pod_back_into_service():
    fleet = running(m.colla_set(2))
    before = fleet.uids()
    for pod in fleet.pods():
        fleet.finalize(pod, TRAFFIC)
    fleet.change(m.replicas(1))
    assert names.PREPARING_TO_DELETE in fleet.pod(1).labels
    assert (fleet.available(), fleet.status()["operatingReplicas"]) == (1, 1)
    fleet.change(m.replicas(2))
    assert fleet.uids() == before
    assert names.PREPARING_TO_DELETE not in fleet.pod(1).labels
    fleet.assert_whole()


def test_a_scale_in_mark_is_cleared_when_its_pod_was_never_deleted():
    fleet = running(m.colla_set(3))
    before = fleet.uids()
    fleet.fail("delete", PODS, ServerError("etcd is away", code=500), times=float("inf"))
    fleet.edit(m.replicas(2))
    fleet.run_for(5)
    assert (fleet.pool()[2]["ScaleIn"], fleet.verdict("Scale")) == ("true", ("False", "ScaleInFailed"))
    fleet.change(m.replicas(4))
    assert fleet.uids()[:3] == before
    assert fleet.verdict("Scale") == ("True", "ScaleOut")
    fleet.assert_whole()


def test_the_older_pod_survives_a_scale_in():
    fleet = running(m.colla_set(2))
    fleet.clock.advance(10)
    fleet.delete_pod(fleet.pod(0))
    fleet.settle()
    fleet.change(m.replicas(1))
    assert fleet.ids() == [1]
    assert {"BeginScaleInLifecycle", "PodScaleInLifecycle", "ScaleIn", "PodDeleted"} <= set(fleet.reasons())
    assert fleet.verdict("Scale") == ("True", "ScaleIn")


def test_scale_in_takes_unscheduled_then_unready_then_restarted_pods_then_the_highest_id():
    def instance(pod):
        return int(pod.labels[names.INSTANCE_ID])

    kubelet = Kubelet(schedulable=lambda pod: instance(pod) != 0, ready=lambda pod: instance(pod) != 1)
    fleet = running(m.colla_set(5), kubelet=kubelet)
    fleet.patch(
        PODS, fleet.pod(2).name, [{"op": "replace", "path": "/spec/containers/0/image", "value": "app:x"}]
    )
    fleet.run_for(0)
    assert (fleet.pod(2).restarts, fleet.pod(2).ready_changed) == (1, fleet.pod(3).ready_changed)
    for left in ([1, 2, 3, 4], [2, 3, 4], [3, 4], [3]):
        fleet.change(m.replicas(len(left)))
        assert fleet.ids() == left


def test_a_victim_stays_the_victim_when_another_pod_turns_unready():
    unready = set()
    fleet = running(m.colla_set(3), kubelet=Kubelet(ready=lambda pod: pod.name not in unready))
    fleet.finalize(fleet.pod(2), TRAFFIC)
    fleet.change(m.replicas(2))
    unready.add(fleet.pod(0).name)
    fleet.settle()
    assert [pod.undergoing for pod in fleet.pods()] == ["", "", "scale-in"]


def test_scale_in_waits_its_own_delay_from_when_the_pod_is_drained():
    fleet = running(
        m.colla_set(1, m.scaling(operationDelaySeconds=30), {"updateStrategy": {"operationDelaySeconds": 5}})
    )
    fleet.finalize(fleet.pod(0), TRAFFIC)
    fleet.edit(m.replicas(0))
    fleet.run_for(100)
    fleet.finalize(fleet.pod(0))
    fleet.run_for(29)
    assert fleet.pod(0).drained_at(ops.SET_ID) is not None
    fleet.run_for(2)
    assert fleet.all_pods() == []


def test_new_ids_are_the_lowest_free_ones():
    fleet = running(m.colla_set(4))
    fleet.change(m.merged(m.replicas(2), m.scaling(podToDelete=[fleet.pod(0).name, fleet.pod(2).name])))
    assert fleet.ids() == [1, 3]
    fleet.change(m.replicas(5))
    assert fleet.ids() == [0, 1, 2, 3, 4]


def test_each_id_returns_on_its_own_revision_with_its_claims():
    fleet = running(m.colla_set(2, m.DATA))
    fleet.change(m.merged(m.image("v2"), m.partition(1)))
    before = fleet.pods()
    for pod in before:
        fleet.delete_pod(pod)
    fleet.settle()
    assert sorted(fleet.tags()) == ["v1", "v2"]
    assert [(pod.version, pod.claims) for pod in fleet.pods()] == [
        (pod.version, pod.claims) for pod in before
    ]
    assert not set(fleet.uids()) & {pod.uid for pod in before}


def test_an_id_whose_revision_is_gone_returns_on_the_current_one_with_a_warning():
    fleet = running(m.colla_set(2))
    fleet.change(m.merged(m.image("v2"), m.partition(1)))
    pod = fleet.pods()[fleet.tags().index("v2")]
    fleet.change(m.merged(m.image("v3"), m.partition(2)))
    fleet.delete(CONTROLLER_REVISIONS, pod.version.revision)
    fleet.delete_pod(pod)
    fleet.settle()
    assert fleet.tags() == ["v1", "v1"]
    assert "RevisionNotFound" in fleet.reasons()


def test_a_passing_create_error_moves_no_id_past_the_partition():
    fleet = running(m.colla_set(2))
    fleet.fail("create", PODS, ServerError("try again", code=500), times=3)
    fleet.change(m.merged(m.image("v2"), m.partition(4), m.replicas(4)))
    assert fleet.tags() == ["v1"] * 4


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
def test_a_pod_named_for_deletion_goes_and_its_name_leaves_the_list(count, naming):
    fleet = running(m.colla_set(3, naming, m.DATA))
    named, others = fleet.pod(0), fleet.uids()[1:]
    fleet.change(m.merged(m.replicas(count), m.scaling(podToDelete=[named.name, "unknown"])))
    assert named.uid not in fleet.uids() and set(others) <= set(fleet.uids())
    assert "podToDelete" not in fleet.spec()["scaleStrategy"]
    assert [pod.claims for pod in fleet.pods() if pod.id == 0] == ([] if count == 2 else [named.claims])
    assert fleet.count("delete", PODS) == 1
    fleet.assert_whole()


def test_with_the_gate_off_the_spec_is_not_edited_and_each_entry_acts_once():
    fleet = running(
        m.colla_set(2, m.SEQUENTIAL), settings=Settings.from_feature_gates("ReclaimPodToDelete=false")
    )
    fleet.change(m.scaling(podToDelete=["web-0"]))
    assert (fleet.spec()["scaleStrategy"]["podToDelete"], fleet.count("delete", PODS)) == (["web-0"], 1)
    fleet.change(m.scaling(podToDelete=None))
    fleet.change(m.scaling(podToDelete=["web-0"]))
    assert fleet.count("delete", PODS) == 2
    fleet.assert_whole()


def test_trimming_the_list_keeps_an_edit_made_meanwhile():
    fleet = running(m.colla_set(2))
    kept = fleet.pod(1)
    fleet.finalize(kept, TRAFFIC)
    edits = [m.scaling(podToDelete=["gone", kept.name])]

    def edit_first(act):
        if edits and act.resource == names.COLLA_SETS and not act.subresource:
            fleet.edit(edits.pop())

    fleet.seams.interceptors.append(edit_first)
    fleet.change(m.scaling(podToDelete=["gone"]))
    assert fleet.spec()["scaleStrategy"]["podToDelete"] == [kept.name]


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
def test_a_finished_pod_is_deleted_and_made_again_but_not_in_a_tight_loop(naming):
    fleet = Fleet(m.colla_set(1, naming))
    fleet.run_for(1)
    failed = fleet.pod(0)
    fleet.patch(PODS, failed.name, {"status": {"phase": "Failed"}}, subresource="status")
    fleet.run_for(1)
    assert [pod.uid for pod in fleet.all_pods()] == [failed.uid]
    fleet.settle()
    assert [pod.uid != failed.uid for pod in fleet.all_pods()] == [True]
    fleet.assert_whole()


def test_only_sequential_pods_get_a_hostname_and_an_update_in_place_keeps_it():
    fleet = running(m.colla_set(1, m.SEQUENTIAL), m.colla_set(1, name="other"))
    uid = fleet.pod(0).uid
    fleet.change(m.image("v2"))
    assert (fleet.pod(0).uid, fleet.manifest(PODS, "web-0")["spec"]["hostname"]) == (uid, "web-0")
    assert "hostname" not in fleet.manifest(PODS, fleet.pod(0, "other").name)["spec"]


def test_placeholders_are_given_up_when_replicas_falls():
    fleet = Fleet(m.colla_set(5, m.image("bad")))
    fleet.refuse_pods("bad")
    fleet.run_for(5)
    assert len(fleet.pool()) == 5
    fleet.edit(m.replicas(2))
    fleet.run_for(5)
    assert list(fleet.pool()) == [0, 1]


def test_an_id_is_held_until_its_claims_are_gone_and_their_deletion_is_tried_again():
    fleet = running(m.colla_set(2, m.DATA, m.DELETE))
    (doomed,) = fleet.pod(1).claims.values()
    fleet.patch(PERSISTENT_VOLUME_CLAIMS, doomed, {"metadata": {"finalizers": [HOLD]}})
    fleet.fail("delete", PERSISTENT_VOLUME_CLAIMS, ServerError("try again", code=500), times=2)
    fleet.change(m.replicas(1))
    assert fleet.get(PERSISTENT_VOLUME_CLAIMS, doomed).deleting
    fleet.change(m.replicas(2))
    assert (fleet.ids(), list(fleet.pool())) == ([0, 2], [0, 1, 2])
    assert doomed not in fleet.pod(2).claims.values()
    fleet.patch(PERSISTENT_VOLUME_CLAIMS, doomed, {"metadata": {"finalizers": []}})
    fleet.settle()
    fleet.assert_whole()


def test_an_id_that_is_still_leaving_is_taken_back_if_its_claims_are_retained():
    fleet = running(m.colla_set(2, m.DATA, m.RETAIN))
    leaving = fleet.pod(1)
    fleet.finalize(leaving, HOLD)
    fleet.change(m.replicas(1))
    fleet.change(m.replicas(2))
    assert (fleet.ids(), list(fleet.pool())) == ([0], [0, 1])
    fleet.finalize(leaving)
    fleet.settle()
    assert fleet.pod(1).claims == leaving.claims


def test_sets_that_share_a_context_get_disjoint_ids_and_keep_each_others_entries():
    shared = m.scaling(context="pool")
    fleet = running(m.colla_set(2, shared), m.colla_set(2, shared, name="api"))
    fleet.fail("patch", names.RESOURCE_CONTEXTS, Conflict("changed", code=409), times=2)
    fleet.edit(m.replicas(3))
    fleet.change(m.replicas(3), name="api")
    assert sorted(fleet.ids() + fleet.ids("api")) == list(range(6))
    fleet.delete(names.COLLA_SETS, "api")
    fleet.settle()
    assert list(fleet.pool("pool")) == fleet.ids()


def test_a_stale_view_of_a_shared_context_doubles_no_id():
    shared = m.scaling(context="pool")
    fleet = running(m.colla_set(1, shared), m.colla_set(1, shared, name="api"))
    fleet.hold(names.RESOURCE_CONTEXTS, 10)
    fleet.edit(m.replicas(3))
    fleet.change(m.replicas(3), name="api")
    assert sorted(fleet.ids() + fleet.ids("api")) == list(range(6))
    assert fleet.count("create", PODS) == 4


def test_a_private_context_drops_the_entries_of_sets_that_do_not_use_it():
    entries = [{"id": 0, "data": {"Owner": "long-gone"}}]
    pool = {"apiVersion": m.API_VERSION, "kind": "ResourceContext", "metadata": {"name": "web"}}
    guest = m.colla_set(1, m.scaling(context="web"), name="guest")
    fleet = running(m.colla_set(2), guest, objects=[{**pool, "spec": {"contexts": entries}}])
    assert sorted(data["Owner"] for data in fleet.pool().values()) == ["guest", "web", "web"]


def test_a_paused_set_starts_nothing_but_keeps_its_pods_and_its_status():
    fleet = running(m.colla_set(2))
    fleet.change(m.merged(m.PAUSED, m.replicas(3), m.image("v2")))
    fleet.delete_pod(fleet.pod(0))
    fleet.settle()
    assert (fleet.tags(), fleet.verdict("Synced")) == (["v1", "v1"], ("False", "Paused"))
    assert (fleet.status()["observedGeneration"], fleet.status()["updatedReplicas"]) == (2, 0)
    fleet.change(m.replicas(1))
    assert fleet.available() == 2
    fleet.change({"paused": False})
    assert fleet.tags() == ["v2"]


@pytest.mark.parametrize("change", [m.replicas(0), m.image("v2")], ids=["scale-in", "update"])
def test_pausing_puts_drained_pods_back(change):
    fleet = running(m.colla_set(1))
    fleet.finalize(fleet.pod(0), TRAFFIC)
    fleet.change(change)
    assert fleet.available() == 0
    fleet.change(m.PAUSED)
    assert (fleet.available(), fleet.tags()) == (1, ["v1"])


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
