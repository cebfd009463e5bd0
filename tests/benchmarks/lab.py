"""What every row needs: a cluster, programs under measurement, and a way to wait."""

import http.client
import itertools
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from controller.kube.resources import NAMESPACES
from controller.sandbox import servers
from controller.sandbox.cluster import Sandbox
from controller.sandbox.network import ReservedPort
from controller.sandbox.processes import Process
from kubestage.cli.registry import all_crds

ROOT = Path(__file__).resolve().parents[2]

# Two renewals of the lease.
_IDLE_SECONDS = 4

_serial = itertools.count(1)


class Unfinished(Exception):
    """A program did not do the whole job, so its figures would mean nothing."""


class Plan(NamedTuple):
    scale: float
    repeats: int
    long: bool  # whether the update and the fleet go on to ten times their size

    def size(self, full, multiple_of=1):
        return max(1, round(full * self.scale / multiple_of)) * multiple_of


class Subject(Process):
    """A program whose CPU time and memory are read from outside. Its lines of JSON are its reports."""

    def __init__(self, name, argv, directory, **environment):
        # Nothing is inherited: the user's own KUBECONFIG or Datadog keys must not reach it.
        environment = {"PYTHONPATH": str(ROOT), "HOME": str(directory), **environment}
        super().__init__(name, argv, log=directory / f"{name}-{next(_serial)}.log", env=environment)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    def cpu(self):
        """Seconds so far, in user and kernel mode, of all threads."""
        self.check()
        return time.clock_gettime(~self.pid << 3 | 2)  # what clock_getcpuclockid(3) gives on Linux

    def cpu_at_rest(self):
        """Waits for the work that trails a result, such as events and garbage collection."""
        before = self.cpu()
        while True:
            time.sleep(0.25)
            now = self.cpu()
            if now - before < 0.025 and not self._waits_for_a_core():
                return now
            before = now

    def idle_cores(self):
        """The share of a core that it uses at rest."""
        before = self.cpu_at_rest()
        time.sleep(_IDLE_SECONDS)
        return (self.cpu() - before) / _IDLE_SECONDS

    def _waits_for_a_core(self):
        try:
            return any(") R " in path.read_text() for path in Path(f"/proc/{self.pid}/task").glob("*/stat"))
        except (FileNotFoundError, ProcessLookupError):  # a thread has just ended
            return True

    def memory(self, field="VmRSS"):
        """Resident MiB; `VmHWM` is the peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def reports(self, kind):
        lines = self.log.read_text(errors="replace").split("\n")[:-1]
        return [json.loads(line)[kind] for line in lines if line.startswith(f'{{"{kind}":')]

    def until(self, what, condition, *, every=0.05, patience=3600):
        """The condition's first true value."""
        deadline = time.monotonic() + patience
        while not (value := condition()):
            self.check()
            require("Traceback" not in self.log_tail(40), f"{self.name} has raised:\n{self.log_tail(40)}")
            if time.monotonic() > deadline:
                raise Unfinished(f"{self.name}: gave up waiting until {what}:\n{self.log_tail()}")
            time.sleep(every)
        return value


def require(condition, problem):
    if not condition:
        raise Unfinished(problem)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="kubestage-bench-") as directory:
        yield Path(directory)


@contextmanager
def cluster(**options):
    """By default only etcd and the API server run."""
    options = {"scheduler": False, "kubelet": False, "controllers": (), **options}
    with scratch() as directory, Sandbox(directory, crds=all_crds(), **options) as sandbox:
        yield sandbox
        require(not sandbox.faults(), "; ".join(sandbox.faults()))


def new_namespace(sandbox, name=None):
    return sandbox.client.create(NAMESPACES, {"metadata": {"name": name or f"bench-{next(_serial)}"}}).name


def in_parallel(function, items):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(function, items))


def total_of(port, metric):
    """The sum of a metric's series."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{metric}{{"))


def watcher(program, directory, kubeconfig, *arguments):
    """One of the programs in `watchers/`."""
    argv = [sys.executable, "-m", f"tests.benchmarks.watchers.{program}", *map(str, arguments)]
    return Subject(program, argv, directory, KUBECONFIG=str(kubeconfig))


def replica_set_controller(sandbox, *flags):
    """kube-controller-manager with nothing else to do, and with its limit on requests lifted."""
    argv = [
        servers.kubernetes_prefix() / "bin" / "kube-controller-manager",
        f"--kubeconfig={sandbox.kubeconfig_for('go')}",
        "--controllers=replicaset",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=100000",
        "--kube-api-burst=100000",
        *flags,
    ]
    return Subject("go", argv, sandbox.state)


@contextmanager
def operator(sandbox, *flags, lease=None, **environment):
    """`kubestage run` as shipped, with its lease, probes and metrics.

    `requests()` gives what it has sent, and `total(name)` the sum of a metric.
    """
    user = f"operator-{next(_serial)}"
    with closing(ReservedPort()) as port:
        argv = [
            *(sys.executable, "-m", "kubestage", "run", *flags),
            f"--kubeconfig={sandbox.kubeconfig_for(user)}",
            f"--leader-election-id={lease or user}",
            f"--metrics-bind-address=127.0.0.1:{port.number}",
            f"--health-probe-bind-address=127.0.0.1:{port.number}",
        ]
        with Subject("kubestage", argv, sandbox.state, **environment) as subject:
            subject.requests = lambda: sandbox.requests(user)
            subject.total = partial(total_of, port.number)
            subject.until("it begins", lambda: "controller begins" in subject.log.read_text())
            subject.cpu_at_rest()
            yield subject
            subject.stop()  # or the next one would wait for its lease to expire
