"""A store in a folder of a mounted claim. Each file is on the disk before its name appears."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored.store import CHUNK_BYTES, Store


class FolderStore(Store):
    def __init__(self, mount: Path, folder: str, url: str) -> None:
        self.url = url
        self._mount = mount
        self._root = mount / folder
        with self._errors():
            mount.stat()  # Otherwise a claim that is not mounted would look like an empty store.

    def put(self, path: str, chunks: Iterable[bytes], size: int = 0) -> None:
        with self._draft(path, chunks) as draft:
            draft.replace(self._root / path)

    def create(self, path: str, content: bytes) -> bool:
        with self._draft(path, [content]) as draft, suppress(FileExistsError):
            (self._root / path).hardlink_to(draft)
            return True
        return False

    def get(self, path: str) -> Iterator[bytes] | None:
        with self._errors(), suppress(FileNotFoundError):
            return self._chunks((self._root / path).open("rb"))
        return None

    def files(self, folder: str) -> dict[str, int]:
        found: dict[str, int] = {}
        with self._errors():
            for entry in self._entries(folder):
                path = str(entry.relative_to(self._root))
                with suppress(FileNotFoundError):
                    found |= self.files(path) if entry.is_dir() else {path: entry.stat().st_size}
        return found

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            return [entry.name for entry in self._entries(folder) if entry.is_dir()]

    def delete(self, path: str) -> None:
        with self._errors():
            (self._root / path).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)

    def _entries(self, folder: str) -> list[Path]:
        with suppress(FileNotFoundError):
            return sorted(entry for entry in (self._root / folder).iterdir() if entry.name[0] != ".")
        return []

    @contextmanager
    def _draft(self, path: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        target = self._root / path
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        with self._errors():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("xb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                yield draft
            finally:
                draft.unlink(missing_ok=True)
            for folder in target.relative_to(self._mount).parents:
                _flush_folder(self._mount / folder)

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        with self._errors(), file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = "StoreRefused" if isinstance(error, PermissionError) else "StoreFailed"
            raise Failure(reason, f"{self.url}: {error.strerror}") from None


def _flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
