"""Sets that release 0.1.0 stored get the safe defaults, and the upgrade restarts no pod.

stored-0.1.0.jsonl is every object of some settled `CollaSetCluster`s at commit 85d41d2.
It records a release, so never make it again with later code.
"""

import json

import pytest

from controller.collaset.api import names
from controller.collaset.explain.preview import preview
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, with_spec
from tests.support.paths import RELEASED

STORED = RELEASED / "stored-0.1.0.jsonl"


def stored(case, applied=None):
    """A cluster with the objects that 0.1.0 stored. `applied` is what `kubectl apply` would have recorded."""
    lines = map(json.loads, STORED.read_text().splitlines())
    # With the recording's seed, new objects would get the UIDs of old ones.
    cluster = CollaSetCluster(objects=[line["object"] for line in lines if line["case"] == case], seed=1)
    if applied:
        cluster.annotate("kubectl.kubernetes.io/last-applied-configuration", json.dumps(applied))
    cluster.clock.advance(3600)
    return cluster


def upgraded(case, applied=None):
    cluster = stored(case, applied)
    cluster.settle()
    return cluster


@pytest.mark.parametrize("case", ["plain", "half a policy", "shrunk", "moved", "misspelt"])
def test_no_pod_is_touched_and_each_returns_on_the_claim_that_it_had(case):
    cluster = upgraded(case)
    assert [request for request in cluster.writes if request.resource == PODS] == []
    assert cluster.verdict("Synced")[0] == "True"
    mounts = [pod.claims for pod in cluster.pods()]
    for pod in cluster.pods():
        cluster.delete_pod(pod)
    cluster.change(m.replicas(3))
    assert [pod.claims for pod in cluster.pods()][: len(mounts)] == mounts
    cluster.assert_whole()


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_claims_that_had_only_the_set_as_owner_outlive_scaling_and_the_set(propagation):
    cluster = upgraded("plain")
    mounts = [pod.claims for pod in cluster.pods()]
    cluster.change(m.replicas(1))
    cluster.delete(names.COLLA_SETS, "web", propagation=propagation)
    cluster.actors[1](cluster)  # the garbage collector is quicker than we are
    cluster.settle()
    cluster.apply(m.colla_set(2, m.DATA))
    cluster.settle()
    assert [pod.claims for pod in cluster.pods()] == mounts


@pytest.mark.parametrize(
    "applied",
    [m.colla_set(2, m.DATA, m.retention(whenDeleted="Retain")), m.colla_set(2, m.DATA), None, [1]],
    ids=["half", "patched in", "Helm or create", "unreadable record"],
)
def test_an_unproven_delete_becomes_retain_until_it_is_confirmed(applied):
    cluster = upgraded("half a policy", applied)
    cluster.restart()
    cluster.change(m.replicas(1))
    message = cluster.condition("RetentionConfirmed")["message"]
    assert len(cluster.claims()) == 2 and cluster.verdict("RetentionConfirmed")[0] == "False"
    assert [event.message for event in cluster.events if event.reason == "RetentionCorrected"] == [message]
    cluster.change(json.loads(message.split("'")[1])["spec"], m.replicas(0))
    assert (cluster.claim_ids(), cluster.verdict("RetentionConfirmed")[0]) == ([1], "True")


def test_a_tool_that_writes_delete_again_and_drops_the_annotation_is_not_fought():
    cluster = upgraded("half a policy")
    cluster.annotate(names.RETENTION_CORRECTED, None)
    cluster.change(m.DELETE, m.replicas(1))
    assert cluster.claim_ids() == [0]


def test_removing_the_annotation_accepts_retain():
    cluster = upgraded("half a policy")
    cluster.annotate(names.RETENTION_CORRECTED, None)
    cluster.change(m.replicas(1))
    assert (cluster.claim_ids(), cluster.verdict("RetentionConfirmed")[0]) == ([0, 1], "True")


@pytest.mark.parametrize("deleted", [False, True], ids=["scaled in", "deleted"])
def test_the_first_sync_after_the_upgrade_keeps_the_claims_and_plan_says_so(deleted):
    cluster = stored("half a policy")
    cluster.edit(m.DELETE, m.replicas(0))
    steps = preview(cluster.context("web", proposed=with_spec(cluster)))
    assert [(step.action, step.kind) for step in steps] == [("warn", "CollaSet"), *[("delete", "Pod")] * 2]
    if deleted:
        cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    assert (cluster.pods(), len(cluster.claims())) == ([], 2)


def test_a_delete_in_the_applied_manifest_stands():
    cluster = upgraded("half a policy", m.colla_set(2, m.DATA, m.retention(whenScaled="Delete")))
    cluster.change(m.replicas(1))
    assert cluster.claim_ids() == [0] and "RetentionCorrected" not in cluster.reasons()


def test_a_delete_that_is_written_after_the_upgrade_stands():
    cluster = upgraded("plain")
    cluster.change(m.DELETE, m.replicas(1))
    assert cluster.claim_ids() == [0]


@pytest.mark.parametrize("case", ["shrunk", "moved"])
def test_undoing_an_edit_that_put_a_pod_on_an_empty_claim_brings_the_old_one_back(case):
    cluster = upgraded(case)
    (unused,) = cluster.claim_names() - set(cluster.pod(0).claims.values())
    cluster.change(m.DATA)
    assert (cluster.pod(0).claims, len(cluster.claims())) == ({"data": unused}, 2)
