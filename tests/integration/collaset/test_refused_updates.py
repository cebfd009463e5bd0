"""An update beside a real ValidatingAdmissionPolicy and a real ResourceQuota."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PODS
from controller.runtime.conditions import find_condition, stored_status
from informers import Invalid, Resource
from tests.support.collaset import manifests as m
from tests.support.sandbox.polling import eventually

POLICIES, BINDINGS = (
    Resource("admissionregistration.k8s.io", "v1", plural, kind, namespaced=False)
    for plural, kind in (
        ("validatingadmissionpolicies", "ValidatingAdmissionPolicy"),
        ("validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding"),
    )
)
SAME_IMAGE = "object != null && object.spec.containers[0].image == oldObject.spec.containers[0].image"


@contextlib.contextmanager
def frozen_pods(client, namespace):
    """A policy that refuses to change the image of the namespace's pods, and to delete them."""
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE", "DELETE"],
        "resources": ["pods"],
    }
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": SAME_IMAGE, "message": "pods are frozen"}],
    }
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    client.create(POLICIES, {"metadata": {"name": namespace}, "spec": policy})
    client.create(BINDINGS, {"metadata": {"name": namespace}, "spec": binding})
    try:
        yield
    finally:
        client.delete(BINDINGS, "", namespace)
        client.delete(POLICIES, "", namespace)


def sized(tag, cpu):
    return m.image(tag, resources={"requests": {"cpu": cpu}})


def test_a_policy_and_a_quota_cost_no_pod_are_named_and_the_update_goes_on_without_them(
    sandbox, client, namespace, operator, apply, kubectl
):
    def pods():
        return sorted((Pod(obj) for obj in client.list(PODS, namespace)), key=lambda pod: pod.id)

    def versions():
        return [obj.resource_version for obj in client.list(PODS, namespace)]

    def reaches(kind, status, *words):
        def check():
            obj = client.get(names.COLLA_SETS, namespace, "web")
            found = find_condition(stored_status(obj), kind) or {}
            assert (found.get("observedGeneration"), found.get("status")) == (obj.generation, status), found
            assert all(word in found["message"] for word in words), found
            return True

        eventually(check)

    def edit(*patches):
        client.patch(names.COLLA_SETS, namespace, "web", {"spec": m.merged(*patches)})

    def deletion_is_refused():
        try:
            client.delete(PODS, namespace, pods()[0].name, dry_run=True)
        except Invalid:
            return True

    if POLICIES.plural not in kubectl("get", "--raw", f"/apis/{POLICIES.api_version}"):
        pytest.skip("ValidatingAdmissionPolicy is served from Kubernetes 1.30")
    operator(controllers(Settings()))
    apply(m.colla_set(2, sized("v1", "100m"), m.NO_WAITS))
    reaches("Synced", "True")
    before = versions()

    with frozen_pods(client, namespace):
        eventually(deletion_is_refused)
        command = [Path(sys.executable).with_name("kubestage"), "plan", "-f", "-", "-n", namespace]
        proposed = yaml.safe_dump(m.colla_set(2, sized("v2", "100m"), m.NO_WAITS))
        command += ["--kubeconfig", sandbox.kubeconfig]
        plan = subprocess.run(command, input=proposed, capture_output=True, text=True)
        assert "none of the 2 pods would be updated" in plan.stdout, plan
        for change in (sized("v2", "100m"), m.policy("Recreate")):
            edit(change)
            reaches("Update", "False", "pods are frozen")
        assert versions() == before

        kubectl("create", "quota", "team", "--hard=requests.cpu=200m")
        eventually(lambda: "200m" in kubectl("get", "quota/team", "-o", "jsonpath={.status.used}"))
        edit(sized("v2", "200m"))
        reaches("Update", "False", "its successor would not fit", "exceeded quota: team")
    edit(sized("v2", "100m"), m.policy("InPlaceIfPossible"), m.rolling(maxSurge=1))
    reaches("Update", "False", "no room for a surge pod", "exceeded quota: team")
    assert versions() == before

    kubectl("delete", "quota/team")
    reaches("Synced", "True")
    assert [(pod.containers[0].image, pod.restarts) for pod in pods()] == [("app:v2", 1)] * 2
