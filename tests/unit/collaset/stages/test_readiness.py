"""What deploy tools are told about sets and decorations."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running
from tests.support.collaset.scenarios import CHANGES
from tests.support.readiness import kstatus, verdicts, versions

SETS, DECORATIONS = names.COLLA_SETS, names.POD_DECORATIONS
REFUSED = ("refuse to recreate", "hold an exchange", "refuse a decoration")
ROLLED_BACK = ("abort a canary", "roll back at the deadline", "retry a rollout", "scale out after a rollback")


def verdict(cluster, resource=SETS, name="web"):
    return kstatus(cluster.manifest(resource, name))


def test_a_set_is_current_only_once_all_its_pods_serve_the_spec():
    cluster = CollaSetCluster(m.colla_set(2))
    for tag in ("v1", "v2"):
        cluster.edit(m.image(tag))
        cluster.settle(until=lambda: verdict(cluster)[0] == "Current")
        assert (cluster.tags(), cluster.available()) == ([tag, tag], 2)
        assert verdicts(cluster, SETS) == ["InProgress", "Current"]


@pytest.mark.sweep("name", list(CHANGES), every=12)
def test_a_change_fails_a_deploy_only_if_it_is_refused_or_rolled_back(name):
    cluster = CHANGES[name].start()
    before = len(versions(cluster, SETS))
    CHANGES[name].make(cluster)
    cluster.settle()
    seen = [kstatus(manifest)[0] for manifest in versions(cluster, SETS)[before:]]
    assert ("Failed" in seen) == (name in REFUSED + ROLLED_BACK)


@pytest.mark.parametrize("tag", ["unpullable", "crashing"])
@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
def test_a_bad_image_fails_the_deploy_and_the_next_deploy_is_judged_afresh(policy, tag):
    cluster = running(m.colla_set(1, m.policy(policy)))
    cluster.change(m.image(tag))
    assert (verdicts(cluster, SETS), verdict(cluster)[1]) == (["InProgress", "Failed"], "PodFailing")
    cluster.assert_at_rest()
    cluster.change(m.image("v2"))
    assert verdicts(cluster, SETS) == ["InProgress", "Current"]


def test_an_invalid_spec_fails_the_deploy():
    cluster = running(m.colla_set(1))
    cluster.change(m.template_metadata(labels={"app": "other"}))
    assert verdict(cluster) == ("Failed", "InvalidSpec")


def test_a_template_that_the_server_refuses_fails_an_update_and_a_creation():
    for cluster in (running(m.colla_set(1)), CollaSetCluster(m.colla_set(1))):
        cluster.refuse_pods("banned")
        cluster.edit(m.image("banned"))
        cluster.run_for(5)
        assert verdict(cluster)[0] == "Failed"


def test_a_slow_pod_is_stuck_after_a_minute_but_fails_a_deploy_only_at_the_deadline():
    cluster = running(m.colla_set(1))
    cluster.edit(m.image("unready"))
    cluster.run_for(590)
    assert (cluster.verdict("Stuck")[0], verdicts(cluster, SETS)) == ("True", ["InProgress"])
    cluster.run_for(120)
    assert verdict(cluster) == ("Failed", "ProgressDeadlineExceeded")
    cluster.assert_at_rest()
    cluster.change(m.image("v2"))
    assert verdicts(cluster, SETS) == ["InProgress", "Current"]


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
        {"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "ErrImagePull"}}}]},
        {
            "containerStatuses": [
                {"name": "app", "state": {"waiting": {"reason": "CreateContainerConfigError"}}}
            ]
        },
    ],
    ids=["no node yet", "one failed pull", "no Secret yet"],
)
def test_what_may_pass_by_itself_fails_no_deploy(status):
    cluster = CollaSetCluster(m.colla_set(1), kubelet=lambda cluster: None)
    cluster.run_for(1)
    cluster.patch(PODS, cluster.pod(0).name, {"status": status}, subresource="status")
    cluster.run_for(300)
    assert (cluster.verdict("Stuck")[0], verdicts(cluster, SETS)) == ("True", ["InProgress"])


@pytest.mark.parametrize(
    ("hold", "reason"),
    [(m.partition(1), "Synced"), (m.PAUSED, "Paused"), (m.PAUSED | m.replicas(3), "Paused")],
)
def test_a_set_that_is_held_on_purpose_is_current(hold, reason):
    cluster = running(m.colla_set(2))
    cluster.change(hold, m.image("v2"))
    assert "v1" in cluster.tags() and verdict(cluster) == ("Current", reason)


def test_a_pause_does_not_hide_a_lost_pod():
    cluster = running(m.colla_set(2, m.DATA))
    cluster.change(m.PAUSED)
    cluster.label(cluster.pod(0), "app", "debug")  # it leaves the set, and keeps its successor off the claim
    cluster.run_for(30)
    assert (cluster.ids(), cluster.verdict("Ready")[0]) == ([1], "False")


def test_a_pause_does_not_hide_a_failing_pod():
    cluster = running(m.colla_set(2))
    cluster.change(m.image("crashing"))
    cluster.change(m.PAUSED, m.image("v2"))
    assert verdict(cluster) == ("Failed", "PodFailing")


def test_a_decoration_is_judged_by_the_pods_that_have_it():
    cluster = running(m.colla_set(1), m.decoration())
    for tag, expected in (("unpullable", "Failed"), ("v2", "Current")):
        cluster.apply(m.decoration(tag=tag))
        cluster.settle()
        assert verdicts(cluster, DECORATIONS) == ["InProgress", expected]
    cluster.change(m.PAUSED)
    cluster.apply(m.decoration(tag="v3"))
    cluster.settle()
    assert verdict(cluster, DECORATIONS, "proxy") == ("Current", "Paused")
