"""Reading a SQL server's binary log as a replica does, and the few statements that the archiver runs."""

import re
import secrets
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pymysql
from pymysql.constants import COMMAND, CR, ER

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs.archive import SECOND, Offset
from controller.ndb.backup.logs.binlog import Event
from controller.ndb.backup.logs.contract import Server
from controller.ndb.backup.logs.entries import Entry, Grouper
from controller.ndb.backup.logs.joining import Log
from controller.ndb.backup.logs.statements import FENCE, Kind, Table
from controller.ndb.clients.sql.port import OPERATOR_USER

_CONNECT_SECONDS = 2
_REPLY_SECONDS = 10
# A fence waits for DDL that is under way. After this it is tried again, perhaps on another server.
_ERRAND_SECONDS = 600
# NDB ends an epoch ten times a second.
_STALLED_AFTER = 10 * SECOND
_CANNOT_READ_LOG = 1236
_GONE = (ER.SERVER_SHUTDOWN, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST)
# With heartbeats the server notices a reader that has gone. A reader that falls silent is not dropped early.
_AS_REPLICA = (
    "SET @source_binlog_checksum = 'CRC32', @source_heartbeat_period = 30000000000, net_write_timeout = 600"
)
_TABLES = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE ENGINE = 'ndbcluster'"

Connection = Any


@dataclass(frozen=True)
class Login:
    password: Callable[[], bytes]
    #: The file of the authority that the servers' certificates must have, if any.
    authority: str = ""

    def connect(self, server: Server, seconds: int = _REPLY_SECONDS) -> Connection:
        verified: dict[str, Any] = (
            {"ssl_ca": self.authority, "ssl_verify_cert": True} if self.authority else {}
        )
        return pymysql.connect(
            host=server.host,
            port=server.port,
            user=OPERATOR_USER,
            password=self.password(),
            autocommit=True,
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=seconds,
            write_timeout=seconds,
            **verified,
        )

    def fence(self, server: Server) -> None:
        with self.connect(server, _ERRAND_SECONDS) as connection:
            _run(connection, FENCE.format(secrets.token_hex(8)))

    def purge(self, server: Server, before: Offset) -> None:
        with self.connect(server, _ERRAND_SECONDS) as connection:
            if _run(connection, "SELECT @@server_uuid")[0][0] == before.server:
                _run(connection, "PURGE BINARY LOGS TO %s", before.file)


class Reader:
    """Keeps one server's `Log` filled, across its restarts."""

    def __init__(self, server: Server, login: Login, offset: Offset) -> None:
        self.server = server
        self.log = Log()
        #: Why it is not connected.
        self.problem = "not asked yet"
        self._login = login
        self._offset = offset
        self._control: Connection = None
        self._stream: Connection = None
        self._grouper: Grouper | None = None
        self._awaited = (0, 0)

    def poll(self, *, from_start: bool) -> None:
        """`from_start` says whether an unknown server's earlier entries matter."""
        try:
            if self._control is None:
                self._open(from_start)
            self._read_to(self._ask())
        except pymysql.MySQLError as error:
            number = error.args[0] if error.args else 0
            if number in _GONE:
                self._read_rest()
            self._fail(f"MySQL error {number}", is_place_lost=number == _CANNOT_READ_LOG)
        except Failure as failure:
            self._fail(failure.message, is_place_lost=failure.reason == "LogUnreadable")

    def tables(self) -> set[Table] | None:
        with suppress(pymysql.MySQLError):
            return {(database.casefold(), name.casefold()) for database, name in _run(self._control, _TABLES)}
        return None

    def close(self) -> None:
        for connection in (self._control, self._stream):
            if connection is not None and connection.open:
                connection.close()
        self._control = self._stream = self._grouper = None
        self._awaited, self.log.is_connected = (0, 0), False

    def _open(self, from_start: bool) -> None:
        self._control = self._login.connect(self.server)
        uuid, is_logging = _run(self._control, "SELECT @@server_uuid, @@log_bin AND @@ndb_log_bin")[0]
        if not is_logging:
            raise Failure("NotLogging", "it has not been restarted with ndb-log-bin yet")
        sizes = {row[0]: row[1] for row in _run(self._control, "SHOW BINARY LOGS")}
        known = self._offset
        if known.server != uuid or sizes.get(known.file, 0) < known.position:
            first, last = next(iter(sizes)), next(reversed(sizes))
            is_new = from_start and known.server != uuid
            self._restart_at(Offset(uuid, first) if is_new else Offset(uuid, last, sizes[last]))
        self._stream = self._login.connect(self.server)
        _run(self._stream, _AS_REPLICA)
        # The server would drop another reader with the same id.
        request = struct.pack("<IHI", self._offset.position, 0, 1 << 31 | secrets.randbits(31))
        self._stream._execute_command(COMMAND.COM_BINLOG_DUMP, request + self._offset.file.encode())
        self._grouper = Grouper(_events(self._stream), self._offset)

    def _fail(self, problem: str, *, is_place_lost: bool) -> None:
        self.problem = problem
        if is_place_lost:
            self._restart_at(Offset(self._offset.server))
        self.close()

    def _restart_at(self, offset: Offset) -> None:
        self._offset = offset
        self.log.append(Entry(Kind.RESTART, 0, offset))

    def _ask(self) -> Offset:
        """Returns the end of the log, and notes the time up to which it is then complete."""
        log, (asked_at, awaited) = self.log, self._awaited
        handled = self._epochs().get("latest_handled_binlog_epoch", 0)
        file, position, only, without, *_ = _run(self._control, "SHOW BINARY LOG STATUS")[0]
        if only or without:
            raise Failure("NotLogging", "it leaves some databases out of its binary log")
        log.now = int(_run(self._control, "SELECT UNIX_TIMESTAMP(NOW(6))")[0][0] * SECOND)
        log.epoch = self._epochs().get("latest_epoch", 0)
        if awaited and handled > awaited:
            log.complete_to = asked_at
        if not awaited or handled > awaited or log.epoch < awaited:
            self._awaited = (log.now, log.epoch)
        log.is_connected = bool(handled) and log.now - self._awaited[0] < _STALLED_AFTER
        self.problem = "" if log.is_connected else "it logs no epochs, or lags behind NDB"
        return Offset(self._offset.server, file, position)

    def _epochs(self) -> dict[str, int]:
        rows = _run(self._control, "SHOW ENGINE NDB STATUS")
        status = next((text for _, name, text in rows if name == "binlog"), "")
        return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", status)}

    def _read_to(self, end: Offset) -> None:
        while _order(self._offset) < _order(end) and not self.log.is_full:
            self._read()
        self.log.is_read = _order(self._offset) >= _order(end)

    def _read(self) -> None:
        assert self._grouper is not None
        if entry := self._grouper.read():
            self.log.append(entry)
            self._offset = entry.end

    def _read_rest(self) -> None:
        """What a server has sent before it stopped may be in no other log."""
        # The events end with StopIteration if it was the stream that failed.
        with suppress(pymysql.MySQLError, Failure, StopIteration):
            while self._grouper and not self.log.is_full:
                self._read()


def _events(stream: Connection) -> Iterator[Event]:
    while not (packet := stream._read_packet()).is_eof_packet():
        yield Event(packet.get_all_data()[1:])
    raise pymysql.OperationalError(CR.CR_SERVER_LOST, "the server has ended the log")


def _order(offset: Offset) -> tuple[int, str, int]:
    return len(offset.file), offset.file, offset.position


def _run(connection: Connection, statement: str, *values: object) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, values or None)
        return list(cursor.fetchall())
