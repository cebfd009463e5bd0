"""On default settings no claim is deleted, shared or left behind by surprise; and every deletion is told."""

import pytest
from loguru import logger

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import HOLD, running


def delete_set(propagation):
    def act(fleet):
        fleet.delete(names.COLLA_SETS, "web", propagation=propagation)
        for _ in range(2):
            fleet.actors[1](fleet)  # the garbage collector is quicker than we are

    return act


def exchange(fleet):
    fleet.change(m.claims(m.claim(storageClassName="fast")))
    fleet.consent()


LOSSES = {
    "scale in": (lambda fleet: fleet.edit(m.replicas(0)), "is scaled in"),
    "to-replace": (lambda fleet: fleet.label(fleet.pod(0), names.TO_REPLACE), "replacement"),
    "Replace": (lambda fleet: fleet.edit(m.policy("Replace"), m.image("v2")), "replacement"),
    "exchange": (exchange, "serves without it"),
    "delete": (delete_set("Background"), "the set is deleted"),
    "foreground": (delete_set("Foreground"), "the set is deleted"),
}
every_loss = pytest.mark.parametrize(("act", "cause"), LOSSES.values(), ids=LOSSES)


@every_loss
def test_claims_are_kept_by_default(act, cause):
    fleet = running(m.colla_set(1, m.DATA))
    claims = fleet.claim_names()
    act(fleet)
    fleet.settle()
    assert claims <= fleet.claim_names() and "ClaimDeleted" not in fleet.reasons()


@every_loss
def test_a_deletion_has_one_event_and_one_log_line_with_the_claim_and_the_cause(act, cause):
    fleet = running(m.colla_set(1, m.DATA, m.DELETE))
    (claim,), lines = fleet.claim_names(), []
    sink = logger.add(lines.append, format="{message}", level="INFO")
    try:
        act(fleet)
        fleet.settle()
    finally:
        logger.remove(sink)
    (event,) = [event.message for event in fleet.events if event.reason == "ClaimDeleted"]
    (line,) = [line for line in lines if line.startswith("Deleted claim")]
    assert claim not in fleet.claim_names()
    assert all(claim in text and cause in text for text in (event, line))


def test_orphaning_keeps_the_claims_whatever_the_policy():
    fleet = running(m.colla_set(1, m.DATA, m.DELETE))
    delete_set("Orphan")(fleet)
    fleet.settle()
    assert len(fleet.claims()) == 1 and "ClaimDeleted" not in fleet.reasons()


def test_claims_are_protected_although_the_spec_is_invalid():
    fleet = running(m.colla_set(1, m.DATA, m.DELETE))
    fleet.change(m.replicas(-1), m.retention(whenDeleted=None))
    delete_set("Foreground")(fleet)
    fleet.settle()
    assert len(fleet.claims()) == 1


def test_a_replaced_pods_claim_goes_to_no_other_pod_not_even_of_a_later_set():
    fleet = running(m.colla_set(1, m.DATA))
    old = fleet.pod(0).claims
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.settle()
    fleet.change(m.replicas(3))
    assert fleet.ids() == [0, 1, 2] and old not in [pod.claims for pod in fleet.pods()]
    delete_set("Background")(fleet)
    fleet.settle()
    fleet.apply(m.colla_set(4, m.DATA))
    fleet.settle()
    assert old not in [pod.claims for pod in fleet.pods()]
    assert fleet.get(PERSISTENT_VOLUME_CLAIMS, old["data"]).labels[names.REPLACED_ID] == "0"


@pytest.mark.parametrize("retention", [{}, m.DELETE], ids=["default", "Delete"])
def test_a_pod_evicted_during_a_broken_replacement_returns_with_its_data(retention):
    fleet = running(m.colla_set(1, m.DATA, m.policy("Replace"), retention))
    origin = fleet.pod(0)
    fleet.change(m.image("unpullable"))
    fleet.delete_pod(origin)
    fleet.settle()
    fleet.change(m.image("v1"))
    assert [(pod.claims, pod.serving) for pod in fleet.pods()] == [(origin.claims, True)]


NAMED = {"template": {"spec": {"volumes": [{"name": "db", "persistentVolumeClaim": {"claimName": "db"}}]}}}


@pytest.mark.parametrize("volumes", [m.DATA, NAMED], ids=["claim template", "named claim"])
@pytest.mark.parametrize("cause", ["update", "eviction"])
def test_a_successor_waits_until_the_old_pod_has_left_the_claim(volumes, cause):
    fleet = running(m.colla_set(1, volumes))
    old = fleet.pod(0)
    fleet.assert_no_claim_is_shared()
    fleet.finalize(old, HOLD)
    fleet.edit(m.env("fast")) if cause == "update" else fleet.delete_pod(old)
    fleet.settle()
    assert fleet.pods() == [] and old.name in fleet.condition("Synced")["message"]
    fleet.finalize(old)
    fleet.settle()
    assert fleet.pod(0).claims == old.claims


@pytest.mark.parametrize("patch", [m.DATA, m.SEQUENTIAL], ids=["claims", "sequential"])
def test_scaling_in_takes_the_highest_id_although_the_lowest_restarted_last(patch):
    fleet = running(m.colla_set(3, patch))
    fleet.clock.advance(60)
    fleet.delete_pod(fleet.pod(0))
    fleet.settle()
    fleet.change(m.replicas(2))
    assert fleet.ids() == [0, 1]


@pytest.mark.parametrize("count", [0, 3])
def test_dropping_replicas_keeps_the_present_count(count):
    fleet = running(m.colla_set(count, m.DATA))
    before = fleet.uids(), fleet.claim_names()
    fleet.apply(m.colla_set(None, m.DATA))
    fleet.settle()
    assert (fleet.uids(), fleet.claim_names(), fleet.spec()["replicas"]) == (*before, count)


def test_dropping_replicas_counts_a_lost_pod_but_no_surge_pod_or_replacement():
    fleet = running(m.colla_set(3, m.rolling(maxSurge=2)))
    fleet.edit(m.image("unready"))
    fleet.label(fleet.pod(0), names.TO_REPLACE)
    fleet.settle()
    assert len(fleet.pods()) == 5
    fleet.delete_pod(fleet.pod(1))
    fleet.change(m.replicas(None))
    assert fleet.spec()["replicas"] == 3


def test_a_new_set_without_replicas_starts_one_pod_for_an_autoscaler():
    fleet = running(m.colla_set(None))
    assert (fleet.spec()["replicas"], fleet.available()) == (1, 1)
