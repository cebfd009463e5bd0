"""Starting over objects in the form that Kuperator leaves them. They are built here, not recorded from it."""

import copy
import json

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from informers import Invalid
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CRDS, CollaSetCluster

REVISION = "web-5b9c6d4f7"
CONTAINER = {"name": "app", "image": "app:v1", "resources": {"limits": {"cpu": "500m"}}}


def owned_by(obj):
    return [
        {
            "apiVersion": m.API_VERSION,
            "kind": obj.resource.kind,
            "name": obj.name,
            "uid": obj.uid,
            "controller": True,
        }
    ]


def revision(owner, name, spec):
    metadata = {"name": name, "labels": {"app": "web"}, "ownerReferences": owned_by(owner)}
    return {
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": metadata,
        "revision": 1,
        "data": {"spec": spec},
    }


def left_by_kuperator(*patches, claim_size="1Gi", **options):
    """Two running pods. No hash is the one that we would compute, and the claims are an early release's."""
    cluster = CollaSetCluster(**options)
    manifest = m.colla_set(2, m.DATA, m.image("v1", resources={"limits": {"cpu": 0.5}}, tty=False), *patches)
    manifest["metadata"]["finalizers"] = [names.SET_FINALIZER]
    conditions = [{"type": "Scale", "status": "True", "reason": "Scaled"}]
    status = {"currentRevision": REVISION, "updatedRevision": REVISION, "conditions": conditions}
    owner = cluster.load({**manifest, "status": status})
    metadata = {"creationTimestamp": None, "labels": {"app": "web"}}
    template = {"$patch": "replace", "metadata": metadata, "spec": {"containers": [CONTAINER]}}
    stored_claim = {**m.claim(), "metadata": {"name": "data", "creationTimestamp": None}, "status": {}}
    cluster.load(revision(owner, REVISION, {"template": template, "volumeClaimTemplates": [stored_claim]}))
    data = {"Owner": "web", "Revision": REVISION, "PodDecorationRevisions": "[]"}
    contexts = {"contexts": [{"id": number, "data": data} for number in (0, 1)]}
    cluster.load(
        {
            "apiVersion": m.API_VERSION,
            "kind": "ResourceContext",
            "metadata": {"name": "web"},
            "spec": contexts,
        }
    )
    for instance in (0, 1):
        labels = {"app": "web", names.CONTROL: "true", names.INSTANCE_ID: str(instance)}
        claim = {"name": f"web-data-x{instance}", "labels": {**labels, names.CLAIM_HASH: "bcd456"}}
        spec = m.claim(size=claim_size, storageClassName="standard", volumeMode="Filesystem")["spec"]
        cluster.load(
            {
                "kind": "PersistentVolumeClaim",
                "metadata": {**claim, "ownerReferences": owned_by(owner)},
                "spec": spec,
            }
        )
        pod = {
            "name": f"web-p{instance}",
            "labels": {**labels, names.REVISION: REVISION, names.SERVICE_AVAILABLE: "1"},
            "annotations": {names.DECORATION_REVISIONS: "[]"},
            "ownerReferences": owned_by(owner),
        }
        spec = {
            "containers": [CONTAINER],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim["name"]}}],
            "readinessGates": [{"conditionType": names.READINESS_GATE}],
        }
        gate = {"type": names.READINESS_GATE, "status": "True"}
        cluster.load({"kind": "Pod", "metadata": pod, "spec": spec, "status": {"conditions": [gate]}})
    for _ in range(3):
        cluster.actors[0](cluster)
    return cluster


def touched(cluster):
    """The resources written to, other than sets, revisions and the owner references of claims."""
    writes = [
        request
        for request in cluster.writes
        if (request.verb, request.resource) != ("patch", PERSISTENT_VOLUME_CLAIMS)
        or request.body.keys() != {"metadata"}
        or "ownerReferences" not in request.body["metadata"]
    ]
    return {request.resource for request in writes} - {names.COLLA_SETS, CONTROLLER_REVISIONS}


