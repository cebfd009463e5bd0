"""Updates beside admission that refuses or rewrites, controllers that undo, and full quotas."""

import random

import pytest

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.decide import quotas
from controller.collaset.decide.pod import rewrites
from controller.collaset.explain.preview import preview
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.kube.times import timestamp
from controller.testing import Kubelet
from informers import Forbidden, ServerError
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running, with_spec

V2 = m.image("v2")
RECREATE = m.merged(V2, m.policy("Recreate"))
REPLACE = m.merged(V2, m.policy("Replace"))
TIER = m.template_metadata(labels={"tier": "a"})
OPERATING = ops.label(ops.OPERATING, ops.SET_ID)


def changes_image(request):
    return request.verb == "patch" and "spec" in request.body


def deletes(request):
    return request.verb == "delete"


def sets_label(key):
    return lambda request: request.verb == "patch" and request.body["metadata"].get("labels", {}).get(key)


def sets_gate(request):
    return request.subresource == "status"


def refuse(cluster, matches, *, dry_runs=True, error=None):
    """Refuses the matching requests about pods. Returns the function that ends that."""

    def intercept(request):
        if request.resource == PODS and (dry_runs or request.writes) and matches(request):
            raise error or Forbidden("policy frozen denies it", code=403)

    cluster.injector.interceptors.append(intercept)
    return lambda: cluster.injector.interceptors.remove(intercept)


def rewrite(cluster, edit, *, verb="patch", dry_runs=True):
    """Has admission edit the pods that the controllers send. Returns the function that ends that."""

    def admit(request, new):
        ours = cluster.injector.acts and request is cluster.injector.acts[-1]
        if ours and (request.resource, request.verb) == (PODS, verb) and (dry_runs or request.writes):
            edit(new)

    cluster.api.admission.append(admit)
    return lambda: cluster.api.admission.remove(admit)


def old_image(pod):
    pod["spec"]["containers"][0]["image"] = "app:v1"


def without_label(key):
    return lambda pod: pod["metadata"]["labels"].pop(key, None)


def without_gate(pod):
    pod["status"]["conditions"] = [
        {**each, "status": "True"} if each["type"] == names.READINESS_GATE else each
        for each in pod["status"]["conditions"]
    ]


def set_image(cluster, pod, image):
    cluster.patch(PODS, pod.name, [{"op": "replace", "path": "/spec/containers/0/image", "value": image}])


def drained(cluster):
    """The names of the pods that an update has drained, once for each time."""
    return [
        request.name
        for request in cluster.writes
        if request.resource == PODS and sets_label(OPERATING)(request)
    ]


def assert_ends(cluster, lift, seconds=120):
    lift()
    cluster.run_for(seconds)
    cluster.assert_whole()
    assert cluster.status()["updatedAvailableReplicas"] == cluster.spec()["replicas"]
    assert cluster.verdict("Synced")[0] == cluster.verdict("Update")[0] == "True"


def refusing(matches):
    return lambda cluster, **options: refuse(cluster, matches, **options)


def rewriting(edit, verb="patch"):
    return lambda cluster, **options: rewrite(cluster, edit, verb=verb, **options)


NEIGHBOURS = {
    "image refused": (V2, refusing(changes_image), "frozen"),
    "image kept": (V2, rewriting(old_image), "containers[app].image"),
    "delete refused": (RECREATE, refusing(deletes), "frozen"),
    "new pod's image set back": (RECREATE, rewriting(old_image, "create"), "containers[app].image"),
    "replacement's image set back": (REPLACE, rewriting(old_image, "create"), "containers[app].image"),
    "label refused": (TIER, refusing(sets_label("tier")), "frozen"),
    "label dropped": (TIER, rewriting(without_label("tier")), "labels[tier]"),
    "drain label dropped": (V2, rewriting(without_label(OPERATING)), OPERATING),
}
SEEN_BY_DRY_RUNS = {
    **NEIGHBOURS,
    "operate label dropped": (V2, rewriting(without_label(ops.label(ops.OPERATE, ops.SET_ID))), "operate."),
    "origin's delete refused": (REPLACE, refusing(deletes), "frozen"),
    "drain label refused": (V2, refusing(sets_label(OPERATING)), "frozen"),
    "gate refused": (V2, refusing(sets_gate), "frozen"),
    "gate kept open": (V2, rewriting(without_gate), "conditions["),
}


