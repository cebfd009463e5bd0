"""Binary logs and archives for tests.

`binlogs/` holds what two MySQL 9.6 servers of one NDB 9.7 cluster logged of the same statements, some run on each.
The first server was then restarted. The flag that marks a file as open was cleared.
"""

import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from controller.ndb.backup.logs import archive, windows
from controller.ndb.backup.logs.archive import Head, Offset, Span
from controller.ndb.backup.logs.binlog import events_in
from controller.ndb.backup.logs.entries import Entry, Grouper
from controller.ndb.backup.logs.segments import Draft
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.manifest import BackupManifest, File, Layout, Versions, new_id

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)


def recorded(name):
    """A recorded log's events, without the file's magic number."""
    return (Path(__file__).parent / "binlogs" / name).read_bytes()[4:]


def entries_of(data):
    grouper, found = Grouper(events_in(io.BytesIO(data)), Offset("uuid", "binlog.000001")), []
    with suppress(StopIteration):
        while True:
            found.append(grouper.read())
    return [entry for entry in found if entry]


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def micro(seconds):
    return windows.microseconds(at(seconds))


def stored_backup(store, time, gcp, incarnation="life", encryption=None):
    """Stores the manifest of a backup whose definitions were read 5 s before its snapshot."""
    manifest = BackupManifest(
        id=new_id(time, incarnation),
        cluster="shop/db",
        incarnation=incarnation,
        start_time=time - timedelta(seconds=5),
        snapshot_after=time,
        snapshot_time=time,
        finish_time=time,
        native_id=1,
        start_gcp=gcp,
        stop_gcp=gcp,
        versions=Versions("", "", ""),
        layout=Layout(2, 2, 2, (3,)),
        encryption=encryption,
        files=(File("ndb/3/data", 0, "00" * 32),),
    )
    catalog.write_manifest(store, manifest)
    return manifest


class Archive:
    """Writes an archive in which times are seconds after `NOON`, and each second is one global checkpoint."""

    def __init__(self, store, start=0, incarnation="life", keys=None):
        self.store, self.incarnation, self.keys = store, incarnation, keys
        self.head = Head(spans=(Span(micro(start), start << 32),), through=micro(start), fences=("f",))

    def segment(self, *records):
        """Each record is a kind and a time."""
        head = self.head
        draft = Draft(head.through, head.epoch)
        for kind, second in records:
            body = f"secret {second}".encode()
            epoch = second << 32 if kind.name == "EPOCH" else 0
            draft.add(Entry(kind, 0, Offset(), epoch, body=io.BytesIO(body), size=len(body)), micro(second))
            head.epoch = epoch or head.epoch
        segment = draft.upload(self.store, self.incarnation, head.last_segment, self.keys)
        draft.close()
        head.last_segment = segment.id
        self.quiet_until(records[-1][1])
        return segment

    def quiet_until(self, second):
        self.head.through = micro(second)
        archive.write_head(self.store, self.incarnation, self.head)

    def gap_until(self, second):
        *earlier, last = self.head.spans
        ended = Span(last.start, last.epoch, self.head.through, "restart")
        self.head.spans = (*earlier, ended, Span(micro(second), second << 32))
        self.quiet_until(second)

    def backup(self, second):
        encryption = self.keys.encryption if self.keys else None
        return stored_backup(self.store, at(second), second, self.incarnation, encryption)
