"""`kubestage plan` says what then happens, and `kubestage status` shows each ID."""

import pytest

from controller.collaset.api import names
from controller.collaset.explain.describe import describe
from controller.collaset.explain.preview import preview
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import TRAFFIC, CollaSetCluster, running, token_in, with_spec
from tests.support.collaset.scenarios import CHANGES, EDITS, FAST


def plan(cluster, manifest):
    steps = preview(cluster.context("web", proposed=manifest))
    assert cluster.writes == []
    return steps


def observe(cluster, pods, claims):
    """What happened to the earlier pods and claims, judged from the cluster alone."""
    now, happened = {pod.uid: pod for pod in cluster.all_pods()}, set()
    replaced = {change.new.uid for change in cluster.api.history if names.PAIR_NEW_ID in change.new.labels}
    drained = {
        change.new.uid
        for change in cluster.api.history
        if any("preparing." in key for key in change.new.labels)
    }
    resized = {change.new.uid for change in cluster.api.history if names.RESIZING in change.new.annotations}
    for pod in pods:
        if pod.uid in now:
            happened |= {("update", pod.name)} if pod.uid in resized - drained else set()
            happened |= {("update-in-place", pod.name)} if pod.uid in drained else set()
        elif pod.uid in replaced:
            happened.add(("replace", pod.name))
        else:
            happened.add(("recreate" if pod.id in cluster.ids() else "delete", pod.name))
    for claim in claims:
        later = cluster.get(PERSISTENT_VOLUME_CLAIMS, claim.name)
        set_aside = later is not None and (
            names.REPLACED_ID in later.labels or names.GIVEN_UP_FOR in later.annotations
        )
        if later is None or set_aside or later.to_dict()["spec"] != claim.to_dict()["spec"]:
            happened.add(("update" if later else "delete", claim.name))
    return happened


@pytest.mark.parametrize("change", EDITS.values(), ids=EDITS)
def test_the_plan_is_what_then_happens(change):
    cluster = change.start()
    pods, claims, known = cluster.pods(), cluster.claims(), cluster.all_pods()
    steps = plan(cluster, change.proposed(cluster))
    change.make(cluster)
    cluster.settle()
    on_existing = {
        (step.action, step.name) for step in steps if step.kind != "CollaSet" and step.action != "create"
    }
    assert on_existing == observe(cluster, pods, claims)
    made = [pod for pod in cluster.pods() if pod.uid not in {old.uid for old in known}]
    assert len(made) == sum(
        step.kind == "Pod" and step.action in ("create", "recreate", "replace") for step in steps
    )
    assert any(step.action == "refuse" for step in steps) == (cluster.verdict("Update")[0] == "False")
    assert any(step.action == "wait" for step in steps) == (cluster.verdict("Synced")[1] == "Paused")
    assert all(
        step.risk == "data"
        for step in steps
        if (step.action, step.kind) == ("delete", "PersistentVolumeClaim")
    )


def test_the_plan_lists_pods_in_the_order_of_their_updates():
    cluster = running(m.colla_set(4, m.rolling(maxUnavailable=1)))
    cluster.clock.advance(5)
    cluster.delete_pod(cluster.pod(1))
    cluster.settle()
    cluster.clear()
    _, *steps = plan(cluster, with_spec(cluster, m.image("v2")))
    cluster.change(m.image("v2"))
    assert [step.name for step in steps] == [
        event.about.name for event in cluster.events if event.reason == "UpdatePodFinished"
    ]
    assert {(step.reason, step.risk) for step in steps} == {("spec.containers[app].image changes", None)}


def test_the_plan_names_the_field_that_recreates_and_warns_when_nothing_would_serve():
    cluster = running(m.colla_set(2, m.AT_ONCE))
    _, *steps = plan(cluster, with_spec(cluster, m.env("fast", "v2")))
    assert [(step.action, step.risk) for step in steps] == [("recreate", "availability")] * 2
    assert steps[0].reason.startswith("spec.containers[app].env changes")


@pytest.mark.parametrize(("replicas", "risks"), [(1, [None]), (0, ["availability"] * 2)])
def test_scaling_in_is_downtime_only_if_no_pod_stays(replicas, risks):
    cluster = running(m.colla_set(2))
    assert [step.risk for step in plan(cluster, with_spec(cluster, {"replicas": replicas}))] == risks


