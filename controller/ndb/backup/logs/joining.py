"""Joins the servers' logs into one, in which no epoch and no DDL is missing or repeated. It does no I/O of its own.

Epochs have numbers, so any server that has logged without a break can supply the next. DDL has none: its text differs
between servers, and so does its place among the epochs. But NDB runs DDL one at a time, so a fence has the same DDL
before it in every log. Therefore all DDL between two fences is taken from one server, the owner, and a server counts
only once it has logged a fence that the archive has. If no server can go on, the span ends.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import takewhile

from msgspec.structs import replace

from controller.ndb.backup.logs.archive import CLOCK_MARGIN, SECOND, Cursor, Head, Span
from controller.ndb.backup.logs.entries import Entry
from controller.ndb.backup.logs.statements import Kind, Statement, Table

#: DDL waits this long for a fence, which a long ALTER TABLE holds up. Then the archive depends on its owner.
FENCE_PATIENCE = 20 * SECOND
_FENCES_KEPT = 64
_SPANS_KEPT = 500
_MOST_ENTRIES = 5000
_MOST_BYTES = 32 << 20
_NO_SERVER = "no SQL server was logging without a break"


@dataclass
class Log:
    """The entries of one server that have been read and not yet used."""

    entries: deque[Entry] = field(default_factory=deque)
    size: int = 0
    #: Whether the server answers, and is logging.
    is_connected: bool = False
    #: Whether they reach the end that the log had when the server was last asked.
    is_read: bool = False
    #: The server's clock, and NDB's latest epoch, just after that.
    now: int = 0
    epoch: int = 0
    #: It had logged all that NDB had committed by this time.
    complete_to: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.entries) >= _MOST_ENTRIES or self.size >= _MOST_BYTES

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += entry.size

    def has_fence(self, name: str = "") -> bool:
        """Whether that fence, or any, comes before the next restart."""
        unbroken = takewhile(lambda entry: entry.kind is not Kind.RESTART, self.entries)
        return any(entry.kind is Kind.FENCE and name in ("", entry.name) for entry in unbroken)

    @property
    def goes_on(self) -> bool:
        return self.is_connected and all(entry.kind is not Kind.RESTART for entry in self.entries)


class _Step(Enum):
    TAKE = auto()
    SKIP = auto()
    #: The other logs may go on.
    WAIT = auto()
    #: None may.
    HOLD = auto()


class Joiner:
    """Changes `head`, and passes the entries to keep to `keep`, with the time that they get in the archive."""

    def __init__(self, head: Head, logs: dict[str, Log], keep: Callable[[Entry, int], None]) -> None:
        self.head = head
        self._logs = logs
        self._keep = keep
        self._tables: set[Table] = set()
        self._tables_known_at: int | None = None

    def know_tables(self, tables: set[Table], time: int) -> None:
        self._tables, self._tables_known_at = tables, time

    @property
    def is_open(self) -> bool:
        return bool(self.head.fences)

    @property
    def leaders(self) -> list[str]:
        """The servers from which the archive can go on."""
        return [name for name, log in self._logs.items() if self._may_lead(name) and log.goes_on]

    @property
    def wants_fence(self) -> bool:
        for name, log in self._logs.items():
            is_outside = log.is_connected and log.is_read and not self._may_lead(name)
            if (is_outside or self.head.owner == name or _next_kind(log) is Kind.DDL) and not log.has_fence():
                return True
        return False

    def advance(self, *, may_give_up: bool) -> None:
        """Uses all entries that can be used. `may_give_up` says that no absent server is worth waiting for."""
        while self._step(is_last_chance=False):
            pass
        if may_give_up and self._is_stuck():
            while self._step(is_last_chance=True):
                pass
            if self._is_stuck() and any(log.is_connected for log in self._logs.values()):
                self._end_span(self.head.through, _NO_SERVER)
                self.head.fences, self.head.owner = (), ""
                self.head.cursors = {
                    name: Cursor(cursor.offset) for name, cursor in self.head.cursors.items()
                }
                self.advance(may_give_up=False)
        self._note_quiet_time()

    def _is_stuck(self) -> bool:
        return self.is_open and not self.leaders and not self._awaits_entries()

    def _awaits_entries(self) -> bool:
        return any(log.is_connected and not log.is_read and not log.entries for log in self._logs.values())

    def _step(self, *, is_last_chance: bool) -> bool:
        # Entries are used in the order of their times, which puts a trigger after its table.
        if self._awaits_entries():
            return False
        waiting = sorted((log.entries[0].time, name) for name, log in self._logs.items() if log.entries)
        for _, name in waiting:
            step = self._decide(name, self._logs[name].entries[0], is_last_chance)
            if step is _Step.HOLD:
                return False
            if step is not _Step.WAIT:
                self._use(name, is_taken=step is _Step.TAKE)
                return True
        return False

    def _decide(self, name: str, entry: Entry, is_last_chance: bool) -> _Step:
        if not self.is_open:
            # A server that had not joined may still hold fences from before the last span's end.
            is_start = entry.kind is Kind.FENCE and entry.time > self.head.through
            return _Step.TAKE if is_start else _Step.SKIP
        is_old = entry.time < self.head.spans[-1].start
        match entry.kind:
            case Kind.EPOCH:
                return self._decide_epoch(name, entry, is_old)
            case Kind.DDL:
                return self._decide_ddl(name, entry, is_last_chance)
            case Kind.FENCE:
                return self._decide_fence(name, entry)
            case Kind.DEFINITION | Kind.UNLOGGED if not is_old:
                return _Step.TAKE
        return _Step.SKIP

    def _decide_epoch(self, name: str, entry: Entry, is_old: bool) -> _Step:
        if entry.epoch <= self.head.epoch:
            return _Step.SKIP
        if not self._cursor(name).fence:
            # The numbers begin again when the data nodes start empty.
            return _Step.SKIP if is_old else _Step.WAIT
        # A server may log an epoch before a fence that the owner logged first.
        is_next = self._is_current(name) or self._logs[name].has_fence(self.head.fences[-1])
        return _Step.TAKE if is_next and self.head.owner in ("", name) else _Step.WAIT

    def _decide_ddl(self, name: str, entry: Entry, is_last_chance: bool) -> _Step:
        log = self._logs[name]
        if not self._may_lead(name):
            return _Step.SKIP
        if self.head.owner == name or log.has_fence():
            return _Step.TAKE
        if not log.goes_on:
            return _Step.TAKE if is_last_chance else _Step.WAIT
        return _Step.TAKE if log.is_full or log.now - entry.time > FENCE_PATIENCE else _Step.HOLD

    def _decide_fence(self, name: str, entry: Entry) -> _Step:
        if entry.name in self.head.fences:
            return _Step.SKIP
        if self._may_lead(name):
            return _Step.TAKE
        # One that the archive has passed is from before its span, has been forgotten, or is only in this log.
        is_passed = self._logs[name].has_fence(self.head.fences[-1])
        return _Step.SKIP if is_passed or entry.time < self.head.through - 5 * CLOCK_MARGIN else _Step.WAIT

    def _use(self, name: str, *, is_taken: bool) -> None:
        log, head = self._logs[name], self.head
        entry = log.entries.popleft()
        log.size -= entry.size
        if is_taken:
            self._take(name, entry)
        fence = self._cursor(name).fence
        if entry.kind in (Kind.FENCE, Kind.RESTART):
            fence = entry.name if entry.name in head.fences else ""
        head.cursors[name] = Cursor(entry.end, fence)
        entry.close()

    def _take(self, name: str, entry: Entry) -> None:
        head = self.head
        time = max(entry.time, head.through + 1)
        if entry.kind is Kind.DEFINITION:
            self._keep(entry, time)
            return
        if entry.kind is Kind.UNLOGGED:
            self._split_span(entry, f"{entry.name} cannot be replayed")
            return
        if entry.kind is Kind.FENCE:
            if not self.is_open:
                head.spans, head.epoch = (*head.spans[-_SPANS_KEPT:], Span(time, self._logs[name].epoch)), 0
            head.fences, head.owner = (*head.fences[-_FENCES_KEPT:], entry.name), ""
        elif entry.kind is Kind.EPOCH:
            self._check_tables(entry)
            self._keep(entry, time)
            head.epoch = entry.epoch
        else:
            self._note_tables(entry)
            head.owner = name
            self._keep(self._original_of(entry), time)
        head.through = time

    def _original_of(self, entry: Entry) -> Entry:
        """The same statement as logged by the server that ran it, which has the session's variables."""
        if entry.query is None or entry.query.is_original:
            return entry
        same = (entry.query.text, entry.query.database, True)
        return next(
            (
                other
                for log in self._logs.values()
                for other in log.entries
                if other.query and (other.query.text, other.query.database, other.query.is_original) == same
            ),
            entry,
        )

    def _note_tables(self, entry: Entry) -> None:
        if entry.query and self._tables_known_at is not None:
            after = Statement(entry.query).tables_after(self._tables)
            self._tables = after if entry.time > self._tables_known_at else after | self._tables

    def _check_tables(self, entry: Entry) -> None:
        """Finds tables whose creation no server has logged."""
        new = {table for table in entry.tables - self._tables if table[0] != "mysql"}
        if new and self._tables_known_at is not None and entry.time > self._tables_known_at:
            self._tables |= new
            self._split_span(entry, "the creation of a table was not logged, as with CREATE TABLE ... SELECT")

    def _split_span(self, entry: Entry, cause: str) -> None:
        head = self.head
        epoch = max(head.epoch, head.spans[-1].epoch)
        self._end_span(min(entry.time - 1, head.through), cause)
        head.spans = (*head.spans[-_SPANS_KEPT:], Span(max(entry.time, head.through) + 1, epoch))

    def _end_span(self, time: int, cause: str) -> None:
        *earlier, last = self.head.spans
        self.head.spans = (*earlier, replace(last, end=max(time, last.start), cause=cause))

    def _note_quiet_time(self) -> None:
        if any(log.entries for name, log in self._logs.items() if self._may_lead(name)):
            return
        for name in self.leaders:
            if self._logs[name].is_read:
                self.head.through = max(self.head.through, self._logs[name].complete_to)

    def _cursor(self, name: str) -> Cursor:
        return self.head.cursors.get(name, Cursor())

    def _is_current(self, name: str) -> bool:
        return self.is_open and self._cursor(name).fence == self.head.fences[-1]

    def _may_lead(self, name: str) -> bool:
        return self._is_current(name) and self.head.owner in ("", name)


def _next_kind(log: Log) -> Kind | None:
    return log.entries[0].kind if log.entries else None
