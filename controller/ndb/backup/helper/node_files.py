"""One backup's files on a data node's volume.

A mark on the volume names each backup that kubestage began there. So files that an earlier one left are removed
in time, and those of a backup that somebody took by hand never are.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from controller.ndb.backup.failure import Failure

_MARK = ".kubestage-backup-"


class NodeFiles:
    def __init__(self, volume: Path, folder: str, native_id: int) -> None:
        self._volume = volume
        self._backups = volume / folder / "BACKUP"
        self._id = native_id
        self.folder = self._folder(native_id)

    def marked(self) -> list[int]:
        numbers = (mark.name.removeprefix(_MARK) for mark in self._volume.glob(f"{_MARK}*"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def mark(self) -> None:
        if self.folder.exists():
            raise Failure("SnapshotFailed", f"the data node already has a backup with the id {self._id}")
        self._mark(self._id).touch()

    def sizes(self) -> dict[str, int]:
        found = {}
        for path in sorted(self.folder.rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file():
                    found[str(path.relative_to(self.folder))] = path.stat().st_size
        return found

    def free(self) -> int:
        volume = os.statvfs(self._volume)
        return volume.f_bavail * volume.f_frsize

    def remove(self, native_id: int, *, keep_mark: bool = False) -> None:
        """Keep the mark if NDB may yet write the files."""
        if self._mark(native_id).exists():
            with suppress(FileNotFoundError):
                shutil.rmtree(self._folder(native_id))
            if not keep_mark:
                self._mark(native_id).unlink()

    def _folder(self, native_id: int) -> Path:
        return self._backups / f"BACKUP-{native_id}"

    def _mark(self, native_id: int) -> Path:
        return self._volume / f"{_MARK}{native_id}"
