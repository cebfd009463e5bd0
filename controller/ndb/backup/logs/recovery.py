"""Chooses the backup and the segments that give a cluster's data as of some time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import takewhile

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs import archive, segments, windows
from controller.ndb.backup.logs.archive import Head, Segment
from controller.ndb.backup.logs.segments import Record
from controller.ndb.backup.logs.statements import Kind
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.manifest import BackupManifest
from controller.ndb.backup.stored.store import Store

_WINDOWS_NAMED = 4


class Recovery:
    def __init__(self, store: Store, passwords: Sequence[bytes]) -> None:
        self._store = store
        self._unlock = cache(lambda encryption: catalog.unlock(store, encryption, passwords))
        self._archive = cache(self._read_archive)

    def choose(self, backups: Sequence[BackupManifest], time: datetime | None) -> tuple[BackupManifest, int]:
        """The newest backup that leads to `time`, and that time. None asks for the latest that can be reached."""
        newest_first = sorted(backups, key=lambda each: each.snapshot_time, reverse=True)
        if time is None:
            return self._latest(newest_first)
        wanted = windows.microseconds(time)
        for backup in newest_first:
            start = windows.microseconds(backup.snapshot_time)
            if start <= wanted <= self._span_end(backup) and self._is_base(backup):
                return backup, wanted
        raise Failure(
            "OutsideWindow", f"{windows.text(wanted)} cannot be recovered: {self._describe(backups)}"
        )

    def records(self, backup: BackupManifest, until: int) -> Iterator[Record]:
        """What to replay onto the backup, up to `until`. Reading them all checks every byte."""
        snapshot = windows.microseconds(backup.snapshot_time)
        span = windows.span_of(self._archive(backup.incarnation)[0], backup)
        if span is None or not self._is_base(backup):
            if until > snapshot:
                raise Failure("OutsideWindow", f"the log no longer follows backup {backup.id}")
            return
        # The definitions were read before the snapshot, at a time that is not known exactly.
        after = {Kind.EPOCH: span.start, Kind.DDL: snapshot, Kind.DEFINITION: windows.needed_since(backup)}
        for segment in takewhile(lambda each: each.after < until, self._needed(backup)):
            with segments.opened(self._store, segment, self._unlock) as records:
                for record in records:
                    is_restored = record.kind is Kind.EPOCH and windows.is_in_backup(record.epoch, backup)
                    if after[record.kind] < record.time <= until and not is_restored:
                        yield record

    def _latest(self, newest_first: Sequence[BackupManifest]) -> tuple[BackupManifest, int]:
        newest = newest_first[0]
        snapshot = windows.microseconds(newest.snapshot_time)
        for backup in newest_first:
            if self._span_end(backup) > snapshot and self._is_base(backup):
                return backup, self._span_end(backup)
        return newest, snapshot

    def _span_end(self, backup: BackupManifest) -> int:
        head, _ = self._archive(backup.incarnation)
        span = windows.span_of(head, backup)
        return head.end_of(span) if span else 0

    def _is_base(self, backup: BackupManifest) -> bool:
        """A missing segment is an error: "latest" must not become an earlier time in silence."""
        if not self._span_end(backup):
            return False
        return windows.is_base(
            self._store, self._archive(backup.incarnation)[0], self._needed(backup), backup
        )

    def _needed(self, backup: BackupManifest) -> list[Segment]:
        found = archive.segments_since(*self._archive(backup.incarnation), windows.needed_since(backup))
        if found is None:
            folder = f"{self._store.url}/{archive.folder_of(backup.incarnation)}"
            raise Failure(
                "BackupDamaged", f"a file of the log after backup {backup.id} is missing from {folder}"
            )
        return found

    def _describe(self, backups: Sequence[BackupManifest]) -> str:
        found = []
        for incarnation in {backup.incarnation for backup in backups}:
            head, listed = self._archive(incarnation)
            own = (backup for backup in backups if backup.incarnation == incarnation)
            found += windows.windows(head, (b for b in own if windows.is_base(self._store, head, listed, b)))
        if not found:
            return f"{self._store.url} holds no log that follows a backup"
        named = [
            f"from {window.first_second} to {window.last_second}"
            for window in sorted(found, key=lambda each: each.start)[-_WINDOWS_NAMED:]
        ]
        more = f", and {len(found) - len(named)} earlier" if len(found) > len(named) else ""
        return f"the {'windows are' if found[1:] else 'window is'} {' and '.join(named)}{more}"

    def _read_archive(self, incarnation: str) -> tuple[Head, list[Segment]]:
        # Read before the listing, which then has every segment that it names.
        head = archive.read_head(self._store, incarnation)
        listed = archive.segments_in(self._store.files(archive.folder_of(incarnation)))
        if head is None and listed[1:]:
            folder = f"{self._store.url}/{archive.folder_of(incarnation)}"
            raise Failure("BackupDamaged", f"{folder}/head.json is missing")
        return head or Head(), listed
