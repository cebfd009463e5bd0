"""The folder that a sandbox runs in. It may hold the user's own files, which are never touched."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from controller.sandbox.credentials import SANDBOX_EXTENSION
from controller.sandbox.errors import SandboxError


@contextmanager
def occupy(directory: Path) -> Iterator[Path]:
    """An empty folder for the servers, private to this user. Afterwards only their logs are left in it."""
    state, kubeconfig = directory / "kubestage-sandbox", directory / "kubeconfig"
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if kubeconfig.exists() and SANDBOX_EXTENSION.encode() not in kubeconfig.read_bytes():
                raise SandboxError(
                    f"{kubeconfig} is not a sandbox's and would be overwritten. Choose another folder."
                )
            # What a killed sandbox left: its kubeconfig must not pass for a sign that this one is ready.
            kubeconfig.unlink(missing_ok=True)
            if state.exists():
                shutil.rmtree(state)
            state.mkdir(mode=0o700)
        except BlockingIOError:
            raise SandboxError(
                f"A sandbox is already running in {directory}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise SandboxError(
                f"Cannot use {directory}: {error.strerror or error}. Choose another folder."
            ) from error
        stack.callback(_keep_only_logs, state)
        stack.callback(kubeconfig.unlink, missing_ok=True)
        yield state


def _keep_only_logs(state: Path) -> None:
    for path in state.glob("*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.suffix != ".log":
            path.unlink()