@pytest.mark.parametrize(
    ("decoration", "action"),
    [(m.decoration(tag="v2"), "update-in-place"), (m.decoration("logs"), "recreate")],
)
def test_the_plan_covers_a_decoration_that_has_no_revision_yet(decoration, action):
    cluster = running(m.decoration(), m.colla_set(1))
    pods = cluster.pods()
    cluster.apply(decoration)
    _, *steps = plan(cluster, with_spec(cluster))
    cluster.settle()
    assert (
        {(step.action, step.name) for step in steps} == observe(cluster, pods, []) == {(action, pods[0].name)}
    )


def test_an_unchanged_set_has_an_empty_plan_and_a_new_one_creates_its_pods():
    cluster = running(m.colla_set(2, m.DATA))
    assert plan(cluster, with_spec(cluster)) == []
    steps = plan(CollaSetCluster(), m.colla_set(2, m.SEQUENTIAL))
    assert [(step.action, step.name) for step in steps] == [("create", "web-0"), ("create", "web-1")]


@pytest.mark.parametrize(
    ("patch", "word"),
    [(m.template_metadata(labels={"app": "x"}), "selector"), (m.image("bad"), "bad is not allowed")],
)
def test_the_plan_says_why_a_change_would_be_refused(patch, word):
    cluster = running(m.colla_set(2))
    cluster.refuse_pods("bad")
    (step,) = plan(cluster, with_spec(cluster, patch))
    assert step.action == "refuse" and word in step.reason


@pytest.mark.parametrize(
    ("patch", "rule", "fewest"),
    [
        ({}, None, 5),
        (m.merged(m.AT_ONCE, m.partition(1)), None, 1),
        (m.rolling(maxSurge=1), None, 6),
        (m.AT_ONCE, {"maxUnavailableValue": 2}, 4),
        (m.AT_ONCE, {"maxUnavailableValue": "100%"}, 0),
        ({}, {"maxUnavailableValue": "100%"}, 5),
    ],
)
def test_the_plan_says_how_few_pods_will_serve_and_flags_none(patch, rule, fewest):
    cluster = running(m.colla_set(6, patch), *([m.transition_rule(m.budget(**rule))] if rule else []))
    summary, *steps = plan(cluster, with_spec(cluster, m.image("v2")))
    assert f"as few as {fewest} of 6 pods" in summary.reason
    assert {step.risk for step in steps} == {None if fewest else "availability"}
    available = cluster.watch_availability()
    cluster.change(m.image("v2"))
    assert min(available) == fewest


def test_the_plan_flags_surge_pods_on_empty_claims():
    cluster = running(m.colla_set(2, m.DATA, m.rolling(maxSurge=1)))
    (risky,) = [step for step in plan(cluster, with_spec(cluster, m.image("v2"))) if step.risk]
    assert risky.risk == "data" and "empty claims" in risky.reason


def test_the_plan_gives_the_value_that_consents_and_then_flags_the_claims():
    cluster = running(m.colla_set(2, m.DATA))
    proposed = with_spec(cluster, FAST)
    (refusal,) = [step for step in plan(cluster, proposed) if step.action != "warn"]
    assert refusal.action == "refuse" and "volumeClaimTemplates[data].spec.storageClassName" in refusal.reason
    proposed["metadata"]["annotations"] = {names.GIVE_UP_CLAIMS: token_in(refusal.reason)}
    old = cluster.claim_names()
    assert {step.name for step in plan(cluster, proposed) if step.risk == "data"} == old
    cluster.apply(proposed)
    cluster.settle()
    assert not old & {pod.claims["data"] for pod in cluster.pods()}


def test_the_plan_lists_the_old_claims_that_a_new_retention_policy_deletes():
    cluster = running(m.colla_set(2, m.DATA))
    old = cluster.claim_names()
    cluster.change(FAST)
    cluster.consent()
    cluster.clear()
    steps = [step for step in plan(cluster, with_spec(cluster, m.DELETE)) if step.action != "warn"]
    assert {(step.action, step.name, step.risk) for step in steps} == {
        ("delete", name, "data") for name in old
    }
    cluster.change(m.DELETE)
    assert not old & cluster.claim_names()


