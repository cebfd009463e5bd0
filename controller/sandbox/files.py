"""A container's file system: volumes, held in memory, and the paths that they are mounted on."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Volume:
    """A volume whose contents are kept in memory.

    A claim's volume lasts as long as the claim, an `emptyDir` as long as its pod, and a container's root file
    system as long as one run.
    """

    id: str
    """Identifies the storage: two mounts share storage exactly when their ids are equal."""
    files: dict[str, bytes] = field(default_factory=dict)
    """File contents, by path relative to the volume's root."""
    state: dict[str, Any] = field(default_factory=dict)
    """Objects that a workload stores in place of real files, such as a simulated database."""
    project: Callable[[], Mapping[str, bytes]] | None = None
    """Returns the current files of a ConfigMap, Secret or downward API volume. Such a volume is read-only."""

    def contents(self) -> Mapping[str, bytes]:
        return self.files if self.project is None else self.project()


@dataclass(frozen=True)
class Mount:
    path: str
    volume: Volume
    sub_path: str = ""
    read_only: bool = False


class Files:
    """A container's files, by absolute path through its mounts. A directory exists only if it holds files."""

    def __init__(self, root: Volume, mounts: Iterable[Mount] = ()) -> None:
        self.mounts = sorted([*mounts, Mount("/", root)], key=lambda mount: -len(mount.path.rstrip("/")))

    def volume(self, path: str) -> Volume:
        """The volume that holds `path`."""
        return self.locate(path)[0].volume

    def read(self, path: str) -> bytes | None:
        mount, inner = self.locate(path)
        return mount.volume.contents().get(inner)

    def write(self, path: str, content: bytes) -> None:
        mount, inner = self.locate(path)
        if mount.read_only or mount.volume.project is not None:
            raise PermissionError(f"{path}: Read-only file system")
        mount.volume.files[inner] = content

    def under(self, directory: str) -> list[str]:
        """The absolute paths of all files below `directory`, sorted."""
        paths = {
            posixpath.normpath(posixpath.join(mount.path, below))
            for mount in self.mounts
            for name in list(mount.volume.contents())
            if (below := _relative(name, mount.sub_path)) is not None
        }
        inside = (path for path in paths if _relative(path, posixpath.normpath(directory)))
        return sorted(path for path in inside if self.read(path) is not None)

    def locate(self, path: str) -> tuple[Mount, str]:
        """The mount that holds `path`, and the path within its volume."""
        for mount in self.mounts:
            below = _relative(posixpath.normpath(path), mount.path)
            if below is not None and path.startswith("/"):
                return mount, posixpath.join(mount.sub_path, below).rstrip("/")
        raise ValueError(f"not an absolute path: {path!r}")


def _relative(path: str, directory: str) -> str | None:
    """`path` relative to `directory`, or None if it is outside it."""
    directory = directory.rstrip("/")
    if not directory:
        return path.lstrip("/")
    if path == directory or path.startswith(directory + "/"):
        return path[len(directory) + 1 :]
    return None
