"""The handshake with traffic controllers and other operators, and PodTransitionRules."""

import json

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.decide.pod import lifecycle
from controller.kube.resources import PODS, SERVICES
from controller.testing import Kubelet
from informers import Object
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, CollaSetCluster, running

RULES = names.POD_TRANSITION_RULES


def operate(cluster, pod, operation="restart", kind="restart"):
    labels = {ops.label(ops.OPERATING, operation): "1", ops.label(ops.TYPE, operation): kind}
    cluster.patch(PODS, pod.name, {"metadata": {"labels": labels}})


def expect(cluster, pod, **finalizers):
    text = json.dumps({"expectedFinalizers": finalizers})
    cluster.patch(PODS, pod.name, {"metadata": {"annotations": {names.AVAILABLE_CONDITIONS: text}}})


def steps(cluster, operation="restart"):
    cluster.run_for(0)
    return set(cluster.pod(0).operations.get(operation, ()))


def test_another_operator_and_a_traffic_controller_see_each_step():
    cluster = running(m.colla_set(1))
    pod = cluster.pod(0)
    expect(cluster, pod, **{"Balancer/default/lb": TRAFFIC})
    cluster.finalize(pod, TRAFFIC)
    operate(cluster, pod)
    assert steps(cluster) == {ops.OPERATING, ops.TYPE, ops.PRE_CHECKED, ops.PREPARING}
    assert (cluster.pod(0).gate, names.SERVICE_AVAILABLE in cluster.pod(0).labels) == (False, False)
    assert ops.label(ops.PERMISSION, "restart") in cluster.pod(0).labels
    cluster.finalize(pod)
    assert steps(cluster) == {ops.OPERATING, ops.TYPE, ops.PRE_CHECKED, ops.OPERATE}
    cluster.label(pod, ops.label(ops.OPERATING, "restart"), None)
    assert steps(cluster) == {ops.OPERATED, ops.DONE_TYPE, ops.POST_CHECKED, ops.COMPLETING}
    assert (cluster.pod(0).gate, cluster.available()) == (True, 0)
    cluster.finalize(pod, TRAFFIC)
    assert (steps(cluster), cluster.pod(0).labels.keys()) == (set(), pod.labels.keys())


def test_traffic_returns_only_when_every_operation_has_finished():
    cluster = running(m.colla_set(1))
    operate(cluster, cluster.pod(0))
    cluster.change(m.image("v2"))
    assert (cluster.tags(), cluster.pod(0).gate, cluster.pod(0).undergoing) == (["v2"], False, "")
    cluster.label(cluster.pod(0), ops.label(ops.OPERATING, "restart"), None)
    cluster.settle()
    cluster.assert_whole()


def test_an_undo_removes_one_operations_labels_and_keeps_a_shared_permission():
    cluster = running(m.colla_set(1))
    operate(cluster, cluster.pod(0), "first")
    operate(cluster, cluster.pod(0), "second")
    cluster.settle()
    cluster.label(cluster.pod(0), ops.label(ops.UNDO_TYPE, "first"), "restart")
    assert steps(cluster, "first") == set() and ops.label(ops.PERMISSION, "restart") in cluster.pod(0).labels
    cluster.label(cluster.pod(0), ops.label(ops.UNDO_TYPE, "second"), "restart")
    assert (
        steps(cluster, "second") == set()
        and ops.label(ops.PERMISSION, "restart") not in cluster.pod(0).labels
    )
    cluster.assert_whole()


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
    cluster = running(m.colla_set(1))
    operate(cluster, cluster.pod(0))
    cluster.step()
    cluster.catch_up()
    cluster.hold(PODS, 5)
    cluster.finalize(cluster.pod(0), TRAFFIC)
    cluster.settle()
    assert ops.OPERATE not in steps(cluster)


def test_a_drain_waits_for_the_kubelet_to_turn_the_pod_unready_but_not_for_ever():
    cluster = running(m.colla_set(1))
    cluster.actors.pop(0)
    operate(cluster, cluster.pod(0))
    cluster.run_for(lifecycle.UNREADY_WAIT - 1)
    assert ops.PREPARING in steps(cluster)
    cluster.run_for(2)
    assert ops.OPERATE in steps(cluster)


