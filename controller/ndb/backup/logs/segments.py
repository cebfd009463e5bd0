"""Writing and reading the archive's segments, in constant memory."""

import gzip
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO

import msgspec

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs import archive
from controller.ndb.backup.logs.archive import RECORD, Segment, SegmentHeader
from controller.ndb.backup.logs.entries import Entry
from controller.ndb.backup.logs.statements import Kind
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.manifest import Encryption
from controller.ndb.backup.stored.store import CHUNK_BYTES, Store
from informers.stored_json import decode_stored


@dataclass(frozen=True)
class Record:
    kind: Kind
    time: int
    epoch: int
    #: Its events. It is closed when the next record is read.
    body: IO[bytes]


class Draft:
    """The records of the next segment, in a temporary file."""

    def __init__(self, after: int, epoch_before: int) -> None:
        self.after = after
        self._epoch_before = epoch_before
        self.size = 0
        self._ddl_times: list[int] = []
        self._file = TemporaryFile()  # noqa: SIM115
        self._records = gzip.GzipFile("", "wb", compresslevel=1, fileobj=self._file, mtime=0)

    def add(self, entry: Entry, time: int) -> None:
        if entry.body is None:
            return
        self._records.write(RECORD.pack(entry.kind, time, entry.epoch, entry.size))
        entry.body.seek(0)
        shutil.copyfileobj(entry.body, self._records)
        self.size += entry.size
        if entry.kind is Kind.DDL:
            self._ddl_times.append(time)

    def upload(self, store: Store, incarnation: str, previous: str, keys: Keys | None) -> Segment:
        """May be called again after a failure."""
        self._records.close()
        header = SegmentHeader(keys.encryption if keys else None, self._epoch_before, tuple(self._ddl_times))
        chunks = _chunks(self._file)
        with TemporaryFile() as content:
            content.write(msgspec.json.encode(header) + b"\n")
            content.writelines(
                keys.seal(archive.seal_context(self.after, previous), chunks) if keys else chunks
            )
            segment = Segment.new(incarnation, self.after, _chunks(content), previous)
            store.put(segment.path, _chunks(content))
        return segment

    def close(self) -> None:
        self._records.close()
        self._file.close()


def header_of(store: Store, segment: Segment) -> SegmentHeader:
    line = b""
    for chunk in _get(store, segment):
        line += chunk
        if b"\n" in chunk:
            break
    return _header(store, segment, line.partition(b"\n")[0])


@contextmanager
def opened(
    store: Store, segment: Segment, unlock: Callable[[Encryption], Keys]
) -> Iterator[Iterator[Record]]:
    """A segment's records, once every byte of it has been checked."""
    with TemporaryFile() as stored, TemporaryFile() as plain:
        stored.writelines(_get(store, segment))
        if archive.id_of(_chunks(stored)) != segment.id:
            raise Failure(
                "BackupDamaged", f"{store.url}/{segment.path} has been changed: its checksum differs"
            )
        stored.seek(0)
        encryption = _header(store, segment, stored.readline()).encryption
        chunks = _chunks(stored, stored.tell())
        context = archive.seal_context(segment.after, segment.previous)
        plain.writelines(unlock(encryption).unseal(context, chunks) if encryption else chunks)
        plain.seek(0)
        with gzip.GzipFile(fileobj=plain, mode="rb") as records:
            yield _records(records)


def _records(file: gzip.GzipFile) -> Iterator[Record]:
    while header := file.read(RECORD.size):
        kind, time, epoch, size = RECORD.unpack(header)
        with SpooledTemporaryFile(CHUNK_BYTES) as body:
            for start in range(0, size, CHUNK_BYTES):
                body.write(file.read(min(CHUNK_BYTES, size - start)))
            body.seek(0)
            yield Record(Kind(kind), time, epoch, body)


def _get(store: Store, segment: Segment) -> Iterator[bytes]:
    if (chunks := store.get(segment.path)) is None:
        raise Failure("BackupDamaged", f"{store.url}/{segment.path} is missing")
    return chunks


def _header(store: Store, segment: Segment, line: bytes) -> SegmentHeader:
    if (header := decode_stored(line.decode(errors="replace"), SegmentHeader, None)) is None:
        raise Failure("BackupDamaged", f"{store.url}/{segment.path} has been changed")
    return header


def _chunks(file: IO[bytes], start: int = 0) -> Iterator[bytes]:
    file.seek(start)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
