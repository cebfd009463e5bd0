"""A one-node Kubernetes cluster with a real kubelet, shut in namespaces and cgroups of its own."""

import contextlib
import os
import platform
import secrets
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from controller.sandbox.servers import DEFAULT_KUBERNETES, Bundle, fetch, kubernetes
from tests.e2e import debian
from tests.e2e.cluster import Cluster
from tests.e2e.node import components, keeper
from tests.e2e.shell import run

DEBIAN_PACKAGES = (
    *("containerd", "runc", "containernetworking-plugins", "buildah"),
    *("nftables", "iptables", "conntrack", "iproute2"),
)
KUBERNETES = kubernetes(DEFAULT_KUBERNETES)
ADDONS = Bundle("e2e-addons", "CoreDNS and Helm", ("coredns", "kubernetes-helm"), ("coredns", "helm"))
START_SECONDS = 180


class NodeError(Exception):
    pass


def check_machine():
    if platform.system() != "Linux" or platform.machine() != "x86_64" or not debian.KEYRING.exists():
        raise NodeError("the contained node needs Debian on x86_64")
    if os.geteuid() != 0:
        raise NodeError(
            "the contained node needs root, to make its own namespaces and cgroups: sudo make e2e"
        )
    if not any(kind == "cgroup" for _, kind, _, _ in keeper.hierarchies()):
        raise NodeError("the contained node needs cgroup v1 or the hybrid layout; this machine has only v2")
    for program in ("unshare", "nsenter", "apt-get", "dpkg-deb"):
        if not shutil.which(program):
            raise NodeError(f"the contained node needs {program}, which is not on the PATH")


class Node:
    """A way into a running node. Any process can make one from the node's state folder."""

    def __init__(self, state):
        self.state = state
        self.kubeconfig = state / "config" / "kubeconfig"
        self.logs = state / "logs"

    def inside(self, *argv):
        """The command line that runs `argv` on the node."""
        pid = (self.state / "unshare.pid").read_text()
        folders = [KUBERNETES.prefix / "bin", ADDONS.prefix / "bin", "/usr/sbin", "/usr/bin"]
        return [
            *keeper.joining((self.state / "cgroups").read_text().splitlines()),
            *("nsenter", f"--target={pid}", "--net", "--mount", "--uts", "--ipc", "--cgroup"),
            f"--pid=/proc/{pid}/ns/pid_for_children",
            *("env", "--ignore-environment", f"PATH={':'.join(map(str, folders))}"),
            *(f"HOME={self.state}/home", f"KUBECONFIG={self.kubeconfig}", "TMPDIR=/var/tmp"),
            *map(str, argv),
        ]

    def on_laptop(self, *argv):
        """The command line that runs `argv` where only the API server can be reached."""
        return self.inside("nsenter", "--net=/run/netns/laptop", *argv)

    def run(self, *argv, **options):
        return run(*argv, through=self.inside, **options)

    def connect(self):
        return Cluster.connect(self.inside("kubectl"), self.state)

    def log_tails(self, lines=15):
        tails = {
            log.name: log.read_text(errors="replace").splitlines()[-lines:] for log in self.logs.glob("*.log")
        }
        return "\n".join(f"--- {name}\n" + "\n".join(tail) for name, tail in sorted(tails.items()))


@contextlib.contextmanager
def running_node(lifetime=3600):
    """Starts a node, and removes it afterwards; at the latest after `lifetime` seconds."""
    check_machine()
    with ThreadPoolExecutor() as pool:
        unpacking = pool.submit(debian.host_tools, DEBIAN_PACKAGES)
        fetch(KUBERNETES)
        fetch(ADDONS)
        tools = unpacking.result()
    servers = {}
    try:
        with _kept(tools, lifetime) as node:
            _boot(node, servers)
            yield node
    finally:
        for server in servers.values():
            server.wait()


@contextlib.contextmanager
def _kept(tools, lifetime):
    # Not under TMPDIR: that may be a folder that the node hides, and socket paths must be short.
    # Not by mkdtemp either: buildah names an image after its path, which underscores can make invalid.
    state = Path("/tmp", f"kubestage-e2e-{secrets.token_hex(4)}")
    state.mkdir(mode=0o700)
    process = None
    try:
        (state / "logs").mkdir()
        (state / "home").mkdir()
        (state / "cgroups").write_text("\n".join(map(str, keeper.cgroups(state))))
        components.write_configuration(state / "config", tools)
        argv = [sys.executable, "-I", keeper.__file__, state, str(lifetime)]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True) as process:
            while not (state / "contained").exists():
                if process.poll() is not None:
                    raise NodeError("this machine refused the node's cgroups; the cause is printed above")
                if (state / "stopped").exists() or _unshare_failed(state):
                    raise NodeError(
                        f"this machine refused what contains the node:\n{Node(state).log_tails()}"
                    )
                time.sleep(0.05)
            yield Node(state)
        if process.returncode:
            raise NodeError("the node was not removed completely; the cause is printed above")
    finally:
        # After Ctrl-C, leaving the block above does not wait, and the folder is the keeper's to remove.
        if process:
            process.wait()
        shutil.rmtree(state, ignore_errors=True)


def _unshare_failed(state):
    try:
        pid = int((state / "unshare.pid").read_text())
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ValueError):
        return False


def _boot(node, servers):
    config = node.state / "config"

    def start(commands):
        for name, arguments in commands.items():
            with (node.logs / f"{name}.log").open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                servers[name] = subprocess.Popen(
                    node.inside(name, *arguments), start_new_session=True, **streams
                )

    def wait_for(*command):
        deadline = time.monotonic() + START_SECONDS
        while subprocess.run(node.inside(*command), capture_output=True, timeout=START_SECONDS).returncode:
            ended = [name for name, server in servers.items() if server.poll() is not None]
            if ended or time.monotonic() > deadline:
                cause = f"{', '.join(ended)} ended" if ended else f"`{' '.join(command)}` keeps failing"
                raise NodeError(f"the node did not start: {cause}\n{node.log_tails()}")
            time.sleep(0.5)

    start(components.storage_and_api(config))
    wait_for("kubectl", "get", "--raw=/readyz")
    wait_for("ctr", "version")
    start(components.api_clients(config))
    wait_for("kubectl", "wait", "--for=condition=Ready", f"node/{components.NODE_NAME}", "--timeout=5s")
    wait_for("kubectl", "get", "serviceaccount", "default")
