"""A pod's own key carries out a plain update in place, and hands anything else back to the set."""

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.decide.pod.delegation import step_delay
from controller.kube.resources import PODS
from informers import Forbidden, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running


def drained(*patches):
    """A set of one pod, which is drained and waits for its new image."""
    cluster = running(m.colla_set(1, *patches))
    cluster.edit(m.image("v2"))
    cluster.settle(until=lambda: cluster.pod(0).drained_at(ops.SET_ID))
    return cluster


def run_the_pods_key(cluster, seconds=10):
    for _ in range(seconds):
        cluster.sync(cluster.pod(0).name, controller="pod-lifecycle")
        cluster.actors[0](cluster)
        cluster.clock.advance(1)


def test_once_the_set_has_begun_it_the_update_needs_no_further_sync_of_the_set():
    cluster = drained()
    run_the_pods_key(cluster, 4)
    assert cluster.tags() == ["v1"], "the delay after the drain is kept"

    run_the_pods_key(cluster)
    assert cluster.tags() == ["v2"] and cluster.pod(0).serving
    assert not [key for key in cluster.pod(0).annotations if key.startswith("kubestage.io/")]


def test_the_steps_in_between_may_wait_for_the_set_but_not_the_first_and_the_last():
    cluster = running(m.colla_set(1))
    seen = len(cluster.api.history)
    cluster.edit(m.image("v2"))
    cluster.settle()
    changes = [change for change in cluster.api.history[seen:] if change.new.resource == PODS]
    first, *between, last = (step_delay(change.old, change.new) for change in changes)
    assert (first, last, cluster.tags()) == (0, 0, ["v2"])
    assert len(between) > 5 and all(between)


@pytest.mark.parametrize("label", [*names.REMOVAL_LABELS, names.INSTANCE_ID])
def test_a_label_that_the_set_acts_on_wakes_it_at_once(label):
    cluster = drained()
    before = cluster.get(PODS, cluster.pod(0).name)
    cluster.label(cluster.pod(0), label)
    assert step_delay(before, before) > 0 == step_delay(before, cluster.get(PODS, before.name))


def test_a_pod_that_is_handed_back_wakes_the_set_at_once():
    cluster = drained()
    before = cluster.get(PODS, cluster.pod(0).name)
    cluster.clock.advance(6)
    cluster.edit(m.PAUSED)
    cluster.sync(before.name, controller="pod-lifecycle")
    after = cluster.get(PODS, before.name)
    assert names.UPDATE_TO not in after.annotations
    assert step_delay(before, before) > 0 == step_delay(before, after)


def test_the_set_does_not_race_the_pods_key():
    cluster = drained()
    cluster.clock.advance(6)
    cluster.sync("web")
    assert cluster.tags() == ["v1"]


@pytest.mark.parametrize(
    "change_of_plan",
    [
        pytest.param(lambda cluster: cluster.edit(m.image("v1")), id="undo"),
        pytest.param(lambda cluster: cluster.edit(m.PAUSED), id="pause"),
        pytest.param(lambda cluster: cluster.request(names.ABORT), id="abort"),
        pytest.param(lambda cluster: cluster.label(cluster.pod(0), names.TO_EXCLUDE), id="exclude"),
    ],
)
def test_a_change_of_plan_stops_the_pods_key_before_the_set_has_seen_it(change_of_plan):
    cluster = drained()
    change_of_plan(cluster)
    run_the_pods_key(cluster)
    assert cluster.tags() == ["v1"] and names.UPDATE_TO not in cluster.pod(0).annotations


def test_after_a_long_outage_the_set_decides_again():
    cluster = drained()
    cluster.clock.advance(60)
    run_the_pods_key(cluster)
    assert cluster.tags() == ["v1"]

    cluster.settle()
    assert cluster.tags() == ["v2"]
    cluster.assert_whole()


def test_a_refusal_goes_back_to_the_set_at_once():
    def refuse(request, new):
        if request.resource == PODS and new["spec"]["containers"][0]["image"] == "app:v2":
            raise Forbidden("not this image", code=403)

    cluster = drained()
    cluster.api.admission.append(refuse)
    cluster.run_for(8)
    assert cluster.tags() == ["v1"] and cluster.pod(0).serving
    assert "not this image" in cluster.condition("Update")["message"]


def test_an_edit_just_after_the_pods_key_has_finished_is_no_failure():
    cluster = drained()
    run_the_pods_key(cluster, 14)
    cluster.change(m.image("v3"))
    assert cluster.tags() == ["v3"] and "UpdateFailed" not in cluster.reasons()


def test_a_revision_that_has_failed_is_not_applied_even_if_the_set_could_not_cancel_the_drain():
    cluster = drained()
    cluster.request(names.ABORT)
    cluster.fail("patch", PODS, ServerError("etcd is busy", code=500))
    cluster.sync("web")
    assert cluster.pod(0).undergoing and names.ABORT not in cluster.get(names.COLLA_SETS, "web").annotations

    run_the_pods_key(cluster)
    assert cluster.tags() == ["v1"]


def test_a_pod_that_must_now_be_recreated_is_not_restarted_first():
    cluster = drained()
    cluster.apply(m.decoration())
    cluster.sync("proxy", controller="pod-decoration")
    cluster.sync("web")
    run_the_pods_key(cluster)
    assert cluster.tags() == ["v1"]

    cluster.settle()
    assert (cluster.tags(), cluster.tags("proxy")) == (["v2"], ["v1"])


def test_under_a_rule_the_set_keeps_the_update_also_for_a_pod_of_the_window():
    seen = set()
    rule = m.transition_rule(m.budget(maxUnavailableValue=1))
    cluster = running(m.colla_set(10, m.rolling(maxUnavailable=1), m.NO_WAITS), rule)
    cluster.after_sync.append(lambda report: seen.update(*(pod.annotations for pod in cluster.pods())))
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"] * 10 and names.UPDATE_TO not in seen
