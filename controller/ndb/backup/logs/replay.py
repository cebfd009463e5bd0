"""Replays archived records on a server that holds the restored backup."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import pymysql
from pymysql.constants import ER
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs import windows
from controller.ndb.backup.logs.binlog import ROWS, Event, Query, Type, events_in
from controller.ndb.backup.logs.segments import Record
from controller.ndb.backup.logs.statements import Kind, Statement

# An epoch can be larger than any statement may be.
_STATEMENT_BYTES = 1 << 20
_FIRST_CLIENT_ERROR, _LAST_CLIENT_ERROR = 2000, 2999
# The backup's databases were listed before its snapshot. A table that is missing was of another engine.
_HARMLESS_IN_DDL = frozenset({ER.DB_CREATE_EXISTS, ER.DB_DROP_EXISTS, ER.NO_SUCH_TABLE})
# The object exists or is gone already, since the backup has the change, or another server logged it too.
_DONE_ALREADY = frozenset({1050, 1051, 1141, 1147, 1304, 1305, 1359, 1360, 1396, 1403, 1537, 1539})
# A lock timeout, and any of NDB's temporary errors.
_ABORTED = (ER.LOCK_WAIT_TIMEOUT, 1297)
_DROP_TABLE = re.compile(rb"\ADROP TABLE (?!IF EXISTS )", re.IGNORECASE)
_OWN_SESSION = "SET NAMES utf8mb4, sql_mode = DEFAULT, time_zone = DEFAULT, foreign_key_checks = 1"


def replay(connection: "pymysql.Connection[Any]", records: Iterable[Record]) -> list[str]:
    """Returns a line for each definition that the server refused. Any other error raises `Failure`."""
    session, refused = _Session(connection), []
    # Within an epoch, a unique value may move from one row to another.
    session.run("SET SESSION sql_log_bin = 0, ndb_deferred_constraints = 1, autocommit = 1")
    session.run("SET GLOBAL log_bin_trust_function_creators = ON")
    for record in records:
        try:
            if record.kind is Kind.EPOCH:
                session.apply_epoch(record.body)
            elif record.kind is Kind.DDL:
                session.apply_ddl(Event(record.body.read()).query())
            else:
                session.apply(Event(record.body.read()).query())
        except pymysql.MySQLError as error:
            # The error's text may quote rows or passwords.
            number, when = _number(error), windows.text(record.time)
            if record.kind != Kind.DEFINITION or _FIRST_CLIENT_ERROR <= number <= _LAST_CLIENT_ERROR:
                what = "rows" if record.kind == Kind.EPOCH else "statement"
                raise Failure(
                    "ReplayFailed", f"MySQL error {number} at the {what} logged at {when}"
                ) from None
            if number not in _DONE_ALREADY:
                refused.append(f"the view, routine or account change of {when} (MySQL error {number})")
    return refused


class _Session:
    def __init__(self, connection: "pymysql.Connection[Any]") -> None:
        self._connection = connection
        self._format = b""

    def run(self, statement: str | bytes, values: Iterable[object] | None = None) -> tuple[Any, ...] | None:
        with self._connection.cursor() as cursor:
            cursor.execute(statement, values and tuple(values))
            row: tuple[Any, ...] | None = cursor.fetchone()
            return row

    def apply_epoch(self, body: IO[bytes]) -> None:
        """A replay writes as fast as it can, and NDB aborts transactions while its redo log is overloaded."""
        is_temporary = retry_if_exception(
            lambda error: isinstance(error, pymysql.MySQLError) and _number(error) in _ABORTED
        )
        waits = wait_exponential(max=10)
        for attempt in Retrying(retry=is_temporary, wait=waits, stop=stop_after_attempt(30), reraise=True):
            with attempt:
                body.seek(0)
                self._apply_rows(events_in(body))

    def _apply_rows(self, events: Iterator[Event]) -> None:
        if (described := next(events).raw) != self._format:
            self._binlog(described)
            # That event makes the server expect each transaction to name its GTID.
            self.run("SET SESSION gtid_next = 'AUTOMATIC'")
            self._format = described
        self.run("BEGIN")
        try:
            for statement in _statements(events):
                self._binlog(statement)
        except pymysql.MySQLError:
            self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    def apply_ddl(self, query: Query) -> None:
        variables = query.variables
        if not query.is_original:
            # Such a copy claims to be Latin-1, and its original ran with or without the checks.
            variables = variables | {"character_set_client": "utf8mb4", "foreign_key_checks": 0}
        # One missing table, of another engine, would keep the others from being dropped.
        text = _DROP_TABLE.sub(b"DROP TABLE IF EXISTS ", query.text)
        try:
            self.apply(Query(text, query.database, variables, query.is_original))
        except pymysql.MySQLError as error:
            is_repeated = _number(error) == ER.TABLE_EXISTS_ERROR and self._is_of_another_engine(query)
            if _number(error) not in _HARMLESS_IN_DDL and not is_repeated:
                raise

    def apply(self, query: Query) -> None:
        self._use(query.database)
        self.run(
            f"SET SESSION {', '.join(f'{name} = %s' for name in query.variables)}", query.variables.values()
        )
        try:
            self.run(query.text)
        finally:
            self.run(_OWN_SESSION)

    def _use(self, database: str) -> None:
        # The last statement's database must not stand in for one that is missing.
        self._connection.select_db("information_schema")
        with suppress(pymysql.OperationalError):
            self._connection.select_db(database or "information_schema")

    def _is_of_another_engine(self, query: Query) -> bool:
        """Each server may have been given its own such table."""
        is_ndb = self.run("SELECT @@default_storage_engine LIKE 'ndb%'") == (1,)
        return query.text.lstrip()[:6].lower() == b"create" and not is_ndb and not Statement(query).engine

    def _binlog(self, events: bytes) -> None:
        self.run(b"BINLOG '" + base64.b64encode(events) + b"'")


def _statements(events: Iterable[Event]) -> Iterator[bytes]:
    """An epoch's rows in portions, each with the maps of its tables and with its last event marked."""
    maps: dict[bytes, bytes] = {}
    rows: list[Event] = []
    size = 0

    def portion() -> bytes:
        used = dict.fromkeys(maps[event.table_id()] for event in rows)
        return b"".join([*used, *(event.ending_statement(event is rows[-1]) for event in rows)])

    for event in events:
        if event.type == Type.TABLE_MAP:
            maps[event.table_id()] = event.raw
        elif event.type in ROWS:
            if size >= _STATEMENT_BYTES:
                yield portion()
                rows, size = [], 0
            rows.append(event)
            size += len(event.raw)
    if rows:
        yield portion()


def _number(error: pymysql.MySQLError) -> int:
    return (
        error.args[0]
        if error.args and isinstance(error.args[0], int) and error.args[0]
        else _FIRST_CLIENT_ERROR
    )
