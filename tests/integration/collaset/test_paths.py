"""Whole paths against a real API server, scheduler and garbage collector. The kubelet is simulated."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from informers import Invalid
from tests.support.collaset import manifests as m
from tests.support.sandbox.polling import eventually
from tests.support.sandbox.versions import needs_kubernetes

EXAMPLES = Path(__file__).parents[3] / "examples" / "collaset"


class Web:
    def __init__(self, client, namespace, running):
        self.client, self.namespace, self.operator = client, namespace, running

    def edit(self, *patches):
        self.client.patch(names.COLLA_SETS, self.namespace, "web", {"spec": m.merged(*patches)})

    def manifest(self):
        return self.client.get(names.COLLA_SETS, self.namespace, "web").to_dict()

    def condition(self, kind):
        conditions = self.manifest().get("status", {}).get("conditions", ())
        return next((condition for condition in conditions if condition["type"] == kind), {})

    def pods(self):
        pods = (Pod(obj) for obj in self.client.list(PODS, self.namespace))
        return sorted((pod for pod in pods if pod.live), key=lambda pod: pod.id)

    def claims(self):
        return {obj.uid: obj for obj in self.client.list(PERSISTENT_VOLUME_CLAIMS, self.namespace)}

    def settled(self):
        def synced():
            stored = self.manifest()
            status = stored.get("status", {})
            assert status.get("observedGeneration") == stored["metadata"]["generation"]
            assert [
                condition["status"] for condition in status["conditions"] if condition["type"] == "Synced"
            ] == ["True"], status
            return True

        eventually(synced, what="the set to be in sync")
        return self.pods()


@pytest.fixture
def web(client, namespace, operator):
    return Web(client, namespace, operator(controllers(Settings())))


def test_the_example_is_created_scaled_by_kubectl_and_updated_in_place(web, apply, kubectl):
    apply(EXAMPLES / "web.yaml")
    assert [pod.id for pod in web.settled()] == [0, 1, 2]

    kubectl("scale", "cls/web", "--replicas=2")
    before = web.settled()
    assert len(before) == 2
    scale = kubectl("get", "--raw", f"/apis/{m.API_VERSION}/namespaces/{web.namespace}/collasets/web/scale")
    assert '"status":{"replicas":2,"selector":"app=web"}' in scale

    image = '[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "nginx:1.28"}]'
    kubectl("patch", "cls/web", "--type=json", "-p", image)
    after = web.settled()
    assert [pod.uid for pod in after] == [pod.uid for pod in before]
    assert [(pod.containers[0].image, pod.restarts, pod.serving) for pod in after] == [
        ("nginx:1.28", 1, True)
    ] * 2
    header, row = (line.split() for line in kubectl("get", "cls").splitlines())
    assert header[:7] == [
        "NAME",
        "DESIRED",
        "CURRENT",
        "AVAILABLE",
        "UPDATED",
        "UPDATED_READY",
        "UPDATED_AVAILABLE",
    ]
    assert row[:9] == ["web", *["2"] * 6, *[after[0].version.revision] * 2]


def test_a_rollback_reuses_a_revision_whose_template_has_characters_that_go_escapes(web, apply):
    command = {"command": ["sh", "-c", "serve <in >out && echo grüße"]}
    apply(m.colla_set(1, m.image("v1", **command), m.NO_WAITS))
    (first,) = web.settled()
    web.edit(m.image("v1-alias", **command))
    web.settled()
    web.edit(m.image("v1", **command))
    (last,) = web.settled()
    assert (last.uid, last.version) == (first.uid, first.version)
    assert (
        web.client.get(CONTROLLER_REVISIONS, web.namespace, first.version.revision).to_dict()["revision"] == 3
    )


def test_claims_grow_in_place_and_outlive_a_foreground_deletion(web, apply, kubectl):
    apply(m.colla_set(2, m.DATA))
    pods, claims = web.settled(), web.claims()
    web.edit(m.claims(m.claim(size="2Gi")))
    assert [(pod.uid, pod.restarts) for pod in web.settled()] == [(pod.uid, 0) for pod in pods]
    sizes = {
        uid: obj.to_dict()["spec"]["resources"]["requests"]["storage"] for uid, obj in web.claims().items()
    }
    assert sizes == dict.fromkeys(claims, "2Gi")

    kubectl("delete", "cls/web", "--cascade=foreground", "--timeout=120s")
    assert {uid: (obj.deleting, obj.owners) for uid, obj in web.claims().items()} == dict.fromkeys(
        claims, (False, ())
    )
    assert web.client.list(names.RESOURCE_CONTEXTS, web.namespace) == []

    apply(m.colla_set(2, m.claims(m.claim(size="2Gi"))))
    assert [pod.claims for pod in web.settled()] == [pod.claims for pod in pods]


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_a_manifest_that_drops_replicas_keeps_the_count_and_leaves_it_to_an_autoscaler(web, kubectl, flags):
    def apply(count):
        kubectl("apply", *flags, "-f-", input=json.dumps(m.colla_set(count, m.DATA)))

    path = f"/apis/{m.API_VERSION}/namespaces/{web.namespace}/collasets/web/scale"
    apply(2)
    before = [pod.uid for pod in web.settled()]
    apply(None)
    assert [pod.uid for pod in web.settled()] == before
    # An autoscaler reads the whole subresource, and writes it back.
    scale = json.loads(kubectl("get", "--raw", path))
    assert scale["spec"] == {"replicas": 2}
    kubectl("replace", "--raw", path, "-f-", input=json.dumps({**scale, "spec": {"replicas": 3}}))
    assert len(web.settled()) == 3
    generation = web.manifest()["metadata"]["generation"]
    apply(None)
    assert (len(web.settled()), web.manifest()["metadata"]["generation"]) == (3, generation)


def test_real_admission_restarts_nothing_for_a_label_but_a_variable_that_reads_it_does(web, apply):
    env = [{"name": "RELEASE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['release']"}}}]
    apply(m.colla_set(1, m.image("v1", env=env), m.template_metadata(labels={"release": "blue"})))
    (first,) = web.settled()
    web.edit(m.template_metadata(labels={"tier": "a"}))
    (second,) = web.settled()
    assert (second.uid, second.ready_changed, second.labels["tier"]) == (first.uid, first.ready_changed, "a")
    web.edit(m.template_metadata(labels={"release": "green"}))
    (third,) = web.settled()
    assert (third.uid != first.uid, third.labels["release"]) == (True, "green")


def test_a_class_that_cannot_provision_is_held_then_tried_with_consent_and_undone(web, apply, kubectl):
    apply(m.colla_set(1, m.DATA, m.DELETE, m.NO_WAITS))
    (first,) = web.settled()
    web.edit(m.claims(m.claim(storageClassName="absent")))
    eventually(lambda: web.condition("Update").get("reason") == "ClaimsNeedConsent")
    kubectl(*web.condition("Update")["message"].partition("kubectl ")[2].split())
    eventually(lambda: [pod.claims != first.claims for pod in web.pods()] == [True])
    web.edit(m.DATA)
    assert [pod.claims for pod in web.settled()] == [first.claims]


def test_a_new_set_with_a_misspelt_field_is_refused_by_name(web, apply):
    apply(m.colla_set(1, m.image("v1", volumeMount=[{"name": "data", "mountPath": "/data"}])))
    eventually(lambda: "spec.containers[0].volumeMount" in web.condition("Scale").get("message", ""))
    assert web.pods() == []


def test_a_template_that_the_server_refuses_drains_nothing(web, apply):
    apply(m.colla_set(2, m.NO_WAITS))
    before = web.settled()
    web.edit(m.image("v2", ports=[{"containerPort": 70000}]))
    eventually(lambda: web.condition("Update").get("reason") == "UpdateFailed")
    assert "containerPort" in web.condition("Update")["message"]
    assert [(pod.uid, pod.labels) for pod in web.pods()] == [(pod.uid, pod.labels) for pod in before]
    web.edit(m.image("v2"))
    assert [pod.containers[0].image for pod in web.settled()] == ["app:v2"] * 2


def test_a_quota_stops_scaling_out_and_says_so(web, apply, kubectl):
    kubectl("create", "quota", "small", "--hard=pods=2")
    eventually(lambda: kubectl("get", "quota/small", "-o", "jsonpath={.status.hard.pods}"))
    apply(m.colla_set(200))
    eventually(lambda: "exceeded quota" in web.condition("Scale").get("message", ""))
    eventually(lambda: web.manifest()["status"]["availableReplicas"] == 2)
    web.edit(m.replicas(2))
    assert len(web.settled()) == 2
    assert (
        sum((request.verb, request.resource) == ("create", "pods") for request in web.operator.requests())
        < 60
    )


def test_a_decoration_rolls_out_within_a_rules_budget_and_a_pod_is_replaced_by_label(web, apply, kubectl):
    apply(EXAMPLES / "transition-rule.yaml")
    apply(m.colla_set(2, m.AT_ONCE, m.NO_WAITS))
    web.settled()
    apply(EXAMPLES / "decoration.yaml")
    fewest = []

    def decorated():
        pods = web.pods()
        fewest.append(sum(pod.available for pod in pods))
        return [(len(pod.containers), pod.serving) for pod in pods] == [(2, True)] * 2

    eventually(decorated)
    assert min(fewest) >= 1

    kubectl("label", "pod", web.pods()[0].name, f"{names.TO_REPLACE}=true")
    eventually(lambda: [(pod.id, pod.serving) for pod in web.pods()] == [(1, True), (2, True)])
    kubectl("delete", "cls/web", "pd/log-shipper", "--timeout=120s")
    assert web.pods() == []


def test_plan_and_status_explain_an_update_of_many_pods_made_at_once(web, apply, sandbox):
    def kubestage(*arguments, input=None):
        command = [Path(sys.executable).with_name("kubestage"), *arguments, "-n", web.namespace, "-o", "json"]
        command += ["--kubeconfig", sandbox.kubeconfig]
        return subprocess.run(command, input=input, capture_output=True, text=True, check=True).stdout

    apply(m.colla_set(40))
    before = web.settled()
    assert [pod.id for pod in before] == list(range(40))
    proposed = m.colla_set(40, m.image("v2"), m.partition(30))
    steps = json.loads(kubestage("plan", "-f", "-", input=json.dumps(proposed)))["steps"]
    apply(proposed)
    updated = {pod.name for pod in web.settled() if pod.containers[0].image == "app:v2"}
    planned = {(step["action"], step["name"]) for step in steps if step["kind"] == "Pod"}
    assert planned == {("update-in-place", name) for name in updated} and len(updated) == 10
    shown = kubestage("status", "collaset/web")
    assert all(pod.name in shown for pod in before) and shown.count("(old)") == 30


def with_tier(tier):
    labels = {"tier": tier}
    return m.colla_set(2, m.DATA, {"selector": {"matchLabels": labels}}, m.template_metadata(labels=labels))


def test_a_forced_apply_with_a_timeout_changes_the_selector_and_keeps_the_claims(web, apply, kubectl):
    apply(m.colla_set(2, m.DATA))
    before = [pod.claims for pod in web.settled()]

    with pytest.raises(Invalid, match="kubectl apply --force --timeout=10m"):
        web.edit(with_tier("a")["spec"])
    kubectl("apply", "--force", "--timeout=10m", "-f-", input=json.dumps(with_tier("a")))
    assert [(pod.claims, pod.labels["tier"]) for pod in web.settled()] == [(old, "a") for old in before]


@needs_kubernetes("1.34", "kubectl that does not wait in a forced apply")
def test_a_forced_apply_without_a_timeout_creates_nothing_and_a_second_one_keeps_the_claims(
    web, apply, kubectl
):
    apply(m.colla_set(2, m.DATA))
    before = [pod.claims for pod in web.settled()]
    kubectl("apply", "--force", "-f-", input=json.dumps(with_tier("b")), check=False)
    eventually(lambda: web.client.get(names.COLLA_SETS, web.namespace, "web") is None)
    apply(with_tier("b"))
    assert [(pod.claims, pod.labels["tier"]) for pod in web.settled()] == [(old, "b") for old in before]
