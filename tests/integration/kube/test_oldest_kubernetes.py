"""The chart and each controller's main path, on the oldest Kubernetes that the chart accepts."""

import json
from contextlib import closing

import pytest
import yaml

from controller.kube.resources import DEPLOYMENTS, PODS
from controller.sandbox import audit
from controller.sandbox.cluster import Sandbox
from controller.sandbox.datadog.server import DatadogServer
from controller.sandbox.servers import OLDEST_KUBERNETES
from deploy.generate import CHART
from tests.support.chart import account_of_release
from tests.support.collaset import manifests as m
from tests.support.sandbox.all_resources import RESTART_ORDER, AllResources
from tests.support.sandbox.polling import eventually


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """It has no CRDs until the chart installs them."""
    directory = tmp_path_factory.mktemp("oldest")
    with Sandbox(directory, kubernetes_version=OLDEST_KUBERNETES, audit=True) as running:
        yield running


@pytest.fixture(scope="module")
def client(sandbox):
    return sandbox.client


def test_the_chart_installs_and_each_controller_works_with_its_rights(
    helm_run, operator_process, sandbox, client, namespace, kubectl, apply, tmp_path
):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    server = json.loads(kubectl("get", "--raw=/version"))
    assert chart["kubeVersion"] == f">={server['gitVersion'][1:].rpartition('.')[0]}.0-0"

    helm_run("install", "kubestage", CHART, "--wait")
    user, kubeconfig = account_of_release(sandbox, namespace, tmp_path / "config")
    # The release's pods are simulated, so their command runs here. A fixed port might be taken.
    (container,) = client.get(DEPLOYMENTS, namespace, "kubestage").to_dict()["spec"]["template"]["spec"][
        "containers"
    ]
    flags = [flag for flag in container["args"][1:] if not flag.startswith("--metrics-bind-address")]

    with DatadogServer() as datadog, closing(AllResources(sandbox, namespace, datadog)) as resources:
        process = operator_process(
            *flags, "--watch-namespace=", kubeconfig=kubeconfig, env=datadog.environment
        )
        apply([m.decoration(), m.transition_rule(m.budget(maxUnavailableValue=1))])
        kubectl("wait", "--for=condition=Synced", "--timeout=90s", "poddecoration/proxy")
        resources.populate()
        resources.settle()
        resources.database.write_row()
        before = [pod.uid for pod in resources.pods()]

        with resources.database.starts() as started:
            resources.change_everything()
            resources.settle()
        assert started == RESTART_ORDER
        assert resources.database.has_row()
        assert [(pod.uid, len(pod.containers)) for pod in resources.pods()] == [(uid, 2) for uid in before]

        kubectl("delete", "collasets,datadogslos", "--all", "--timeout=90s")
        assert datadog.slos() == []
        eventually(lambda: not client.list(PODS, namespace, {"app": "web"}))
        assert process.terminate() == 0

    requests = audit.requests(sandbox.control_plane.audit_log, user)
    # Only a process outside a pod looks for other operators' leases.
    assert {(sent.verb, sent.resource) for sent in requests if sent.code == 403} == {("list", "leases")}
    # The pod that checks a decoration's spelling is incomplete on purpose.
    assert {sent.name for sent in requests if sent.code in (400, 422)} == {"proxy-dry-run"}
