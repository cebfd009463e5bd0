"""Updates in place and by recreating: scope, pace, finishing and cancelling."""

import json

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from controller.testing import Kubelet
from informers import Forbidden
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, CollaSetCluster, running

ONE_AT_A_TIME = m.rolling(maxUnavailable=1)


def without_kubelet(cluster):
    """Stops the kubelet, and returns a function that starts it again."""
    kubelet = cluster.actors.pop(0)
    return lambda: cluster.actors.insert(0, kubelet)


def test_lowering_the_partition_updates_that_many_pods_in_place():
    cluster = running(m.colla_set(4))
    uids, first = cluster.uids(), cluster.status()["currentRevision"]
    for held in (9, 4, 3, 2, 1, 0):
        assert cluster.status()["currentRevision"] == first
        cluster.change(m.merged(m.image("v2"), m.partition(held)))
        assert cluster.tags().count("v2") == cluster.status()["updatedAvailableReplicas"] == max(4 - held, 0)
    assert cluster.uids() == uids
    assert cluster.status()["currentRevision"] == cluster.status()["updatedRevision"] != first
    assert cluster.reasons().count("WaitingUpdateReady") == cluster.reasons().count("UpdatePodFinished") == 4
    cluster.change(m.partition(4))
    assert cluster.tags() == ["v2"] * 4


def test_by_label_only_labelled_pods_update_and_they_lose_the_label():
    cluster = running(m.colla_set(3))
    cluster.change(m.merged(m.image("v2"), m.BY_LABEL, m.partition(0)))
    cluster.label(cluster.pod(1), names.UPDATE_INCLUDED)
    cluster.change(m.replicas(4))
    assert cluster.tags() == ["v1", "v2", "v1", "v1"]
    assert names.UPDATE_INCLUDED not in cluster.pod(1).labels


def test_an_update_in_place_records_the_old_image_and_waits_only_for_changed_containers():
    def containers(tag):
        listed = [{"name": "app", "image": f"app:{tag}"}, {"name": "side", "image": "side:v1"}]
        return {"template": {"spec": {"containers": listed}}}

    cluster = running(m.colla_set(1, containers("v1")))
    before = cluster.pod(0)
    app, side = before.status.container_statuses
    resume = without_kubelet(cluster)
    cluster.change(containers("v2"))
    assert json.loads(cluster.pod(0).annotations[names.LAST_POD_STATUS]) == {
        "containerStates": {
            "app": {"latestImage": "app:v2", "lastImageID": app.image_id},
            "side": {"latestImage": "side:v1"},
        }
    }
    assert (cluster.pod(0).undergoing, cluster.pod(0).gate) == ("update", False)
    resume()
    cluster.settle()
    after = cluster.pod(0)
    new_app, new_side = after.status.container_statuses
    assert (after.uid, new_side) == (before.uid, side)
    assert new_app.container_id != app.container_id and new_app.image_id != app.image_id
    assert after.annotations == before.annotations
    cluster.assert_whole()


def test_a_change_of_metadata_alone_is_patched_with_no_drain_and_no_restart():
    cluster = running(m.colla_set(1, m.template_metadata(annotations={"old": "1"})))
    before, available = cluster.pod(0), cluster.watch_availability()
    cluster.change(
        m.template_metadata(labels={"tier": "a"}, annotations={"old": None}, finalizers=["example.com/x"])
    )
    after = cluster.pod(0)
    assert (after.uid, after.restarts, after.labels["tier"]) == (before.uid, 0, "a")
    assert ("old" in after.annotations, after.finalizers) == (False, ("example.com/x",))
    assert min(available) == 1
    cluster.assert_whole()


def test_in_place_keeps_outside_edits_but_wins_conflicts_and_recreating_drops_them():
    cluster = running(m.colla_set(1, m.template_metadata(labels={"tier": "a"})))
    cluster.label(cluster.pod(0), "tier", "by-hand")
    cluster.label(cluster.pod(0), "mine")
    cluster.change(m.merged(m.image("v2"), m.template_metadata(labels={"tier": "b"})))
    before = cluster.pod(0)
    assert (before.labels["tier"], before.labels["mine"]) == ("b", "true")
    cluster.edit(m.merged(m.image("v3"), m.policy("Recreate")))
    cluster.settle(until=lambda: cluster.tags() == ["v3"])
    after = cluster.pod(0)
    assert after.uid != before.uid and "mine" not in after.labels and names.COMPLETING in after.labels
    cluster.settle()
    assert names.COMPLETING not in cluster.pod(0).labels


