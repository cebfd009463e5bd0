import pytest

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import POLICY_ANNOTATION
from controller.slo.explain.describe import describe
from controller.slo.explain.preview import plan
from tests.support.slo.fake_cluster import NAME, SloCluster, manifest
from tests.support.slo.scenarios import EDITS, FIRST_ID, prepared
from tests.support.slo.wiring import MONITOR

TAKEN_OVER = prepared(SloCluster.left_by_upstream, SloCluster)
CASES = EDITS | {
    "take over": (TAKEN_OVER, manifest()),
    "take over as another type": (TAKEN_OVER, manifest(MONITOR)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_plan_is_what_then_happens(name):
    start, resource = CASES[name]
    cluster = start()
    calls, version = cluster.count(), cluster.api.resource_version
    steps = plan(cluster.context(NAME, proposed=resource))
    assert (cluster.count(), cluster.api.resource_version) == (calls, version)

    cluster.apply(resource)
    cluster.settle()
    made = [f"{call.method} {call.path}" for call in cluster.datadog.calls()[calls:] if call.method != "GET"]
    error = cluster.condition("Error")
    assert [step.name for step in steps if step.action == "call"] == made
    assert [step.reason for step in steps if step.action == "refuse"] == (
        [error["message"]] if error["status"] == "True" else []
    )


def test_the_plan_names_what_changes():
    (step,) = plan(SloCluster.with_slo().context(NAME, proposed=manifest(targetThreshold=99, tags=["a"])))
    assert step.reason == "changes tags, thresholds"


def test_plan_and_description_show_an_open_intent():
    cluster = SloCluster()
    cluster.datadog.stage(Fault("POST", status=503))
    cluster.apply(manifest())
    cluster.run_for(10)
    assert [step.action for step in plan(cluster.context(NAME, proposed=manifest()))] == ["wait", "call"]
    assert "reply was lost" in describe(cluster.context(NAME))[-1].rows[0][0]


@pytest.mark.parametrize(("policy", "risks"), [("Delete", [None, "data"]), ("Retain", [None])])
def test_the_plan_shows_whether_a_deletion_that_is_held_up_takes_the_slo(policy, risks):
    cluster = SloCluster.with_slo()
    cluster.delete_resource()
    steps = plan(cluster.context(NAME, proposed=manifest(annotations={POLICY_ANNOTATION: policy})))
    assert [step.risk for step in steps] == risks


def test_the_description_comes_from_the_stored_status_alone():
    cluster = SloCluster.with_slo()
    table, deletion_note = describe(cluster.context(NAME))
    assert deletion_note.rows == ((f"SLO {FIRST_ID} is deleted with this resource",),)
    assert table.rows[0][:3] == (FIRST_ID, "OK", "sandbox@example.com")
    assert cluster.injector.acts == []


@pytest.mark.parametrize(
    ("start", "before", "after", "risks"),
    [
        (TAKEN_OVER, None, "Delete", ["data"]),
        (SloCluster.with_slo, "Retain", "Delete", ["data"]),
        (SloCluster.with_slo, None, "Delete", []),
        (SloCluster.with_slo, None, "Retain", []),
    ],
)
def test_the_plan_flags_a_policy_under_which_a_kept_slo_would_be_deleted(start, before, after, risks):
    old, new = (manifest(annotations=policy and {POLICY_ANNOTATION: policy}) for policy in (before, after))
    cluster = start()
    cluster.apply(old)
    cluster.settle()
    assert [step.risk for step in plan(cluster.context(NAME, proposed=new))] == risks
