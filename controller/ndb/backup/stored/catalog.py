"""The backups in a store: listing, writing, fetching with every byte checked, and removing."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored import manifest as manifests
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.manifest import (
    BACKUPS,
    EARLIER_KEYS,
    ID_PATTERN,
    MANIFEST,
    BackupManifest,
    Encryption,
    File,
)
from controller.ndb.backup.stored.store import Store


def folder_of(id: str) -> str:
    if not re.fullmatch(ID_PATTERN, id):
        raise Failure("BackupNotFound", f"{id[:80]!r} is not the id of a backup")
    return f"{BACKUPS}/{id}"


def backup_ids(store: Store) -> list[str]:
    """Oldest first. It includes backups that are under way or were never finished, which have no manifest."""
    return [name for name in store.folders(BACKUPS) if re.fullmatch(ID_PATTERN, name)]


def read_manifest(store: Store, id: str) -> BackupManifest | None:
    stored = store.read(f"{folder_of(id)}/{MANIFEST}")
    return None if stored is None else manifests.decode(stored, id)


def write_manifest(store: Store, manifest: BackupManifest) -> None:
    path, content = f"{folder_of(manifest.id)}/{MANIFEST}", manifests.encode(manifest)
    # The first of the library's attempts may have succeeded without an answer.
    if not store.create(path, content) and store.read(path) != content:
        raise Failure("BackupExists", f"{store.url} already holds another backup {manifest.id}")


def delete_backup(store: Store, id: str) -> None:
    """The manifest goes first, so that what an interruption leaves is not taken for a backup."""
    store.delete(f"{folder_of(id)}/{MANIFEST}")
    store.delete_folder(folder_of(id))


class _Tally:
    def __init__(self) -> None:
        self.size = 0
        self.hash = hashlib.sha256()

    def count(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.size += len(chunk)
            self.hash.update(chunk)
            yield chunk


def upload(
    store: Store, folder: str, path: str, chunks: Iterable[bytes], *, size: int = 0, keys: Keys | None = None
) -> File:
    """Stores a file, sealed if there are `keys`, and returns its entry for a manifest."""
    tally = _Tally()
    store.put(f"{folder}/{path}", tally.count(keys.seal(path, chunks) if keys else chunks), size)
    return File(path, tally.size, tally.hash.hexdigest(), sealed=keys is not None)


def download(store: Store, folder: str, file: File, keys: Keys | None = None) -> Iterator[bytes]:
    """A file's content, unsealed if need be. Use none of it before the last chunk, when a change is found."""
    chunks = _checked(store, f"{folder}/{file.path}", file)
    if not file.sealed:
        return chunks
    if keys is None:
        raise Failure("BackupDamaged", f"{file.path} is encrypted, and its manifest names no encryption")
    return keys.unseal(file.path, chunks)


def _checked(store: Store, path: str, file: File) -> Iterator[bytes]:
    chunks, tally = store.get(path), _Tally()
    if chunks is None:
        raise Failure("BackupDamaged", f"{store.url}/{path} is missing")
    for chunk in tally.count(chunks):
        if tally.size > file.size:
            break
        yield chunk
    if (tally.size, tally.hash.hexdigest()) != (file.size, file.sha256):
        raise Failure("BackupDamaged", f"{store.url}/{path} has been changed: its checksum differs")


def unlock(store: Store, encryption: Encryption, passwords: Sequence[bytes]) -> Keys:
    """The keys that one of the passwords gives, or an earlier password that a backup keeps under one of them."""
    if keys := Keys.find(encryption, passwords):
        return keys
    if not passwords:
        raise Failure(
            "KeyMissing", "the backup is encrypted; name the Secret with its key in encryptionSecretName"
        )
    for id in reversed(backup_ids(store)):
        if keys := Keys.find(encryption, _earlier_passwords(store, id, passwords)):
            return keys
    raise Failure("WrongKey", "the backup was encrypted with another key than the one in the Secret")


def encode_passwords(passwords: Iterable[bytes]) -> bytes:
    return msgspec.json.encode(list(passwords))


def inherited_passwords(store: Store, passwords: Sequence[bytes]) -> list[bytes]:
    """The earlier passwords in the newest encrypted backup, if one of `passwords` opens it."""
    for id in reversed(backup_ids(store)):
        with _unless_unreadable():
            if (manifest := read_manifest(store, id)) and manifest.encryption:
                return _earlier_passwords(store, id, passwords)
    return []


def _earlier_passwords(store: Store, id: str, passwords: Sequence[bytes]) -> list[bytes]:
    with _unless_unreadable():
        manifest = read_manifest(store, id)
        if manifest and manifest.encryption and (keys := Keys.find(manifest.encryption, passwords)):
            for file in manifest.files:
                if file.path == EARLIER_KEYS:
                    with suppress(msgspec.DecodeError):
                        content = b"".join(download(store, folder_of(id), file, keys))
                        return msgspec.json.decode(content, type=list[bytes])
    return []


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        # Another backup may hold the same passwords.
        if failure.reason not in ("BackupDamaged", "NewerFormat"):
            raise
