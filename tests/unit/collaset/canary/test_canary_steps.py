"""Canary steps, the deadline and the rollback, without an SLO."""

import pytest

from controller.collaset.api import names
from controller.collaset.explain.preview import preview
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running, with_spec

MANUAL = m.canary((1, "manual"), ("50%", "manual"))
GUARDED = m.merged(m.canary((1, "manual")), m.deadline(60), m.ROLLBACK)


def updated(cluster, tag="v2"):
    return cluster.tags().count(tag)


def ask(cluster, key, step=None):
    cluster.request(key, step)
    cluster.settle()
    assert key not in cluster.get(names.COLLA_SETS, "web").annotations


def test_each_step_pauses_for_its_time_and_then_the_rest_is_updated():
    cluster = running(m.colla_set(4, m.canary((1, "5m"), ("50%", "1m30s"))))
    available = cluster.watch_availability()
    cluster.edit(m.image("v2"))
    cluster.run_for(300)
    assert (updated(cluster), cluster.verdict("Synced")) == (1, ("False", "CanaryPaused"))
    cluster.run_for(100)
    assert updated(cluster) == 2
    cluster.settle()
    assert updated(cluster) == 4
    assert min(available) == 3
    assert "rollout" not in cluster.status()
    assert cluster.status()["currentRevision"] == cluster.status()["updatedRevision"]
    assert cluster.verdict("Ready")[0] == "True"
    cluster.assert_at_rest()


def test_a_manual_pause_outlasts_the_deadline_and_a_promotion_covers_one_step():
    cluster = running(m.colla_set(4, MANUAL, m.ROLLBACK))
    cluster.change(m.image("v2"))
    cluster.run_for(7200)
    cluster.restart()
    cluster.settle()
    assert cluster.verdict("Reconciling") == ("True", "AwaitingPromotion")
    cluster.assert_at_rest()
    ask(cluster, names.PROMOTE, 1)
    ask(cluster, names.PROMOTE, 1)
    assert updated(cluster) == 2
    ask(cluster, names.PROMOTE, 2)
    assert updated(cluster) == 4


def test_a_full_promotion_skips_every_step():
    cluster = running(m.colla_set(4, MANUAL))
    cluster.change(m.image("v2"))
    ask(cluster, names.PROMOTE, "all")
    assert (updated(cluster), cluster.verdict("Ready")[0]) == (4, "True")


def test_a_promotion_does_not_pass_a_step_whose_pods_do_not_serve():
    cluster = running(m.colla_set(4, MANUAL))
    cluster.change(m.image("unready"))
    ask(cluster, names.PROMOTE, 1)
    assert cluster.status()["rollout"]["step"] == 1


def test_a_step_follows_the_replicas():
    cluster = running(m.colla_set(4, m.canary(("25%", "manual"))))
    cluster.change(m.image("v2"))
    for replicas, share in ((12, 3), (4, 1), (0, 0), (5, 2)):
        cluster.change(m.replicas(replicas))
        assert (len(cluster.pods()), updated(cluster)) == (replicas, share)


def test_a_scale_in_keeps_the_canary_and_its_pause():
    cluster = running(m.colla_set(4, m.canary((1, "manual"))))
    cluster.change(m.image("v2"))
    paused_at = cluster.status()["rollout"]["pausedAt"]
    (canary,) = (pod.uid for pod in cluster.pods() if pod.restarts)
    cluster.change(m.replicas(2))
    assert [pod.uid for pod in cluster.pods() if pod.restarts] == [canary]
    assert (len(cluster.pods()), cluster.status()["rollout"]["pausedAt"]) == (2, paused_at)


@pytest.mark.parametrize(
    "strategy", [m.policy("Recreate"), m.policy("Replace"), m.rolling(maxSurge=1), m.DATA]
)
@pytest.mark.parametrize("image", ["unready", "crashing"])
def test_a_missed_deadline_returns_the_pods_and_leaves_the_spec(strategy, image):
    cluster = running(m.colla_set(3, GUARDED, strategy))
    claims, available = cluster.claim_names(), cluster.watch_availability()
    cluster.edit(m.image(image))
    spec = cluster.spec()
    cluster.settle()
    assert (cluster.tags(), cluster.spec(), cluster.claim_names()) == (["v1"] * 3, spec, claims)
    assert min(available) >= 2
    assert cluster.verdict("Stalled") == ("True", "ProgressDeadlineExceeded")
    status, message = cluster.status(), cluster.condition("Stalled")["message"]
    assert f"revision {status['updatedRevision']} failed at step 1 of 1: 0 of 1 updated pods" in message
    assert f"rolled back to {status['currentRevision']}" in message
    cluster.assert_whole()
    cluster.assert_at_rest()


