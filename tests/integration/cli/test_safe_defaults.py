"""What `status`, `plan` and the log say, on default settings, when something is at stake."""

import json

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from tests.support.collaset import manifests as m
from tests.support.sandbox.polling import eventually


def start(operator_process, kubectl, manifest, *how):
    process = operator_process("--controllers=collaset")
    kubectl("apply", *how, "-f-", input=json.dumps(manifest))
    kubectl("wait", "collaset/web", "--for=condition=Synced", "--timeout=120s")
    return process


def test_with_the_operator_down_lost_pods_are_not_in_sync(
    kubestage, operator_process, kubectl, client, namespace
):
    process = start(operator_process, kubectl, m.colla_set(3, m.DATA))
    assert "no operator" not in kubestage("status")
    assert process.terminate() == 0
    assert "no operator holds a lease" in kubestage("status")
    for pod in client.list(PODS, namespace)[:2]:
        client.delete(PODS, namespace, pod.name)
    for words in ((), ("collaset/web",), ("collaset", "-A")):
        shown = kubestage("status", *words, code=4)
        ours = next(line for line in shown.splitlines() if namespace in line) if "-A" in words else shown
        assert "in sync" not in ours
        assert all(part in ours for part in ("degraded", "1 of 3 pods is ready", "no operator holds a lease"))
    shown = kubestage("status", "collaset/web", code=4)
    assert all(claim.name in shown for claim in client.list(PERSISTENT_VOLUME_CLAIMS, namespace))


def test_pods_that_the_user_may_not_see_are_not_vouched_for(
    kubestage, operator_process, kubectl, sandbox, namespace
):
    start(operator_process, kubectl, m.colla_set(1))
    kubeconfig = sandbox.kubeconfig_for(f"viewer-{namespace}", namespace=namespace, admin=False)
    kubectl("create", "role", "viewer", "--verb=list", "--resource=collasets")
    kubectl("create", "rolebinding", "viewer", "--role=viewer", "--group=system:serviceaccounts")
    shown = eventually(lambda: kubestage("status", "collaset", "--kubeconfig", kubeconfig, code=3))
    assert "unverified" in shown and "no operator" not in shown


@pytest.mark.parametrize("how", [(), ("--server-side",), ("--server-side", "--field-manager=helm")])
def test_a_removal_is_planned_and_a_risk_to_data_has_its_own_exit_code(
    kubestage, operator_process, kubectl, how
):
    deleting = m.retention(whenScaled="Delete")
    start(operator_process, kubectl, m.colla_set(2, m.DATA, deleting, {"historyLimit": 3}), *how)

    def plan(manifest, *flags, code):
        return kubestage("plan", "-f-", *flags, input=json.dumps(manifest).encode(), code=code)

    assert "spec.historyLimit" in plan(m.colla_set(2, m.DATA, deleting), "--detailed-exitcode", code=2)
    smaller = m.colla_set(1, m.DATA, deleting)
    (risk,) = json.loads(plan(smaller, "--detailed-exitcode", "-ojson", code=3))["risks"]
    assert (risk["risk"], risk["kind"]) == ("data", "PersistentVolumeClaim")
    assert f"LOSES DATA: 1 step.\n  delete PersistentVolumeClaim {risk['name']}" in plan(smaller, code=0)


def test_a_refused_value_reaches_no_status_event_or_log(operator_process, apply, kubectl):
    process = operator_process("--controllers=collaset", "--log-level=debug")
    manifest = m.colla_set(1)
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "KEY=hunter2"}]
    apply(manifest)

    def told():
        status = kubectl("get", "collaset/web", "-ojsonpath={.status}")
        return status, kubectl("get", "events", "-oyaml"), process.log()

    eventually(lambda: all("env[0].name" in message for message in told()))
    assert "environment variable name" in told()[0]
    assert "hunter2" not in "".join(told())
