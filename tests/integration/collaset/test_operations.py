"""Resizes, scale-in, OperationJobs, webhook rules and the deletion guard, on a real API server and scheduler."""

import contextlib

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS, NODES, PODS
from controller.runtime.conditions import find_condition, stored_status
from controller.sandbox.errors import SandboxError
from controller.sandbox.users import username
from deploy.generate import render
from informers import Invalid
from kubestage.cli.registry import all_crds
from tests.support.chart import of_kind, rendered
from tests.support.collaset import manifests as m
from tests.support.runtime.wire_server import WireServer, answer
from tests.support.sandbox.polling import eventually
from tests.support.sandbox.versions import needs_kubernetes

ZONE = "topology.kubernetes.io/zone"
GUARD = "--set=deletionGuard.enabled=true"


class Web:
    """The set `web` in a test's namespace."""

    def __init__(self, client, namespace):
        self._client, self._namespace = client, namespace

    def pods(self):
        pods = (Pod(obj) for obj in self._client.list(PODS, self._namespace))
        return sorted((pod for pod in pods if pod.live), key=lambda pod: pod.id)

    def edit(self, *patches):
        self._client.patch(names.COLLA_SETS, self._namespace, "web", {"spec": m.merged(*patches)})

    def change(self, *patches):
        self.edit(*patches)
        return self.synced()

    def synced(self, resource=names.COLLA_SETS, name="web"):
        def check():
            obj = self._client.get(resource, self._namespace, name)
            found = find_condition(stored_status(obj), "Synced") or {}
            assert (found.get("observedGeneration"), found.get("status")) == (obj.generation, "True"), found
            return True

        eventually(check)
        return self.pods()


@pytest.fixture
def web(client, namespace):
    return Web(client, namespace)


def test_pods_change_in_place_exactly_where_the_server_can_resize(kubectl, operator, apply, web):
    in_place = "pods/resize" in kubectl("get", "--raw", "/api/v1")
    operator(controllers(Settings()))
    apply(m.colla_set(1, m.cpu("100m"), m.sidecar("v1"), m.NO_WAITS))
    (before,) = web.synced()
    for change, kept, restarts in (
        (m.cpu("0.2"), in_place, [0, 0]),
        (m.sidecar("v2"), in_place, [1, 0]),
        (m.cpu("200m", **m.RESTARTING), False, None),
        (m.cpu("300m", **m.RESTARTING), in_place, [0, 1]),
    ):
        (after,) = web.change(change)
        assert (after.uid == before.uid) == kept, change
        assert not kept or [each.restart_count for each in after.status.all_containers] == restarts
        before = after
    web.edit(m.cpu("2k", **m.RESTARTING), m.policy("InPlaceOnly"))
    cause = "Infeasible" if in_place else "has no pods/resize"
    eventually(lambda: cause in kubectl("get", "cls/web", "-o", "jsonpath={.status.conditions}"))
    (after,) = web.change(m.cpu("300m", **m.RESTARTING))
    assert (after.uid, after.restarts, after.status.condition("PodResizePending")) == (
        before.uid,
        before.restarts,
        None,
    )


def test_a_scale_in_leaves_a_pod_in_each_zone_though_one_zones_pods_are_the_youngest(
    client, namespace, operator, apply, web
):
    zones = {node.name: node.labels[ZONE] for node in client.list(NODES)}
    constraint = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    operator(controllers(Settings()))
    apply(m.colla_set(6, {"template": {"spec": {"topologySpreadConstraints": [constraint]}}}, m.NO_WAITS))
    gone = {pod.name for pod in web.synced() if zones[pod.node] == "zone-a"}
    for name in gone:
        client.delete(PODS, namespace, name)
    eventually(lambda: sum(pod.available and pod.name not in gone for pod in web.pods()) == 6)
    assert sorted(zones[pod.node] for pod in web.change(m.replicas(3))) == ["zone-a", "zone-b", "zone-c"]


def test_jobs_replace_and_restart_pods_once_a_polled_webhook_approves(
    client, namespace, operator, apply, kubectl, web
):
    operator(controllers(Settings(webhook_allowed_hosts=("127.0.0.1",))))
    with WireServer() as server:
        server.will(answer(body={"success": True, "poll": True, "taskId": "1"}))
        server.default = answer(body={"success": True, "finished": True})
        config = {"url": server.url, "poll": {"url": server.url, "intervalSeconds": 1}}
        apply(
            [
                m.colla_set(2, m.SEQUENTIAL, m.NO_WAITS),
                m.transition_rule({"name": "ask", "webhook": {"clientConfig": config}}),
            ]
        )
        before = web.synced()
        for action, pod in (("Replace", "web-0"), ("Restart", "web-1")):
            apply(m.operation_job(action, pod, name=action.lower()))
            after = web.synced(names.OPERATION_JOBS, action.lower())
    assert [seen.method for seen in server.seen] == ["POST", "GET", "POST"]
    assert [pod.id for pod in after] == [1, 2] and after[0].uid != before[1].uid
    assert kubectl("get", "opj").count("Succeeded") == 2
    for edit in ({"action": "Replace"}, {"targets": [{"name": "web-2"}]}):
        with pytest.raises(Invalid, match="cannot be changed"):
            client.patch(names.OPERATION_JOBS, namespace, "restart", {"spec": edit})


