"""One run of a simulated program: a generator that yields whenever it has to wait."""

from collections.abc import Generator
from dataclasses import dataclass
from enum import Enum, auto

from controller.sandbox.ndb.model.state import Exit, Process
from controller.sandbox.ndb.pods.launch import has_probe_script
from controller.sandbox.ndb.site import Backend, Site
from controller.sandbox.workload import Container

DATA_DIRECTORY = "/var/lib/ndb/data"
DONE = Exit(0, "")


class Wait(Enum):
    CLUSTER = auto()  # waiting for a change in the cluster
    OUTSIDE = auto()  # waiting for a mounted file, DNS or the backend, which must be polled


Steps = Generator[Wait, None, Exit]


@dataclass(eq=False)
class Run:
    """One run of one container."""

    site: Site
    backend: Backend
    container: Container
    process: Process | None = None
    delays_stop: bool = False  # a stop script or a preStop hook runs before the daemon is signalled
    stopping: bool = False  # the kubelet has asked the container to stop

    def report(self, *, healthy: bool) -> None:
        """Report the probes' result. The startup probe, once passed, is not run again."""
        if healthy and not self.container.started and has_probe_script(self.container):
            self.container.set_started()
        if self.container.started and self.container.ready != healthy:
            self.container.set_ready(healthy)