@pytest.mark.sweep(
    "case", SEEN_BY_DRY_RUNS, sample=["image refused", "image kept", "delete refused", "label dropped"]
)
def test_a_change_that_a_dry_run_shows_to_fail_touches_no_pod_and_plan_says_so(case):
    edit, neighbour, word = SEEN_BY_DRY_RUNS[case]
    cluster = running(m.colla_set(1 if "gate" in case else 3))
    lift = neighbour(cluster)
    steps = preview(cluster.context("web", proposed=with_spec(cluster, edit)))
    assert [(step.action, word in step.reason) for step in steps] == [("refuse", True)]
    cluster.edit(edit)
    cluster.run_for(100)
    assert [request for request in cluster.writes if request.resource == PODS] == []
    assert (cluster.verdict("Synced")[0], cluster.status()["updatedReplicas"]) == ("False", 0)
    assert word in cluster.condition("Update")["message"]
    assert_ends(cluster, lift)


@pytest.mark.sweep("case", NEIGHBOURS, sample=["image refused", "image kept", "replacement's image set back"])
def test_a_failure_that_no_dry_run_shows_is_retried_ever_more_slowly_on_one_pod(case):
    edit, neighbour, _ = NEIGHBOURS[case]
    cluster = running(m.colla_set(3, m.rolling(maxSurge=1) if edit is REPLACE else {}))
    lift, available = neighbour(cluster, dry_runs=False), cluster.watch_availability()
    cluster.edit(edit)
    cluster.run_for(400)  # time for attempts after 0, 1 and 3 minutes
    assert (cluster.available(), min(available) >= 2) == (3, True)
    assert max(len(drained(cluster)), cluster.created(PODS)) <= 3
    assert cluster.ids() == [0, 1, 2] and cluster.pod(0).restarts == cluster.pod(1).restarts == 0
    assert (cluster.verdict("Update")[0], cluster.status()["updatedReplicas"]) == ("False", 0)
    assert "tried again on one pod" in cluster.condition("Synced")["message"]
    assert_ends(cluster, lift, 300)


@pytest.mark.sweep(
    "case",
    ["image refused", "image kept", "delete refused", "new pod's image set back"],
    sample=["image refused", "new pod's image set back"],
)
def test_drained_pods_return_to_service_when_the_change_is_refused_later(case):
    edit, neighbour, word = NEIGHBOURS[case]
    cluster = running(m.colla_set(2, m.AT_ONCE))
    before = cluster.uids()
    cluster.edit(edit)
    cluster.settle(until=lambda: cluster.available() == 0)
    lift = neighbour(cluster)
    cluster.run_for(100)
    assert (cluster.uids(), cluster.tags(), cluster.available()) == (before, ["v1"] * 2, 2)
    assert (len(drained(cluster)), cluster.status()["updatedReplicas"]) == (2, 0)
    assert word in cluster.condition("Update")["message"]
    assert_ends(cluster, lift)


def test_a_drained_pod_returns_to_service_while_a_webhook_is_down():
    cluster = running(m.colla_set(1))
    cluster.edit(V2)
    cluster.settle(until=lambda: cluster.available() == 0)
    lift = refuse(cluster, changes_image, error=ServerError("failed calling webhook", code=500))
    cluster.run_for(120)
    assert cluster.available() == 1 and "failed calling webhook" in cluster.condition("Update")["message"]
    assert_ends(cluster, lift)


