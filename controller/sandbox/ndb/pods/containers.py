"""Runs the containers of one cluster's pods on the model. No threads: its owner calls `step`."""

from controller.sandbox.ndb.model.cluster import KILLED
from controller.sandbox.ndb.pods.programs import execute
from controller.sandbox.ndb.pods.run import Run, Steps, Wait
from controller.sandbox.ndb.site import Backend, Site
from controller.sandbox.workload import Container


class Containers:
    def __init__(self, site: Site, backend: Backend) -> None:
        self.site = site
        self.polling = False  # a program is waiting for something that must be polled
        self._backend = backend
        self._running: dict[Container, tuple[Run, Steps]] = {}

    def __len__(self) -> int:
        return len(self._running)

    def start(self, container: Container) -> None:
        cluster = self.site.cluster
        if cluster.deleting and container.init and container.pod_name.endswith("-mgmd-0"):
            # The deleted cluster is being created again. Missing files are not a loss of data.
            cluster.deleting = False
            self.site.volumes.clear()
        run = Run(self.site, self._backend, container)
        self._running[container] = run, execute(run)
        self.step()

    def stop(self, container: Container) -> None:
        """Send SIGTERM to the container."""
        if container not in self._running:
            return
        run, _ = self._running[container]
        if run.delays_stop:
            run.stopping = True
        elif run.process is None or not run.process.frozen:
            self._forget(container)
            if run.process:
                self.site.cluster.terminate(run.process)
            container.exit(run.process.exit.code if run.process and run.process.exit else 0)
        self.step()

    def kill(self, container: Container) -> None:
        if run := self._forget(container):
            if run.process:
                self.site.cluster.end(run.process, KILLED)
            self.step()

    def close(self) -> None:
        for container in list(self._running):
            self._forget(container)

    def step(self) -> None:
        """Resume every program repeatedly, until none makes progress."""
        cluster = self.site.cluster
        before = None
        while before != (before := self._progress()):
            cluster.advance()
            self.polling = False
            for container in list(self._running):
                self._resume(container)

    def _progress(self) -> tuple[int, ...]:
        cluster = self.site.cluster
        return len(self._running), len(cluster.history), len(cluster.servers), len(cluster.data_nodes)

    def _resume(self, container: Container) -> None:
        run, steps = self._running[container]
        try:
            self.polling |= next(steps) is Wait.OUTSIDE
        except StopIteration as end:
            del self._running[container]
            if run.process:
                self.site.cluster.end(run.process, end.value)
            container.exit(end.value.code, end.value.message, end.value.reason)

    def _forget(self, container: Container) -> Run | None:
        if container not in self._running:
            return None
        run, steps = self._running.pop(container)
        steps.close()
        return run