def test_a_pod_without_the_gate_still_waits_for_traffic_finalizers():
    metadata = {
        "name": "bare",
        "labels": {names.CONTROL: "true", names.TO_DELETE: "1"},
        "finalizers": [TRAFFIC],
    }
    cluster = running(
        {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    )
    (pod,) = cluster.all_pods()
    assert (pod.terminating, pod.gate) == (False, None)
    cluster.finalize(pod)
    cluster.settle()
    assert cluster.all_pods() == []


def test_the_finalizer_of_a_missing_or_unrelated_service_is_no_longer_expected():
    cluster = running(m.colla_set(1))
    for name, app in (("ours", "web"), ("other", "api")):
        cluster.apply({"kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": app}}})
    expect(
        cluster,
        cluster.pod(0),
        **{f"Service/default/{name}": TRAFFIC + name for name in ("ours", "other", "gone")},
    )
    cluster.run_for(1)
    assert list(lifecycle.expected_finalizers(cluster.pod(0))) == ["Service/default/ours"]
    cluster.delete(SERVICES, "ours")
    cluster.run_for(20)
    assert lifecycle.expected_finalizers(cluster.pod(0)) == {}


def test_service_available_follows_readiness_and_stay_offline_only_keeps_it_off():
    ready = [True]
    cluster = running(m.colla_set(1), kubelet=Kubelet(ready=lambda pod: ready[0]))
    cluster.label(cluster.pod(0), names.STAY_OFFLINE)
    for ready[0], available in ((True, True), (False, False), (True, False)):
        cluster.settle()
        assert (names.SERVICE_AVAILABLE in cluster.pod(0).labels) is available
    cluster.label(cluster.pod(0), names.STAY_OFFLINE, None)
    cluster.settle()
    assert cluster.available() == 1


def test_malformed_labels_and_annotations_give_warnings_and_no_drain():
    cluster = running(m.colla_set(1))
    metadata = {
        "labels": {ops.label(ops.OPERATING, "x"): "1"},
        "annotations": {names.AVAILABLE_CONDITIONS: "{"},
    }
    cluster.patch(PODS, cluster.pod(0).name, {"metadata": metadata})
    cluster.settle()
    assert (cluster.available(), cluster.reasons()) == (1, ["Operating", *["MalformedLifecycle"] * 2])


def test_a_terminating_pod_is_reported_since_its_deletion_began():
    cluster = running(m.colla_set(1, m.SEQUENTIAL))
    cluster.actors.pop(0)
    began = cluster.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    assert cluster.condition("Stuck")["message"] == f"pod web-0, since {began}: it is terminating"


def test_a_drain_that_does_not_end_is_reported_with_its_finalizer_and_its_start():
    cluster = running(m.colla_set(1))
    cluster.finalize(cluster.pod(0), TRAFFIC)
    began = cluster.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    cluster.edit(m.image("v2"))
    cluster.run_for(30)
    assert cluster.verdict("Stuck")[0] == "False" and TRAFFIC in cluster.condition("Synced")["message"]
    cluster.run_for(31)
    message = f"pod {cluster.pod(0).name}, since {began}: finalizer {TRAFFIC} still sends it traffic"
    assert (cluster.verdict("Stuck"), cluster.condition("Stuck")["message"]) == (
        ("True", "Draining"),
        message,
    )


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
    cluster = running(
        m.colla_set(5, naming, m.policy("Recreate"), m.AT_ONCE), m.transition_rule(m.budget(**policy))
    )
    available = cluster.watch_availability()
    cluster.change(m.image("v2"))
    assert (min(available), cluster.tags()) == (floor, ["v2"] * 5)
    assert not any(names.GRANTED_BY in pod.annotations for pod in cluster.pods())


def test_pods_not_yet_created_use_up_the_budget_and_unavailable_pods_pass():
    unready = set()
    rule = m.transition_rule(m.budget(maxUnavailableValue=1))
    cluster = running(
        m.colla_set(2, m.AT_ONCE), rule, kubelet=Kubelet(ready=lambda pod: pod.name not in unready)
    )
    cluster.change(m.merged(m.PAUSED, m.replicas(3)))
    for pod in cluster.pods():
        cluster.label(pod, names.TO_DELETE)
    cluster.settle()
    assert (cluster.available(), cluster.count("delete", PODS)) == (2, 0)
    assert [detail["passed"] for detail in cluster.status("guard", RULES)["details"]] == [False, False]
    unready.add(cluster.pod(0).name)
    cluster.settle()
    assert cluster.count("delete", PODS) == 1


