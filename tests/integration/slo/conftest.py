import pytest

from controller import slo
from controller.sandbox.datadog.server import DatadogServer
from tests.support.slo.sandbox_resource import Resource


@pytest.fixture
def datadog():
    with DatadogServer() as server:
        yield server


@pytest.fixture
def run_slo(operator, datadog):
    """Starts an operator in this process, with no leader election, that talks to the stand-in."""

    def start(**settings):
        controllers = slo.controllers(slo.Settings(**settings))
        return operator(controllers, slo.ports(datadog.environment))

    return start


@pytest.fixture
def resource(client, namespace):
    return Resource(client, namespace, "checkout")