def test_a_container_injected_by_a_webhook_does_not_shift_the_update():
    cluster = CollaSetCluster(m.colla_set(1))

    def inject(request, new):
        if request.resource == PODS and request.verb == "create":
            new["spec"]["containers"].insert(0, {"name": "mesh", "image": "mesh:v1"})

    cluster.api.admission.append(inject)
    cluster.settle()
    uids = cluster.uids()
    cluster.change(m.image("v2"))
    assert (cluster.uids(), cluster.tags(), cluster.tags("mesh")) == (uids, ["v2"], ["v1"])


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
    cluster = running(m.colla_set(1, m.policy("InPlaceOnly")))
    before = cluster.pod(0)
    cluster.change(change)
    assert (cluster.pod(0).uid, cluster.pod(0).labels) == (before.uid, before.labels)
    assert cluster.verdict("Update") == ("False", "UpdateFailed") and cluster.verdict("Scale")[0] == "True"
    assert (
        before.name in cluster.condition("Update")["message"]
        and field in cluster.condition("Update")["message"]
    )
    cluster.change(m.policy("InPlaceIfPossible"))
    assert cluster.pod(0).uid != before.uid and cluster.verdict("Update") == ("True", "Updated")
    cluster.assert_whole()


def test_respelling_the_template_touches_nothing():
    cluster = running(m.colla_set(1, m.image("v1", resources={"limits": {"cpu": "500m", "memory": "1Gi"}})))
    cluster.change(m.image("v1", resources={"limits": {"cpu": 0.5, "memory": "1024Mi"}}, args=[], tty=False))
    assert {request.resource for request in cluster.writes} == {names.COLLA_SETS}


def test_scaling_and_updating_together_keep_the_partition():
    cluster = running(m.colla_set(2))
    cluster.change(m.merged(m.partition(1), m.image("v2"), m.replicas(3)))
    assert cluster.tags().count("v2") == 2 and cluster.pod(2).restarts == 0
    cluster.change(m.merged(m.partition(8), m.replicas(10)))
    assert (cluster.tags().count("v2"), len(cluster.pods())) == (2, 10)


def test_the_partition_counts_from_replicas_and_takes_unavailable_pods_first():
    cluster = running(m.colla_set(4), kubelet=Kubelet(ready=lambda pod: pod.labels[names.INSTANCE_ID] != "1"))
    cluster.change(m.merged(m.partition(3), m.image("v2")))
    assert cluster.tags() == ["v1", "v2", "v1", "v1"]


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
def test_a_template_that_cannot_be_created_costs_no_pod_and_a_valid_one_then_rolls_out(policy):
    cluster = running(m.colla_set(3, m.policy(policy), m.partition(1)))
    cluster.refuse_pods("bad")
    before = cluster.uids()
    cluster.edit(m.image("bad"))
    cluster.run_for(600)
    assert (cluster.uids(), cluster.available()) == (before, 3)
    assert "bad is not allowed" in cluster.condition("Update")["message"]
    assert len(cluster.requests) < 40
    cluster.change(m.image("v2"))
    assert sorted(cluster.tags()) == ["v1", "v2", "v2"]


@pytest.mark.parametrize(("fix", "expected"), [("v3", ["v1", "v3", "v3"]), ("v1", ["v1"] * 3)])
def test_ids_deleted_for_a_revision_that_then_fails_follow_the_next_template(fix, expected):
    cluster = running(m.colla_set(3, m.policy("Recreate"), m.partition(1), m.AT_ONCE))
    cluster.edit(m.image("v2"))
    cluster.settle(until=lambda: cluster.count("delete", PODS) and len(cluster.pods()) == 1)
    cluster.refuse_pods("v2")
    cluster.refuse_pods("v1")
    cluster.run_for(30)
    cluster.api.admission.pop()
    assert cluster.tags() == ["v1"]
    cluster.change(m.image(fix))
    assert sorted(cluster.tags()) == expected


@pytest.mark.parametrize("scope", [m.partition(1), m.BY_LABEL], ids=["partition", "label"])
def test_a_set_that_never_had_a_pod_starts_on_its_corrected_template(scope):
    cluster = CollaSetCluster(m.colla_set(2, scope, m.image("bad")))
    cluster.refuse_pods("bad")
    cluster.run_for(5)
    cluster.change(m.image("v1"))
    assert cluster.tags() == ["v1", "v1"]


def test_a_pod_that_leaves_the_scope_is_released_from_its_drain():
    cluster = running(m.colla_set(2, m.AT_ONCE))
    for pod in cluster.pods():
        cluster.finalize(pod, TRAFFIC)
    cluster.change(m.image("v2"))
    assert (cluster.available(), cluster.tags()) == (0, ["v1", "v1"])
    cluster.change(m.merged(m.image("v3"), m.partition(1)))
    assert (cluster.available(), cluster.reasons().count("UpdatePodCanceled")) == (1, 1)
    (released,) = [pod for pod in cluster.pods() if pod.serving]
    assert cluster.pool()[released.id]["Revision"] == released.version.revision


