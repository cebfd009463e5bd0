"""Under admission, quotas and late writes, the controller says why it waits, and ends where it would have."""

import pytest

from controller.kube.resources import (
    NETWORK_POLICIES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.testing import full_quota, late_writes, refusing_admission, rewriting_admission
from informers import Forbidden, Invalid
from tests.support.ndb.scenarios import CHANGES, OTHER_IMAGE, RESTART, deleted, running
from tests.support.ndb.sweeps import SCENARIOS, WRITING

# The changes that create an object, so that a quota can get in their way.
CREATING = ["creation", *(name for name, change in CHANGES.items() if change.restarts or change.new_pods)]


def of_all_kinds(names):
    return [(name, None) for name in names]


@pytest.mark.sweep(("name", "kinds"), of_all_kinds(WRITING), sample=[("NDB clients", [NETWORK_POLICIES])])
def test_a_refusal_is_reported_and_outlasted(name, kinds, record_property):
    record_property("runs", refusing_admission(SCENARIOS[name], resources=kinds))


@pytest.mark.sweep(("name", "kinds"), of_all_kinds(WRITING), sample=[("load balancers", [SERVICES])])
def test_a_rewritten_write_is_tolerated_or_reported(name, kinds, record_property):
    record_property("runs", rewriting_admission(SCENARIOS[name], resources=kinds))


@pytest.mark.sweep(
    ("name", "kinds"), of_all_kinds(CREATING), sample=[("one more SQL server", [PERSISTENT_VOLUME_CLAIMS])]
)
def test_a_full_quota_is_reported_and_outlasted(name, kinds, record_property):
    record_property("runs", full_quota(SCENARIOS[name], resources=kinds))


@pytest.mark.sweep(("name", "moments"), [(name, 6) for name in WRITING], sample=[("root host", 1)])
def test_a_write_that_lands_late_changes_nothing(name, moments, record_property):
    record_property("runs", late_writes(SCENARIOS[name], moments=moments))


def test_no_pod_is_restarted_while_a_webhook_keeps_the_old_image():
    cluster = running()

    def keep_image(request, new):
        if (request.verb, request.resource) == ("patch", STATEFUL_SETS):
            old = cluster.manifest(STATEFUL_SETS, request.name)["spec"]["template"]["spec"]
            new["spec"]["template"]["spec"]["containers"][0]["image"] = old["containers"][0]["image"]

    cluster.api.admission.append(keep_image)
    cluster.change(image=OTHER_IMAGE)
    assert deleted(cluster) == []
    assert "overrides spec.template.spec.containers[0].image" in cluster.condition()["message"]
    cluster.api.admission.remove(keep_image)
    cluster.settle()
    assert cluster.up_to_date


def test_a_webhook_that_points_images_at_a_mirror_holds_no_rollout_up():
    def mirror(request, new):
        for container in (
            new["spec"]["template"]["spec"]["containers"] if request.resource == STATEFUL_SETS else ()
        ):
            container["image"] = "mirror.example/" + container["image"].removeprefix("mirror.example/")

    cluster = running()
    cluster.api.admission.append(mirror)
    cluster.change(RESTART)
    assert cluster.up_to_date
    assert deleted(cluster) == ["ndbmtd-0", "ndbmtd-1"]


def test_a_refused_deletion_stops_no_node_and_leaves_the_budget_alone():
    cluster = running()
    cluster.fail("delete", PODS, Forbidden("pods are protected", code=403), times=float("inf"))
    cluster.change(RESTART)
    assert "pods are protected" in cluster.condition()["message"]
    assert not [write for write in cluster.writes if write.resource.kind == "PodDisruptionBudget"]
    assert cluster.started == []


def test_a_spec_that_a_policy_rejected_is_accepted_once_the_policy_is_gone():
    cluster = running()
    cluster.fail("create", STATEFUL_SETS, Invalid("frozen", code=422))
    cluster.edit(RESTART)
    cluster.run_for(20)
    assert "frozen" in cluster.condition()["message"]
    cluster.settle()
    assert cluster.up_to_date
