"""Random edits, deletions and labels, at random moments of whatever is under way."""

import os
import random

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, running, token_in

SEEDS = range(int(os.environ.get("COLLASET_HISTORIES", "30")))
POLICIES = ("InPlaceIfPossible", "InPlaceOnly", "Recreate", "Replace")
LABELS = (names.TO_DELETE, names.TO_REPLACE, names.OLD_TO_REPLACE, names.UPDATE_INCLUDED)


def disturb(cluster, chance):
    pod = chance.choice(cluster.pods() or [None])
    edits = [
        m.replicas(chance.randint(0, 5)),
        m.image(chance.choice(["v1", "v2", "v2-alias", "crashing"])),
        m.env(chance.choice("ab"), "v2"),
        m.policy(chance.choice(POLICIES)),
        m.partition(chance.choice([0, 0, 1, 3])),
        m.rolling(byLabel=chance.choice([None, None, {}])),
        m.rolling(maxSurge=chance.choice([None, 1, 2])),
        {"paused": chance.random() < 0.3},
        m.claims(m.claim(size=chance.choice(["1Gi", "2Gi"]), storageClassName=chance.choice("aab"))),
        m.scaling(podToDelete=[pod.name] if pod else None),
    ]
    actions = [lambda edit=edit: cluster.edit(edit) for edit in edits]
    actions += [lambda: consent(cluster)]
    actions += [cluster.restart, lambda: cluster.apply(m.decoration(tag=chance.choice(["v1", "v2"])))]
    if pod is not None:
        actions += [
            lambda: cluster.delete_pod(pod),
            lambda: cluster.label(pod, chance.choice(LABELS)),
            lambda: cluster.label(pod, chance.choice(LABELS)),
            lambda: cluster.label(pod, chance.choice(LABELS), None),
            lambda: cluster.finalize(pod, *chance.choice([[TRAFFIC], []])),
        ]
    chance.choice(actions)()


def consent(cluster):
    """Gives the consent that the status asks for, if any. Returns whether it did."""
    asking = [
        condition["message"]
        for condition in cluster.status()["conditions"]
        if names.GIVE_UP_CLAIMS in condition["message"]
    ]
    if asking:
        cluster.annotate(names.GIVE_UP_CLAIMS, token_in(asking[0]))
    return bool(asking)


def guard(cluster, retains):
    """Checks each of the controllers' requests before it is served."""

    def check(request):
        pods = cluster.pods()
        assert len({pod.id for pod in pods}) == len(pods), "an ID is doubled"
        if (request.verb, request.resource) == ("delete", PERSISTENT_VOLUME_CLAIMS):
            assert not any(request.name in pod.claims.values() for pod in cluster.all_pods())
            assert not retains, "a retained claim is deleted"
        target = cluster.get(PODS, request.name) if request.resource == PODS and request.name else None
        if target is None or not request.writes:
            return
        pod = target.derive(Pod)
        if request.verb == "delete" or "spec" in request.body:
            assert not pod.available and any(map(pod.drained_at, pod.operations)), (
                "an undrained pod is touched"
            )
        labels = request.body.get("metadata", {}).get("labels", {})
        if labels.get(ops.label(ops.TYPE, ops.SET_ID)) == ops.UPDATE and pod.serving:
            assert sum(pod.serving for pod in pods) - 1 >= cluster.spec()["replicas"] - 1, (
                "the budget is exceeded"
            )

    cluster.injector.interceptors.append(check)


@pytest.mark.sweep("seed", SEEDS, every=5)
def test_no_id_is_doubled_or_leaked_the_budget_holds_and_it_comes_to_rest(seed):
    chance = random.Random(seed)
    naming, retention = chance.choice([{}, m.SEQUENTIAL]), chance.choice([m.DELETE, {}])
    cluster = running(m.colla_set(3, m.DATA, naming, retention), seed=seed)
    guard(cluster, retains=not retention)
    cluster.assert_no_claim_is_shared()
    for _ in range(25):
        disturb(cluster, chance)
        for _ in range(chance.choice([0, 1, 1, 2, 3, 8])):
            cluster.step()
            cluster.clock.advance(2)
    cluster.settle()
    cluster.assert_at_rest()

    for pod in cluster.all_pods():
        cluster.finalize(pod)
    cluster.edit(
        m.partition(0), m.rolling(byLabel=None), {"paused": False}, m.policy(chance.choice(POLICIES[::2]))
    )
    cluster.change(m.image("final"))
    if consent(cluster):
        cluster.settle()
    cluster.assert_whole()
    assert set(cluster.tags()) <= {"final"} and len(cluster.all_pods()) == len(cluster.pods())
    assert not retention or set(cluster.claim_ids()) == set(cluster.ids())
    cluster.assert_at_rest()
