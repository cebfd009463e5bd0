"""Excluding, including, deleting the set, and pods whose IDs are wrong."""

import pytest

from controller.collaset import Settings
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, running


def stranger(name="stranger", **labels):
    metadata = {"name": name, "labels": {"app": "web", names.CONTROL: "true", **labels}}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app:v0"}]}}


def test_an_excluded_pod_and_its_claim_lose_their_owner_and_regain_it_when_included():
    cluster = running(m.colla_set(2, m.DATA, m.RETAIN))
    pod = cluster.pod(0)

    def both():
        return cluster.get(PODS, pod.name), cluster.get(PERSISTENT_VOLUME_CLAIMS, pod.claims["data"])

    cluster.change(m.merged(m.replicas(1), m.scaling(podToExclude=[pod.name])))
    assert [(obj.owners, obj.labels[names.ORPHANED]) for obj in both()] == [((), "true")] * 2
    assert (list(cluster.pool()), names.SERVICE_AVAILABLE in both()[0].labels) == ([1], True)
    cluster.change(m.replicas(2))
    cluster.change(m.replicas(3) | m.scaling(podToExclude=None, podToInclude=[pod.name]))
    assert [(obj.controller.name, obj.labels[names.INSTANCE_ID]) for obj in both()] == [("web", "2")] * 2
    assert not any(names.ORPHANED in obj.labels for obj in both())
    assert (cluster.pod(2).uid, cluster.count("delete", PODS)) == (pod.uid, 0)
    cluster.assert_whole()


def test_the_exclude_label_lets_a_pod_go_and_its_substitute_shares_no_claim():
    cluster = running(m.colla_set(1, m.DATA))
    pod = cluster.pod(0)
    cluster.label(pod, names.TO_EXCLUDE)
    cluster.settle()
    assert cluster.get(PODS, pod.name).owners == ()
    assert cluster.pod(0).claims != pod.claims and len(cluster.claims()) == 2


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
@pytest.mark.parametrize("control", ["true", None], ids=["watched", "unwatched"])
def test_a_pod_relabelled_for_debugging_leaves_its_claim_to_its_id(naming, control):
    cluster = running(m.colla_set(1, m.DATA, naming))
    pod = cluster.pod(0)
    cluster.assert_no_claim_is_shared()
    cluster.label(pod, "app", "debug")
    cluster.settle()
    cluster.label(pod, names.CONTROL, control)
    cluster.settle()
    assert (cluster.get(PODS, pod.name).owners, cluster.pods()) == ((), [])
    assert f"pod {pod.name}, which has left the set" in cluster.condition("Synced")["message"]
    cluster.delete_pod(pod)
    cluster.settle()
    assert (cluster.pod(0).claims, len(cluster.claims())) == (pod.claims, 1)


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
def test_a_relabelled_pod_that_gets_its_label_back_rejoins_with_its_id(naming):
    cluster = running(m.colla_set(2, m.DATA, naming))
    uids = cluster.uids()
    pod = cluster.pod(1)
    for value in ("debug", "web"):
        cluster.label(pod, "app", value)
        cluster.settle()
    assert (cluster.uids(), cluster.ids()) == (uids, [0, 1])
    cluster.assert_whole()


def test_an_id_that_starts_empty_beside_an_ownerless_claim_of_its_own_says_so():
    cluster = running(m.colla_set(1, m.DATA))
    pod = cluster.pod(0)
    cluster.change(m.merged(m.replicas(0), m.scaling(podToExclude=[pod.name])))
    cluster.delete_pod(pod)
    cluster.settle()
    cluster.change(m.replicas(1))
    (warning,) = [event for event in cluster.events if event.reason == "ClaimPassedOver"]
    assert pod.claims["data"] in warning.message


def test_the_later_gate_takes_handled_names_out_of_all_lists():
    cluster = running(
        m.colla_set(2), stranger(), settings=Settings.from_feature_gates("ReclaimScaleStrategy=true")
    )
    cluster.change(m.scaling(podToExclude=[cluster.pod(0).name], podToInclude=["stranger"]))
    assert cluster.spec()["scaleStrategy"] == {}


def test_an_ownerless_pod_is_never_adopted_unasked():
    cluster = running(m.colla_set(1), stranger())
    assert (cluster.get(PODS, "stranger").owners, len(cluster.all_pods())) == ((), 2)


def test_an_included_pod_with_no_revision_is_recreated_by_the_next_update():
    cluster = running(m.colla_set(1, m.BY_LABEL), stranger())
    cluster.change(m.merged(m.replicas(2), m.scaling(podToInclude=["stranger"])))
    assert (cluster.pod(1).name, cluster.available()) == ("stranger", 2)
    cluster.label(cluster.pod(1), names.UPDATE_INCLUDED)
    cluster.settle()
    assert (cluster.get(PODS, "stranger"), cluster.tags()) == (None, ["v1", "v1"])
    cluster.assert_whole()


def test_a_pod_moved_from_another_set_loses_the_foreign_claim_when_it_is_updated():
    labels = m.merged(
        {"selector": {"matchLabels": {"app": "web"}}}, m.template_metadata(labels={"app": "web"})
    )
    cluster = running(
        m.colla_set(0, m.DATA, m.BY_LABEL, m.DELETE),
        m.colla_set(1, labels, m.claims(m.claim("old")), name="api"),
    )
    pod = cluster.pod(0, "api")
    cluster.edit(m.merged(m.replicas(0), m.scaling(podToExclude=[pod.name])), name="api")
    cluster.change(m.merged(m.replicas(1), m.scaling(podToInclude=[pod.name])))
    assert (cluster.uids(), cluster.claims()[0].controller.name) == ([pod.uid], "web")
    cluster.change(m.rolling(byLabel=None))
    cluster.consent()
    assert [claim.labels[names.CLAIM_TEMPLATE] for claim in cluster.claims()] == ["data"]