def test_an_outage_of_the_operator_does_not_fail_a_good_rollout():
    cluster = running(m.colla_set(3, m.deadline(60), m.ROLLBACK))
    cluster.edit(m.image("v2"))
    cluster.settle(until=lambda: cluster.status().get("rollout", {}).get("waitingSince"))
    cluster.clock.advance(3600)
    cluster.restart()
    cluster.settle()
    assert (cluster.tags(), cluster.verdict("Ready")[0]) == (["v2"] * 3, "True")


def test_losing_the_good_revision_does_not_let_a_failed_one_roll_out():
    cluster = running(m.colla_set(3, GUARDED))
    cluster.change(m.image("unready"))
    cluster.delete(CONTROLLER_REVISIONS, cluster.status()["currentRevision"])
    cluster.settle()
    assert cluster.tags() == ["v1"] * 3
    assert "ControllerRevision was deleted" in cluster.condition("Stalled")["message"]
    cluster.change(m.merged(m.image("v1"), m.canary((1, "1s"))))
    assert (cluster.tags(), cluster.verdict("Ready")[0]) == (["v1"] * 3, "True")


def test_losing_the_good_revision_skips_no_step():
    cluster = running(m.colla_set(4, MANUAL))
    cluster.change(m.image("v2"))
    cluster.delete(CONTROLLER_REVISIONS, cluster.status()["currentRevision"])
    cluster.settle()
    assert (updated(cluster), cluster.verdict("Reconciling")) == (1, ("True", "AwaitingPromotion"))


def test_without_a_rollback_a_failed_rollout_stops_until_it_is_aborted():
    ready = set()
    kubelet = Kubelet(ready=lambda pod: b"app:v2" not in pod.body or bool(ready))
    cluster = running(m.colla_set(3, m.deadline(60)), kubelet=kubelet)
    cluster.change(m.image("v2"))
    ready.add(True)
    cluster.change(m.replicas(4))
    assert (updated(cluster), cluster.status()["rollout"]["phase"]) == (1, "Failed")
    ask(cluster, names.ABORT)
    assert cluster.tags() == ["v1"] * 4
    ask(cluster, names.RETRY)
    assert (updated(cluster), cluster.verdict("Ready")[0]) == (4, "True")
    assert "failedRevisions" not in cluster.status()


def test_a_rollback_outlasts_restarts_scaling_to_zero_and_the_removal_of_its_fields():
    cluster = running(m.colla_set(2, GUARDED))
    cluster.change(m.image("unready"))
    cluster.restart()
    removed = dict.fromkeys(("canary", "progressDeadlineSeconds", "rollbackOnFailure"))
    cluster.change(m.replicas(0), {"updateStrategy": removed, "historyLimit": 0})
    cluster.change(m.replicas(3))
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    assert cluster.tags() == ["v1"] * 3


def test_a_new_template_starts_again_and_the_good_one_needs_no_steps():
    cluster = running(m.colla_set(3, GUARDED))
    cluster.change(m.image("unready"))
    cluster.change(m.image("v2"))
    assert (updated(cluster), cluster.verdict("Stalled")[0]) == (1, "False")
    cluster.change(m.image("v1"))
    assert (cluster.tags(), cluster.verdict("Ready")[0]) == (["v1"] * 3, "True")


def test_a_fix_that_arrives_during_a_rollback_leaves_no_pod_on_the_failed_revision():
    cluster = running(m.colla_set(4, m.canary((1, "manual"), (3, "manual")), m.ROLLBACK))
    cluster.change(m.image("v2"))
    ask(cluster, names.PROMOTE, 1)
    cluster.request(names.ABORT)
    cluster.sync("web")
    cluster.change(m.image("v3"))
    assert sorted(cluster.tags()) == ["v1", "v1", "v1", "v3"]


def test_a_canary_of_all_pods_can_still_be_taken_back():
    cluster = running(m.colla_set(1, GUARDED))
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"]
    ask(cluster, names.ABORT)
    assert (cluster.tags(), cluster.verdict("Stalled")) == (["v1"], ("True", "Aborted"))


