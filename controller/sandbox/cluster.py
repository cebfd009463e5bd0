"""Starts the sandbox's parts in order, and stops them in reverse."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from controller.kube.cluster import connect
from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS, SERVICE_ACCOUNTS
from controller.sandbox import audit, servers, users
from controller.sandbox.control_plane import ControlPlane
from controller.sandbox.directory import lock_directory, write_environment
from controller.sandbox.errors import SandboxError
from controller.sandbox.ndb.pods.deletion import is_deleted
from controller.sandbox.ndb.pods.workload import NdbWorkload
from controller.sandbox.network import AddressBlock
from controller.sandbox.node.kubelet import Kubelet
from controller.sandbox.node.storage import Provisioner
from controller.sandbox.node.workers import Workers
from controller.sandbox.workload import Manifest, Workload
from informers import ApiError, InformerFactory, Tuning

# The API server is local, so the nodes can reconnect quickly after an outage.
_FAST_RECONNECT = Tuning(first_backoff=0.1, longest_backoff=0.5)


class Sandbox:
    """A local cluster for the length of a `with` block. `directory/kubeconfig` appears when all is ready.

    `controllers` names the controller-manager's controllers: None for the usual ones, empty for no
    controller-manager. Without `kubelet` there are no nodes and no volumes. `workloads` may claim a pod
    before the simulated NDB daemons do. `environment` is added to `directory/sandbox.env`.
    Without `kubernetes_version`, the version is that of `servers.kubernetes_version`.
    """

    def __init__(
        self,
        directory: Path,
        *,
        kubernetes_version: str | None = None,
        crds: Sequence[Manifest] = (),
        nodes: int = 3,
        scheduler: bool = True,
        kubelet: bool = True,
        controllers: Sequence[str] | None = None,
        audit: bool = False,
        workloads: Sequence[Workload] = (),
        environment: Mapping[str, str] | None = None,
        prefetch: Sequence[servers.Bundle] = (),
    ) -> None:
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        self.kubernetes_version = servers.kubernetes_version(kubernetes_version)
        self._crds = crds
        self._nodes = nodes if kubelet else 0
        self._scheduler = scheduler
        self._controllers = controllers
        self._audit = audit
        self._workloads = list(workloads)
        self._environment = environment or {}
        self._prefetch = prefetch
        self._workers: list[Workers] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def faults(self) -> list[str]:
        """Describe each outage of a simulated NDB cluster, and each bug in a simulator, so far."""
        broken = [failure for workers in self._workers for failure in workers.failures]
        return broken + [fault for workload in self._workloads for fault in workload.faults()]

    def kubectl(self, *arguments: str, input: str | None = None, check: bool = True) -> str:
        """Run kubectl and return its stdout. Without `check`, a failure returns stdout and stderr."""
        argv = [
            str(self.kubectl_path),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.state / 'kubectl'}",
        ]
        done = subprocess.run(
            [*argv, *arguments], input=input or "", capture_output=True, encoding="utf-8", check=False
        )
        if done.returncode and check:
            raise SandboxError(f"kubectl failed: {done.stderr.strip()}")
        return done.stdout + done.stderr if done.returncode else done.stdout

    def kubeconfig_for(
        self, user: str, *, admin: bool = True, server: str | None = None, namespace: str = "default"
    ) -> Path:
        """Write a kubeconfig for `user`. Unless `admin`, the user has no rights until a role is bound."""
        token = users.issue_token(self.client, user, admin=admin)
        server = server or self.control_plane.url
        path = self.state / f"{user}-{'admin' if admin else 'user'}-{server.rpartition(':')[2]}.kubeconfig"
        return self.control_plane.credentials.write_kubeconfig(
            path, server=server, token=token, namespace=namespace
        )

    def requests(self, user: str, *, admin: bool = True) -> list[audit.AuditedRequest]:
        """The audited requests of a user that `kubeconfig_for` created."""
        if self.control_plane.audit_log is None:
            raise SandboxError("This sandbox keeps no audit log: start it with audit=True.")
        return audit.requests(self.control_plane.audit_log, users.username(user, admin=admin))

    def _start(self) -> None:
        self.state = self._stack.enter_context(lock_directory(self.directory))
        programs = servers.kubernetes_prefix(self.kubernetes_version) / "bin"
        for bundle in self._prefetch:
            servers.fetch(bundle)
        self.kubectl_path = programs / "kubectl"
        accounts = self._controllers is None
        plane = self.control_plane = ControlPlane(
            self.state, programs, audited=self._audit, service_accounts=accounts
        )
        self._stack.callback(plane.close)
        plane.start_etcd()
        plane.start_api_server()
        self.cluster = self._stack.enter_context(connect(plane.kubeconfig))
        self.client = self.cluster.client
        if self._scheduler:
            plane.start_scheduler()
        users.prepare(self.client)
        # CRDs go first: the garbage collector discovers resources at its start, then only every 30 seconds.
        self._install_crds()
        if self._controllers is None or self._controllers:
            plane.start_controller_manager(self._controllers)
        if self._nodes:
            self._start_nodes()
        if accounts:
            plane.wait_until(
                "pods can be created", lambda: self.client.get(SERVICE_ACCOUNTS, "default", "default")
            )
        plane.check()
        write_environment(self.directory, self.state, self.kubectl_path, self._environment)
        plane.credentials.write_kubeconfig(self.kubeconfig, server=plane.url, token=plane.token)

    def _install_crds(self) -> None:
        names = []
        for crd in self._crds:
            try:
                names.append(self.client.apply(CUSTOM_RESOURCE_DEFINITIONS, crd).name)
            except ApiError as error:
                raise SandboxError(
                    f"The API server refused the CRD {crd['metadata']['name']}: {error}"
                ) from error
        self.control_plane.wait_until("the CRDs are established", lambda: all(map(self._established, names)))

    def _established(self, name: str) -> bool:
        crd = self.client.get(CUSTOM_RESOURCE_DEFINITIONS, "", name)
        conditions = crd and crd.to_dict().get("status", {}).get("conditions")
        return any(
            condition["type"] == "Established" and condition["status"] == "True"
            for condition in conditions or ()
        )

    def _start_nodes(self) -> None:
        addresses = AddressBlock()
        self._stack.callback(addresses.close)
        self.ndb = NdbWorkload(self.state / "ndb", partial(is_deleted, self.client))
        self._workloads += [self.ndb.jobs, self.ndb]
        for workload in self._workloads:
            self._stack.callback(workload.close)
        informers = InformerFactory(self.cluster.transport, tuning=_FAST_RECONNECT)
        self._stack.callback(informers.stop)
        storage = Provisioner(self.client, informers)
        self.kubelet = Kubelet(
            self.client, informers, storage, addresses, nodes=self._nodes, workloads=self._workloads
        )
        informers.start()
        informers.wait_for_sync()
        for part in (storage, self.kubelet):
            self._workers.append(part.workers)
            self._stack.callback(part.workers.stop)
            part.start()