def test_an_id_gets_its_old_pod_back_when_the_new_one_is_refused_after_the_deletion():
    cluster = running(m.colla_set(1, m.DATA))
    claims = cluster.claim_names()
    cluster.edit(RECREATE)
    cluster.settle(until=lambda: not cluster.pods())
    cluster.refuse_pods("v2")
    cluster.run_for(100)
    assert (cluster.tags(), cluster.available(), cluster.claim_names()) == (["v1"], 1, claims)
    assert_ends(cluster, cluster.api.admission.pop)


def test_pods_that_a_policy_protects_hold_up_no_other():
    cluster = running(m.colla_set(6, m.NO_WAITS))
    protected = {pod.name for pod in cluster.pods()[1:]}
    refuse(cluster, lambda request: changes_image(request) and request.name in protected)
    cluster.edit(V2)
    cluster.run_for(30)
    assert (cluster.tags(), drained(cluster)) == (["v2"] + ["v1"] * 5, [cluster.pod(0).name])


def test_a_to_delete_label_drains_no_pod_that_cannot_be_deleted():
    cluster = running(m.colla_set(1))
    refuse(cluster, deletes)
    cluster.label(cluster.pod(0), names.TO_DELETE)
    cluster.run_for(30)
    assert cluster.available() == 1 and "frozen" in cluster.condition("Synced")["message"]


@pytest.mark.parametrize("after", [0, pytest.param(3, id="once it serves")])
def test_an_image_that_is_set_back_later_is_not_reported_as_updated_and_stops_the_rollout(after):
    cluster, seen = running(m.colla_set(3)), {}

    def set_back(cluster):
        now = cluster.clock.monotonic()
        new = [pod for pod in cluster.pods() if pod.containers[0].image == "app:v2"]
        for pod in new:
            if now >= seen.setdefault(pod.name, now) + after:
                set_image(cluster, pod, "app:v1")
                del seen[pod.name]
        return bool(new)

    cluster.actors.insert(0, set_back)
    cluster.edit(V2)
    cluster.run_for(150)
    assert (drained(cluster), cluster.available()) == ([cluster.pod(2).name] * 2, 3)
    assert cluster.status()["updatedReplicas"] == 0
    assert "earlier image app:v1 in place of app:v2" in cluster.condition("Update")["message"]
    assert_ends(cluster, lambda: cluster.actors.remove(set_back))


def test_rolling_back_an_update_that_was_undone_drains_nothing():
    cluster = running(m.colla_set(2))
    cluster.edit(V2)
    cluster.settle(until=lambda: "v2" in cluster.tags())
    set_image(cluster, cluster.pod(1), "app:v1")
    cluster.run_for(30)
    cluster.clear()
    cluster.change(m.image("v1"))
    assert (drained(cluster), cluster.pod(1).annotations) == ([], cluster.pod(0).annotations)
    cluster.assert_whole()


def test_an_image_that_is_set_back_after_the_rollout_is_reported_and_left_alone():
    cluster = running(m.colla_set(1))
    cluster.change(V2)
    set_image(cluster, cluster.pod(0), "app:v1")
    cluster.settle()
    assert (cluster.tags(), cluster.status()["updatedReplicas"]) == (["v1"], 0)
    assert "label the pod to-delete" in cluster.condition("Synced")["message"]
    assert_ends(cluster, lambda: cluster.label(cluster.pod(0), names.TO_DELETE))


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate"])
def test_a_new_label_restarts_no_pod_whose_image_a_person_has_set_back(policy):
    cluster = running(m.colla_set(2, m.policy(policy)))
    cluster.change(V2)
    set_image(cluster, cluster.pod(0), "app:v1")
    cluster.settle()
    cluster.clear()
    cluster.edit(TIER)
    cluster.run_for(100)
    assert (drained(cluster), cluster.tags(), cluster.pod(0).labels["tier"]) == ([], ["v1", "v2"], "a")
    assert cluster.status()["currentRevision"] == cluster.status()["updatedRevision"]


