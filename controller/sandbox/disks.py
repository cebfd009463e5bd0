"""Real folders for the volumes that real programs use. A folder lasts as long as its volume."""

import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from controller.sandbox.files import Files, Volume

_FOLDER = "folder"


class Disks:
    """The lock makes sure that a volume gets only one folder."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()

    def path(self, files: Files, path: str) -> Path:
        """Where a container's path lies on this machine."""
        mount, inner = files.locate(path)
        return self._folder(mount.volume) / inner

    def project(self, files: Files) -> None:
        """Writes the files of ConfigMaps, Secrets and the downward API that have changed."""
        for volume in (mount.volume for mount in files.mounts if mount.volume.project):
            folder = self._folder(volume)
            for name, content in volume.contents().items():
                file = folder / name
                with self._lock:
                    if not file.exists() or file.read_bytes() != content:
                        file.parent.mkdir(parents=True, exist_ok=True)
                        # Renamed into place, since a program may be reading it.
                        draft = folder.with_suffix(".draft")
                        draft.write_bytes(content)
                        draft.replace(file)

    def _folder(self, volume: Volume) -> Path:
        with self._lock:
            if _FOLDER not in volume.state:
                volume.state[_FOLDER] = folder = Path(tempfile.mkdtemp(prefix="volume-", dir=self._directory))
                weakref.finalize(volume, shutil.rmtree, folder, ignore_errors=True)
            return Path(volume.state[_FOLDER])
