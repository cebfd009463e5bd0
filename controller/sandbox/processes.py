"""Server processes that cannot outlive the process that started them."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from controller.sandbox.errors import SandboxError

# The guard leads the server's process group and reads a pipe from us. However we end, it kills the group.
# (A parent-death signal would fire when the starting *thread* ends, and would miss the server's children.)
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


class Process:
    """A program with its output appended to `log`. Ctrl-C at the terminal does not reach it."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.log = log
        self._guard = subprocess.Popen(
            _GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            with log.open("ab") as output:
                self._child = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    process_group=self._guard.pid,
                )
        except OSError as error:
            self._end_group()
            raise SandboxError(f"Cannot start {name}: {error}") from error

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def check(self) -> None:
        """Raise `SandboxError` if the program has ended."""
        if not self.alive:
            raise SandboxError(f"{self.name} has ended. The last lines of {self.log}:\n{self.log_tail(5)}")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float) -> int:
        """Wait for the exit code. Raises `subprocess.TimeoutExpired`."""
        return self._child.wait(timeout)

    def stop(self, grace: float = 10.0) -> int:
        """Send SIGTERM, then SIGKILL after `grace` seconds, and return the exit code."""
        self._child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(grace)
        return self.kill()

    def kill(self) -> int:
        self._end_group()
        return self._child.wait()

    def log_tail(self, lines: int = 10) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 16_384))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])

    def _end_group(self) -> None:
        # Until the guard is reaped, no other process can have its ID.
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
