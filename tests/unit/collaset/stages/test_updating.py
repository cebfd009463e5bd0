"""Updates in place and by recreating: scope, pace, finishing and cancelling."""

import json

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from controller.testing import Kubelet
from informers import Forbidden
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, Fleet, running

ONE_AT_A_TIME = m.rolling(maxUnavailable=1)


def without_kubelet(fleet):
    """Stops the kubelet, and returns a function that starts it again."""
    kubelet = fleet.actors.pop(0)
    return lambda: fleet.actors.insert(0, kubelet)


def test_lowering_the_partition_updates_that_many_pods_in_place():
    fleet = running(m.colla_set(4))
    uids, first = fleet.uids(), fleet.status()["currentRevision"]
    for held in (9, 4, 3, 2, 1, 0):
        assert fleet.status()["currentRevision"] == first
        fleet.change(m.merged(m.image("v2"), m.partition(held)))
        assert fleet.tags().count("v2") == fleet.status()["updatedAvailableReplicas"] == max(4 - held, 0)
    assert fleet.uids() == uids
    assert fleet.status()["currentRevision"] == fleet.status()["updatedRevision"] != first
    assert fleet.reasons().count("WaitingUpdateReady") == fleet.reasons().count("UpdatePodFinished") == 4
    fleet.change(m.partition(4))
    assert fleet.tags() == ["v2"] * 4


def test_by_label_only_labelled_pods_update_and_they_lose_the_label():
    fleet = running(m.colla_set(3))
    fleet.change(m.merged(m.image("v2"), m.BY_LABEL, m.partition(0)))
    fleet.label(fleet.pod(1), names.UPDATE_INCLUDED)
    fleet.change(m.replicas(4))
    assert fleet.tags() == ["v1", "v2", "v1", "v1"]
    assert names.UPDATE_INCLUDED not in fleet.pod(1).labels


def test_an_update_in_place_records_the_old_image_and_waits_only_for_changed_containers():
    def containers(tag):
        listed = [{"name": "app", "image": f"app:{tag}"}, {"name": "side", "image": "side:v1"}]
        return {"template": {"spec": {"containers": listed}}}

    fleet = running(m.colla_set(1, containers("v1")))
    before = fleet.pod(0)
    app, side = before.status.container_statuses
    resume = without_kubelet(fleet)
    fleet.change(containers("v2"))
    assert json.loads(fleet.pod(0).annotations[names.LAST_POD_STATUS]) == {
        "containerStates": {
            "app": {"latestImage": "app:v2", "lastImageID": app.image_id},
            "side": {"latestImage": "side:v1"},
        }
    }
    assert (fleet.pod(0).undergoing, fleet.pod(0).gate) == ("update", False)
    resume()
    fleet.settle()
    after = fleet.pod(0)
    new_app, new_side = after.status.container_statuses
    assert (after.uid, new_side) == (before.uid, side)
    assert new_app.container_id != app.container_id and new_app.image_id != app.image_id
    assert after.annotations == before.annotations
    fleet.assert_whole()


def test_a_change_of_metadata_alone_is_patched_with_no_drain_and_no_restart():
    fleet = running(m.colla_set(1, m.template_metadata(annotations={"old": "1"})))
    before, available = fleet.pod(0), fleet.watch_availability()
    fleet.change(
        m.template_metadata(labels={"tier": "a"}, annotations={"old": None}, finalizers=["example.com/x"])
    )
    after = fleet.pod(0)
    assert (after.uid, after.restarts, after.labels["tier"]) == (before.uid, 0, "a")
    assert ("old" in after.annotations, after.finalizers) == (False, ("example.com/x",))
    assert min(available) == 1
    fleet.assert_whole()


def test_in_place_keeps_outside_edits_but_wins_conflicts_and_recreating_drops_them():
    fleet = running(m.colla_set(1, m.template_metadata(labels={"tier": "a"})))
    fleet.label(fleet.pod(0), "tier", "by-hand")
    fleet.label(fleet.pod(0), "mine")
    fleet.change(m.merged(m.image("v2"), m.template_metadata(labels={"tier": "b"})))
    before = fleet.pod(0)
    assert (before.labels["tier"], before.labels["mine"]) == ("b", "true")
    fleet.edit(m.merged(m.image("v3"), m.policy("Recreate")))
    fleet.settle(until=lambda: fleet.tags() == ["v3"])
    after = fleet.pod(0)
    assert after.uid != before.uid and "mine" not in after.labels and names.COMPLETING in after.labels
    fleet.settle()
    assert names.COMPLETING not in fleet.pod(0).labels


