"""The handshake with traffic controllers and other operators, and PodTransitionRules."""

import json

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.decide import lifecycle
from controller.kube.resources import PODS, SERVICES
from controller.testing import Kubelet
from informers import Object
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, Fleet, running

RULES = names.POD_TRANSITION_RULES


def operate(fleet, pod, operation="restart", kind="restart"):
    labels = {ops.label(ops.OPERATING, operation): "1", ops.label(ops.TYPE, operation): kind}
    fleet.patch(PODS, pod.name, {"metadata": {"labels": labels}})


def expect(fleet, pod, **finalizers):
    text = json.dumps({"expectedFinalizers": finalizers})
    fleet.patch(PODS, pod.name, {"metadata": {"annotations": {names.AVAILABLE_CONDITIONS: text}}})


def steps(fleet, operation="restart"):
    fleet.run_for(0)
    return set(fleet.pod(0).operations.get(operation, ()))


def test_another_operator_and_a_traffic_controller_see_each_step():
    fleet = running(m.colla_set(1))
    pod = fleet.pod(0)
    expect(fleet, pod, **{"Balancer/default/lb": TRAFFIC})
    fleet.finalize(pod, TRAFFIC)
    operate(fleet, pod)
    assert steps(fleet) == {ops.OPERATING, ops.TYPE, ops.PRE_CHECKED, ops.PREPARING}
    assert (fleet.pod(0).gate, names.SERVICE_AVAILABLE in fleet.pod(0).labels) == (False, False)
    assert ops.label(ops.PERMISSION, "restart") in fleet.pod(0).labels
    fleet.finalize(pod)
    assert steps(fleet) == {ops.OPERATING, ops.TYPE, ops.PRE_CHECKED, ops.OPERATE}
    fleet.label(pod, ops.label(ops.OPERATING, "restart"), None)
    assert steps(fleet) == {ops.OPERATED, ops.DONE_TYPE, ops.POST_CHECKED, ops.COMPLETING}
    assert (fleet.pod(0).gate, fleet.available()) == (True, 0)
    fleet.finalize(pod, TRAFFIC)
    assert (steps(fleet), fleet.pod(0).labels.keys()) == (set(), pod.labels.keys())


def test_traffic_returns_only_when_every_operation_has_finished():
    fleet = running(m.colla_set(1))
    operate(fleet, fleet.pod(0))
    fleet.change(m.image("v2"))
    assert (fleet.tags(), fleet.pod(0).gate, fleet.pod(0).undergoing) == (["v2"], False, "")
    fleet.label(fleet.pod(0), ops.label(ops.OPERATING, "restart"), None)
    fleet.settle()
    fleet.assert_whole()


def test_an_undo_removes_one_operations_labels_and_keeps_a_shared_permission():
    fleet = running(m.colla_set(1))
    operate(fleet, fleet.pod(0), "first")
    operate(fleet, fleet.pod(0), "second")
    fleet.settle()
    fleet.label(fleet.pod(0), ops.label(ops.UNDO_TYPE, "first"), "restart")
    assert steps(fleet, "first") == set() and ops.label(ops.PERMISSION, "restart") in fleet.pod(0).labels
    fleet.label(fleet.pod(0), ops.label(ops.UNDO_TYPE, "second"), "restart")
    assert steps(fleet, "second") == set() and ops.label(ops.PERMISSION, "restart") not in fleet.pod(0).labels
    fleet.assert_whole()


@pytest.mark.parametrize(
    ("present", "gate"),
    [([ops.PREPARING], False), ([ops.COMPLETING], True), ([ops.PREPARING, ops.COMPLETING], False)],
)
def test_preparing_closes_the_gate_and_outranks_completing(present, gate):
    labels = {ops.label(step, f"operation-{number}"): "1" for number, step in enumerate(present)}
    spec = {"readinessGates": [{"conditionType": names.READINESS_GATE}]}
    assert (
        lifecycle.wanted_gate(Pod(Object.from_dict(PODS, {"metadata": {"labels": labels}, "spec": spec})))
        is gate
    )


def test_a_finalizer_added_behind_a_stale_cache_still_blocks_the_operation():
    fleet = running(m.colla_set(1))
    operate(fleet, fleet.pod(0))
    fleet.step()
    fleet.catch_up()
    fleet.hold(PODS, 5)
    fleet.finalize(fleet.pod(0), TRAFFIC)
    fleet.settle()
    assert ops.OPERATE not in steps(fleet)


def test_a_drain_waits_for_the_kubelet_to_turn_the_pod_unready_but_not_for_ever():
    fleet = running(m.colla_set(1))
    fleet.actors.pop(0)
    operate(fleet, fleet.pod(0))
    fleet.run_for(lifecycle.UNREADY_WAIT - 1)
    assert ops.PREPARING in steps(fleet)
    fleet.run_for(2)
    assert ops.OPERATE in steps(fleet)