@pytest.mark.parametrize("claim_size", ["1Gi", "5Gi"], ids=["as-made", "expanded-by-hand"])
def test_nothing_is_written_but_the_claims_owners(claim_size):
    cluster = left_by_kuperator(claim_size=claim_size)
    cluster.settle()
    assert touched(cluster) == set()
    assert (cluster.status()["updatedRevision"], cluster.status()["updatedAvailableReplicas"]) == (
        REVISION,
        2,
    )
    assert len(cluster.list(CONTROLLER_REVISIONS)) == 1


@pytest.mark.parametrize("claim_size", ["1Gi", "5Gi"], ids=["as-made", "expanded-by-hand"])
def test_later_updates_and_deletions_keep_the_claims(claim_size):
    cluster = left_by_kuperator(claim_size=claim_size)
    uids = cluster.uids()
    cluster.change(m.image("v2", resources=CONTAINER["resources"]))
    assert (cluster.uids(), cluster.tags()) == (uids, ["v2", "v2"])
    cluster.delete_pod(cluster.pod(0))
    cluster.change(m.env("fast"))
    assert [pod.claims["data"] for pod in cluster.pods()] == ["web-data-x0", "web-data-x1"]
    # Only the names of the new pods are added to them.
    recorded = [request for request in cluster.writes if "ownerReferences" not in str(request.body)]
    assert {
        (request.verb, *request.body, *request.body["metadata"], *request.body["metadata"]["annotations"])
        for request in recorded
        if request.resource == PERSISTENT_VOLUME_CLAIMS
    } == {("patch", "metadata", "annotations", "uid", names.LAST_POD)}
    assert cluster.created(PERSISTENT_VOLUME_CLAIMS) == 0


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_its_claims_outlive_the_set_and_serve_the_next(propagation):
    cluster = left_by_kuperator()
    cluster.sync("web")
    cluster.delete(names.COLLA_SETS, "web", propagation=propagation)
    cluster.actors[1](cluster)  # the garbage collector is quicker than we are
    cluster.settle()
    cluster.apply(m.colla_set(2, m.DATA))
    cluster.settle()
    assert [pod.claims["data"] for pod in cluster.pods()] == ["web-data-x0", "web-data-x1"]


def test_a_revision_that_takes_no_patch_holds_nothing_up():
    cluster = left_by_kuperator()
    cluster.fail(
        "patch", CONTROLLER_REVISIONS, Invalid("data: field is immutable", code=422), times=float("inf")
    )
    cluster.change(m.replicas(3))
    cluster.assert_whole()
    cluster.assert_at_rest()


def test_fields_that_kuperator_dropped_restart_nothing_until_the_template_changes():
    probe = {"readinessProbe": {"grpc": {"port": 9000}}}
    cluster = left_by_kuperator(m.image("v1", resources=CONTAINER["resources"], **probe))
    cluster.settle()
    cluster.restart()
    cluster.change(m.scaling(operationDelaySeconds=1))
    assert touched(cluster) == set()
    cluster.change(m.image("v2", resources=CONTAINER["resources"], **probe))
    assert all("readinessProbe" in obj.to_dict()["spec"]["containers"][0] for obj in cluster.list(PODS))


def test_a_newer_field_added_after_the_takeover_is_a_change():
    cluster = left_by_kuperator()
    cluster.settle()
    cluster.change({"template": {"spec": {"hostUsers": False}}})
    assert [obj.to_dict()["spec"].get("hostUsers") for obj in cluster.list(PODS)] == [False, False]


