"""`kubestage plan` says what then happens, and `kubestage status` shows each ID."""

import pytest

from controller.collaset import names
from controller.collaset.describe import describe
from controller.collaset.preview import preview
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from tests.unit.collaset import manifests as m
from tests.unit.collaset.fleet import TRAFFIC, Fleet, running, with_spec
from tests.unit.collaset.scenarios import EDITS


def plan(fleet, manifest):
    steps = preview(fleet.context("web", proposed=manifest))
    assert fleet.writes == []
    return steps


def observe(fleet, pods, claims):
    """What became of the pods and claims that there were, judged from the cluster alone."""
    now, happened = {pod.uid: pod for pod in fleet.all_pods()}, set()
    replaced = {change.new.uid for change in fleet.api.history if names.PAIR_NEW_ID in change.new.labels}
    drained = {
        change.new.uid
        for change in fleet.api.history
        if any("preparing." in key for key in change.new.labels)
    }
    for pod in pods:
        if pod.uid in now:
            happened |= {("update-in-place", pod.name)} if pod.uid in drained else set()
        elif pod.uid in replaced:
            happened.add(("replace", pod.name))
        else:
            happened.add(("recreate" if pod.id in fleet.ids() else "delete", pod.name))
    for claim in claims:
        later = fleet.get(PERSISTENT_VOLUME_CLAIMS, claim.name)
        if later is None or later.to_dict()["spec"] != claim.to_dict()["spec"]:
            happened.add(("update" if later else "delete", claim.name))
    return happened


@pytest.mark.parametrize("change", EDITS.values(), ids=EDITS)
def test_the_plan_is_what_then_happens(change):
    fleet = change.start()
    pods, claims, known = fleet.pods(), fleet.claims(), fleet.all_pods()
    steps = plan(fleet, change.proposed(fleet))
    change.make(fleet)
    fleet.settle()
    on_existing = {
        (step.action, step.name) for step in steps if step.kind != "CollaSet" and step.action != "create"
    }
    assert on_existing == observe(fleet, pods, claims)
    made = [pod for pod in fleet.pods() if pod.uid not in {each.uid for each in known}]
    assert len(made) == sum(
        step.kind == "Pod" and step.action in ("create", "recreate", "replace") for step in steps
    )
    assert any(step.action == "refuse" for step in steps) == (fleet.verdict("Update")[0] == "False")
    assert any(step.action == "wait" for step in steps) == (fleet.verdict("Synced")[1] == "Paused")
    assert all(
        step.risk == "data"
        for step in steps
        if (step.action, step.kind) == ("delete", "PersistentVolumeClaim")
    )


def test_the_plan_lists_pods_in_the_order_of_their_updates():
    fleet = running(m.colla_set(4, m.rolling(maxUnavailable=1)))
    fleet.clock.advance(5)
    fleet.delete_pod(fleet.pod(1))
    fleet.settle()
    fleet.clear()
    steps = plan(fleet, with_spec(fleet, m.image("v2")))
    fleet.change(m.image("v2"))
    assert [step.name for step in steps] == [
        each.about.name for each in fleet.events if each.reason == "UpdatePodFinished"
    ]
    assert {(step.reason, step.risk) for step in steps} == {("spec.containers[app].image changes", None)}


def test_the_plan_names_the_field_that_recreates_and_warns_when_nothing_would_serve():
    fleet = running(m.colla_set(2))
    steps = plan(fleet, with_spec(fleet, m.env("fast", "v2")))
    assert [(step.action, step.risk) for step in steps] == [("recreate", "availability")] * 2
    assert steps[0].reason.startswith("spec.containers[app].env changes")


@pytest.mark.parametrize(("replicas", "risks"), [(1, [None]), (0, ["availability"] * 2)])
def test_scaling_in_is_downtime_only_if_no_pod_stays(replicas, risks):
    fleet = running(m.colla_set(2))
    assert [step.risk for step in plan(fleet, with_spec(fleet, {"replicas": replicas}))] == risks


@pytest.mark.parametrize(
    ("decoration", "action"),
    [(m.decoration(tag="v2"), "update-in-place"), (m.decoration("logs"), "recreate")],
)
def test_the_plan_covers_a_decoration_that_has_no_revision_yet(decoration, action):
    fleet = running(m.decoration(), m.colla_set(1))
    pods = fleet.pods()
    fleet.apply(decoration)
    steps = plan(fleet, with_spec(fleet))
    fleet.settle()
    assert (
        {(step.action, step.name) for step in steps} == observe(fleet, pods, []) == {(action, pods[0].name)}
    )


def test_an_unchanged_set_has_an_empty_plan_and_a_new_one_creates_its_pods():
    fleet = running(m.colla_set(2, m.DATA))
    assert plan(fleet, with_spec(fleet)) == []
    steps = plan(Fleet(), m.colla_set(2, m.SEQUENTIAL))
    assert [(step.action, step.name) for step in steps] == [("create", "web-0"), ("create", "web-1")]


@pytest.mark.parametrize(
    ("patch", "word"),
    [(m.template_metadata(labels={"app": "x"}), "selector"), (m.image("bad"), "bad is not allowed")],
)
def test_the_plan_says_why_a_change_would_be_refused(patch, word):
    fleet = running(m.colla_set(2))
    fleet.refuse_pods("bad")
    (step,) = plan(fleet, with_spec(fleet, patch))
    assert step.action == "refuse" and word in step.reason


def test_status_shows_each_id_with_its_revision_and_step():
    fleet = running(m.colla_set(2))
    old = fleet.pod(0).version.revision
    fleet.finalize(fleet.pod(1), TRAFFIC)
    fleet.change(m.image("v2"))
    fleet.refuse_pods("v2")
    fleet.edit(m.replicas(3))
    fleet.run_for(1)
    new = fleet.status()["updatedRevision"]
    (table,) = describe(fleet.context("web"))
    assert table.rows == (
        ("0", fleet.pod(0).name, new, "available", ""),
        (
            "1",
            fleet.pod(1).name,
            f"{old} (old)",
            "update: preparing",
            f"finalizer {TRAFFIC} still sends it traffic",
        ),
        ("2", "", new, "no pod", "a pod to be created"),
    )
