"""By default no claim is deleted, shared or left behind unexpectedly, and every deletion is reported."""

import pytest
from loguru import logger

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, running


def delete_set(propagation):
    def act(cluster):
        cluster.delete(names.COLLA_SETS, "web", propagation=propagation)
        for _ in range(2):
            cluster.actors[1](cluster)  # the garbage collector is quicker than we are

    return act


def exchange(cluster):
    cluster.change(m.claims(m.claim(storageClassName="fast")))
    cluster.consent()


LOSSES = {
    "scale in": (lambda cluster: cluster.edit(m.replicas(0)), "is scaled in"),
    "to-replace": (lambda cluster: cluster.label(cluster.pod(0), names.TO_REPLACE), "replacement"),
    "Replace": (lambda cluster: cluster.edit(m.policy("Replace"), m.image("v2")), "replacement"),
    "exchange": (exchange, "serves without it"),
    "delete": (delete_set("Background"), "the set is deleted"),
    "foreground": (delete_set("Foreground"), "the set is deleted"),
}
every_loss = pytest.mark.parametrize(("act", "cause"), LOSSES.values(), ids=LOSSES)


@every_loss
def test_claims_are_kept_by_default(act, cause):
    cluster = running(m.colla_set(1, m.DATA))
    claims = cluster.claim_names()
    act(cluster)
    cluster.settle()
    assert claims <= cluster.claim_names() and "ClaimDeleted" not in cluster.reasons()


@every_loss
def test_a_deletion_has_one_event_and_one_log_line_with_the_claim_and_the_cause(act, cause):
    cluster = running(m.colla_set(1, m.DATA, m.DELETE))
    (claim,), lines = cluster.claim_names(), []
    sink = logger.add(lines.append, format="{message}", level="INFO")
    try:
        act(cluster)
        cluster.settle()
    finally:
        logger.remove(sink)
    (event,) = [event.message for event in cluster.events if event.reason == "ClaimDeleted"]
    (line,) = [line for line in lines if line.startswith("Deleted claim")]
    assert claim not in cluster.claim_names()
    assert all(claim in text and cause in text for text in (event, line))


def test_orphaning_keeps_the_claims_whatever_the_policy():
    cluster = running(m.colla_set(1, m.DATA, m.DELETE))
    delete_set("Orphan")(cluster)
    cluster.settle()
    assert len(cluster.claims()) == 1 and "ClaimDeleted" not in cluster.reasons()


def test_claims_are_protected_although_the_spec_is_invalid():
    cluster = running(m.colla_set(1, m.DATA, m.DELETE))
    cluster.api.checks_schemas = False
    cluster.change(m.replicas(-1), m.retention(whenDeleted=None))
    delete_set("Foreground")(cluster)
    cluster.settle()
    assert len(cluster.claims()) == 1


def test_a_replaced_pods_claim_goes_to_no_other_pod_not_even_of_a_later_set():
    cluster = running(m.colla_set(1, m.DATA))
    old = cluster.pod(0).claims
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.settle()
    cluster.change(m.replicas(3))
    assert cluster.ids() == [0, 1, 2] and old not in [pod.claims for pod in cluster.pods()]
    delete_set("Background")(cluster)
    cluster.settle()
    cluster.apply(m.colla_set(4, m.DATA))
    cluster.settle()
    assert old not in [pod.claims for pod in cluster.pods()]
    assert cluster.get(PERSISTENT_VOLUME_CLAIMS, old["data"]).labels[names.REPLACED_ID] == "0"


@pytest.mark.parametrize("retention", [{}, m.DELETE], ids=["default", "Delete"])
def test_a_pod_evicted_during_a_broken_replacement_returns_with_its_data(retention):
    cluster = running(m.colla_set(1, m.DATA, m.policy("Replace"), retention))
    origin = cluster.pod(0)
    cluster.change(m.image("unpullable"))
    cluster.delete_pod(origin)
    cluster.settle()
    cluster.change(m.image("v1"))
    assert [(pod.claims, pod.serving) for pod in cluster.pods()] == [(origin.claims, True)]


NAMED = {"template": {"spec": {"volumes": [{"name": "db", "persistentVolumeClaim": {"claimName": "db"}}]}}}


@pytest.mark.parametrize("volumes", [m.DATA, NAMED], ids=["claim template", "named claim"])
@pytest.mark.parametrize("cause", ["update", "eviction"])
def test_a_successor_waits_until_the_old_pod_has_left_the_claim(volumes, cause):
    cluster = running(m.colla_set(1, volumes))
    old = cluster.pod(0)
    cluster.assert_no_claim_is_shared()
    cluster.finalize(old, HOLD)
    cluster.edit(m.env("fast")) if cause == "update" else cluster.delete_pod(old)
    cluster.settle()
    assert cluster.pods() == [] and old.name in cluster.condition("Synced")["message"]
    cluster.finalize(old)
    cluster.settle()
    assert cluster.pod(0).claims == old.claims


@pytest.mark.parametrize("patch", [m.DATA, m.SEQUENTIAL], ids=["claims", "sequential"])
def test_scaling_in_takes_the_highest_id_although_the_lowest_restarted_last(patch):
    cluster = running(m.colla_set(3, patch))
    cluster.clock.advance(60)
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    cluster.change(m.replicas(2))
    assert cluster.ids() == [0, 1]


@pytest.mark.parametrize("count", [0, 3])
def test_dropping_replicas_keeps_the_present_count(count):
    cluster = running(m.colla_set(count, m.DATA))
    before = cluster.uids(), cluster.claim_names()
    cluster.apply(m.colla_set(None, m.DATA))
    cluster.settle()
    assert (cluster.uids(), cluster.claim_names(), cluster.spec()["replicas"]) == (*before, count)


def test_dropping_replicas_counts_a_lost_pod_but_no_surge_pod_or_replacement():
    cluster = running(m.colla_set(3, m.rolling(maxSurge=2)))
    cluster.edit(m.image("unready"))
    cluster.label(cluster.pod(0), names.TO_REPLACE)
    cluster.settle()
    assert len(cluster.pods()) == 5
    cluster.delete_pod(cluster.pod(1))
    cluster.change(m.replicas(None))
    assert cluster.spec()["replicas"] == 3


def test_a_new_set_without_replicas_starts_one_pod_for_an_autoscaler():
    cluster = running(m.colla_set(None))
    assert (cluster.spec()["replicas"], cluster.available()) == (1, 1)