def test_a_pod_without_the_gate_still_waits_for_traffic_finalizers():
    metadata = {
        "name": "bare",
        "labels": {names.CONTROL: "true", names.TO_DELETE: "1"},
        "finalizers": [TRAFFIC],
    }
    fleet = running(
        {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    )
    (pod,) = fleet.all_pods()
    assert (pod.terminating, pod.gate) == (False, None)
    fleet.finalize(pod)
    fleet.settle()
    assert fleet.all_pods() == []


def test_the_finalizer_of_a_missing_or_unrelated_service_is_no_longer_expected():
    fleet = running(m.colla_set(1))
    for name, app in (("ours", "web"), ("other", "api")):
        fleet.apply({"kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": app}}})
    expect(
        fleet,
        fleet.pod(0),
        **{f"Service/default/{name}": TRAFFIC + name for name in ("ours", "other", "gone")},
    )
    fleet.run_for(1)
    assert list(lifecycle.expected_finalizers(fleet.pod(0))) == ["Service/default/ours"]
    fleet.delete(SERVICES, "ours")
    fleet.run_for(20)
    assert lifecycle.expected_finalizers(fleet.pod(0)) == {}


def test_service_available_follows_readiness_and_stay_offline_only_keeps_it_off():
    ready = [True]
    fleet = running(m.colla_set(1), kubelet=Kubelet(ready=lambda pod: ready[0]))
    fleet.label(fleet.pod(0), names.STAY_OFFLINE)
    for ready[0], available in ((True, True), (False, False), (True, False)):
        fleet.settle()
        assert (names.SERVICE_AVAILABLE in fleet.pod(0).labels) is available
    fleet.label(fleet.pod(0), names.STAY_OFFLINE, None)
    fleet.settle()
    assert fleet.available() == 1


def test_malformed_labels_and_annotations_give_warnings_and_no_drain():
    fleet = running(m.colla_set(1))
    metadata = {
        "labels": {ops.label(ops.OPERATING, "x"): "1"},
        "annotations": {names.AVAILABLE_CONDITIONS: "{"},
    }
    fleet.patch(PODS, fleet.pod(0).name, {"metadata": metadata})
    fleet.settle()
    assert (fleet.available(), fleet.reasons()) == (1, ["MalformedLifecycle"] * 2)


def test_a_terminating_pod_is_reported_since_its_deletion_began():
    fleet = running(m.colla_set(1, m.SEQUENTIAL))
    fleet.actors.pop(0)
    began = fleet.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    fleet.delete_pod(fleet.pod(0))
    fleet.settle()
    assert fleet.condition("Stuck")["message"] == f"pod web-0, since {began}: it is terminating"


def test_a_drain_that_does_not_end_is_reported_with_its_finalizer_and_its_start():
    fleet = running(m.colla_set(1))
    fleet.finalize(fleet.pod(0), TRAFFIC)
    began = fleet.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    fleet.edit(m.image("v2"))
    fleet.run_for(30)
    assert fleet.verdict("Stuck")[0] == "False" and TRAFFIC in fleet.condition("Synced")["message"]
    fleet.run_for(31)
    message = f"pod {fleet.pod(0).name}, since {began}: finalizer {TRAFFIC} still sends it traffic"
    assert (fleet.verdict("Stuck"), fleet.condition("Stuck")["message"]) == (("True", "Draining"), message)


@pytest.mark.parametrize("naming", [{}, m.SEQUENTIAL], ids=["random", "sequential"])
@pytest.mark.parametrize(
    ("policy", "floor"),
    [
        ({"maxUnavailableValue": 1}, 4),
        ({"maxUnavailableValue": "30%"}, 3),
        ({"minAvailableValue": "70%"}, 3),
        ({"maxUnavailableValue": 3, "minAvailableValue": 4}, 4),
    ],
)
def test_an_available_policy_is_used_and_not_exceeded(naming, policy, floor):
    fleet = running(
        m.colla_set(5, naming, m.policy("Recreate"), m.AT_ONCE), m.transition_rule(m.budget(**policy))
    )
    available = fleet.watch_availability()
    fleet.change(m.image("v2"))
    assert (min(available), fleet.tags()) == (floor, ["v2"] * 5)
    assert not any(names.GRANTED_BY in pod.annotations for pod in fleet.pods())