@pytest.mark.parametrize("field", ["whenScaled", "whenDeleted"])
def test_the_plan_flags_a_retention_policy_that_becomes_delete(field):
    cluster = running(m.colla_set(1, m.DATA))
    (step,) = plan(cluster, with_spec(cluster, m.retention(**{field: "Delete"})))
    assert step.risk == "data" and field in step.reason
    cluster.change(m.retention(**{field: "Delete"}))
    cluster.clear()
    assert plan(cluster, with_spec(cluster)) == []


def test_the_plan_shows_the_claims_that_a_new_set_takes_in():
    cluster = running(m.colla_set(2, m.DATA))
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    cluster.clear()
    steps = plan(cluster, m.colla_set(2, m.DATA))
    assert {step.name for step in steps if "taken in" in step.reason} == cluster.claim_names()


def test_status_shows_each_id_with_its_revision_and_step():
    cluster = running(m.colla_set(2, m.AT_ONCE))
    old = cluster.pod(0).version.revision
    cluster.finalize(cluster.pod(1), TRAFFIC)
    cluster.change(m.image("v2"))
    cluster.refuse_pods("v2")
    cluster.edit(m.replicas(3))
    cluster.run_for(1)
    new = cluster.status()["updatedRevision"]
    (table,) = describe(cluster.context("web"))
    assert table.rows == (
        ("0", cluster.pod(0).name, new, "available", ""),
        (
            "1",
            cluster.pod(1).name,
            f"{old} (old)",
            "update: preparing",
            f"finalizer {TRAFFIC} still sends it traffic",
        ),
        ("2", "", new, "no pod", "a pod to be created"),
    )


def at_risk(steps):
    return [(step.action, step.name) for step in steps if step.risk == "data" and step.kind != "CollaSet"]


@pytest.mark.parametrize(("policy", "action"), [(m.RETAIN, "update"), (m.DELETE, "delete")])
def test_the_plan_flags_the_retained_claim_that_a_new_pod_starts_without(policy, action):
    cluster = running(m.colla_set(1, m.DATA))
    (claim,) = cluster.claim_names()
    cluster.change(m.replicas(0))
    cluster.clear()
    manifest = with_spec(cluster, FAST, policy, m.replicas(1))
    (refusal,) = [step for step in plan(cluster, manifest) if step.action == "refuse"]
    manifest["metadata"]["annotations"] = {names.GIVE_UP_CLAIMS: token_in(refusal.reason)}
    assert at_risk(plan(cluster, manifest)) == [(action, claim)]
    cluster.apply(manifest)
    cluster.settle()
    assert (claim in cluster.claim_names()) == (action == "update")


def test_the_plan_lists_an_old_claim_that_is_deleted_only_once_its_pod_serves_again():
    cluster = running(m.colla_set(1, m.DATA))
    (claim,) = cluster.claim_names()
    cluster.change(FAST)
    cluster.consent()
    cluster.change(m.image("unready"))
    cluster.clear()
    assert at_risk(plan(cluster, with_spec(cluster, m.DELETE, m.image("v3")))) == [("delete", claim)]
    cluster.change(m.DELETE, m.image("v3"))
    assert claim not in cluster.claim_names()


def test_the_plan_flags_a_named_claim_that_a_new_claim_template_displaces():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]
    cluster = running(m.colla_set(1, {"template": {"spec": {"volumes": volumes}}}))
    proposed = with_spec(cluster, m.DATA)
    (refusal,) = [step for step in plan(cluster, proposed) if step.action == "refuse"]
    proposed["metadata"]["annotations"] = {names.GIVE_UP_CLAIMS: token_in(refusal.reason)}
    assert at_risk(plan(cluster, proposed)) == [("update", "db")]


def test_the_plan_flags_a_host_path_that_a_new_claim_template_displaces():
    change = CHANGES["displace a volume"]
    cluster = change.start()
    (risky,) = [step for step in plan(cluster, change.proposed(cluster)) if step.risk == "data"]
    assert f"takes the place of volume data in pod {cluster.pod(0).name}" in risky.reason
