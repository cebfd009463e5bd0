"""Sets that release 0.1.0 stored get the safe defaults, and the upgrade restarts no pod.

stored-0.1.0.jsonl is every object of some settled `Fleet`s at commit 85d41d2. It records a release, so never make
it again with later code.
"""

import json

import pytest

from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import Fleet
from tests.support.paths import RELEASED

STORED = RELEASED / "stored-0.1.0.jsonl"


def upgraded(case, applied=None):
    """`applied` is the manifest that `kubectl apply` would have recorded."""
    lines = map(json.loads, STORED.read_text().splitlines())
    # With the recording's seed, new objects would get the UIDs of old ones.
    fleet = Fleet(objects=[line["object"] for line in lines if line["case"] == case], seed=1)
    if applied:
        fleet.annotate("kubectl.kubernetes.io/last-applied-configuration", json.dumps(applied))
    fleet.clock.advance(3600)
    fleet.settle()
    return fleet


@pytest.mark.parametrize("case", ["plain", "half a policy", "shrunk", "moved", "misspelt"])
def test_no_pod_is_touched_and_each_returns_on_the_claim_that_it_had(case):
    fleet = upgraded(case)
    assert [request for request in fleet.writes if request.resource == PODS] == []
    assert fleet.verdict("Synced")[0] == "True"
    mounts = [pod.claims for pod in fleet.pods()]
    for pod in fleet.pods():
        fleet.delete_pod(pod)
    fleet.change(m.replicas(3))
    assert [pod.claims for pod in fleet.pods()][: len(mounts)] == mounts
    fleet.assert_whole()


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_claims_that_had_only_the_set_as_owner_outlive_scaling_and_the_set(propagation):
    fleet = upgraded("plain")
    mounts = [pod.claims for pod in fleet.pods()]
    fleet.change(m.replicas(1))
    fleet.delete(names.COLLA_SETS, "web", propagation=propagation)
    fleet.actors[1](fleet)  # the garbage collector is quicker than we are
    fleet.settle()
    fleet.apply(m.colla_set(2, m.DATA))
    fleet.settle()
    assert [pod.claims for pod in fleet.pods()] == mounts


@pytest.mark.parametrize("given", [{"whenDeleted": "Retain"}, {}], ids=["half", "empty"])
def test_a_delete_that_the_old_crd_filled_in_becomes_retain_once(given):
    fleet = upgraded("half a policy", m.colla_set(2, m.DATA, m.retention(**given)))
    fleet.change(m.replicas(1))
    assert len(fleet.claims()) == 2 and "RetentionCorrected" in fleet.reasons()
    fleet.change(m.retention(whenScaled="Delete"), m.replicas(0))
    assert fleet.claim_ids() == [1]


@pytest.mark.parametrize(
    "applied",
    [
        m.colla_set(2, m.DATA, m.retention(whenScaled="Delete", whenDeleted="Retain")),
        m.colla_set(2, m.DATA),
        None,
        [1],
    ],
    ids=["in the manifest", "patched in", "no record", "unreadable record"],
)
def test_a_delete_that_somebody_may_have_asked_for_stands(applied):
    fleet = upgraded("half a policy", applied)
    fleet.change(m.replicas(1))
    assert fleet.claim_ids() == [0]


@pytest.mark.parametrize("case", ["shrunk", "moved"])
def test_undoing_an_edit_that_put_a_pod_on_an_empty_claim_brings_the_old_one_back(case):
    fleet = upgraded(case)
    (unused,) = fleet.claim_names() - set(fleet.pod(0).claims.values())
    fleet.change(m.DATA)
    assert (fleet.pod(0).claims, len(fleet.claims())) == ({"data": unused}, 2)
