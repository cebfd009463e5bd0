"""Runs the pods of backups and restores: the real helper and the real `mysql`, as processes of this machine.

There are no mount namespaces without root, so the paths in a container's command and variables are rewritten.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from controller.sandbox.disks import Disks
from controller.sandbox.errors import SandboxError
from controller.sandbox.ndb.pods.launch import CLUSTER_LABEL
from controller.sandbox.ndb.site import SqlStartError
from controller.sandbox.processes import Process
from controller.sandbox.servers import MYSQL_CLIENT, fetch
from controller.sandbox.workload import Container, Exit, Manifest

_HELPER = "ndb-backup-helper"
# -P: a folder named `controller` in the working directory must not hide ours.
_RUN_HELPER = (sys.executable, "-P", "-c", "from controller.ndb.backup.helper.main import main; main()")
_RESTORE = "restore"
_REPORT = "/dev/termination-log"
_MOST_REPORT_BYTES = 4096
_POLL = 0.1

# Given the container, its scratch folder and its folder in memory, it returns the script's result.
Restore = Callable[[Container, Path, Path], object]


@dataclass
class _Run:
    thread: threading.Thread
    stopping: threading.Event = field(default_factory=threading.Event)
    killed: threading.Event = field(default_factory=threading.Event)


class BackupJobs:
    """A `Workload`. Each container has a thread, which alone touches its process."""

    def __init__(self, directory: Path, disks: Disks, restore: Restore) -> None:
        self._directory = directory
        self._disks = disks
        self._restore = restore
        self._runs: dict[Container, _Run] = {}
        self._bugs: list[str] = []

    def claims(self, pod: Manifest) -> bool:
        spec = pod["spec"]
        return CLUSTER_LABEL in pod["metadata"].get("labels", {}) and any(
            container.get("command", [""])[0] == _HELPER or container["name"] == _RESTORE
            for container in (*spec.get("initContainers", ()), *spec["containers"])
        )

    def start(self, container: Container) -> None:
        thread = threading.Thread(target=self._run, args=(container,), name="ndb-job", daemon=True)
        self._runs[container] = _Run(thread)
        thread.start()

    def stop(self, container: Container) -> None:
        if run := self._runs.get(container):
            run.stopping.set()

    def kill(self, container: Container) -> None:
        if run := self._runs.get(container):
            run.killed.set()
            run.thread.join(5)

    def faults(self) -> list[str]:
        return list(self._bugs)

    def close(self) -> None:
        for container in list(self._runs):
            self.kill(container)

    def _run(self, container: Container) -> None:
        try:
            end = self._simulate(container) if container.name == _RESTORE else self._execute(container)
        except (SandboxError, SqlStartError) as error:
            end = Exit(1, str(error))
        except Exception as error:  # the boundary of the thread
            self._bugs.append(f"Running {container.name} in {container.pod_name} failed: {error!r}")
            end = Exit(128, repr(error), "StartError")
        if not self._runs.pop(container).killed.is_set():
            container.exit(end.code, end.message, end.reason)

    def _simulate(self, container: Container) -> Exit:
        scratch, memory = (
            self._disks.path(container.files, container.env[f"NDB_BACKUP_{name}"])
            for name in ("SCRATCH", "MEMORY")
        )
        try:
            return Exit(0, json.dumps({"result": self._restore(container, scratch, memory)}))
        finally:
            (scratch / "script-ended").touch()

    def _execute(self, container: Container) -> Exit:
        run, report = self._runs[container], self._disks.path(container.files, _REPORT)
        report.parent.mkdir(exist_ok=True)
        report.touch()
        self._disks.project(container.files)
        process = self._launch(container)
        container.set_ready()
        try:
            while process.alive and not run.killed.is_set():
                if run.stopping.is_set():
                    run.stopping.clear()
                    process.signal(signal.SIGTERM)
                self._disks.project(container.files)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL)
        finally:
            code = process.kill()
        message = report.read_bytes()[-_MOST_REPORT_BYTES:].decode(errors="replace")
        return Exit(code if code >= 0 else 128 - code, message)

    def _launch(self, container: Container) -> Process:
        paths = [_REPORT, *(mount.path for mount in container.files.mounts if mount.path != "/")]
        pattern = re.compile("|".join(map(re.escape, paths)))

        def moved(text: str) -> str:
            return pattern.sub(lambda path: str(self._disks.path(container.files, path[0])), text)

        argv, search_path = [*map(moved, container.argv)], os.environ.get("PATH", os.defpath)
        if argv[0] == _HELPER:
            argv[:1] = _RUN_HELPER
        else:
            search_path = f"{fetch(MYSQL_CLIENT) / 'bin'}{os.pathsep}{search_path}"
        env = {name: moved(value) for name, value in container.env.items()}
        env |= {"PATH": search_path, "HOME": str(self._disks.path(container.files, "/"))}
        log = self._directory / f"{container.namespace}_{container.pod_name}_{container.name}.log"
        return Process(container.name, argv, log=log, env=env)