def test_a_canary_whose_image_a_person_has_set_back_is_reported_and_left_alone():
    cluster = running(m.colla_set(2))
    cluster.change(m.partition(1), V2)
    set_image(cluster, cluster.pod(1), "app:v1")
    cluster.clear()
    cluster.run_for(100)
    assert (drained(cluster), cluster.tags(), cluster.status()["updatedReplicas"]) == ([], ["v1"] * 2, 0)
    assert "label the pod to-delete" in cluster.condition("Synced")["message"]


def test_drain_labels_that_are_removed_again_are_not_put_back_at_once():
    def strip(cluster):
        for pod in cluster.pods():
            if pod.undergoing:
                cluster.label(pod, OPERATING, None)

    cluster = running(m.colla_set(2))
    cluster.actors.append(strip)
    cluster.edit(V2)
    cluster.run_for(100)
    assert (len(drained(cluster)), cluster.available()) == (2, 2)
    assert "labels that drain pod" in cluster.condition("Update")["message"]
    assert_ends(cluster, lambda: cluster.actors.remove(strip))


def test_a_drain_whose_gate_is_refused_later_is_cancelled():
    cluster = running(m.colla_set(1))
    cluster.edit(V2)
    cluster.sync("web")
    lift = refuse(cluster, sets_gate)
    cluster.run_for(60)
    assert cluster.pod(0).serving and "frozen" in cluster.condition("Update")["message"]
    assert_ends(cluster, lift)


def test_a_gate_that_cannot_be_opened_again_is_named_in_the_status():
    cluster = running(m.colla_set(1))
    cluster.edit(V2)
    cluster.settle(until=lambda: cluster.tags() == ["v2"])
    lift = refuse(cluster, sets_gate)
    cluster.run_for(30)
    assert "cannot take its next lifecycle step: policy frozen" in cluster.condition("Synced")["message"]
    assert_ends(cluster, lift)


def test_a_size_that_admission_keeps_is_not_reported_as_grown():
    def keep(request, new):
        if request.resource == PERSISTENT_VOLUME_CLAIMS:
            new["spec"]["resources"]["requests"]["storage"] = "1Gi"

    cluster = running(m.colla_set(1, m.DATA))
    cluster.api.admission.append(keep)
    cluster.edit(m.claims(m.claim(size="2Gi")))
    cluster.run_for(10)
    assert (
        cluster.status()["updatedReplicas"] == 0
        and "spec.resources" in cluster.condition("Update")["message"]
    )
    assert_ends(cluster, cluster.api.admission.pop)


@pytest.mark.parametrize("quota", [2, pytest.param(1, id="full quota")])
def test_a_new_tag_that_admission_pins_to_the_same_digest_is_rolled_out(quota):
    def pin(pod):
        pod["spec"]["containers"][0]["image"] = "app@sha256:1"

    cluster = running()
    rewrite(cluster, pin), rewrite(cluster, pin, verb="create")
    cluster.apply(m.colla_set(1))
    cluster.settle()
    cluster.limit_pods(quota)
    assert_ends(cluster, lambda: cluster.edit(V2))


def test_a_bad_image_is_rolled_back_although_a_mirror_renames_images():
    def rename(pod):
        container = pod["spec"]["containers"][0]
        container["image"] = f"mirror/team-{container['image'].removeprefix('mirror/team-')}"

    cluster = running()
    rewrite(cluster, rename), rewrite(cluster, rename, verb="create")
    cluster.apply(m.colla_set(1))
    cluster.settle()
    cluster.change(m.image("unpullable"))
    assert_ends(cluster, lambda: cluster.edit(m.image("v1")))


@pytest.mark.parametrize(
    ("image", "wanted", "stands"),
    [
        ("mirror:5000/library/app:1", "app:1", True),
        ("app:1@sha256:a", "app:1", True),
        ("app@sha256:a", "app:1", True),
        ("app:latest", "app", True),
        ("app:1", "app:2", False),
        ("app:1@sha256:a", "app:2", False),
        ("app@sha256:a", "app@sha256:b", False),
    ],
)
def test_which_images_can_be_admissions_spelling_of_another(image, wanted, stands):
    assert rewrites.may_stand_for(image, wanted) is stands


