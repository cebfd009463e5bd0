"""A sync that reads only its working set writes exactly what a walk of the whole set would.

Two clusters live through the same random history. In one, the oracle, every sync walks the whole set.
"""

import random
from dataclasses import replace

import pytest

from controller.collaset.api import names
from controller.collaset.stages.working_set import choose_working_set
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, CollaSetCluster

SIZE = 20
UNWELL = "example.com/unwell"
FIRST_IMAGE = [{"op": "replace", "path": "/spec/containers/0/image", "value": "app:v1"}]
STRATEGIES = (
    m.rolling(maxUnavailable=1),
    m.rolling(maxUnavailable=2),
    m.rolling(maxSurge=1),
    m.rolling(maxUnavailable=1, byPartition={"partition": 6}),
    m.merged(m.rolling(maxUnavailable=1), m.policy("Recreate")),
    m.merged(m.rolling(maxUnavailable=1), m.canary((6, "20s"), ("80%", "20s")), m.deadline(90), m.ROLLBACK),
)
LABELS = (
    *(names.TO_DELETE, names.TO_REPLACE, names.TO_EXCLUDE, names.UPDATE_INCLUDED, names.STAY_OFFLINE),
    *(UNWELL, UNWELL, "note", "note", "note"),
)


class Oracle(CollaSetCluster):
    def own_controllers(self, settings):
        sets, *others = super().own_controllers(settings)
        stages = [stage for stage in sets.stages if stage is not choose_working_set]
        return [replace(sets, stages=stages), *others]


def pod_event(cluster, chance):
    pod, other = chance.sample(cluster.pods(), 2)
    claim = chance.choice([*pod.claims.values()] or [None])
    label = chance.choice(LABELS)
    events = [
        *[lambda: cluster.label(pod, label)] * 6,
        *[lambda: [cluster.label(each, label, None) for each in cluster.pods() if label in each.labels]] * 4,
        lambda: cluster.delete_pod(pod),
        lambda: cluster.client.delete(PODS, "default", pod.name, grace_seconds=0),
        lambda: cluster.patch(PODS, pod.name, {"status": {"phase": "Failed"}}, subresource="status"),
        lambda: cluster.label(pod, names.INSTANCE_ID, chance.choice([str(other.id), "99", None])),
        lambda: cluster.label(pod, chance.choice(["app", names.CONTROL]), None),
        lambda: cluster.patch(PODS, pod.name, FIRST_IMAGE),
        lambda: (
            [cluster.finalize(each) for each in cluster.all_pods() if each.finalizers]
            or cluster.finalize(pod, TRAFFIC)
        ),
    ]
    if claim and cluster.get(PERSISTENT_VOLUME_CLAIMS, claim):
        edits = [{"ownerReferences": None}, {"labels": {names.INSTANCE_ID: "77"}}, {"labels": {"note": "a"}}]
        events += [lambda: cluster.patch(PERSISTENT_VOLUME_CLAIMS, claim, {"metadata": chance.choice(edits)})]
    chance.choice(events)()


def set_event(cluster, chance):
    events = [
        lambda: cluster.edit(m.replicas(SIZE + chance.randint(-2, 2))),
        lambda: cluster.edit(m.image(chance.choice(["v1", "v3", "v4", "unready"]))),
        lambda: cluster.edit(m.env(chance.choice("ab"), "v2")),
        lambda: cluster.edit({"paused": chance.random() < 0.3}),
        lambda: cluster.edit(m.rolling(byLabel=chance.choice([None, None, {}]))),
        lambda: cluster.apply(m.decoration(tag=chance.choice(["v1", "v2"]))),
        lambda: cluster.apply(m.transition_rule(m.budget(maxUnavailableValue=2))),
        cluster.restart,
    ]
    chance.choice(events)()


def live_through(kind, seed):
    """Yields, after each step, what the controllers have written and reported in it, and how many pods they read."""
    chance = random.Random(seed)
    claims = chance.choice([{}, {}, m.DATA, m.merged(m.DATA, m.DELETE, m.SEQUENTIAL)])
    manifest = m.colla_set(SIZE, STRATEGIES[seed % len(STRATEGIES)], claims)
    cluster = kind(manifest, seed=seed, kubelet=Kubelet(ready=lambda pod: UNWELL not in pod.labels))
    cluster.settle()
    read = []
    cluster.after_sync.append(
        lambda report: (
            report.controller.name == "collaset"
            and read.append(sum(obj.resource == PODS for obj in report.inputs))
        )
    )
    cluster.edit(m.image("v2"))
    for number in range(220):
        cluster.clear()
        read.clear()
        # The rollout is left alone until it has a window.
        if number > 40 and (luck := chance.random()) < 0.07:
            (set_event if luck < 0.01 else pod_event)(cluster, chance)
        cluster.step()
        cluster.clock.advance(3)
        writes = [(each.verb, each.resource.kind, each.name, each.body) for each in cluster.writes]
        yield writes, [(event.reason, event.message) for event in cluster.events], [*read]


@pytest.mark.sweep("seed", range(60), sample=[0, 4, 5])
def test_short_syncs_write_and_report_what_full_walks_do(seed):
    short_syncs = 0
    for ours, oracle in zip(live_through(CollaSetCluster, seed), live_through(Oracle, seed), strict=True):
        assert ours[:2] == oracle[:2]
        short_syncs += sum(count < SIZE / 2 for count in ours[2])
        assert min(oracle[2], default=SIZE) > SIZE / 2
    assert short_syncs > 5