def test_an_update_in_place_that_kuperator_began_is_finished():
    cluster = left_by_kuperator()
    pod = cluster.pod(0)
    steps = {ops.OPERATING: "1", ops.TYPE: "update", ops.PRE_CHECKED: "1", ops.OPERATE: "1"}
    labels = {ops.label(step, ops.SET_ID): value for step, value in steps.items()}
    states = {"containerStates": {"app": {"latestImage": "app:v1", "lastImageID": "sha256:older"}}}
    annotations = {names.LAST_POD_STATUS: json.dumps(states)}
    cluster.patch(PODS, pod.name, {"metadata": {"labels": labels, "annotations": annotations}})
    cluster.settle()
    assert (cluster.pod(0).uid, cluster.pod(0).restarts, cluster.reasons()) == (
        pod.uid,
        0,
        ["ClaimNotMounted", "UpdatePodFinished"],
    )
    cluster.assert_whole()


def test_a_decoration_keeps_its_revision_although_its_defaults_are_spelt_otherwise():
    cluster = left_by_kuperator()
    template = {"metadata": [{"labels": {"tier": "a"}}]}
    status = {"observedGeneration": 1, "currentRevision": "proxy-old", "updatedRevision": "proxy-old"}
    owner = cluster.load({**m.decoration(template=template), "status": status})
    cluster.load(revision(owner, "proxy-old", {"template": {**template, "$patch": "replace"}}))
    applied = json.dumps([{"name": "proxy", "revision": "proxy-old"}])
    for pod in cluster.pods():
        cluster.patch(PODS, pod.name, {"metadata": {"annotations": {names.DECORATION_REVISIONS: applied}}})
    cluster.settle()
    assert PODS not in touched(cluster)
    assert cluster.status("proxy", names.POD_DECORATIONS)["updatedPods"] == 2


def test_under_a_crd_that_prunes_our_status_fields_it_comes_to_rest():
    crds = copy.deepcopy(CRDS)
    status = crds[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]
    del status["selector"], status["conditions"]["items"]["properties"]["observedGeneration"]
    cluster = left_by_kuperator(crds=crds)
    cluster.change(m.replicas(3))
    assert "selector" not in cluster.status()
    cluster.assert_at_rest()


def test_kuperators_finalizer_does_not_keep_a_deleted_rule():
    rule = m.transition_rule(m.budget(maxUnavailableValue=1))
    rule["metadata"]["finalizers"] = ["podtransitionrule.kusionstack.io/need-clean-up"]
    cluster = CollaSetCluster(rule)
    cluster.delete(names.POD_TRANSITION_RULES, "guard")
    cluster.settle()
    assert cluster.get(names.POD_TRANSITION_RULES, "guard") is None


@pytest.mark.parametrize(("tag", "refused"), [("v1", False), ("v2", True)])
def test_any_field_that_kuperator_dropped_restarts_nothing_but_a_change_that_it_missed_counts(tag, refused):
    cluster = left_by_kuperator(m.image(tag, resources=CONTAINER["resources"], misspelt={"a": "b"}))
    cluster.patch(names.COLLA_SETS, "web", {"status": {"observedGeneration": 1}}, subresource="status")
    uids = cluster.uids()
    cluster.settle()
    cluster.restart()
    cluster.change(m.scaling(operationDelaySeconds=1))
    assert (cluster.uids(), cluster.tags()) == (uids, ["v1", "v1"])
    assert ("misspelt" in cluster.condition("Update")["message"]) == refused


def test_a_field_added_after_kuperators_last_pass_is_a_change():
    cluster = left_by_kuperator()
    cluster.patch(names.COLLA_SETS, "web", {"status": {"observedGeneration": 1}}, subresource="status")
    cluster.change({"template": {"spec": {"priorityClassName": "high"}}})
    assert [obj.to_dict()["spec"].get("priorityClassName") for obj in cluster.list(PODS)] == ["high", "high"]


@pytest.mark.parametrize(("policy", "left"), [({"whenScaled": "Delete"}, [0]), ({}, [0, 1])])
def test_claims_are_deleted_only_if_its_set_said_so(policy, left):
    cluster = left_by_kuperator(m.retention(**policy))
    cluster.settle()
    cluster.change(m.replicas(1))
    assert cluster.claim_ids() == left and "RetentionCorrected" not in cluster.reasons()
