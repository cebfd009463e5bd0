"""The operator under test, in this process or as the real command."""

import os
import sys
from pathlib import Path

from controller.kube.cluster import connect
from controller.runtime.manager.manager import Manager
from controller.sandbox.processes import Process

KUBESTAGE = Path(sys.executable).with_name("kubestage")

_DEFAULT_FLAGS = {"--metrics-bind-address": "0", "--health-probe-bind-address": "0"}


def clean_environment():
    """The environment, without variables that point at the developer's own cluster or Datadog account."""
    foreign = ("DD_", "KUBECONFIG", "KUBERNETES_", "KUBESTAGE_DATADOG_", "WATCH_NAMESPACE")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


class OperatorThread:
    """Runs controllers in this process.

    `ports` is a mapping, or a function of the `Cluster` that returns one. `options` go to the `Manager`.
    """

    def __init__(self, sandbox, user, namespace, controllers, ports, kubeconfig, options):
        self._sandbox = sandbox
        self.user = user
        self.cluster = connect(kubeconfig or sandbox.kubeconfig_for(user, namespace=namespace))
        ports = ports(self.cluster) if callable(ports) else ports
        self.manager = Manager(
            self.cluster, controllers, ports=ports, **{"namespaces": (namespace,)} | options
        )
        self.manager.start()

    def stop(self):
        self.manager.stop()
        self.cluster.close()

    def requests(self):
        """The operator's requests, from the audit log. Empty if the test passed its own kubeconfig."""
        return self._sandbox.requests(self.user)


class OperatorProcess:
    """Runs `kubestage run`.

    `flags` override the defaults: this namespace only, its own lease there, no metrics and no probes.
    """

    def __init__(self, sandbox, user, namespace, flags, env, kubeconfig, directory, name_lease=True):
        self._sandbox = sandbox
        self.user = user
        defaults = {
            "--kubeconfig": kubeconfig or sandbox.kubeconfig_for(user, namespace=namespace),
            "--watch-namespace": namespace,
            **({"--leader-election-namespace": namespace} if name_lease else {}),
            **_DEFAULT_FLAGS,
        }
        given = {str(flag).partition("=")[0] for flag in flags}
        argv = [f"{flag}={value}" for flag, value in defaults.items() if flag not in given]
        self._process = Process(
            "the operator",
            [KUBESTAGE, "run", *argv, *map(str, flags)],
            log=directory / f"{user}.log",
            env=clean_environment() | env,
        )
        self.pid = self._process.pid
        self.signal = self._process.signal
        self.kill = self._process.kill

    @property
    def alive(self):
        return self._process.alive

    def log(self):
        return self._process.log.read_text(errors="replace")

    def wait(self, timeout=60):
        return self._process.wait(timeout)

    def terminate(self, timeout=60):
        """Send SIGTERM and return the exit code."""
        return self._process.stop(timeout)

    def requests(self):
        """The operator's requests, from the audit log. Empty if the test passed its own kubeconfig."""
        return self._sandbox.requests(self.user)

    def close(self):
        self.kill()
        print(f"--- {self.user} ---\n{self._process.log_tail(80)}")  # pytest shows it if the test failed.