def test_pods_not_yet_created_use_up_the_budget_and_unavailable_pods_pass():
    unready = set()
    rule = m.transition_rule(m.budget(maxUnavailableValue=1))
    fleet = running(
        m.colla_set(2, m.AT_ONCE), rule, kubelet=Kubelet(ready=lambda pod: pod.name not in unready)
    )
    fleet.change(m.merged(m.PAUSED, m.replicas(3)))
    for pod in fleet.pods():
        fleet.label(pod, names.TO_DELETE)
    fleet.settle()
    assert (fleet.available(), fleet.count("delete", PODS)) == (2, 0)
    assert [each["passed"] for each in fleet.status("guard", RULES)["details"]] == [False, False]
    unready.add(fleet.pod(0).name)
    fleet.settle()
    assert fleet.count("delete", PODS) == 1


def test_a_budget_paces_the_deletion_of_a_set_and_lets_it_end():
    fleet = running(m.colla_set(3), m.transition_rule(m.budget(maxUnavailableValue=1)))
    draining = []
    fleet.seams.interceptors.append(lambda act: draining.append(len(fleet.all_pods()) - fleet.available()))
    fleet.delete(names.COLLA_SETS, "web")
    fleet.settle()
    assert (fleet.get(names.COLLA_SETS, "web"), max(draining)) == (None, 1)


def test_two_budgets_over_the_same_pods_do_not_deadlock():
    rules = [m.transition_rule(m.budget(maxUnavailableValue=1), name=name) for name in ("a", "b")]
    fleet = running(m.colla_set(3), *rules)
    available = fleet.watch_availability()
    fleet.change(m.image("v2"))
    assert (min(available), fleet.tags()) == (2, ["v2"] * 3)


@pytest.mark.parametrize(("stage", "tag", "available"), [("PreCheck", "v1", 1), ("PostCheck", "v2", 0)])
def test_a_label_check_holds_its_stage_until_the_label_comes(stage, tag, available):
    check = {
        "name": "approval",
        "stage": stage,
        "labelCheck": {"requires": {"matchLabels": {"approved": "true"}}},
    }
    fleet = running(m.colla_set(1), m.transition_rule(check))
    fleet.change(m.image("v2"))
    assert (fleet.tags(), fleet.available(), fleet.verdict("Stuck")) == (
        [tag],
        available,
        ("True", "HeldByRule"),
    )
    assert "approved=true" in fleet.condition("Stuck")["message"]
    fleet.label(fleet.pod(0), "approved")
    fleet.settle()
    assert (fleet.tags(), fleet.available()) == (["v2"], 1)


@pytest.mark.parametrize(
    ("rule", "word"),
    [
        ({"webhook": {"clientConfig": {"url": "https://gate.invalid"}}}, "webhook is not implemented"),
        ({"availablePolicy": {"maxUnavailableFunc": {"expFunc": {}}}}, "function is not implemented"),
        ({"availablePolicy": {"maxUnavailableValue": "many"}}, "invalid"),
        ({}, "neither"),
    ],
)
def test_a_rule_that_we_cannot_run_holds_the_pods_and_says_so_until_it_is_deleted(rule, word):
    fleet = running(m.colla_set(1), m.transition_rule({"name": "ask", **rule}))
    fleet.edit(m.image("v2"))
    fleet.run_for(1)
    assert (fleet.tags(), fleet.available()) == (["v1"], 1)
    assert (
        word in fleet.condition("Stuck")["message"]
        and word in fleet.condition("Synced", "guard", RULES)["message"]
    )
    fleet.delete(RULES, "guard")
    fleet.settle()
    assert fleet.tags() == ["v2"]


def test_a_rule_spares_pods_that_it_filters_out_or_that_skip_it_and_a_disabled_one_all():
    hold = {"name": "ask", "webhook": {}}
    narrowed = {**hold, "filter": {"labelSelector": {"matchLabels": {"guarded": "true"}}}}
    fleet = running(m.colla_set(3), m.transition_rule(narrowed, {**hold, "name": "off", "disabled": True}))
    for pod in fleet.pods()[1:]:
        fleet.label(pod, "guarded")
    fleet.patch(
        PODS, fleet.pod(2).name, {"metadata": {"annotations": {names.SKIPPED_RULES: '{"skipRules":["ask"]}'}}}
    )
    fleet.change(m.image("v2"))
    assert fleet.tags() == ["v2", "v1", "v2"]


def test_a_pod_that_no_node_has_taken_costs_no_write():
    fleet = Fleet(m.colla_set(3), kubelet=lambda cluster: None)
    fleet.settle()
    assert (fleet.count("create", PODS), fleet.count("patch", PODS)) == (3, 0)


def test_pods_that_another_operator_waits_for_still_count_against_max_unavailable():
    fleet = running(m.colla_set(3, m.rolling(maxUnavailable=1)))
    fleet.change(m.merged(m.image("v2"), m.partition(1)))
    for pod in fleet.pods():
        fleet.label(pod, ops.label(ops.OPERATING, "backup"))
    fleet.change(m.image("v3"), m.partition(3))
    fleet.change(m.partition(0))
    assert fleet.available() >= 2