def test_a_pod_that_cannot_be_included_is_left_alone_with_one_warning():
    cluster = running(m.colla_set(1), m.colla_set(1, name="api"), stranger(app="other"))
    cluster.change(m.scaling(podToInclude=["stranger", cluster.pod(0, "api").name, "absent"]))
    cluster.assert_whole()
    assert cluster.reasons() == ["IncludeNotAllowed"] * 3
    cluster.assert_at_rest()
    assert cluster.reasons() == []


@pytest.mark.parametrize("value", [None, "abc", "99999999999"])
@pytest.mark.parametrize("claims", [{}, m.DATA], ids=["no-claims", "claims"])
def test_a_pod_with_a_missing_or_malformed_id_gets_its_own_back(value, claims):
    cluster = running(m.colla_set(3, claims))
    pod, uids = cluster.pod(1), cluster.uids()
    cluster.label(pod, names.INSTANCE_ID, value)
    cluster.change(m.image("v2"))
    assert (cluster.uids(), cluster.tags()) == (uids, ["v2"] * 3)
    assert pod.name in cluster.condition("InstanceIDsRepaired")["message"]
    cluster.assert_whole()
    cluster.change(m.replicas(4))
    assert cluster.condition("InstanceIDsRepaired") is None


def test_a_pod_relabelled_with_anothers_id_is_known_by_its_claims():
    cluster = running(m.colla_set(2, m.DATA))
    uids = cluster.uids()
    cluster.label(cluster.pod(1), names.INSTANCE_ID, "0")
    cluster.settle()
    assert (cluster.ids(), cluster.uids()) == ([0, 1], uids)


def test_of_two_pods_with_one_id_the_healthier_stays_and_no_claim_is_touched():
    cluster = running(m.colla_set(1, m.DATA))
    original, claims = cluster.pod(0), cluster.claim_names()
    double = cluster.manifest(PODS, original.name)
    metadata = {key: double["metadata"][key] for key in ("labels", "ownerReferences")}
    cluster.apply(
        {
            "kind": "Pod",
            "metadata": {**metadata, "name": "double", "finalizers": [TRAFFIC]},
            "spec": double["spec"],
        }
    )
    cluster.settle()
    assert cluster.verdict("Synced") == ("False", "DuplicateInstanceID")
    assert "double" in cluster.condition("Synced")["message"]
    cluster.patch(PODS, "double", {"metadata": {"finalizers": []}})
    cluster.settle()
    assert (cluster.uids(), cluster.claim_names()) == ([original.uid], claims)
    cluster.assert_whole()


def test_a_lost_context_is_written_again_from_the_pods():
    cluster = running(m.colla_set(2))
    cluster.change(m.merged(m.image("v2"), m.partition(1)))
    pool, uids = cluster.pool(), cluster.uids()
    cluster.delete(names.RESOURCE_CONTEXTS, "web")
    cluster.settle()
    assert (cluster.pool(), cluster.uids()) == (pool, uids)


@pytest.mark.parametrize("decorations", [[], [m.decoration()]], ids=["plain", "decorated"])
def test_deleting_a_set_drains_its_pods_says_what_blocks_and_leaves_nothing(decorations):
    cluster = running(*decorations, m.colla_set(2, m.DATA, m.DELETE))
    held = cluster.pod(0)
    cluster.finalize(held, TRAFFIC)
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    assert [owner.kind for owner in cluster.get(PODS, held.name).owners] == ["CollaSet"]
    assert cluster.verdict("Terminating") == ("False", "ReclaimingTargetsDeletion")
    for part in (held.name, TRAFFIC, "since 2030-"):
        assert part in cluster.condition("Terminating")["message"]
    cluster.finalize(held)
    cluster.settle()
    kinds = {obj.resource for obj in cluster.api.objects()}
    assert kinds == ({names.POD_DECORATIONS, CONTROLLER_REVISIONS} if decorations else set())


@pytest.mark.parametrize("collector_first", [False, True])
def test_orphaning_leaves_the_pods_serving_and_their_claims(collector_first):
    cluster = running(m.decoration(), m.colla_set(2, m.DATA))
    uids = {pod.uid for pod in cluster.pods()}
    cluster.finalize(cluster.pod(1), TRAFFIC)
    cluster.change(m.replicas(1))
    cluster.delete(names.COLLA_SETS, "web", propagation="Orphan")
    for _ in range(2 * collector_first):
        cluster.actors[1](cluster)
    cluster.settle()
    assert cluster.get(names.COLLA_SETS, "web") is None
    assert {pod.uid for pod in cluster.all_pods() if pod.serving} == uids
    assert [obj.owners for obj in (*cluster.list(PODS), *cluster.claims())] == [()] * 4


def test_a_set_made_again_after_orphaning_takes_its_pods_back_without_a_restart():
    cluster = running(m.colla_set(2, m.DATA))
    pods = cluster.pods()
    cluster.delete(names.COLLA_SETS, "web", propagation="Orphan")
    cluster.settle()
    cluster.apply(m.colla_set(2, m.DATA, m.scaling(podToInclude=[pod.name for pod in pods])))
    cluster.settle()
    assert {pod.uid: pod.claims for pod in cluster.pods()} == {pod.uid: pod.claims for pod in pods}
    assert cluster.claim_ids() == cluster.ids()
    cluster.assert_whole()