def test_a_container_injected_by_a_webhook_does_not_shift_the_update():
    fleet = Fleet(m.colla_set(1))

    def inject(request, new):
        if request.resource == PODS and request.verb == "create":
            new["spec"]["containers"].insert(0, {"name": "mesh", "image": "mesh:v1"})

    fleet.api.admission.append(inject)
    fleet.settle()
    uids = fleet.uids()
    fleet.change(m.image("v2"))
    assert (fleet.uids(), fleet.tags(), fleet.tags("mesh")) == (uids, ["v2"], ["v1"])


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (m.env("fast"), "spec.containers[app].env"),
        (m.image("v1", resources={"limits": {"cpu": 1}}), "spec.containers[app].resources"),
        ({"template": {"spec": {"initContainers": [{"name": "init", "image": "i"}]}}}, "spec.initContainers"),
        (m.DATA, "volumeClaimTemplates[data]"),
    ],
)
def test_what_cannot_go_in_place_recreates_the_pod_unless_in_place_only(change, field):
    fleet = running(m.colla_set(1, m.policy("InPlaceOnly")))
    before = fleet.pod(0)
    fleet.change(change)
    assert (fleet.pod(0).uid, fleet.pod(0).labels) == (before.uid, before.labels)
    assert fleet.verdict("Update") == ("False", "UpdateFailed") and fleet.verdict("Scale")[0] == "True"
    assert (
        before.name in fleet.condition("Update")["message"] and field in fleet.condition("Update")["message"]
    )
    fleet.change(m.policy("InPlaceIfPossible"))
    assert fleet.pod(0).uid != before.uid and fleet.verdict("Update") == ("True", "Updated")
    fleet.assert_whole()


def test_respelling_the_template_touches_nothing():
    fleet = running(m.colla_set(1, m.image("v1", resources={"limits": {"cpu": "500m", "memory": "1Gi"}})))
    fleet.change(m.image("v1", resources={"limits": {"cpu": 0.5, "memory": "1024Mi"}}, args=[], tty=False))
    assert {request.resource for request in fleet.writes} == {names.COLLA_SETS}


def test_scaling_and_updating_together_keep_the_partition():
    fleet = running(m.colla_set(2))
    fleet.change(m.merged(m.partition(1), m.image("v2"), m.replicas(3)))
    assert fleet.tags().count("v2") == 2 and fleet.pod(2).restarts == 0
    fleet.change(m.merged(m.partition(8), m.replicas(10)))
    assert (fleet.tags().count("v2"), len(fleet.pods())) == (2, 10)


def test_the_partition_counts_from_replicas_and_takes_unavailable_pods_first():
    fleet = running(m.colla_set(4), kubelet=Kubelet(ready=lambda pod: pod.labels[names.INSTANCE_ID] != "1"))
    fleet.change(m.merged(m.partition(3), m.image("v2")))
    assert fleet.tags() == ["v1", "v2", "v1", "v1"]


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
def test_a_template_that_cannot_be_created_costs_no_pod_and_a_valid_one_then_rolls_out(policy):
    fleet = running(m.colla_set(3, m.policy(policy), m.partition(1)))
    fleet.refuse_pods("bad")
    before = fleet.uids()
    fleet.edit(m.image("bad"))
    fleet.run_for(600)
    assert (fleet.uids(), fleet.available()) == (before, 3)
    assert "bad is not allowed" in fleet.condition("Update")["message"]
    assert len(fleet.requests) < 40
    fleet.change(m.image("v2"))
    assert sorted(fleet.tags()) == ["v1", "v2", "v2"]


@pytest.mark.parametrize(("fix", "expected"), [("v3", ["v1", "v3", "v3"]), ("v1", ["v1"] * 3)])
def test_ids_deleted_for_a_revision_that_then_fails_follow_the_next_template(fix, expected):
    fleet = running(m.colla_set(3, m.policy("Recreate"), m.partition(1), m.AT_ONCE))
    fleet.edit(m.image("v2"))
    fleet.step()
    fleet.refuse_pods("v2")
    fleet.run_for(30)
    assert fleet.tags() == ["v1"]
    fleet.change(m.image(fix))
    assert sorted(fleet.tags()) == expected


@pytest.mark.parametrize("scope", [m.partition(1), m.BY_LABEL], ids=["partition", "label"])
def test_a_set_that_never_had_a_pod_starts_on_its_corrected_template(scope):
    fleet = Fleet(m.colla_set(2, scope, m.image("bad")))
    fleet.refuse_pods("bad")
    fleet.run_for(5)
    fleet.change(m.image("v1"))
    assert fleet.tags() == ["v1", "v1"]