def test_a_canary_that_keeps_failing_never_passes_and_reaches_the_deadline():
    def ready(pod):
        return b"app:v2" not in pod.body or cluster.clock.monotonic() % 60 < 40

    cluster = running(
        m.colla_set(2, m.canary((1, "1m")), m.deadline(90), m.ROLLBACK), kubelet=Kubelet(ready=ready)
    )
    cluster.actors.append(lambda cluster: True)
    cluster.edit(m.image("v2"))
    cluster.run_for(400)
    assert (cluster.tags(), cluster.status()["rollout"]["step"]) == (["v1"] * 2, 1)


def test_the_deadline_does_not_run_while_the_set_is_paused():
    cluster = running(m.colla_set(2, GUARDED))
    cluster.edit(m.image("v2"), m.PAUSED)
    cluster.run_for(3600)
    cluster.change({"paused": False})
    assert (updated(cluster), cluster.status()["rollout"]["phase"]) == (1, "Paused")


def test_a_partition_holds_a_canary_without_failing_or_passing_it():
    cluster = running(m.colla_set(4, m.canary((2, "5m")), m.deadline(60), m.partition(3)))
    cluster.change(m.image("v2"))
    cluster.run_for(3600)
    assert (updated(cluster), cluster.verdict("Ready")[0]) == (1, "True")
    cluster.change(m.partition(0))
    assert updated(cluster) == 2


def test_a_deadline_under_labels_runs_only_for_labelled_pods():
    cluster = running(m.colla_set(2, m.BY_LABEL, m.deadline(60), m.ROLLBACK))
    cluster.change(m.image("unready"))
    assert cluster.verdict("Ready")[0] == "True"
    cluster.label(cluster.pod(0), names.UPDATE_INCLUDED)
    cluster.settle()
    assert (cluster.tags(), cluster.status()["rollout"]["phase"]) == (["v1"] * 2, "RolledBack")


def test_a_set_that_never_served_takes_its_fix_without_steps():
    cluster = running(m.colla_set(3, GUARDED, m.image("crashing")))
    cluster.change(m.image("v2"))
    assert (updated(cluster), cluster.verdict("Ready")[0]) == (3, "True")
    cluster.change(m.image("v3"))
    assert updated(cluster, "v3") == 1


def test_a_rollout_without_the_fields_can_be_aborted_and_otherwise_stores_nothing():
    cluster = running(m.colla_set(2))
    cluster.change(m.image("unready"))
    assert not {"rollout", "neverServed", "failedRevisions"} & cluster.status().keys()
    ask(cluster, names.ABORT)
    assert cluster.tags() == ["v1"] * 2


def test_a_rollback_mounts_the_claims_that_the_pod_had():
    cluster = running(m.colla_set(2, m.DATA, GUARDED))
    before = [pod.claims for pod in cluster.pods()]
    cluster.change(m.claims(m.claim(storageClassName="fast")), m.deadline(600))
    cluster.consent()
    assert [pod.claims for pod in cluster.pods()] != before
    ask(cluster, names.ABORT)
    assert [pod.claims for pod in cluster.pods()] == before


def test_adding_the_fields_changes_no_revision_and_no_pod():
    cluster = running(m.colla_set(2))
    before = cluster.status()["updatedRevision"], cluster.uids()
    cluster.change(GUARDED)
    assert (cluster.status()["updatedRevision"], cluster.uids()) == before
    assert {write.resource for write in cluster.writes} == {names.COLLA_SETS}


def test_a_canary_with_labels_is_refused():
    cluster = running(m.colla_set(1, MANUAL, m.BY_LABEL))
    assert "canary and byLabel" in cluster.condition("Synced")["message"]


def test_the_plan_gives_the_steps_and_knows_a_revision_that_has_failed():
    cluster = running(m.colla_set(4, MANUAL, m.ROLLBACK))
    note, *steps = preview(cluster.context("web", proposed=with_spec(cluster, m.image("unready"))))
    assert note.reason == (
        "the rollout updates 1 of 4 pods until promoted, then 2 of 4 pods until promoted, then all pods; "
        "it is rolled back if no pod makes progress for 610 s"
    )
    assert sum(step.action == "update-in-place" for step in steps) == 4
    cluster.edit(m.image("unready"))
    cluster.settle(700)
    (warning,) = preview(cluster.context("web", proposed=with_spec(cluster)))
    assert (warning.action, "is rolled back to" in warning.reason) == ("warn", True)
