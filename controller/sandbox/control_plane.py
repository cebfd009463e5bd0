"""Runs the real etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback.

etcd and the API server keep their default behaviour, since a flag that suits us would hide faults that users meet.
A flag of theirs either says where something is, or has a comment that says why it is needed.
"""

from __future__ import annotations

import http.client
import json
import secrets
import ssl
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from controller.sandbox import audit, servers
from controller.sandbox.credentials import Credentials, write_private
from controller.sandbox.errors import SandboxError
from controller.sandbox.network import ReservedPort
from controller.sandbox.processes import Process

# A start usually takes a few seconds. This allows for a badly overloaded machine.
_START_TIMEOUT = 180.0

# The first two would evict pods, since our nodes send no heartbeat. The others need real volume plug-ins.
_DISABLED_CONTROLLERS = (
    "nodelifecycle",
    "taint-eviction-controller",
    "attachdetach",
    "persistentvolume-expander",
)
_CLIENT_FLAGS = {
    "leader-elect": "false",
    "secure-port": "0",
    "kube-api-qps": "5000",
    "kube-api-burst": "5000",
}


class ControlPlane:
    """The control plane's processes, with their state and logs in `directory`. Not thread-safe."""

    def __init__(self, directory: Path, programs: Path, *, audited: bool, service_accounts: bool) -> None:
        self.directory = directory
        self.credentials = Credentials(directory)
        self.token = secrets.token_urlsafe(32)
        self.audit_log = directory / "audit.log" if audited else None
        self._programs = programs
        self._service_accounts = service_accounts
        self._api_port, self._etcd_port, self._peer_port = ReservedPort(), ReservedPort(), ReservedPort()
        self._processes: dict[str, Process] = {}
        self.url = f"https://127.0.0.1:{self._api_port.number}"
        self._etcd_url = f"https://127.0.0.1:{self._etcd_port.number}"
        self.kubeconfig = self.credentials.write_kubeconfig(
            directory / "admin.kubeconfig", server=self.url, token=self.token
        )

    @property
    def ca_file(self) -> Path:
        return self.credentials.ca_file

    @property
    def etcdctl(self) -> list[str]:
        """The command, with the flags that connect it to this etcd."""
        keys = self.credentials
        access = [f"--endpoints={self._etcd_url}", f"--cacert={keys.ca_file}", f"--cert={keys.cert_file}"]
        return [str(self._programs / "etcdctl"), *access, f"--key={keys.key_file}"]

    def start_etcd(self) -> None:
        peer_url = f"https://127.0.0.1:{self._peer_port.number}"
        tls = {
            "cert-file": self.credentials.cert_file,
            "key-file": self.credentials.key_file,
            "trusted-ca-file": self.ca_file,
            "client-cert-auth": "true",  # Other users of this machine share its loopback.
        }
        flags = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
        }
        self._start("etcd", flags | tls | {f"peer-{flag}": value for flag, value in tls.items()})
        self.wait_until("etcd is healthy", lambda: self._is_healthy(self._etcd_port, "/health"))

    def stop_etcd(self) -> None:
        """Kill etcd. Its data stays in `directory/etcd`, where it can be copied or replaced."""
        self._processes.pop("etcd").kill()

    def start_api_server(self) -> None:
        keys = self.credentials
        tokens = f"{self.token},sandbox-admin,sandbox-admin,system:masters\n"
        flags = {
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            # The default reconciler refuses a loopback address.
            "endpoint-reconciler-type": "none",
            "secure-port": str(self._api_port.number),
            "tls-cert-file": keys.cert_file,
            "tls-private-key-file": keys.key_file,
            "etcd-servers": self._etcd_url,
            "etcd-cafile": keys.ca_file,
            "etcd-certfile": keys.cert_file,
            "etcd-keyfile": keys.key_file,
            "token-auth-file": write_private(self.directory / "tokens.csv", tokens.encode()),
            # By default, every account would have all rights.
            "authorization-mode": "RBAC",
            # It does not start without an issuer and its keys.
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "service-account-key-file": keys.service_account_key_file,
            "service-account-signing-key-file": keys.service_account_key_file,
            "service-cluster-ip-range": "10.96.0.0/16",
            # Strict clusters enable this, so RBAC rules that suffice here also suffice there.
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
        }
        if not self._service_accounts:
            # It would refuse every pod, since no controller creates the namespaces' default accounts.
            flags["disable-admission-plugins"] = "ServiceAccount"
        self._start("kube-apiserver", flags | (audit.flags(self.audit_log) if self.audit_log else {}))
        self.wait_until("the API server is ready", lambda: self._is_healthy(self._api_port, "/readyz"))

    def stop_api_server(self) -> None:
        """Kill the API server, so that connections drop and new ones are refused. etcd keeps the data."""
        self._processes.pop("kube-apiserver").kill()

    def start_controller_manager(self, controllers: Sequence[str] | None) -> None:
        usual = ["*", *(f"-{name}" for name in _DISABLED_CONTROLLERS)]
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(usual if controllers is None else controllers),
            "root-ca-file": self.ca_file,
            "service-account-private-key-file": self.credentials.service_account_key_file,
            "flex-volume-plugin-dir": self.directory / "flex-volumes",  # It creates this folder.
            "pvclaimbinder-sync-period": "5s",
        }
        self._start("kube-controller-manager", flags | _CLIENT_FLAGS)

    def start_scheduler(self) -> None:
        self._start("kube-scheduler", {"kubeconfig": self.kubeconfig, **_CLIENT_FLAGS})

    def compact(self) -> None:
        """Drop all of etcd's history. The API server's watch cache keeps its copy until a restart."""
        header = json.loads(self._etcdctl("get", "/", "--write-out=json"))["header"]
        self._etcdctl("compaction", "--physical", str(header["revision"]), tolerate="has been compacted")

    def check(self) -> None:
        """Raise `SandboxError` if a server has exited unexpectedly."""
        for process in self._processes.values():
            process.check()

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"Gave up waiting until {what}. The servers' logs are in {self.directory}."
                )
            time.sleep(0.1)

    def close(self) -> None:
        # Kill them: no state is kept, and a graceful shutdown takes the API server up to a minute.
        while self._processes:
            self._processes.popitem()[1].kill()
        for port in (self._api_port, self._etcd_port, self._peer_port):
            port.close()

    def _start(self, program: str, flags: Mapping[str, object]) -> None:
        if program in self._processes:
            raise SandboxError(f"{program} is already running.")
        path = servers.etcd_program(self._programs) if program == "etcd" else self._programs / program
        argv = [str(path), *(f"--{flag}={value}" for flag, value in flags.items())]
        # Nothing is inherited: the user's ETCD_* or proxy variables would redirect these servers.
        # A higher GOGC spends memory to save CPU, which is scarcer in tests.
        self._processes[program] = Process(
            program, argv, log=self.directory / f"{program}.log", env={"GOGC": "200"}
        )

    def _is_healthy(self, port: ReservedPort, path: str) -> bool:
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.credentials.cert_file, self.credentials.key_file)
        with closing(
            http.client.HTTPSConnection("127.0.0.1", port.number, context=context, timeout=5)
        ) as connection:
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False

    def _etcdctl(self, *arguments: str, tolerate: str | None = None) -> str:
        argv = [*self.etcdctl, "--command-timeout=60s", *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, env={}, check=False)
        if done.returncode and not (tolerate and tolerate in done.stderr):
            raise SandboxError(f"etcdctl {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout
