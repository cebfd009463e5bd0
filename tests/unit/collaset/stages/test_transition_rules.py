"""PodTransitionRules mean what they mean to Kuperator: filters, conditions, field names and finalizers."""

import pytest

from controller.collaset.api import names
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running

RULES = names.POD_TRANSITION_RULES


def for_id(instance, **policy):
    picked = {"labelSelector": {"matchLabels": {names.INSTANCE_ID: str(instance)}}}
    return m.transition_rule({**m.budget(**policy), "filter": picked})


def test_pods_outside_a_filter_count_as_available():
    cluster = running(m.colla_set(3), for_id(0, minAvailableValue=2))
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"] * 3


def test_a_pod_outside_a_filter_that_is_down_uses_up_the_budget():
    down = {"1"}
    kubelet = Kubelet(ready=lambda pod: pod.labels[names.INSTANCE_ID] not in down)
    cluster = running(m.colla_set(2, m.AT_ONCE), for_id(0, maxUnavailableValue=1), kubelet=kubelet)
    cluster.change(m.image("v2"))
    assert (cluster.tags(), cluster.available()) == (["v1", "v2"], 1)
    down.clear()
    cluster.settle()
    assert cluster.tags() == ["v2"] * 2


def test_a_rule_with_conditions_holds_no_pod_and_says_so():
    rule = {"name": "ask", "conditions": ["DeletePod"], "webhook": {}}
    cluster = running(m.colla_set(1), m.transition_rule(rule))
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"]
    assert "'ask' holds no pod" in cluster.condition("Synced", "guard", RULES)["message"]


@pytest.mark.parametrize(
    "field", ["maxUnavailablePolicy", "minAvailablePolicy", "maxUnavailableFunc", "minAvailableFunc"]
)
def test_a_policy_given_as_a_function_is_stored_and_holds_pods_even_beside_a_value(field):
    rule = m.budget(maxUnavailableValue=1, **{field: {"expFunc": {"coeff": "1", "pow": "0.7"}}})
    cluster = running(m.colla_set(1), m.transition_rule(rule))
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v1"]
    assert "function is not implemented" in cluster.condition("Stuck")["message"]


def test_kuperators_present_finalizer_is_removed_from_a_deleted_rule_and_others_stay():
    rule = m.transition_rule(m.budget(maxUnavailableValue=1))
    rule["metadata"]["finalizers"] = ["finalizer.operating.kusionstack.io/protected", "example.com/hold"]
    cluster = CollaSetCluster(rule)
    cluster.delete(RULES, "guard")
    cluster.settle()
    assert cluster.get(RULES, "guard").finalizers == ("example.com/hold",)
