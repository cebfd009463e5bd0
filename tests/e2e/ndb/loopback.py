"""NDB's real programs as plain processes on loopback, given the config.ini that the operator would write."""

import contextlib
import socket
import subprocess
import time
from pathlib import Path

from controller.ndb.api.names import NodeType
from controller.ndb.manifests import config_ini
from tests.e2e.images.ndb_programs import programs
from tests.support.ndb.generated_configs import config_text

HOST = "127.0.0.1"


class Exited(Exception):
    """A program ended before it was ready. The text is the end of its log."""


class Loopback:
    """Only hosts, ports and the data directory differ from the operator's file."""

    def __init__(self, spec, folder):
        self.spec, self.folder = spec, folder
        self.ports = _free_ports(spec.count(NodeType.MANAGEMENT))
        self.config = folder / "config.ini"
        self.config.write_text("".join(f"{line}\n" for line in self._lines()))

    def _lines(self):
        ports = iter(self.ports)
        for line in config_text(self.spec).splitlines():
            if line.startswith("Hostname="):
                yield f"Hostname={HOST}"
            elif not line.startswith("ServerPort="):
                yield line.replace(config_ini.DATA_DIRECTORY, str(self.folder))
            if line == "[ndb_mgmd]":
                yield f"PortNumber={next(ports)}"

    def is_parsed(self):
        """The verdict of ndb_config, which has the management server's parser and starts nothing."""
        argv = [programs() / "ndb_config", "--no-defaults", f"--config-file={self.config}", "--query=nodeid"]
        return subprocess.run(argv, capture_output=True, timeout=60).returncode == 0

    @contextlib.contextmanager
    def management_server(self):
        """Yields the process once it answers."""
        options = [f"--config-file={self.config}", "--initial", "--nodaemon", "--config-cache=0"]
        with self._running("ndb_mgmd", *options, "--ndb-nodeid=1", f"--bind-address={HOST}") as process:
            self._wait(process, "ndb_mgmd", lambda: _listens(self.ports[0]) and "id=1" in self.ask("show"))
            yield process

    @contextlib.contextmanager
    def data_node(self):
        """Yields the first data node's process once it has started, which it does without the others."""
        first, *others = (self.spec.node_id(NodeType.DATA, n) for n in range(self.spec.count(NodeType.DATA)))
        options = ["-c", f"{HOST}:{self.ports[0]}", "--foreground", f"--ndb-nodeid={first}"]
        if others:
            options += ["--initial-start", f"--nowait-nodes={','.join(map(str, others))}"]
        with self._running("ndbmtd", *options) as process:
            self._wait(process, "ndbmtd", lambda: ": started" in self.ask(f"{first} status"))
            yield process

    @contextlib.contextmanager
    def _running(self, program, *options):
        argv = [programs() / program, "--no-defaults", *options]
        with (self.folder / f"{program}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            with subprocess.Popen(argv, cwd=self.folder, **streams) as process:
                try:
                    yield process
                finally:
                    process.kill()

    def _wait(self, process, program, is_ready, seconds=180):
        deadline = time.monotonic() + seconds
        while not is_ready():
            if process.poll() is not None:
                raise Exited((self.folder / f"{program}.log").read_text(errors="replace")[-4000:])
            assert time.monotonic() < deadline, f"{program} is not ready after {seconds} s"
            time.sleep(0.1)

    def ask(self, command):
        options = ["-c", f"{HOST}:{self.ports[0]}", "--connect-retries=1", "-e", command]
        argv = [programs() / "ndb_mgm", "--no-defaults", *options]
        return subprocess.run(argv, capture_output=True, text=True, timeout=90).stdout


def peak_resident_bytes(process):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) << 10


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0