def test_a_pod_that_leaves_the_scope_is_released_from_its_drain():
    fleet = running(m.colla_set(2, m.AT_ONCE))
    for pod in fleet.pods():
        fleet.finalize(pod, TRAFFIC)
    fleet.change(m.image("v2"))
    assert (fleet.available(), fleet.tags()) == (0, ["v1", "v1"])
    fleet.change(m.merged(m.image("v3"), m.partition(1)))
    assert (fleet.available(), fleet.reasons().count("UpdatePodCanceled")) == (1, 1)
    (released,) = [pod for pod in fleet.pods() if pod.serving]
    assert fleet.pool()[released.id]["Revision"] == released.version.revision


def test_a_new_template_clears_the_last_lifecycle_and_drains_afresh():
    fleet = running(m.colla_set(1))
    expected = json.dumps({"expectedFinalizers": {"Balancer/default/lb": TRAFFIC}})
    fleet.patch(
        PODS, fleet.pod(0).name, {"metadata": {"annotations": {names.AVAILABLE_CONDITIONS: expected}}}
    )
    fleet.change(m.image("v2"))
    assert ops.COMPLETING in fleet.pod(0).operations[ops.SET_ID] and fleet.pod(0).gate
    fleet.edit(m.image("v3"))
    fleet.sync("web")
    assert fleet.pod(0).operations[ops.SET_ID].keys() == {
        ops.OPERATING,
        ops.TYPE,
        ops.PRE_CHECKED,
        ops.PREPARING,
    }
    fleet.settle()
    assert fleet.tags() == ["v3"]


def test_an_update_is_neither_applied_nor_finished_during_its_delay():
    fleet = running(m.colla_set(1, {"updateStrategy": {"operationDelaySeconds": 20}}))
    fleet.edit(m.image("v2"))
    fleet.run_for(19)
    assert (fleet.tags(), fleet.pod(0).undergoing, fleet.available()) == (["v1"], "update", 0)
    fleet.run_for(2)
    assert (fleet.tags(), fleet.available()) == (["v2"], 1)


def test_a_new_tag_for_the_same_digest_finishes():
    fleet = running(m.colla_set(1))
    fleet.change(m.image("v1-alias"))
    assert fleet.pod(0).restarts == 1
    fleet.assert_whole()


@pytest.mark.parametrize(
    ("tag", "cause"), [("unpullable", "ImagePullBackOff"), ("crashing", "CrashLoopBackOff")]
)
def test_a_bad_image_stops_a_limited_rollout_names_the_pod_and_can_be_rolled_back(tag, cause):
    fleet = running(m.colla_set(3, ONE_AT_A_TIME))
    uids = fleet.uids()
    fleet.edit(m.image(tag))
    fleet.run_for(5)
    (broken,) = [pod for pod in fleet.pods() if pod.undergoing]
    assert (fleet.available(), fleet.verdict("Stuck")) == (2, ("True", "PodFailing"))
    assert broken.name in fleet.condition("Stuck")["message"] and cause in fleet.condition("Stuck")["message"]
    fleet.change(m.image("v1"))
    assert (fleet.uids(), fleet.verdict("Stuck")[0]) == (uids, "False")
    fleet.assert_whole()


def test_a_pod_deleted_during_a_stalled_rollout_returns_as_it_was():
    fleet = running(m.colla_set(3, ONE_AT_A_TIME, m.SEQUENTIAL))
    fleet.change(m.image("unready"))
    fleet.delete_pod(fleet.pod(0))
    fleet.settle(until=lambda: 0 in fleet.ids())
    assert fleet.tags() == ["v1", "v1", "unready"]
    fleet.settle()
    assert fleet.available() == 2


def test_rolling_back_to_the_image_that_still_runs_finishes_at_once():
    fleet = running(m.colla_set(1))
    without_kubelet(fleet)
    fleet.change(m.image("v2"))
    assert fleet.pod(0).undergoing == "update"
    fleet.change(m.image("v1"))
    assert (fleet.pod(0).undergoing, fleet.tags(), fleet.pod(0).restarts) == ("", ["v1"], 0)


def test_a_pod_whose_revision_cannot_be_read_is_left_alone_and_reported():
    fleet = running(m.colla_set(1))
    before = fleet.pod(0)
    fleet.patch(
        CONTROLLER_REVISIONS, before.version.revision, {"data": {"spec": {"template": {"spec": None}}}}
    )
    fleet.change(m.image("v2"))
    assert (fleet.pod(0).uid, fleet.pod(0).labels) == (before.uid, before.labels)
    assert "cannot be read" in fleet.condition("Update")["message"]


