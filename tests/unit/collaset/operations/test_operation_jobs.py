"""An OperationJob replaces or restarts each of its pods once, and leaves no mark behind."""

import pytest

from controller.collaset.api import names
from controller.collaset.operation_jobs.definition import preview
from controller.kube.resources import PODS
from controller.kube.times import timestamp
from controller.testing import Kubelet
from informers import Forbidden
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running

JOBS = names.OPERATION_JOBS


def start(cluster, action, *pods, **spec):
    cluster.apply(m.operation_job(action, *pods, **spec))
    cluster.settle(patience=20)


def status(cluster):
    return cluster.status("job", JOBS)


def details(cluster):
    return status(cluster)["targetDetails"]


def assert_no_marks(cluster):
    for pod in cluster.all_pods():
        assert not (pod.finalizers or pod.to_replace or names.OPERATION_JOB in pod.annotations)
    cluster.assert_whole()


def stuck_replacement(**spec):
    """The job's new pod never gets ready."""
    kubelet = Kubelet(ready=lambda pod: pod.labels[names.INSTANCE_ID] == "0")
    cluster = running(m.colla_set(1, m.SEQUENTIAL), kubelet=kubelet)
    start(cluster, "Replace", "web-0", **spec)
    assert (
        "pod web-1, which follows web-0, does not serve"
        in cluster.condition("Synced", "job", JOBS)["message"]
    )
    return cluster


def test_replace_starts_the_new_pods_first_and_names_them():
    cluster = running(m.colla_set(3))
    old, available = cluster.pods(), cluster.watch_availability()
    start(cluster, "Replace", old[0].name, old[1].name)
    assert (cluster.ids(), min(available)) == ([2, 3, 4], 3)
    assert [each["extraInfo"]["NewPod"] for each in details(cluster)] == [
        cluster.pod(3).name,
        cluster.pod(4).name,
    ]
    assert (status(cluster)["progress"], status(cluster)["succeededPodCount"]) == ("Succeeded", 2)
    assert cluster.verdict("Ready", "job", JOBS) == ("True", "Succeeded")
    assert_no_marks(cluster)


def test_restart_keeps_ids_and_claims_and_max_unavailable_and_acts_once_on_a_name_that_returns():
    cluster = running(m.colla_set(3, m.SEQUENTIAL, m.DATA))
    uids, claims, available = cluster.uids(), cluster.claim_names(), cluster.watch_availability()
    start(cluster, "Restart", "web-0", "web-1")
    assert [new == old for new, old in zip(cluster.uids(), uids, strict=True)] == [False, False, True]
    assert (cluster.claim_names(), min(available), cluster.created(PODS)) == (claims, 2, 2)
    assert status(cluster)["progress"] == "Succeeded"
    assert_no_marks(cluster)


def test_the_partition_says_how_many_targets_may_start():
    cluster = running(m.colla_set(2, m.SEQUENTIAL))
    start(cluster, "Restart", "web-1", "web-0", partition=0)
    assert (status(cluster)["progress"], cluster.created(PODS)) == ("Pending", 0)
    for partition, progress in ((1, ["Succeeded", "Pending"]), (2, ["Succeeded", "Succeeded"])):
        cluster.patch(JOBS, "job", {"spec": {"partition": partition}})
        cluster.settle(patience=20)
        assert [each["progress"] for each in details(cluster)] == progress


