"""The journal's files: one that grows, and the older ones beside it as FILE.1, FILE.2 and so on."""

import fcntl
import os
import stat
from itertools import pairwise
from pathlib import Path

from loguru import logger

MAGIC = b'{"record":"kubestage-journal"'
FILES = 4
SNIFFED_BYTES = 4096


class JournalError(Exception):
    """A journal cannot be written or read. The text says why, for a person."""


def opens_a_run(text: bytes) -> bool:
    """Whether `text` starts with a header, or with one that was cut short when the process was killed."""
    return MAGIC.startswith(text.partition(b"\n")[0][: len(MAGIC)])


def is_journal(start: bytes) -> bool:
    """Whether these first bytes are a journal's: only truncated headers may precede the first whole one."""
    for line in start.split(b"\n"):
        if not MAGIC.startswith(line):
            return line.startswith(MAGIC)
    return True


def _keep_private(path: Path) -> None:
    """Sets mode 0600. The file may predate us, and a kubelet opens a volume's files to the pod's `fsGroup`."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode) and mode & 0o077:
            path.chmod(0o600)
    except FileNotFoundError:
        pass
    except OSError as error:
        logger.warning(
            "Others can read the journal {}, and its mode cannot be changed: {}", path, error.strerror
        )


class RotatingFile:
    """An append-only file with rotation. Writes are unbuffered, so they survive a kill. Not thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        try:
            self._descriptor = self._open()
        except BlockingIOError:
            raise JournalError(f"another process is writing the journal {path}") from None
        except OSError as error:
            raise JournalError(f"cannot write the journal {path}: {error.strerror}") from None
        for name in self._names():
            _keep_private(name)

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError:
            os.ftruncate(self._descriptor, self.size)  # half a record would spoil the next one too
            raise
        self.size += len(data)

    def rotate(self) -> None:
        for newer, older in reversed(list(pairwise(self._names()))):
            if newer.exists():
                newer.replace(older)
        previous, self._descriptor = self._descriptor, self._open()
        os.close(previous)

    def close(self) -> None:
        os.close(self._descriptor)

    def _names(self) -> list[Path]:
        return [self.path, *(self.path.with_name(f"{self.path.name}.{number}") for number in range(1, FILES))]

    def _open(self) -> int:
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not is_journal(os.pread(descriptor, SNIFFED_BYTES, 0)):
                raise JournalError(f"{self.path} exists and is not a journal; name another file")
            self.size = os.fstat(descriptor).st_size
            if self.size and os.pread(descriptor, 1, self.size - 1) != b"\n":
                self.size += os.write(descriptor, b"\n")  # the last writer was killed in mid-line
        except (OSError, JournalError):
            os.close(descriptor)
            raise
        return descriptor
