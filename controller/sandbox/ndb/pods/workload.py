"""The NDB images, as the sandbox's kubelet runs them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from loguru import logger

from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.pods.backend import SocketBackend
from controller.sandbox.ndb.pods.containers import Containers
from controller.sandbox.ndb.pods.jobs import BackupJobs
from controller.sandbox.ndb.pods.launch import CLUSTER_LABEL, is_ndb_pod
from controller.sandbox.ndb.site import Site
from controller.sandbox.workload import Container, Manifest

_TICK = 0.05


@dataclass(eq=False)
class _Entry:
    containers: Containers
    lock: threading.RLock = field(default_factory=threading.RLock)
    due: float | None = None


class NdbWorkload:
    """The `Workload` for NDB pods. Each cluster's lock guards its model, and `_lock` guards `_entries`.

    `is_deleted(namespace, name)` says whether a cluster is being taken down on purpose, which is no outage.
    """

    def __init__(self, directory: Path, is_deleted: Callable[[str, str], bool]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._is_deleted = is_deleted
        self._backend = SocketBackend(directory, lambda site: self.hold(site.namespace, site.name))
        #: The workload for the pods of backups and restores. It must be asked first.
        self.jobs = BackupJobs(directory.parent, self._backend.disks, self._restore)
        self._lock = threading.Lock()
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._bugs: list[str] = []
        self._closed = threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="ndb-clock", daemon=True)
        self._ticker.start()

    @contextmanager
    def sharing_mysql(self) -> Iterator[None]:
        """Make clusters that first start in this block share one MySQL. They share schemas, but not accounts."""
        self._backend.share_mysql = True
        try:
            yield
        finally:
            self._backend.share_mysql = False

    def site(self, namespace: str, name: str) -> Site:
        """A cluster's history and fault settings, even before it exists. To change its model, use `hold`."""
        return self._entry(namespace, name).containers.site

    @contextmanager
    def hold(self, namespace: str, name: str) -> Iterator[Site]:
        """Lock a cluster's model. On exit, its containers are stepped so that they react to any change."""
        entry = self._entry(namespace, name)
        with entry.lock:
            try:
                yield entry.containers.site
            finally:
                self._step(entry)

    def claims(self, pod: Manifest) -> bool:
        return is_ndb_pod(pod)

    def start(self, container: Container) -> None:
        key = _key(container)
        with self.hold(*key):
            self._entry(*key).containers.start(container)

    def stop(self, container: Container) -> None:
        self._end(container, Containers.stop)

    def kill(self, container: Container) -> None:
        self._end(container, Containers.kill)

    def faults(self) -> list[str]:
        outages = sorted(
            (
                outage.time,
                f"NdbCluster {site.namespace}/{site.name} went down, {outage.cause}: {outage.message}",
            )
            for site in (entry.containers.site for entry in self._all())
            for outage in list(site.cluster.outages)
        )
        return self._bugs + [text for _, text in outages]

    def close(self) -> None:
        self._closed.set()
        self._ticker.join(5)
        for entry in self._all():
            with entry.lock:
                entry.containers.close()
        self._backend.close()

    def _restore(self, container: Container, scratch: Path, memory: Path) -> object:
        return self._backend.restore(self.site(*_key(container)), scratch, memory)

    def _end(self, container: Container, end: Callable[[Containers, Container], None]) -> None:
        key = _key(container)
        containers = self._entry(*key).containers
        deleted = containers.site.cluster.deleting or self._is_deleted(*key)
        with self.hold(*key) as site:
            site.cluster.deleting = deleted
            end(containers, container)
            if deleted and not containers:
                self._backend.release(site)

    def _entry(self, namespace: str, name: str) -> _Entry:
        with self._lock:
            if (namespace, name) not in self._entries:
                site = Site(namespace, name, Cluster(time.monotonic))
                self._entries[namespace, name] = _Entry(Containers(site, self._backend))
            return self._entries[namespace, name]

    def _all(self) -> list[_Entry]:
        with self._lock:
            return list(self._entries.values())

    def _step(self, entry: _Entry) -> None:
        # Ask before the step too, or a change that falls due during the step would be missed.
        due = [entry.containers.site.cluster.next_change()]
        entry.containers.step()
        due += [
            entry.containers.site.cluster.next_change(),
            time.monotonic() if entry.containers.polling else None,
        ]
        entry.due = min(filter(None, due), default=None)

    def _tick(self) -> None:
        while not self._closed.wait(_TICK):
            for entry in self._all():
                if entry.due is not None and entry.due <= time.monotonic():
                    self._tick_one(entry)

    def _tick_one(self, entry: _Entry) -> None:
        try:
            with entry.lock:
                self._step(entry)
        except Exception as error:
            site = entry.containers.site
            logger.exception("The simulation of NdbCluster {}/{} failed", site.namespace, site.name)
            self._bugs.append(f"The simulation of NdbCluster {site.namespace}/{site.name} failed: {error!r}")
            entry.due = None


def _key(container: Container) -> tuple[str, str]:
    return container.namespace, container.pod["metadata"]["labels"][CLUSTER_LABEL]
