"""Runs the real `kubestage run` behind a `FaultProxy`, with its own resources and simulated Datadog."""

import json
import re
from contextlib import ExitStack, contextmanager

from controller.sandbox.datadog.server import DatadogServer
from tests.support.runtime.sandbox_widgets import fetch, metric
from tests.support.sandbox import namespaces
from tests.support.sandbox.all_resources import AllResources
from tests.support.sandbox.operators import OperatorProcess
from tests.support.sandbox.polling import eventually
from tests.support.sandbox.proxy import FaultProxy

# If a process is killed between claiming an SLO and its POST, the next one waits out the settle window.
_FLAGS = ("--log-format=json", "--slo-settle-window=12s")
_ANY_PORT = ("--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0")


class FaultHarness:
    def __init__(self, resources, proxy, directory):
        self.resources, self.proxy, self.datadog = resources, proxy, resources.datadog
        self.operator = None
        self._directory = directory
        self._launches = 0

    def start(self, *flags, kubeconfig=None):
        """Start a new operator process, killing any earlier one. It takes no lease unless `flags` say so."""
        self.kill()
        self._launches += 1
        self._logged = 0
        sandbox, namespace = self.resources.sandbox, self.resources.namespace
        user = f"{namespace}-{self._launches}"
        kubeconfig = kubeconfig or sandbox.kubeconfig_for(user, server=self.proxy.url, namespace=namespace)
        flags = (*_FLAGS, *_ANY_PORT, "--no-leader-elect", *flags)
        environment = self.datadog.environment | {"NDB_OPERATOR_IMAGE": "localhost/kubestage:test"}
        self.operator = OperatorProcess(
            sandbox, user, namespace, flags, environment, kubeconfig, self._directory
        )

    def kill(self):
        if self.operator:
            self.operator.kill()

    def mark(self):
        """Make `log`, `daemons_started` and `pods_restarted` count from now."""
        self._logged = self.operator.log().count("\n")
        self._starts = len(self.resources.database.site.cluster.history)
        self._restarts = {pod.uid: pod.restarts for pod in self.resources.pods()}

    def daemons_started(self):
        """The NDB daemons started since `mark`, in order. A `!` follows one that was wiped."""
        starts = self.resources.database.site.cluster.history[self._starts :]
        return [start.pod.removeprefix("db-") + "!" * start.initial for start in starts]

    def pods_restarted(self):
        """How often each CollaSet pod has restarted since `mark`, or None for a new pod."""
        before = self._restarts
        return [
            pod.restarts - before[pod.uid] if pod.uid in before else None for pod in self.resources.pods()
        ]

    def writes(self):
        changes = (
            request for request in list(self.proxy.requests) if request.verb not in ("get", "list", "watch")
        )
        return sum(request.resource != "events" for request in changes)

    def log(self, level=None):
        lines = [json.loads(line) for line in self.operator.log().split("\n")[self._logged : -1]]
        return [line["message"] for line in lines if level in (None, line["level"])]

    def wait_until_ready(self):
        eventually(lambda: self.probe("/readyz") == 200, 180)

    def probe(self, path):
        return fetch(self._port(), path)[0]

    def metric(self, name, **labels):
        return metric(self._port(), name, **labels) or 0

    def assert_healthy(self):
        """Assert that the operator is still alive and ready, and has logged no error."""
        assert self.operator.alive, self.operator.log()
        self.wait_until_ready()
        assert self.probe("/healthz") == 200
        assert self.log("error") == [], self.log("error")

    def _port(self):
        return int(eventually(lambda: re.search(r"on port (\d+)", self.operator.log()), 180)[1])


@contextmanager
def fault_harness(sandbox, hint, directory):
    with ExitStack() as stack:
        namespace = namespaces.create(sandbox.client, hint)
        stack.callback(namespaces.dispose_of, sandbox.client, namespace)
        resources = AllResources(sandbox, namespace, stack.enter_context(DatadogServer()))
        stack.callback(resources.close)
        proxy = FaultProxy(sandbox.control_plane)
        stack.callback(proxy.close)
        harness = FaultHarness(resources, proxy, directory)
        stack.callback(harness.kill)
        yield harness