def test_a_new_template_clears_the_last_lifecycle_and_drains_afresh():
    cluster = running(m.colla_set(1))
    expected = json.dumps({"expectedFinalizers": {"Balancer/default/lb": TRAFFIC}})
    cluster.patch(
        PODS, cluster.pod(0).name, {"metadata": {"annotations": {names.AVAILABLE_CONDITIONS: expected}}}
    )
    cluster.change(m.image("v2"))
    assert ops.COMPLETING in cluster.pod(0).operations[ops.SET_ID] and cluster.pod(0).gate
    cluster.edit(m.image("v3"))
    cluster.sync("web")
    assert cluster.pod(0).operations[ops.SET_ID].keys() == {
        ops.OPERATING,
        ops.TYPE,
        ops.PRE_CHECKED,
        ops.PREPARING,
    }
    cluster.settle()
    assert cluster.tags() == ["v3"]


def test_an_update_is_neither_applied_nor_finished_during_its_delay():
    cluster = running(m.colla_set(1, {"updateStrategy": {"operationDelaySeconds": 20}}))
    cluster.edit(m.image("v2"))
    cluster.run_for(19)
    assert (cluster.tags(), cluster.pod(0).undergoing, cluster.available()) == (["v1"], "update", 0)
    cluster.run_for(2)
    assert (cluster.tags(), cluster.available()) == (["v2"], 1)


def test_a_new_tag_for_the_same_digest_finishes():
    cluster = running(m.colla_set(1))
    cluster.change(m.image("v1-alias"))
    assert cluster.pod(0).restarts == 1
    cluster.assert_whole()


@pytest.mark.parametrize(
    ("tag", "cause"), [("unpullable", "ImagePullBackOff"), ("crashing", "CrashLoopBackOff")]
)
def test_a_bad_image_stops_a_limited_rollout_names_the_pod_and_can_be_rolled_back(tag, cause):
    cluster = running(m.colla_set(3, ONE_AT_A_TIME))
    uids = cluster.uids()
    cluster.edit(m.image(tag))
    cluster.run_for(6)
    (broken,) = [pod for pod in cluster.pods() if pod.undergoing]
    assert (cluster.available(), cluster.verdict("Stuck")) == (2, ("True", "PodFailing"))
    assert (
        broken.name in cluster.condition("Stuck")["message"]
        and cause in cluster.condition("Stuck")["message"]
    )
    cluster.change(m.image("v1"))
    assert (cluster.uids(), cluster.verdict("Stuck")[0]) == (uids, "False")
    cluster.assert_whole()


def test_a_pod_deleted_during_a_stalled_rollout_returns_as_it_was():
    cluster = running(m.colla_set(3, ONE_AT_A_TIME, m.SEQUENTIAL))
    cluster.change(m.image("unready"))
    cluster.delete_pod(cluster.pod(0))
    cluster.settle(until=lambda: 0 in cluster.ids())
    assert cluster.tags() == ["v1", "v1", "unready"]
    cluster.settle()
    assert cluster.available() == 2


def test_rolling_back_to_the_image_that_still_runs_finishes_at_once():
    cluster = running(m.colla_set(1))
    without_kubelet(cluster)
    cluster.change(m.image("v2"))
    assert cluster.pod(0).undergoing == "update"
    cluster.change(m.image("v1"))
    assert (cluster.pod(0).undergoing, cluster.tags(), cluster.pod(0).restarts) == ("", ["v1"], 0)


def test_a_pod_whose_revision_cannot_be_read_is_left_alone_and_reported():
    cluster = running(m.colla_set(1))
    before = cluster.pod(0)
    cluster.patch(
        CONTROLLER_REVISIONS, before.version.revision, {"data": {"spec": {"template": {"spec": None}}}}
    )
    cluster.change(m.image("v2"))
    assert (cluster.pod(0).uid, cluster.pod(0).labels) == (before.uid, before.labels)
    assert "cannot be read" in cluster.condition("Update")["message"]


def test_a_scale_in_takes_over_an_update_and_no_update_starts_during_one():
    cluster = running(m.colla_set(2, m.AT_ONCE))
    for pod in cluster.pods():
        cluster.finalize(pod, TRAFFIC)
    cluster.change(m.image("v2"))
    cluster.change(m.replicas(1))
    cluster.change(m.image("v3"))
    assert [pod.undergoing for pod in cluster.pods()] == ["update", "scale-in"]
    assert ops.label(ops.PERMISSION, "update") not in cluster.pod(1).labels