def test_an_operator_with_a_role_that_lacks_the_new_rights_does_all_else(
    sandbox, namespace, operator_process, apply, kubectl, web
):
    role = next(
        each
        for each in of_kind(rendered(watchNamespace=namespace), "Role")
        if "lease" not in each["metadata"]["name"]
    )
    assert not any("nodes" in rule["resources"] for rule in role["rules"])
    for rule in role["rules"]:
        rule["resources"] = [
            name for name in rule["resources"] if name not in ("operationjobs", "pods/resize")
        ]
    apply(
        {
            **role,
            "metadata": {"name": "older"},
            "rules": [rule for rule in role["rules"] if rule["resources"]],
        }
    )
    kubeconfig = sandbox.kubeconfig_for(namespace, admin=False, namespace=namespace)
    kubectl("create", "rolebinding", "older", "--role=older", f"--user={username(namespace, admin=False)}")
    process = operator_process("--controllers=collaset", "--no-leader-elect", kubeconfig=kubeconfig)
    apply(m.colla_set(1, m.cpu("100m"), m.NO_WAITS))
    (before,) = web.synced()
    assert web.change(m.cpu("200m"))[0].uid != before.uid
    eventually(lambda: 'cannot patch resource "pods/resize"' in kubectl("get", "events"))
    assert "The operation-job controller waits: operationjobs" in process.log()


def test_without_the_job_crd_the_operator_says_so_runs_sets_and_takes_up_jobs_later(
    client, kubectl, operator_process, apply, web
):
    crd = next(each for each in all_crds() if each["metadata"]["name"] == str(names.OPERATION_JOBS))
    kubectl("delete", "crd", str(names.OPERATION_JOBS))
    try:
        process = operator_process("--controllers=collaset", "--no-leader-elect")
        apply(m.colla_set(1, m.SEQUENTIAL, m.NO_WAITS))
        (before,) = web.synced()
        missing = f"The operation-job controller waits: the CRD {names.OPERATION_JOBS} is not installed"
        eventually(lambda: missing in process.log())
    finally:
        client.create(CUSTOM_RESOURCE_DEFINITIONS, crd)
        kubectl("wait", "--for=condition=Established", f"crd/{names.OPERATION_JOBS}")
    eventually(lambda: "created" in apply(m.operation_job("Restart", "web-0"), check=False))
    assert web.synced(names.OPERATION_JOBS, "job")[0].uid != before.uid
    assert process.log().count(missing) == 1


@contextlib.contextmanager
def guarded(kubectl, namespace, operator):
    values = [GUARD, f"--set=watchNamespace={namespace}", f"--set=deletionGuard.exemptUsers={{{operator}}}"]
    policy = render(*values, "--show-only=templates/deletion-guard.yaml")
    kubectl("apply", "-f", "-", input=policy)
    try:
        yield
    finally:
        kubectl("delete", "-f", "-", input=policy)


@needs_kubernetes("1.30", "ValidatingAdmissionPolicy")
def test_the_guard_refuses_only_a_persons_deletion_of_a_ready_pod(
    sandbox, client, namespace, operator, apply, kubectl, web
):
    def refusal(*flags):
        try:
            kubectl("delete", "pod", "web-0", "--dry-run=server", *flags)
        except SandboxError as error:
            return str(error)
        return ""

    running = operator(controllers(Settings()))
    apply(m.colla_set(1, m.SEQUENTIAL, m.NO_WAITS))
    (before,) = web.synced()
    with guarded(kubectl, namespace, username(running.user, admin=True)):
        assert f"kubectl label pod -n {namespace} web-0 {names.TO_DELETE}=true" in eventually(refusal)
        for user, group in (
            ("system:node:node-0", "system:nodes"),
            (
                "system:serviceaccount:kube-system:generic-garbage-collector",
                "system:serviceaccounts:kube-system",
            ),
            ("system:kube-scheduler", "system:authenticated"),
            ("system:serviceaccount:kubestage:kubestage", "system:authenticated"),
        ):
            assert refusal(f"--as={user}", f"--as-group={group}", "--as-group=system:masters") == ""
        eviction = '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web-0"}}'
        kubectl(
            "create",
            "--raw",
            f"/api/v1/namespaces/{namespace}/pods/web-0/eviction?dryRun=All",
            "-f",
            "-",
            input=eviction,
        )
        kubectl("label", "pod", "web-0", f"{names.TO_DELETE}=true")
        eventually(lambda: [pod for pod in web.pods() if pod.available and pod.uid != before.uid])
        assert refusal()
        running.stop()
        kubectl("delete", "namespace", namespace, "--wait=false")
        eventually(lambda: not client.list(PODS, namespace))


def test_on_kubernetes_1_29_the_guard_says_what_it_needs():
    flags = GUARD, "--kube-version=1.29.0", "--show-only=templates/deletion-guard.yaml"
    with pytest.raises(ValueError, match="--feature-gates=ValidatingAdmissionPolicy=true"):
        render(*flags)
    beta = "admissionregistration.k8s.io/v1beta1"
    assert (
        render(*flags, f"--api-versions={beta}/ValidatingAdmissionPolicy").count(f"apiVersion: {beta}") == 2
    )
