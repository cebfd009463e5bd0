"""A container's file system: volumes, held in memory, and the paths that they are mounted on."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Volume:
    """Storage with the lifetime of the real thing.

    A claim's volume lasts as long as the claim, an `emptyDir` as long as its pod, and a container's root file
    system as long as one run.
    """

    id: str
    """Equal for two mounts exactly when they show the same storage."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By path relative to the volume's root."""
    state: dict[str, Any] = field(default_factory=dict)
    """For a workload to keep what it would have written there but has no bytes for."""
    project: Callable[[], Mapping[str, bytes]] | None = None
    """Set for the read-only volumes that follow ConfigMaps, Secrets or the pod."""

    def contents(self) -> Mapping[str, bytes]:
        return self.files if self.project is None else self.project()


@dataclass(frozen=True)
class Mount:
    path: str
    volume: Volume
    sub_path: str = ""
    read_only: bool = False


class Files:
    """Absolute paths, resolved through the mounts. Directories exist only by holding files."""

    def __init__(self, root: Volume, mounts: Iterable[Mount] = ()) -> None:
        self._mounts = sorted([*mounts, Mount("/", root)], key=lambda mount: -len(mount.path.rstrip("/")))

    def volume(self, path: str) -> Volume:
        """The volume that holds `path`."""
        return self._locate(path)[0].volume

    def read(self, path: str) -> bytes | None:
        mount, inner = self._locate(path)
        return mount.volume.contents().get(inner)

    def write(self, path: str, content: bytes) -> None:
        volume, inner = self._writable(path)
        volume.files[inner] = content

    def under(self, directory: str) -> list[str]:
        """The absolute paths of all files below `directory`, sorted."""
        paths = {
            posixpath.normpath(posixpath.join(mount.path, below))
            for mount in self._mounts
            for name in list(mount.volume.contents())
            if (below := _relative(name, mount.sub_path)) is not None
        }
        inside = (path for path in paths if _relative(path, posixpath.normpath(directory)))
        return sorted(path for path in inside if self.read(path) is not None)

    def _locate(self, path: str) -> tuple[Mount, str]:
        for mount in self._mounts:
            below = _relative(posixpath.normpath(path), mount.path)
            if below is not None and path.startswith("/"):
                return mount, posixpath.join(mount.sub_path, below).rstrip("/")
        raise ValueError(f"not an absolute path: {path!r}")

    def _writable(self, path: str) -> tuple[Volume, str]:
        mount, inner = self._locate(path)
        if mount.read_only or mount.volume.project is not None:
            raise PermissionError(f"{path}: Read-only file system")
        return mount.volume, inner


def _relative(path: str, directory: str) -> str | None:
    """`path` as seen from `directory`, or None if it lies elsewhere."""
    directory = directory.rstrip("/")
    if not directory:
        return path.lstrip("/")
    if path == directory or path.startswith(directory + "/"):
        return path[len(directory) + 1 :]
    return None
