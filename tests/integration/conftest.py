"""One sandbox for the session, and a namespace of its own for each test."""

import itertools
from pathlib import Path

import pytest
import yaml

from controller.kube.cluster import connect
from controller.sandbox.cluster import Sandbox
from kubestage.cli.registry import all_crds
from tests.support.sandbox import namespaces, polling
from tests.support.sandbox.operators import OperatorProcess, OperatorThread
from tests.support.sandbox.proxy import FaultProxy

_serial = itertools.count(1)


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
    name = namespaces.create(client, request.node.name.removeprefix("test_"))
    known = sandbox.faults()
    yield name
    faults = namespaces.new_faults(sandbox, known)
    namespaces.dispose_of(client, name)
    if faults and not request.node.get_closest_marker("expects_outage"):
        pytest.fail("\n".join(faults), pytrace=False)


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

    def start(*flags, env=None, kubeconfig=None, name_lease=True):
        user = f"operator-{next(_serial)}"
        running = OperatorProcess(
            sandbox, user, namespace, flags, env or {}, kubeconfig, tmp_path, name_lease
        )
        request.addfinalizer(running.close)
        return running

    return start
