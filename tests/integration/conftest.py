"""One sandbox for the session, and a namespace of its own for each test."""

import contextlib
import itertools
import re
from pathlib import Path

import pytest
import yaml

from controller.kube.cluster import connect
from controller.kube.resources import (
    CONFIG_MAPS,
    CUSTOM_RESOURCE_DEFINITIONS,
    NAMESPACES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from controller.sandbox.cluster import Sandbox
from informers import Conflict, NotFound, Resource
from kubestage.registry import all_crds
from tests.integration import polling
from tests.integration.operators import OperatorProcess, OperatorThread
from tests.integration.proxy import FaultProxy

_serial = itertools.count(1)
_deleted = []


def pytest_configure(config):
    config.addinivalue_line("markers", "expects_outage: the test itself takes a simulated NDB cluster down")


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), crds=all_crds(), audit=True) as running:
        yield running


@pytest.fixture(scope="session")
def client(sandbox):
    return sandbox.client


@pytest.fixture
def namespace(request, sandbox, client):
    """Fails the test if a simulated NDB cluster in it went down, or a simulator broke."""
    words = re.findall(r"[a-z0-9]+", request.node.name.lower().removeprefix("test_"))
    name = f"t{next(_serial)}-{'-'.join(words)}"[:24].rstrip("-")
    client.create(NAMESPACES, {"metadata": {"name": name}})
    polling.eventually(lambda: client.get(SERVICE_ACCOUNTS, name, "default"), what="ready for pods")
    known = sandbox.faults()
    yield name
    # The clusters of earlier tests go down as their namespaces are deleted.
    faults = [new for new in sandbox.faults() if new not in known and not any(old in new for old in _deleted)]
    _deleted.append(f"{name}/")
    _dispose_of(client, name)
    if faults and not request.node.get_closest_marker("expects_outage"):
        pytest.fail("\n".join(faults), pytrace=False)


def _dispose_of(client, namespace):
    """Whoever would remove our finalizers has stopped, and Kubernetes would sweep the namespace for ever."""
    with contextlib.suppress(NotFound, Conflict):  # The test has deleted it.
        client.delete(NAMESPACES, "", namespace)
    resources = [PODS, CONFIG_MAPS, SECRETS, PERSISTENT_VOLUME_CLAIMS]
    for crd in client.list(CUSTOM_RESOURCE_DEFINITIONS):
        spec = crd.to_dict()["spec"]
        if spec["scope"] == "Namespaced":
            names = spec["names"]
            resources.append(
                Resource(spec["group"], spec["versions"][0]["name"], names["plural"], names["kind"])
            )
    for resource in resources:
        with contextlib.suppress(NotFound):  # Its CRD is going.
            for obj in client.list(resource, namespace):
                if set(obj.finalizers) - {"kubernetes.io/pvc-protection"}:
                    with contextlib.suppress(NotFound):
                        client.patch(resource, namespace, obj.name, {"metadata": {"finalizers": None}})


@pytest.fixture
def kubectl(sandbox, namespace):
    def run(*arguments, input=None, check=True):
        return sandbox.kubectl(f"--namespace={namespace}", *map(str, arguments), input=input, check=check)

    return run


@pytest.fixture
def apply(kubectl):
    """`kubectl apply` of a manifest, a list of them, YAML text or a file."""

    def run(manifests, check=True):
        if isinstance(manifests, Path):
            return kubectl("apply", "-f", manifests, check=check)
        if not isinstance(manifests, str):
            manifests = yaml.safe_dump_all([manifests] if isinstance(manifests, dict) else manifests)
        return kubectl("apply", "-f", "-", input=manifests, check=check)

    return run


@pytest.fixture(scope="session")
def eventually():
    return polling.eventually


@pytest.fixture(scope="session")
def consistently():
    return polling.consistently


@pytest.fixture
def proxy(sandbox, namespace):
    """A `FaultProxy`, with a `kubeconfig`, `cluster` and `client` that go through it as its `user`."""
    proxy = FaultProxy(sandbox.control_plane)
    proxy.user = f"proxied-{next(_serial)}"
    proxy.kubeconfig = sandbox.kubeconfig_for(proxy.user, server=proxy.url, namespace=namespace)
    with connect(proxy.kubeconfig) as proxy.cluster:
        proxy.client = proxy.cluster.client
        yield proxy
    proxy.close()


@pytest.fixture
def operator(request, sandbox, namespace):
    """Runs controllers in this process, on the test's namespace. See `OperatorThread`."""

    def start(controllers, ports=None, *, kubeconfig=None, **options):
        user = f"operator-{next(_serial)}"
        running = OperatorThread(sandbox, user, namespace, controllers, ports or {}, kubeconfig, options)
        request.addfinalizer(running.stop)
        running.manager.wait_until_running()
        return running

    return start


@pytest.fixture
def operator_process(request, sandbox, namespace, tmp_path):
    """Runs `kubestage run` with the given flags, on the test's namespace. See `OperatorProcess`."""

    def start(*flags, env=None, kubeconfig=None):
        user = f"operator-{next(_serial)}"
        running = OperatorProcess(sandbox, user, namespace, flags, env or {}, kubeconfig, tmp_path)
        request.addfinalizer(running.close)
        return running

    return start
