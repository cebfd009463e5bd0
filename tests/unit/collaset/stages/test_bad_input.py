"""Bad specs and refusals give a condition, few requests, and no harm."""

import threading

import pytest

from controller.collaset import context
from controller.collaset.api import names
from controller.collaset.batches import Writes
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from informers import Forbidden, Invalid
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, CollaSetCluster, running


def quota(cluster, most):
    def admit(request, new):
        if (request.verb, request.resource) == ("create", PODS) and len(cluster.list(PODS)) >= most:
            raise Forbidden(f"exceeded quota: small, limited: pods={most}", code=403)

    cluster.api.admission.append(admit)


@pytest.mark.parametrize(
    ("patch", "word"),
    [
        (m.template_metadata(labels={"app": "other"}), "does not match spec.template.metadata.labels"),
        ({"selector": {"matchLabels": None}}, "empty"),
        ({"selector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}, "at least one value"),
        ({"template": {"spec": {"containers": []}}}, "containers"),
        ({"template": {"spec": {"volumes": "none"}}}, "volumes"),
        (m.template_metadata(labels={"count": 3}), "labels"),
        (m.template_metadata(labels={names.TO_DELETE: "1"}), "remove every new pod"),
        (m.claims(m.claim(), m.claim()), "metadata.name"),
        (m.claims(m.claim(size="big")), "not a quantity"),
        (m.replicas(-1), "replicas"),
        (m.replicas(10_001), "replicas"),
        (m.scaling(podToDelete=["a"], podToInclude=["a"]), "both"),
        (m.merged(m.SEQUENTIAL, m.scaling(podToExclude=["a"])), "PersistentSequence"),
        (m.rolling(maxUnavailable="0%"), "maxSurge"),
    ],
)
def test_an_invalid_spec_is_told_and_harms_no_pod_and_no_other_set(patch, word):
    cluster = running(m.colla_set(2), m.colla_set(1, name="api"))
    cluster.api.checks_schemas = False
    uids = cluster.uids()
    cluster.change(patch)
    assert (
        cluster.verdict("Synced") == ("False", "InvalidSpec")
        and word in cluster.condition("Synced")["message"]
    )
    assert (cluster.uids(), cluster.available(), cluster.status()["observedGeneration"]) == (uids, 2, 2)
    assert len(cluster.requests) == 1
    cluster.change(m.replicas(2), name="api")
    cluster.assert_whole("api")


def test_a_spec_that_turns_invalid_leaves_no_pod_drained():
    cluster = running(m.colla_set(2))
    for pod in cluster.pods():
        cluster.finalize(pod, TRAFFIC)
    cluster.change(m.merged(m.replicas(1), m.image("v2")))
    assert cluster.available() == 0
    cluster.change(m.template_metadata(labels={"app": "other"}))
    assert cluster.available() == 2


def test_a_refused_template_costs_one_request_a_try_and_no_event_of_success():
    cluster = CollaSetCluster(m.colla_set(500, m.image("bad")))
    cluster.refuse_pods("bad")
    cluster.sync("web")
    assert (cluster.count("create", PODS), cluster.reasons()) == (1, ["ScaleOutFailed"])
    cluster.run_for(300)
    assert cluster.count("create", PODS) < 25
    assert cluster.verdict("Scale") == ("False", "ScaleOutFailed") and cluster.verdict("Update") == (
        "True",
        "Updated",
    )
    assert "bad is not allowed" in cluster.condition("Scale")["message"]


def test_a_refused_claim_stops_before_the_pod():
    cluster = CollaSetCluster(m.colla_set(50, m.DATA))
    cluster.fail(
        "create", PERSISTENT_VOLUME_CLAIMS, Invalid("no such access mode", code=422), times=float("inf")
    )
    cluster.sync("web")
    assert (cluster.count("create", PERSISTENT_VOLUME_CLAIMS), cluster.count("create", PODS)) == (1, 0)


def test_creating_ends_with_the_first_failed_batch_and_keeps_what_succeeded():
    cluster = CollaSetCluster(m.colla_set(100))
    quota(cluster, 5)
    cluster.sync("web")
    assert cluster.ids() == [0, 1, 2, 3, 4]
    assert cluster.count("create", PODS) <= 7
    assert [
        instance for instance, data in cluster.pool().items() if "PodJustCreate" not in data
    ] == cluster.ids()
    assert "exceeded quota" in cluster.condition("Scale")["message"]
    assert [event.message.partition(":")[0] for event in cluster.events if event.reason == "ScaleOut"] == [
        "created 5 pods"
    ]


def test_a_deleted_pod_returns_although_new_ones_are_refused():
    cluster = running(m.colla_set(2))
    cluster.refuse_pods("bad")
    cluster.edit(m.merged(m.image("bad"), m.replicas(4)))
    cluster.delete_pod(cluster.pod(1))
    cluster.run_for(30)
    assert (cluster.ids(), cluster.tags()) == ([0, 1], ["v1", "v1"])


def test_under_a_full_quota_pods_are_recreated_one_at_a_time():
    cluster = running(m.colla_set(3, m.policy("Recreate")))
    quota(cluster, 3)
    sizes = []
    cluster.injector.interceptors.append(lambda act: sizes.append(len(cluster.pods())))
    cluster.change(m.image("v2"))
    assert (cluster.tags(), min(sizes)) == (["v2"] * 3, 2)


def test_a_taken_sequential_name_holds_up_only_its_own_id():
    squatter = {"kind": "Pod", "metadata": {"name": "web-0"}, "spec": {"containers": [{"name": "a"}]}}
    cluster = CollaSetCluster(squatter, m.colla_set(3, m.SEQUENTIAL))
    cluster.run_for(10)
    assert cluster.ids() == [1, 2] and "web-0" in cluster.condition("Scale")["message"]


def test_a_pool_that_would_outgrow_etcd_is_refused_and_its_pods_still_return(monkeypatch):
    monkeypatch.setattr(context, "MAX_BYTES", 1000)
    cluster = running(m.colla_set(2))
    cluster.edit(m.replicas(50))
    cluster.delete_pod(cluster.pod(0))
    cluster.run_for(10)
    assert cluster.ids() == [0, 1] and "cannot hold 50 IDs" in cluster.condition("Scale")["message"]


def test_the_creates_of_one_batch_really_run_at_once():
    cluster = CollaSetCluster(m.colla_set(7))
    object.__setattr__(cluster.context("web")._dependencies.environment, "threads", True)
    ctx = cluster.context("web")
    barrier = threading.Barrier(4, timeout=30)
    assert len(Writes(ctx).each(range(7), lambda item: item < 3 or barrier.wait())) == 7


def test_conditions_are_sorted_and_stable():
    cluster = running(m.colla_set(1))
    before = cluster.status()["conditions"]
    assert [condition["type"] for condition in before] == [
        *("Scale", "Stuck", "Synced", "Update"),
        *("Ready", "Reconciling", "Stalled"),
    ]
    cluster.clock.advance(100)
    cluster.assert_at_rest()
    assert cluster.status()["conditions"] == before


@pytest.mark.parametrize(
    ("change", "made"), [(m.claims(m.claim(), m.claim("logs")), 0), (m.env("fast"), 2)], ids=["claim", "pod"]
)
def test_a_full_quota_of_claims_holds_only_updates_that_need_a_new_one(change, made):
    def admit(request, new):
        if (request.verb, request.resource) == ("create", PERSISTENT_VOLUME_CLAIMS):
            raise Forbidden("exceeded quota: small, limited: persistentvolumeclaims=2", code=403)

    cluster = running(m.colla_set(2, m.DATA))
    cluster.api.admission.append(admit)
    cluster.edit(change)
    cluster.run_for(60)
    assert (cluster.available(), cluster.created(PODS)) == (2, made)
    assert ("exceeded quota" in cluster.condition("Update")["message"]) == (not made)
    cluster.api.admission.remove(admit)
    cluster.settle()
    assert cluster.status()["updatedAvailableReplicas"] == 2