def test_a_budget_paces_the_deletion_of_a_set_and_lets_it_end():
    cluster = running(m.colla_set(3), m.transition_rule(m.budget(maxUnavailableValue=1)))
    draining = []
    cluster.injector.interceptors.append(
        lambda act: draining.append(len(cluster.all_pods()) - cluster.available())
    )
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    assert (cluster.get(names.COLLA_SETS, "web"), max(draining)) == (None, 1)


def test_two_budgets_over_the_same_pods_do_not_deadlock():
    rules = [m.transition_rule(m.budget(maxUnavailableValue=1), name=name) for name in ("a", "b")]
    cluster = running(m.colla_set(3), *rules)
    available = cluster.watch_availability()
    cluster.change(m.image("v2"))
    assert (min(available), cluster.tags()) == (2, ["v2"] * 3)


@pytest.mark.parametrize(("stage", "tag", "available"), [("PreCheck", "v1", 1), ("PostCheck", "v2", 0)])
def test_a_label_check_holds_its_stage_until_the_label_comes(stage, tag, available):
    check = {
        "name": "approval",
        "stage": stage,
        "labelCheck": {"requires": {"matchLabels": {"approved": "true"}}},
    }
    cluster = running(m.colla_set(1), m.transition_rule(check))
    cluster.change(m.image("v2"))
    assert (cluster.tags(), cluster.available(), cluster.verdict("Stuck")) == (
        [tag],
        available,
        ("True", "HeldByRule"),
    )
    assert "approved=true" in cluster.condition("Stuck")["message"]
    cluster.label(cluster.pod(0), "approved")
    cluster.settle()
    assert (cluster.tags(), cluster.available()) == (["v2"], 1)


@pytest.mark.parametrize(
    ("rule", "word"),
    [
        ({"webhook": {}}, "no clientConfig.url"),
        ({"availablePolicy": {"maxUnavailableFunc": {"expFunc": {}}}}, "function is not implemented"),
        ({"availablePolicy": {"maxUnavailableValue": "many"}}, "invalid"),
        ({}, "neither"),
    ],
)
def test_a_rule_that_we_cannot_run_holds_the_pods_and_says_so_until_it_is_deleted(rule, word):
    cluster = running(m.colla_set(1))
    cluster.api.checks_schemas = False
    cluster.apply(m.transition_rule({"name": "ask", **rule}))
    cluster.settle()
    cluster.edit(m.image("v2"))
    cluster.run_for(1)
    assert (cluster.tags(), cluster.available()) == (["v1"], 1)
    assert (
        word in cluster.condition("Stuck")["message"]
        and word in cluster.condition("Synced", "guard", RULES)["message"]
    )
    cluster.delete(RULES, "guard")
    cluster.settle()
    assert cluster.tags() == ["v2"]


def test_a_rule_spares_pods_that_it_filters_out_or_that_skip_it_and_a_disabled_one_all():
    hold = {"name": "ask", "webhook": {}}
    narrowed = {**hold, "filter": {"labelSelector": {"matchLabels": {"guarded": "true"}}}}
    cluster = running(m.colla_set(3), m.transition_rule(narrowed, {**hold, "name": "off", "disabled": True}))
    for pod in cluster.pods()[1:]:
        cluster.label(pod, "guarded")
    cluster.patch(
        PODS,
        cluster.pod(2).name,
        {"metadata": {"annotations": {names.SKIPPED_RULES: '{"skipRules":["ask"]}'}}},
    )
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2", "v1", "v2"]


def test_a_pod_that_no_node_has_taken_costs_no_write():
    cluster = CollaSetCluster(m.colla_set(3), kubelet=lambda cluster: None)
    cluster.settle()
    assert (cluster.count("create", PODS), cluster.count("patch", PODS)) == (3, 0)


def test_pods_that_another_operator_waits_for_still_count_against_max_unavailable():
    cluster = running(m.colla_set(3, m.rolling(maxUnavailable=1)))
    cluster.change(m.merged(m.image("v2"), m.partition(1)))
    for pod in cluster.pods():
        cluster.label(pod, ops.label(ops.OPERATING, "backup"))
    cluster.change(m.image("v3"), m.partition(3))
    cluster.change(m.partition(0))
    assert cluster.available() >= 2
