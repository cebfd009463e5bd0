"""Bad specs and refusals give a condition, few requests, and no harm."""

import threading

import pytest

from controller.collaset import context
from controller.collaset.api import names
from controller.collaset.batches import Writes
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from informers import Forbidden, Invalid
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, Fleet, running


def quota(fleet, most):
    def admit(request, new):
        if (request.verb, request.resource) == ("create", PODS) and len(fleet.list(PODS)) >= most:
            raise Forbidden(f"exceeded quota: small, limited: pods={most}", code=403)

    fleet.api.admission.append(admit)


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
    fleet = running(m.colla_set(2), m.colla_set(1, name="api"))
    uids = fleet.uids()
    fleet.change(patch)
    assert (
        fleet.verdict("Synced") == ("False", "InvalidSpec") and word in fleet.condition("Synced")["message"]
    )
    assert (fleet.uids(), fleet.available(), fleet.status()["observedGeneration"]) == (uids, 2, 2)
    assert len(fleet.requests) == 1
    fleet.change(m.replicas(2), name="api")
    fleet.assert_whole("api")


def test_a_spec_that_turns_invalid_leaves_no_pod_drained():
    fleet = running(m.colla_set(2))
    for pod in fleet.pods():
        fleet.finalize(pod, TRAFFIC)
    fleet.change(m.merged(m.replicas(1), m.image("v2")))
    assert fleet.available() == 0
    fleet.change(m.template_metadata(labels={"app": "other"}))
    assert fleet.available() == 2


def test_a_refused_template_costs_one_request_a_try_and_no_event_of_success():
    fleet = Fleet(m.colla_set(500, m.image("bad")))
    fleet.refuse_pods("bad")
    fleet.sync("web")
    assert (fleet.count("create", PODS), fleet.reasons()) == (1, ["ScaleOutFailed"])
    fleet.run_for(300)
    assert fleet.count("create", PODS) < 25
    assert fleet.verdict("Scale") == ("False", "ScaleOutFailed") and fleet.verdict("Update") == (
        "True",
        "Updated",
    )
    assert "bad is not allowed" in fleet.condition("Scale")["message"]


def test_a_refused_claim_stops_before_the_pod():
    fleet = Fleet(m.colla_set(50, m.DATA))
    fleet.fail(
        "create", PERSISTENT_VOLUME_CLAIMS, Invalid("no such access mode", code=422), times=float("inf")
    )
    fleet.sync("web")
    assert (fleet.count("create", PERSISTENT_VOLUME_CLAIMS), fleet.count("create", PODS)) == (1, 0)


def test_creating_ends_with_the_first_failed_batch_and_keeps_what_succeeded():
    fleet = Fleet(m.colla_set(100))
    quota(fleet, 5)
    fleet.sync("web")
    assert (fleet.count("create", PODS), fleet.ids()) == (1 + 2 + 4, [0, 1, 2, 3, 4])
    assert [instance for instance, data in fleet.pool().items() if "PodJustCreate" not in data] == fleet.ids()
    assert "exceeded quota" in fleet.condition("Scale")["message"]
    assert [event.message.partition(":")[0] for event in fleet.events if event.reason == "ScaleOut"] == [
        "created 5 pods"
    ]


def test_a_deleted_pod_returns_although_new_ones_are_refused():
    fleet = running(m.colla_set(2))
    fleet.refuse_pods("bad")
    fleet.edit(m.merged(m.image("bad"), m.replicas(4)))
    fleet.delete_pod(fleet.pod(1))
    fleet.run_for(30)
    assert (fleet.ids(), fleet.tags()) == ([0, 1], ["v1", "v1"])


def test_under_a_full_quota_pods_are_recreated_one_at_a_time():
    fleet = running(m.colla_set(3, m.policy("Recreate")))
    quota(fleet, 3)
    sizes = []
    fleet.seams.interceptors.append(lambda act: sizes.append(len(fleet.pods())))
    fleet.change(m.image("v2"))
    assert (fleet.tags(), min(sizes)) == (["v2"] * 3, 2)


def test_a_taken_sequential_name_holds_up_only_its_own_id():
    squatter = {"kind": "Pod", "metadata": {"name": "web-0"}, "spec": {"containers": [{"name": "a"}]}}
    fleet = Fleet(squatter, m.colla_set(3, m.SEQUENTIAL))
    fleet.run_for(10)
    assert fleet.ids() == [1, 2] and "web-0" in fleet.condition("Scale")["message"]


def test_a_pool_that_would_outgrow_etcd_is_refused_and_its_pods_still_return(monkeypatch):
    monkeypatch.setattr(context, "MAX_BYTES", 1000)
    fleet = running(m.colla_set(2))
    fleet.edit(m.replicas(50))
    fleet.delete_pod(fleet.pod(0))
    fleet.run_for(10)
    assert fleet.ids() == [0, 1] and "cannot hold 50 IDs" in fleet.condition("Scale")["message"]


@pytest.mark.parametrize(
    ("seconds_a_write", "full_batches", "rest"),
    [(0, 18, [137]), (0.005, 7, []), (1, 3, [])],
    ids=["all in one go", "for ten seconds", "a thousand however slow"],
)
def test_batches_double_up_to_a_cap_and_leave_the_rest_in_time(seconds_a_write, full_batches, rest):
    class Recording:
        def concurrently(self, tasks):
            results = [task() for task in tasks]
            sizes.append(len(results))
            return results

        def monotonic(self):
            return seconds_a_write * sum(sizes)

    sizes, writes = [], Writes(Recording())
    written = writes.each(range(5000), lambda item: item)
    assert sizes == [1, 2, 4, 8, 16, 32, 64, 128, *[256] * full_batches, *rest]
    assert written == list(range(sum(sizes)))
    assert writes.unfinished == (len(written) < 5000)


def test_the_creates_of_one_batch_really_run_at_once():
    fleet = Fleet(m.colla_set(7))
    ctx = fleet.context("web")
    object.__setattr__(ctx._wiring.environment, "threads", True)
    barrier = threading.Barrier(4, timeout=30)
    assert len(Writes(ctx).each(range(7), lambda item: item < 3 or barrier.wait())) == 7


def test_conditions_are_sorted_and_stable():
    fleet = running(m.colla_set(1))
    before = fleet.status()["conditions"]
    assert [condition["type"] for condition in before] == ["Scale", "Stuck", "Synced", "Update"]
    fleet.clock.advance(100)
    fleet.assert_at_rest()
    assert fleet.status()["conditions"] == before


@pytest.mark.parametrize(
    ("change", "made"), [(m.claims(m.claim(), m.claim("logs")), 0), (m.env("fast"), 2)], ids=["claim", "pod"]
)
def test_a_full_quota_of_claims_holds_only_updates_that_need_a_new_one(change, made):
    def admit(request, new):
        if (request.verb, request.resource) == ("create", PERSISTENT_VOLUME_CLAIMS):
            raise Forbidden("exceeded quota: small, limited: persistentvolumeclaims=2", code=403)

    fleet = running(m.colla_set(2, m.DATA))
    fleet.api.admission.append(admit)
    fleet.edit(change)
    fleet.run_for(60)
    assert (fleet.available(), fleet.created(PODS)) == (2, made)
    assert ("exceeded quota" in fleet.condition("Update")["message"]) == (not made)
    fleet.api.admission.remove(admit)
    fleet.settle()
    assert fleet.status()["updatedAvailableReplicas"] == 2
