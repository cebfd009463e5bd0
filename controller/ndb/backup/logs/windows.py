"""Which times a cluster can be recovered to. A window runs from a backup to the end of the span that it lies in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from controller.ndb.backup.logs import archive, segments
from controller.ndb.backup.logs.archive import CLOCK_MARGIN, SECOND, Head, Segment, Span
from controller.ndb.backup.stored.manifest import BackupManifest
from controller.ndb.backup.stored.store import Store

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    span: Span

    @property
    def first_second(self) -> str:
        return text(self.start + -self.start % SECOND)

    @property
    def last_second(self) -> str:
        return text(self.end - self.end % SECOND)


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def text(time: int) -> str:
    return moment(time).isoformat().replace("+00:00", "Z")


def needed_since(backup: BackupManifest) -> int:
    """A replay onto this backup reads the records after this time."""
    return microseconds(backup.start_time) - CLOCK_MARGIN


def snapshot_period(backup: BackupManifest) -> tuple[int, int]:
    """The backup may or may not hold DDL that was logged between these times."""
    return microseconds(backup.snapshot_after) - CLOCK_MARGIN, microseconds(
        backup.snapshot_time
    ) + CLOCK_MARGIN


def span_of(head: Head, backup: BackupManifest) -> Span | None:
    first, last = snapshot_period(backup)
    around = (span for span in head.spans if span.start <= first and last <= head.end_of(span))
    return next((span for span in around if is_in_backup(span.epoch, backup)), None)


def is_in_backup(epoch: int, backup: BackupManifest) -> bool:
    return epoch >> 32 <= backup.start_gcp


def is_base(store: Store, head: Head, listed: Sequence[Segment], backup: BackupManifest) -> bool:
    """Whether the log can be replayed onto this backup."""
    span, found = span_of(head, backup), archive.segments_since(head, listed, needed_since(backup))
    if span is None or found is None:
        return False
    first, last = snapshot_period(backup)
    headers = [segments.header_of(store, each) for each in found if each.after < last]
    # The segments were chosen by time. This makes sure that no clock decides which rows are replayed.
    if headers and found[0].after >= span.start and not is_in_backup(headers[0].epoch_before, backup):
        return False
    return not any(first <= time <= last for header in headers for time in header.ddl_times)


def windows(head: Head, bases: Iterable[BackupManifest]) -> list[Window]:
    """Oldest first."""
    found: dict[Span, Window] = {}
    for backup in sorted(bases, key=lambda each: each.snapshot_time):
        if span := span_of(head, backup):
            found.setdefault(span, Window(microseconds(backup.snapshot_time), head.end_of(span), span))
    return list(found.values())
