"""Groups the events of one server's binary log into entries: an epoch, a statement, or a restart."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO

from controller.ndb.backup.logs.archive import Offset
from controller.ndb.backup.logs.binlog import GTIDS, HEARTBEATS, ROWS, Event, Query, Type
from controller.ndb.backup.logs.statements import Kind, Statement, Table

_APPLY_STATUS = ("mysql", "ndb_apply_status")
_IN_MEMORY_BYTES = 1 << 18


@dataclass
class Entry:
    kind: Kind
    #: When the server logged it, in microseconds.
    time: int
    #: Where the next entry begins.
    end: Offset
    epoch: int = 0
    #: A fence's text, or what was not logged.
    name: str = ""
    query: Query | None = None
    #: The tables that an epoch changes, in lower case.
    tables: set[Table] = field(default_factory=set)
    #: The events to replay.
    body: IO[bytes] | None = None
    size: int = 0

    def add(self, event: Event) -> None:
        if self.body is None:
            self.body = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self.size += self.body.write(event.raw)

    def close(self) -> None:
        if self.body:
            self.body.close()


class Grouper:
    """Reads events as a server sends them to a replica, from an offset at which an entry begins."""

    def __init__(self, events: Iterator[Event], start: Offset) -> None:
        self._events = events
        self._format: Event | None = None
        self._time = 0
        #: How far whole entries have been read.
        self.offset = start

    def read(self) -> Entry | None:
        """Takes one event, or all those of a transaction."""
        event, entry = next(self._events), None
        if event.type == Type.ROTATE:
            if event.next_file() != self.offset.file:
                self.offset = self.offset.start_of(event.next_file())
            return None
        if event.type in HEARTBEATS:
            return None
        if event.type == Type.FORMAT:
            self._format = event
            if not event.end:  # It is sent ahead of an offset in the middle of its file.
                return None
            self._time = event.seconds * 1_000_000
            entry = self._entry(Kind.RESTART if event.is_first_after_start() else Kind.IGNORED, event)
        elif event.type in GTIDS:
            self._time = event.commit_time()
            entry = self._group()
        else:
            entry = self._entry(Kind.IGNORED, event)
        self.offset = entry.end
        return entry

    def _group(self) -> Entry:
        event = next(self._events)
        while event.type not in (Type.QUERY, Type.INCIDENT, Type.COMPRESSED):
            event = next(self._events)
        if event.type == Type.INCIDENT:
            return self._entry(Kind.RESTART, event)
        if event.type == Type.COMPRESSED:
            return self._entry(Kind.UNLOGGED, event, "a compressed transaction")
        query = event.query()
        if query.text == b"BEGIN" or query.text.startswith(b"XA START"):
            return self._transaction(event)
        statement = Statement(query)
        entry = self._entry(statement.kind, event, statement.fence or statement.unlogged)
        if entry.kind in (Kind.DDL, Kind.DEFINITION):
            entry.query = query
            entry.add(event)
        return entry

    def _transaction(self, begin: Event) -> Entry:
        """An epoch begins with a row that holds its number. Any other transaction is of another engine."""
        entry, status_id = self._entry(Kind.IGNORED, begin), None
        maps: list[Event] = []
        while not _ends_transaction(event := next(self._events)):
            if event.type == Type.TABLE_MAP and event.table() == _APPLY_STATUS:
                status_id = event.table_id()
            elif event.type == Type.TABLE_MAP:
                maps.append(event)
            elif event.type in ROWS and event.table_id() == status_id:
                entry.kind, entry.epoch = Kind.EPOCH, entry.epoch or event.epoch()
            elif event.type in ROWS:
                if entry.kind is Kind.EPOCH:
                    self._add_rows(entry, maps, event)
                maps.clear()
        entry.end = self.offset.at(event.end)
        return entry

    def _add_rows(self, entry: Entry, maps: list[Event], rows: Event) -> None:
        if self._format and not entry.size:
            entry.add(self._format)
        for event in maps:
            database, name = event.table()
            entry.tables.add((database.casefold(), name.casefold()))
            entry.add(event)
        entry.add(rows)

    def _entry(self, kind: Kind, last: Event, name: str = "") -> Entry:
        return Entry(kind, self._time, self.offset.at(last.end), name=name)


def _ends_transaction(event: Event) -> bool:
    if event.type == Type.QUERY:
        return event.query().text in (b"COMMIT", b"ROLLBACK")
    return event.type in (Type.XID, Type.XA_PREPARE)
