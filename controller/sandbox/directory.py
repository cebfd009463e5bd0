"""The folder that a sandbox runs in. It may hold the user's own files, which are never touched."""

from __future__ import annotations

import fcntl
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from controller.sandbox.credentials import SANDBOX_EXTENSION, write_private
from controller.sandbox.errors import SandboxError

_STATE = "kubestage-sandbox"
_PUBLISHED = ("kubeconfig", "sandbox.env")  # A sandbox wrote these if they contain SANDBOX_EXTENSION.


@contextmanager
def lock_directory(directory: Path) -> Iterator[Path]:
    """Lock `directory`, and yield an empty, private subfolder for the servers. On exit only logs remain."""
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear(directory)
        except BlockingIOError:
            raise SandboxError(
                f"A sandbox is already running in {directory}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise SandboxError(
                f"Cannot use {directory}: {error.strerror or error}. Choose another folder."
            ) from error
        stack.callback(_keep_only_logs, directory)
        yield directory / _STATE


def write_environment(directory: Path, state: Path, kubectl: Path, extra: Mapping[str, str]) -> None:
    """Write `sandbox.env` for the user's shell. It puts kubectl on the PATH, but none of the servers."""
    (state / "bin").mkdir()
    (state / "bin" / "kubectl").symlink_to(kubectl)
    variables = {"KUBECONFIG": str(directory / "kubeconfig"), **extra}
    lines = [
        f"# {SANDBOX_EXTENSION}",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'export PATH={shlex.quote(str(state / "bin"))}:"$PATH"\n',
    ]
    write_private(directory / "sandbox.env", os.fsencode("\n".join(lines)))


def _clear(directory: Path) -> None:
    """Remove what an earlier sandbox left. Its kubeconfig would wrongly signal that this one is ready."""
    published = [directory / name for name in _PUBLISHED if (directory / name).exists()]
    for path in published:
        if not _ours(path):
            raise SandboxError(f"{path} is not a sandbox's and would be overwritten. Choose another folder.")
    state = directory / _STATE
    if state.exists() and any(state.iterdir()) and not (state / "etcd.log").exists():
        raise SandboxError(f"{state} is not a sandbox's and would be emptied. Choose another folder.")
    for path in published:
        path.unlink()
    if state.exists():
        shutil.rmtree(state)
    state.mkdir(mode=0o700)
    (state / "etcd.log").touch()


def _ours(path: Path) -> bool:
    return path.is_file() and SANDBOX_EXTENSION.encode() in path.read_bytes()


def _keep_only_logs(directory: Path) -> None:
    for name in _PUBLISHED:
        if _ours(directory / name):
            (directory / name).unlink()
    for path in (directory / _STATE).glob("*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.suffix != ".log":
            path.unlink()
