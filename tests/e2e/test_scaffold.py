"""From `kubestage new` to a running pod that has only the generated rights, in four commands."""

import subprocess
import sys

import yaml

from tests.e2e.cluster import eventually
from tests.e2e.images import layers
from tests.e2e.images.build import build, scratch
from tests.e2e.releases import restricted_namespace

IMAGE = "localhost/greeter:e2e"


def kubestage(*arguments, cwd):
    command = [sys.executable, "-m", "kubestage", *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def test_a_new_project_runs_in_a_pod_with_only_its_generated_rights(node, cluster):
    cluster.create("namespaces", restricted_namespace("greeters"))
    namespace, folder = cluster.within("greeters"), scratch(node)

    kubestage("new", "greeter", "--dir=.", cwd=folder)
    build(node, IMAGE, folder / "Dockerfile", folder, f"--build-context=kubestage={layers.REPOSITORY}")
    manifests = kubestage("manifests", "--load=greeter.py", f"--image={IMAGE}", "-n", "greeters", cwd=folder)
    cluster.kubectl("apply", "--server-side", "--filename=-", input=manifests)
    cluster.kubectl("wait", "--for=condition=Established", "crd/greeters.example.com")
    namespace.kubectl("apply", f"--filename={folder}/example.yaml")

    wanted = yaml.safe_load((folder / "example.yaml").read_text())["spec"]

    def is_as_wanted():
        assert [found["data"] for found in namespace.list("configmaps", "app.kubernetes.io/managed-by")] == [
            wanted
        ]
        return True

    eventually(is_as_wanted, "the ConfigMap has the message")
    namespace.patch("configmaps", "hello", {"data": {"message": "edited"}})
    eventually(is_as_wanted, "the edit is undone")
    namespace.kubectl("wait", "--for=condition=Ready", "greeter/hello")
    (pod,) = namespace.list("pods")
    # RBAC names the account when it refuses. Admission may refuse too, until it has learnt of the new CRD.
    assert "system:serviceaccount:" not in namespace.logs(pod)