def test_a_scale_in_takes_over_an_update_and_no_update_starts_during_one():
    fleet = running(m.colla_set(2, m.AT_ONCE))
    for pod in fleet.pods():
        fleet.finalize(pod, TRAFFIC)
    fleet.change(m.image("v2"))
    fleet.change(m.replicas(1))
    fleet.change(m.image("v3"))
    assert [pod.undergoing for pod in fleet.pods()] == ["update", "scale-in"]
    assert ops.label(ops.PERMISSION, "update") not in fleet.pod(1).labels


def test_each_failed_update_is_told_with_its_own_pod_and_holds_up_no_other():
    fleet = running(m.colla_set(5, m.AT_ONCE))
    guarded = [fleet.pod(4).name, fleet.pod(2).name]

    def guard(act):
        if act.verb == "patch" and act.name in guarded:
            raise Forbidden(f"policy protects {act.name}", code=403)

    fleet.seams.interceptors.append(guard)
    fleet.edit(m.image("v2"))
    fleet.run_for(30)
    assert fleet.tags() == ["v2", "v2", "v1", "v2", "v1"]
    assert all(name in fleet.condition("Update")["message"] for name in guarded)
    assert fleet.verdict("Scale") == ("True", "ScaleOut")
    assert fleet.count("patch", names.RESOURCE_CONTEXTS) == 1


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate"])
@pytest.mark.parametrize(("limit", "floor"), [(None, 4), ("100%", 0), (1, 4), (2, 3), ("50%", 3), ("1%", 4)])
def test_max_unavailable_is_used_and_not_exceeded(policy, limit, floor):
    fleet = running(m.colla_set(5, m.policy(policy), m.rolling(maxUnavailable=limit)))
    available = fleet.watch_availability()
    fleet.change(m.image("v2"))
    assert (min(available), fleet.tags()) == (floor, ["v2"] * 5)


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
@pytest.mark.parametrize("surge", [1, 2])
def test_max_surge_keeps_every_replica_available_with_few_extra_pods(policy, surge):
    fleet = running(m.colla_set(4, m.DATA, m.DELETE, m.policy(policy), m.rolling(maxSurge=surge)))
    claims, available, sizes = fleet.claim_names(), fleet.watch_availability(), []
    fleet.seams.interceptors.append(lambda act: sizes.append(len(fleet.pods())))
    fleet.change(m.image("v2"))
    assert (min(available), max(sizes), fleet.tags()) == (4, 4 + surge, ["v2"] * 4)
    assert policy == "Replace" or fleet.claim_names() == claims
    fleet.assert_whole()


@pytest.mark.parametrize("fix", ["v1", "v3"])
def test_a_surge_pod_that_never_serves_protects_the_rest_and_gives_way_to_a_fix(fix):
    fleet = running(m.colla_set(2, m.rolling(maxSurge=1)))
    available = fleet.watch_availability()
    fleet.change(m.image("crashing"))
    assert fleet.tags() == ["v1", "v1", "crashing"]
    fleet.change(m.image(fix))
    assert (min(available), fleet.tags()) == (2, [fix] * 2)
    fleet.assert_whole()


def test_history_keeps_twenty_revisions_by_default_and_all_that_are_in_use():
    fleet = running(m.colla_set(2, m.partition(1)))
    for number in range(2, 26):
        fleet.edit(m.image(f"v{number}"))
        fleet.sync("web")
    fleet.settle()
    assert len(fleet.list(CONTROLLER_REVISIONS)) == 22
    fleet.change(m.merged({"historyLimit": 0}, m.partition(2), m.image("last")))
    in_use = {pod.version.revision for pod in fleet.pods()} | {fleet.status()["updatedRevision"]}
    assert {obj.name for obj in fleet.list(CONTROLLER_REVISIONS)} == in_use and len(in_use) == 3


def test_going_back_reuses_the_revision_under_the_next_number():
    fleet = running(m.colla_set(1))
    first = fleet.status()["updatedRevision"]
    fleet.change(m.image("v2"))
    fleet.change(m.image("v1"))
    assert fleet.status()["updatedRevision"] == first
    assert fleet.manifest(CONTROLLER_REVISIONS, first)["revision"] == 3


def test_a_taken_revision_name_raises_the_collision_count():
    taken = running(m.colla_set(0)).status()["updatedRevision"]
    squatter = {
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {"name": taken},
        "data": {},
    }
    fleet = running(m.colla_set(1), objects=[squatter])
    assert fleet.status()["collisionCount"] == 1 and fleet.status()["updatedRevision"] != taken
    fleet.assert_at_rest()
