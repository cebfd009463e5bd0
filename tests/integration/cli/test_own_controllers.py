"""A user's controller, from `--load`, on the real API server and with only the rights that `manifests` gives it."""

import base64

import pytest
import yaml

from controller.kube.resources import RESOURCE_QUOTAS, ROLE_BINDINGS, SECRETS
from examples.tenant.tenants import TENANTS
from kubestage import holds
from tests.support.paths import REPOSITORY
from tests.support.sandbox.polling import eventually

LOAD = f"--load={REPOSITORY / 'examples/tenant/tenants.py'}"


def tenant(group, cpu):
    return {"apiVersion": "example.com/v1", "kind": "Tenant", "metadata": {"name": "acme"}} | {
        "spec": {"adminGroup": group, "cpu": cpu}
    }


def registry(text):
    metadata = {"name": "registry", "namespace": "platform"}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": {".dockerconfigjson": text},
    }


@pytest.fixture
def installed(sandbox, kubestage):
    """Installs the CRD and the rights, and gives the kubeconfig of the generated account."""
    printed = kubestage("manifests", LOAD, "--image=unused", "--namespace=sandbox-users")
    without_pods = yaml.safe_dump_all(
        item for item in yaml.safe_load_all(printed) if item["kind"] != "Deployment"
    )
    sandbox.kubectl("apply", "--server-side", "--dry-run=server", "-f-", input=printed)
    sandbox.kubectl("apply", "--server-side", "-f-", input=without_pods)
    sandbox.kubectl("wait", "--for=condition=Established", f"crd/{TENANTS}")
    sandbox.kubectl("create", "namespace", "platform")
    yield sandbox.kubeconfig_for("tenants", namespace="sandbox-users", admin=False)
    sandbox.kubectl("delete", "--wait=false", "-f-", input=without_pods)
    sandbox.kubectl("delete", "--wait=false", "--ignore-not-found", "namespace", "platform", "acme")


def test_a_tenant_is_kept_explained_planned_and_replayed(
    installed, sandbox, client, kubestage, operator_process, apply, tmp_path
):
    def children():
        quota = client.get(RESOURCE_QUOTAS, "acme", "tenant").to_dict()["spec"]["hard"]["requests.cpu"]
        subjects = client.get(ROLE_BINDINGS, "acme", "tenant-admins").to_dict()["subjects"]
        copy = client.get(SECRETS, "acme", "registry").to_dict()["data"][".dockerconfigjson"]
        return quota, [subject["name"] for subject in subjects], base64.b64decode(copy).decode()

    def put(*manifests):
        sandbox.kubectl("apply", "-f-", input=yaml.safe_dump_all(manifests))

    journal = tmp_path / "journal"
    flags = LOAD, "--watch-namespace=", "--leader-election-namespace=sandbox-users", f"--journal={journal}"
    operator = operator_process(*flags, kubeconfig=installed)
    put(tenant("old-team", 4))
    eventually(lambda: "platform/registry" in kubestage("status", LOAD, "tenant/acme", code=3))

    put(registry('{"old": "canary-1"}'))
    eventually(lambda: holds(client.get(TENANTS, "", "acme"), "Ready"))
    assert "create" not in kubestage(
        "plan", LOAD, "-f-", input=yaml.safe_dump(tenant("old-team", 4)).encode()
    )
    assert "spec.cpu" in kubestage("plan", LOAD, "-f-", input=yaml.safe_dump(tenant("old-team", 8)).encode())

    # The server rewrites this quantity, which must not make the operator send it again and again.
    put(tenant("new-team", "16000m"), registry('{"new": "canary-2"}'))
    wanted = ("16", ["new-team"], '{"new": "canary-2"}')
    eventually(lambda: children() == wanted)
    client.patch(ROLE_BINDINGS, "acme", "tenant-admins", {"subjects": [{"kind": "User", "name": "guest"}]})
    eventually(lambda: children() == wanted)

    def on_children():
        requests = sandbox.requests("tenants", admin=False)
        return [request for request in requests if request.namespace == "acme"]

    before = on_children()
    sandbox.kubectl("annotate", "tenant/acme", "sync=again")
    eventually(lambda: '"sync":"hidden' in journal.read_text())
    assert on_children() == before

    assert operator.terminate() == 0
    assert kubestage("replay", LOAD, journal).endswith("all decided the same.\n")
    # RBAC names the account when it refuses. Admission may refuse too, until it has learnt of the new CRD.
    assert "system:serviceaccount:" not in operator.log()
    assert "canary" not in journal.read_text() + operator.log()
