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
    fleet = running(m.colla_set(2, m.DATA, m.RETAIN))
    pod = fleet.pod(0)

    def both():
        return fleet.get(PODS, pod.name), fleet.get(PERSISTENT_VOLUME_CLAIMS, pod.claims["data"])

    fleet.change(m.merged(m.replicas(1), m.scaling(podToExclude=[pod.name])))
    assert [(obj.owners, obj.labels[names.ORPHANED]) for obj in both()] == [((), "true")] * 2
    assert (list(fleet.pool()), names.SERVICE_AVAILABLE in both()[0].labels) == ([1], True)
    fleet.change(m.replicas(2))
    fleet.change(m.replicas(3) | m.scaling(podToExclude=None, podToInclude=[pod.name]))
    assert [(obj.controller.name, obj.labels[names.INSTANCE_ID]) for obj in both()] == [("web", "2")] * 2
    assert not any(names.ORPHANED in obj.labels for obj in both())
    assert (fleet.pod(2).uid, fleet.count("delete", PODS)) == (pod.uid, 0)
    fleet.assert_whole()


def test_the_exclude_label_lets_a_pod_go_and_its_substitute_shares_no_claim():
    fleet = running(m.colla_set(1, m.DATA))
    pod = fleet.pod(0)
    fleet.label(pod, names.TO_EXCLUDE)
    fleet.settle()
    assert fleet.get(PODS, pod.name).owners == ()
    assert fleet.pod(0).claims != pod.claims and len(fleet.claims()) == 2


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
@pytest.mark.parametrize("control", ["true", None], ids=["watched", "unwatched"])
def test_a_pod_relabelled_for_debugging_leaves_its_claim_to_its_id(naming, control):
    fleet = running(m.colla_set(1, m.DATA, naming))
    pod = fleet.pod(0)
    fleet.assert_no_claim_is_shared()
    fleet.label(pod, "app", "debug")
    fleet.settle()
    fleet.label(pod, names.CONTROL, control)
    fleet.settle()
    assert (fleet.get(PODS, pod.name).owners, fleet.pods()) == ((), [])
    assert f"pod {pod.name}, which has left the set" in fleet.condition("Synced")["message"]
    fleet.delete_pod(pod)
    fleet.settle()
    assert (fleet.pod(0).claims, len(fleet.claims())) == (pod.claims, 1)


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
def test_a_relabelled_pod_that_gets_its_label_back_rejoins_with_its_id(naming):
    fleet = running(m.colla_set(2, m.DATA, naming))
    uids = fleet.uids()
    pod = fleet.pod(1)
    for value in ("debug", "web"):
        fleet.label(pod, "app", value)
        fleet.settle()
    assert (fleet.uids(), fleet.ids()) == (uids, [0, 1])
    fleet.assert_whole()


def test_an_id_that_starts_empty_beside_an_ownerless_claim_of_its_own_says_so():
    fleet = running(m.colla_set(1, m.DATA))
    pod = fleet.pod(0)
    fleet.change(m.merged(m.replicas(0), m.scaling(podToExclude=[pod.name])))
    fleet.delete_pod(pod)
    fleet.settle()
    fleet.change(m.replicas(1))
    (warning,) = [event for event in fleet.events if event.reason == "ClaimPassedOver"]
    assert pod.claims["data"] in warning.message


def test_the_later_gate_takes_handled_names_out_of_all_lists():
    fleet = running(
        m.colla_set(2), stranger(), settings=Settings.from_feature_gates("ReclaimScaleStrategy=true")
    )
    fleet.change(m.scaling(podToExclude=[fleet.pod(0).name], podToInclude=["stranger"]))
    assert fleet.spec()["scaleStrategy"] == {}


def test_an_ownerless_pod_is_never_adopted_unasked():
    fleet = running(m.colla_set(1), stranger())
    assert (fleet.get(PODS, "stranger").owners, len(fleet.all_pods())) == ((), 2)


def test_an_included_pod_with_no_revision_is_recreated_by_the_next_update():
    fleet = running(m.colla_set(1, m.BY_LABEL), stranger())
    fleet.change(m.merged(m.replicas(2), m.scaling(podToInclude=["stranger"])))
    assert (fleet.pod(1).name, fleet.available()) == ("stranger", 2)
    fleet.label(fleet.pod(1), names.UPDATE_INCLUDED)
    fleet.settle()
    assert (fleet.get(PODS, "stranger"), fleet.tags()) == (None, ["v1", "v1"])
    fleet.assert_whole()


def test_a_pod_moved_from_another_set_loses_the_foreign_claim_when_it_is_updated():
    labels = m.merged(
        {"selector": {"matchLabels": {"app": "web"}}}, m.template_metadata(labels={"app": "web"})
    )
    fleet = running(
        m.colla_set(0, m.DATA, m.BY_LABEL, m.DELETE),
        m.colla_set(1, labels, m.claims(m.claim("old")), name="api"),
    )
    pod = fleet.pod(0, "api")
    fleet.edit(m.merged(m.replicas(0), m.scaling(podToExclude=[pod.name])), name="api")
    fleet.change(m.merged(m.replicas(1), m.scaling(podToInclude=[pod.name])))
    assert (fleet.uids(), fleet.claims()[0].controller.name) == ([pod.uid], "web")
    fleet.change(m.rolling(byLabel=None))
    fleet.consent()
    assert [claim.labels[names.CLAIM_TEMPLATE] for claim in fleet.claims()] == ["data"]