def limit_cpu(cluster, most):
    def cpu(pod):
        return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])

    def admit(request, new):
        if (request.verb, request.resource) == ("create", PODS):
            used = sum(cpu(obj.to_dict()) for obj in cluster.list(PODS))
            if used + cpu(new) > most:
                figures = f"requested: cpu={cpu(new)}, used: cpu={used}, limited: cpu={most}"
                raise Forbidden(f"exceeded quota: team, {figures}", code=403)

    cluster.api.admission.append(admit)
    return cluster.api.admission.pop


def sized(cpu):
    return m.image("v1", resources={"requests": {"cpu": str(cpu)}})


@pytest.mark.parametrize(
    ("pace", "created"), [({}, 1), (m.rolling(maxSurge=1), 0)], ids=["recreate", "surge"]
)
def test_no_pod_is_deleted_for_one_that_a_quota_has_no_room_for_and_the_quota_is_named(pace, created):
    cluster = running(m.colla_set(2, sized(1), pace, m.policy("Recreate")))
    lift = limit_cpu(cluster, 3)
    cluster.edit(sized(2))
    cluster.run_for(100)
    assert (cluster.available(), cluster.created(PODS)) == (2, created)
    assert "exceeded quota: team" in cluster.condition("Update")["message"]
    assert "exceeded quota: team" in preview(cluster.context("web"))[0].reason
    assert_ends(cluster, lift)


def test_a_quotas_figures_are_read_in_any_unit_and_other_text_holds_nothing():
    chance = random.Random(0)
    for _ in range(100):
        old, new, used, most = (chance.randint(1, 9) for _ in range(4))
        name = chance.choice(["memory", "requests.memory", "limits.memory"])
        amounts = {"memory": f"{old}Gi"}
        pod = {"spec": {"containers": [{"resources": {"requests": amounts, "limits": amounts}}]}}
        text = f"requested: {name}={new}Gi,pods=1, used: {name}={used * 1024}Mi,pods=2, limited: {name}={most}Gi,pods=2"
        assert quotas.stays_full(text, pod) is (used - old + new > most)
        assert not quotas.stays_full(text[: chance.randrange(text.index("limited") + 10)], pod)


def test_a_crash_restart_on_the_old_image_that_is_reported_late_is_not_taken_for_the_update():
    cluster = running(m.colla_set(1))
    cluster.edit(V2)
    cluster.settle(until=lambda: cluster.pod(0).drained_at(ops.SET_ID))
    kubelet, crashed = cluster.actors.pop(0), timestamp(cluster.clock.now())
    cluster.settle(until=lambda: cluster.tags() == ["v2"])
    (status,) = cluster.manifest(PODS, cluster.pod(0).name)["status"]["containerStatuses"]
    status |= {"containerID": "fake://again", "restartCount": 1, "state": {"running": {"startedAt": crashed}}}
    cluster.patch(
        PODS, cluster.pod(0).name, {"status": {"containerStatuses": [status]}}, subresource="status"
    )
    cluster.run_for(30)
    assert (cluster.pod(0).undergoing, cluster.pod(0).gate) == (ops.UPDATE, False)
    assert_ends(cluster, lambda: cluster.actors.insert(0, kubelet))


def test_replace_keeps_the_old_pods_and_their_claims_if_the_new_ones_are_ready_only_for_a_moment():
    def ready(obj):
        pod = obj.derive(Pod)
        return pod.containers[0].image == "app:v1" or cluster.clock.now().timestamp() < pod.created + 3

    cluster = running(m.colla_set(2, m.DATA, m.DELETE, m.policy("Replace")), kubelet=Kubelet(ready=ready))
    uids, claims, available = cluster.uids(), cluster.claim_names(), cluster.watch_availability()
    cluster.edit(V2)
    for _ in range(20):
        cluster.run_for(1)
    assert max(available) == 4 and cluster.uids()[:2] == uids and claims < cluster.claim_names()