def test_a_finished_job_deletes_itself_after_its_ttl():
    cluster = running(m.colla_set(1, m.SEQUENTIAL))
    start(cluster, "Restart", "web-0", TTLSecondsAfterFinished=100)
    cluster.run_for(50)
    assert cluster.get(JOBS, "job")
    cluster.run_for(50)
    assert cluster.get(JOBS, "job") is None


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (m.operation_job("Reboot", "web-0"), "UnknownAction"),
        (m.operation_job("Replace", "nobody"), "PodNotFound"),
        (m.operation_job("Replace", "loner"), "PodNotFound"),
        (m.operation_job("Restart", targets=[{"name": "web-0", "containers": ["app"]}]), "InvalidTarget"),
    ],
)
def test_a_job_that_cannot_run_is_refused_by_plan_fails_at_once_and_can_be_deleted(job, reason):
    loner = {
        "kind": "Pod",
        "metadata": {"name": "loner"},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    cluster = running(m.colla_set(1, m.SEQUENTIAL), loner)
    uids = cluster.uids()
    assert [
        step.action for step in preview(cluster.context("job", controller="operation-job", proposed=job))
    ] == ["refuse"]
    cluster.apply(job)
    cluster.run_for(2)
    assert (status(cluster)["progress"], details(cluster)[0]["error"]["reason"]) == ("Failed", reason)
    assert cluster.verdict("Stalled", "job", JOBS)[0] == "True"
    cluster.delete(JOBS, "job")
    cluster.settle()
    assert (cluster.get(JOBS, "job"), cluster.uids()) == (None, uids)


def test_an_old_job_that_no_operator_has_handled_restarts_nothing():
    cluster = running(m.colla_set(1, m.SEQUENTIAL))
    uids, job = cluster.uids(), m.operation_job("Restart", "web-0")
    job["metadata"]["creationTimestamp"] = timestamp(cluster.clock.now().timestamp() - 86400)
    cluster.load(job)
    cluster.settle()
    assert (details(cluster)[0]["error"]["reason"], cluster.uids()) == ("Expired", uids)


@pytest.mark.parametrize("ending", ["Timeout", "Canceled", "PodNotFound", "deleted"])
def test_a_replacement_that_is_given_up_is_taken_back(ending):
    cluster = stuck_replacement(activeDeadlineSeconds=100)
    if ending == "Canceled":
        cluster.label(cluster.pod(0), names.TO_REPLACE, None)
    elif ending == "PodNotFound":
        cluster.delete_pod(cluster.pod(0))
    elif ending == "deleted":
        cluster.delete(JOBS, "job")
    cluster.settle()
    assert cluster.ids() == [0]
    assert_no_marks(cluster)
    assert (details(cluster)[0]["error"]["reason"] if cluster.get(JOBS, "job") else "deleted") == ending


@pytest.mark.parametrize("action", ["Restart", "Replace"])
@pytest.mark.parametrize("cause", ["scale-in", "deletion"])
def test_a_target_whose_id_goes_away_fails_at_once_and_says_why(action, cause):
    ready = set()
    kubelet = Kubelet(ready=lambda pod: not ready or pod.uid in ready)
    cluster = running(m.colla_set(1, m.SEQUENTIAL), kubelet=kubelet)
    ready.update(cluster.uids())
    start(cluster, action, "web-0")
    assert status(cluster)["progress"] == "Processing"
    if cause == "scale-in":
        cluster.edit(m.replicas(0))
    else:
        cluster.delete(names.COLLA_SETS, "web")
    cluster.run_for(120)
    error = details(cluster)[0]["error"]
    assert (status(cluster)["progress"], error["reason"], cluster.all_pods()) == ("Failed", "ScaledIn", [])
    assert "CollaSet web has scaled in or given up instance ID 0" in error["message"]


def test_a_scale_in_fails_only_the_target_that_it_removes():
    cluster = running(m.colla_set(2, m.SEQUENTIAL))
    cluster.apply(m.operation_job("Restart", "web-0", "web-1"))
    cluster.run_for(1)
    cluster.edit(m.replicas(1))
    cluster.run_for(120)
    assert [each["progress"] for each in details(cluster)] == ["Succeeded", "Failed"]
    assert details(cluster)[1]["error"]["reason"] == "ScaledIn"
    assert_no_marks(cluster)


def test_a_target_waits_for_a_pod_that_its_set_cannot_make_yet():
    def refuse_pods(request, obj):
        if (request.verb, request.resource) == ("create", PODS):
            raise Forbidden("not now", code=403)

    cluster = running(m.colla_set(1, m.SEQUENTIAL))
    cluster.api.admission.append(refuse_pods)
    cluster.apply(m.operation_job("Restart", "web-0"))
    cluster.run_for(120)
    assert (status(cluster)["progress"], cluster.all_pods()) == ("Processing", [])
    cluster.api.admission.remove(refuse_pods)
    cluster.run_for(600)
    assert status(cluster)["progress"] == "Succeeded"


def test_a_new_pod_that_vanishes_is_followed_by_its_id():
    ready = {"0"}
    cluster = running(
        m.colla_set(1), kubelet=Kubelet(ready=lambda pod: pod.labels[names.INSTANCE_ID] in ready)
    )
    start(cluster, "Replace", cluster.pod(0).name)
    cluster.delete_pod(first := cluster.pod(1))
    ready.add("1")
    cluster.settle()
    assert details(cluster)[0]["extraInfo"]["NewPod"] == cluster.pod(1).name != first.name
    assert status(cluster)["progress"] == "Succeeded"


def test_a_deleted_job_leaves_a_label_that_somebody_else_set():
    cluster = running(m.colla_set(1, m.SEQUENTIAL, m.rolling(maxSurge=1)))
    cluster.change(m.PAUSED)
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    start(cluster, "Replace", "web-0")
    cluster.delete(JOBS, "job")
    cluster.settle()
    assert (cluster.pod(0).to_replace, cluster.pod(0).finalizers) == (True, ())


def test_a_job_that_has_given_up_on_a_pod_does_not_fight_the_next_one():
    cluster = running(m.colla_set(2, m.SEQUENTIAL))
    cluster.change(m.PAUSED)
    start(cluster, "Replace", "web-0", "web-1", partition=1, activeDeadlineSeconds=5)
    start(cluster, "Replace", "web-0", name="second")
    assert (details(cluster)[0]["progress"], cluster.pod(0).finalizers) == (
        "Failed",
        (names.REPLACE_FINALIZER,),
    )
    cluster.change({"paused": False})
    assert cluster.status("second", JOBS)["progress"] == "Succeeded"
    assert_no_marks(cluster)


def test_the_new_half_of_a_pair_waits():
    cluster = stuck_replacement()
    start(cluster, "Replace", "web-1", name="second")
    (detail,) = cluster.status("second", JOBS)["targetDetails"]
    assert (detail["extraInfo"]["NotAllowedToReplaceNewPod"], cluster.pod(1).to_replace) == ("true", False)


def test_a_job_that_kuperator_began_is_finished_and_its_finalizer_released():
    cluster = running(m.colla_set(1, m.SEQUENTIAL))
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.finalize(cluster.pod(0), names.REPLACE_FINALIZER)
    began = {"progress": "Processing", "startTime": timestamp(cluster.clock.now())}
    cluster.load(
        {
            **m.operation_job("Replace", "web-0"),
            "status": {**began, "targetDetails": [{"name": "web-0", **began}]},
        }
    )
    cluster.settle()
    assert (status(cluster)["progress"], cluster.ids()) == ("Succeeded", [1])
    assert_no_marks(cluster)


@pytest.mark.parametrize(("retention", "fate"), [(m.RETAIN, "update"), (m.DELETE, "delete")])
def test_plan_names_the_pods_and_the_data_that_a_replacement_leaves(retention, fate):
    cluster = running(m.colla_set(2, m.SEQUENTIAL, m.DATA, retention))
    job = m.operation_job("Replace", "web-0", "web-1", partition=1)
    steps = preview(cluster.context("job", controller="operation-job", proposed=job))
    assert [(step.action, step.name, step.risk) for step in steps] == [
        ("replace", "web-0", None),
        (fate, cluster.pod(0).claims["data"], "data"),
    ]