def test_a_pod_that_cannot_be_included_is_left_alone_with_one_warning():
    fleet = running(m.colla_set(1), m.colla_set(1, name="api"), stranger(app="other"))
    fleet.change(m.scaling(podToInclude=["stranger", fleet.pod(0, "api").name, "absent"]))
    fleet.assert_whole()
    assert fleet.reasons() == ["IncludeNotAllowed"] * 3
    fleet.assert_at_rest()
    assert fleet.reasons() == []


@pytest.mark.parametrize("value", [None, "abc", "99999999999"])
@pytest.mark.parametrize("claims", [{}, m.DATA], ids=["no-claims", "claims"])
def test_a_pod_with_a_missing_or_malformed_id_gets_its_own_back(value, claims):
    fleet = running(m.colla_set(3, claims))
    pod, uids = fleet.pod(1), fleet.uids()
    fleet.label(pod, names.INSTANCE_ID, value)
    fleet.change(m.image("v2"))
    assert (fleet.uids(), fleet.tags()) == (uids, ["v2"] * 3)
    assert pod.name in fleet.condition("InstanceIDsRepaired")["message"]
    fleet.assert_whole()
    fleet.change(m.replicas(4))
    assert fleet.condition("InstanceIDsRepaired") is None


def test_a_pod_relabelled_with_anothers_id_is_known_by_its_claims():
    fleet = running(m.colla_set(2, m.DATA))
    uids = fleet.uids()
    fleet.label(fleet.pod(1), names.INSTANCE_ID, "0")
    fleet.settle()
    assert (fleet.ids(), fleet.uids()) == ([0, 1], uids)


def test_of_two_pods_with_one_id_the_healthier_stays_and_no_claim_is_touched():
    fleet = running(m.colla_set(1, m.DATA))
    keeper, claims = fleet.pod(0), fleet.claim_names()
    double = fleet.manifest(PODS, keeper.name)
    metadata = {key: double["metadata"][key] for key in ("labels", "ownerReferences")}
    fleet.apply(
        {
            "kind": "Pod",
            "metadata": {**metadata, "name": "double", "finalizers": [TRAFFIC]},
            "spec": double["spec"],
        }
    )
    fleet.settle()
    assert fleet.verdict("Synced") == ("False", "DuplicateInstanceID")
    assert "double" in fleet.condition("Synced")["message"]
    fleet.patch(PODS, "double", {"metadata": {"finalizers": []}})
    fleet.settle()
    assert (fleet.uids(), fleet.claim_names()) == ([keeper.uid], claims)
    fleet.assert_whole()


def test_a_lost_context_is_written_again_from_the_pods():
    fleet = running(m.colla_set(2))
    fleet.change(m.merged(m.image("v2"), m.partition(1)))
    pool, uids = fleet.pool(), fleet.uids()
    fleet.delete(names.RESOURCE_CONTEXTS, "web")
    fleet.settle()
    assert (fleet.pool(), fleet.uids()) == (pool, uids)


@pytest.mark.parametrize("decorations", [[], [m.decoration()]], ids=["plain", "decorated"])
def test_deleting_a_set_drains_its_pods_says_what_blocks_and_leaves_nothing(decorations):
    fleet = running(*decorations, m.colla_set(2, m.DATA, m.DELETE))
    held = fleet.pod(0)
    fleet.finalize(held, TRAFFIC)
    fleet.delete(names.COLLA_SETS, "web")
    fleet.settle()
    assert [owner.kind for owner in fleet.get(PODS, held.name).owners] == ["CollaSet"]
    assert fleet.verdict("Terminating") == ("False", "ReclaimingTargetsDeletion")
    for part in (held.name, TRAFFIC, "since 2030-"):
        assert part in fleet.condition("Terminating")["message"]
    fleet.finalize(held)
    fleet.settle()
    kinds = {obj.resource for obj in fleet.api.objects()}
    assert kinds == ({names.POD_DECORATIONS, CONTROLLER_REVISIONS} if decorations else set())


@pytest.mark.parametrize("collector_first", [False, True])
def test_orphaning_leaves_the_pods_serving_and_their_claims(collector_first):
    fleet = running(m.decoration(), m.colla_set(2, m.DATA))
    uids = {pod.uid for pod in fleet.pods()}
    fleet.finalize(fleet.pod(1), TRAFFIC)
    fleet.change(m.replicas(1))
    fleet.delete(names.COLLA_SETS, "web", propagation="Orphan")
    for _ in range(2 * collector_first):
        fleet.actors[1](fleet)
    fleet.settle()
    assert fleet.get(names.COLLA_SETS, "web") is None
    assert {pod.uid for pod in fleet.all_pods() if pod.serving} == uids
    assert [obj.owners for obj in (*fleet.list(PODS), *fleet.claims())] == [()] * 4


def test_a_set_made_again_after_orphaning_takes_its_pods_back_without_a_restart():
    fleet = running(m.colla_set(2, m.DATA))
    pods = fleet.pods()
    fleet.delete(names.COLLA_SETS, "web", propagation="Orphan")
    fleet.settle()
    fleet.apply(m.colla_set(2, m.DATA, m.scaling(podToInclude=[pod.name for pod in pods])))
    fleet.settle()
    assert {pod.uid: pod.claims for pod in fleet.pods()} == {pod.uid: pod.claims for pod in pods}
    assert fleet.claim_ids() == fleet.ids()
    fleet.assert_whole()
