"""Renders and installs the chart with the real Helm, and picks objects out of the result."""

import json
import subprocess

import yaml

from controller.kube.client import Request
from controller.kube.resources import SERVICE_ACCOUNTS
from deploy.generate import helm, render
from kubestage.cli.run.command import run
from tests.support.sandbox.polling import eventually


def flags_for(**values):
    values = {"crds": {"install": False}} | values
    return [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]


def rendered(**values):
    return [obj for obj in yaml.safe_load_all(render(*flags_for(**values), namespace="ops")) if obj]


def of_kind(objects, *kinds):
    return [obj for obj in objects if obj["kind"] in kinds]


def pod_of(objects):
    return of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"]


def flags_of(objects):
    """The container's arguments, as `kubestage run` parses them."""
    return run.make_context("run", pod_of(objects)["containers"][0]["args"][1:]).params


def grants(role):
    return {
        (group, resource, verb)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def run_helm(sandbox, namespace, *arguments):
    command = [helm(), f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={namespace}", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def account_of_release(sandbox, namespace, path):
    """The user of the release `kubestage`, and a kubeconfig for it, which is written to `path`."""
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
    reply = sandbox.client.api.send(
        Request("create", SERVICE_ACCOUNTS, namespace, "kubestage", "token", request)
    )
    plane = sandbox.control_plane
    kubeconfig = plane.credentials.write_kubeconfig(
        path, server=plane.url, token=json.loads(reply)["status"]["token"], namespace=namespace
    )
    user = f"system:serviceaccount:{namespace}:kubestage"
    question = ("auth", "can-i", "create", "leases", f"--namespace={namespace}", f"--as={user}")
    eventually(lambda: sandbox.kubectl(*question, check=False).strip() == "yes")
    return user, kubeconfig