def test_each_failed_update_is_told_with_its_own_pod_and_holds_up_no_other():
    cluster = running(m.colla_set(5, m.AT_ONCE))
    guarded = [cluster.pod(4).name, cluster.pod(2).name]

    def guard(act):
        if act.verb == "patch" and act.name in guarded:
            raise Forbidden(f"policy protects {act.name}", code=403)

    cluster.injector.interceptors.append(guard)
    cluster.edit(m.image("v2"))
    cluster.run_for(30)
    assert cluster.tags() == ["v2", "v2", "v1", "v2", "v1"]
    assert all(name in cluster.condition("Update")["message"] for name in guarded)
    assert cluster.verdict("Scale") == ("True", "ScaleOut")
    assert cluster.count("patch", names.RESOURCE_CONTEXTS) == 1


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate"])
@pytest.mark.parametrize(("limit", "floor"), [(None, 4), ("100%", 0), (1, 4), (2, 3), ("50%", 3), ("1%", 4)])
def test_max_unavailable_is_used_and_not_exceeded(policy, limit, floor):
    cluster = running(m.colla_set(5, m.policy(policy), m.rolling(maxUnavailable=limit)))
    available = cluster.watch_availability()
    cluster.change(m.image("v2"))
    assert (min(available), cluster.tags()) == (floor, ["v2"] * 5)


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
@pytest.mark.parametrize("surge", [1, 2])
def test_max_surge_keeps_every_replica_available_with_few_extra_pods(policy, surge):
    cluster = running(m.colla_set(4, m.DATA, m.DELETE, m.policy(policy), m.rolling(maxSurge=surge)))
    claims, available, sizes = cluster.claim_names(), cluster.watch_availability(), []
    cluster.injector.interceptors.append(lambda act: sizes.append(len(cluster.pods())))
    cluster.change(m.image("v2"))
    assert (min(available), max(sizes), cluster.tags()) == (4, 4 + surge, ["v2"] * 4)
    assert policy == "Replace" or cluster.claim_names() == claims
    cluster.assert_whole()


@pytest.mark.parametrize("fix", ["v1", "v3"])
def test_a_surge_pod_that_never_serves_protects_the_rest_and_gives_way_to_a_fix(fix):
    cluster = running(m.colla_set(2, m.rolling(maxSurge=1)))
    available = cluster.watch_availability()
    cluster.change(m.image("crashing"))
    assert cluster.tags() == ["v1", "v1", "crashing"]
    cluster.change(m.image(fix))
    assert (min(available), cluster.tags()) == (2, [fix] * 2)
    cluster.assert_whole()


def test_history_keeps_twenty_revisions_by_default_and_all_that_are_in_use():
    cluster = running(m.colla_set(2, m.partition(1)))
    for number in range(2, 26):
        cluster.edit(m.image(f"v{number}"))
        cluster.sync("web")
    cluster.settle()
    assert len(cluster.list(CONTROLLER_REVISIONS)) == 22
    cluster.change(m.merged({"historyLimit": 0}, m.partition(2), m.image("last")))
    in_use = {pod.version.revision for pod in cluster.pods()} | {cluster.status()["updatedRevision"]}
    assert {obj.name for obj in cluster.list(CONTROLLER_REVISIONS)} == in_use and len(in_use) == 3


def test_going_back_reuses_the_revision_under_the_next_number():
    cluster = running(m.colla_set(1))
    first = cluster.status()["updatedRevision"]
    cluster.change(m.image("v2"))
    cluster.change(m.image("v1"))
    assert cluster.status()["updatedRevision"] == first
    assert cluster.manifest(CONTROLLER_REVISIONS, first)["revision"] == 3


def test_a_taken_revision_name_raises_the_collision_count():
    taken = running(m.colla_set(0)).status()["updatedRevision"]
    squatter = {
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {"name": taken},
        "data": {},
    }
    cluster = running(m.colla_set(1), objects=[squatter])
    assert cluster.status()["collisionCount"] == 1 and cluster.status()["updatedRevision"] != taken
    cluster.assert_at_rest()


def test_a_revision_with_the_highest_number_blocks_no_update_and_no_rollback():
    cluster = running(m.colla_set(1))
    cluster.change(m.image("v2"))
    cluster.patch(CONTROLLER_REVISIONS, cluster.status()["updatedRevision"], {"revision": 2**63 - 1})
    for tag in ("v3", "v1"):
        cluster.change(m.image(tag))
        assert cluster.tags() == [tag]
    assert sorted(obj.to_dict()["revision"] for obj in cluster.list(CONTROLLER_REVISIONS)) == [
        2,
        3,
        2**63 - 1,
    ]
