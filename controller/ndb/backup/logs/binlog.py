"""The few events of MySQL's binary log that the archive must understand. All others are copied as they are."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import IO

from controller.ndb.backup.failure import Failure

_HEADER = struct.Struct("<IBIIIH")
_CHECKSUM_BYTES = 4
_SUPPRESS_USE = 8
_STATEMENT_END = 1
_NO_FOREIGN_KEY_CHECKS = 1 << 26
# The lengths of a statement's status variables, by their codes. The others hold their own lengths.
_STATUS_BYTES = {0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 13: 3, 16: 1, 17: 8, 18: 2, 19: 1, 20: 1}
_FLAGS, _CHARSETS, _TIME_ZONE, _CATALOG, _INVOKER, _DATABASES, _MICROSECONDS, _XID = (
    0,
    4,
    5,
    6,
    11,
    12,
    13,
    17,
)
_TOO_MANY_DATABASES = 254
_NUMBERS = {1: "sql_mode", 7: "lc_time_names", 16: "explicit_defaults_for_timestamp"}
_UTF8_COLLATION = 18


class Type(IntEnum):
    QUERY = 2
    ROTATE = 4
    FORMAT = 15
    XID = 16
    TABLE_MAP = 19
    INCIDENT = 26
    HEARTBEAT = 27
    WRITE_ROWS = 30
    UPDATE_ROWS = 31
    DELETE_ROWS = 32
    GTID = 33
    ANONYMOUS_GTID = 34
    XA_PREPARE = 38
    COMPRESSED = 40
    HEARTBEAT_2 = 41
    TAGGED_GTID = 42


ROWS = frozenset({Type.WRITE_ROWS, Type.UPDATE_ROWS, Type.DELETE_ROWS})
HEARTBEATS = frozenset({Type.HEARTBEAT, Type.HEARTBEAT_2})
GTIDS = frozenset({Type.GTID, Type.ANONYMOUS_GTID, Type.TAGGED_GTID})


@dataclass(frozen=True)
class Query:
    text: bytes
    #: The session's default database, or empty.
    database: str
    #: The session variables that the statement ran with.
    variables: dict[str, int | float | str]
    #: False for the copy that a server logs of another's statement, which has the wrong variables.
    is_original: bool


class Event:
    """One event, with its header and checksum. Its readers raise `Failure` if it is not what its type says."""

    __slots__ = ("end", "flags", "raw", "seconds", "type")

    def __init__(self, raw: bytes) -> None:
        with _well_formed():
            self.seconds, self.type, _, size, self.end, self.flags = _HEADER.unpack_from(raw)
            if size != len(raw) or raw != _with_checksum(raw[:-_CHECKSUM_BYTES]):
                raise ValueError
        self.raw = raw

    @property
    def _body(self) -> bytes:
        return self.raw[_HEADER.size : -_CHECKSUM_BYTES]

    def commit_time(self) -> int:
        """When the transaction that a GTID event begins was logged, in microseconds."""
        if self.type == Type.TAGGED_GTID:
            return int(self.seconds) * 1_000_000
        # The top bit says whether another time follows.
        return int.from_bytes(self._body[42:49], "little") & ((1 << 55) - 1)

    def next_file(self) -> str:
        return self._body[8:].decode(errors="replace")

    def is_first_after_start(self) -> bool:
        """Whether a format event begins the file that the server opened when it started."""
        return any(self._body[52:56])

    def table_id(self) -> bytes:
        return self._body[:6]

    def table(self) -> tuple[str, str]:
        """The database and the name in a table map."""
        with _well_formed():
            database, rest = _counted(self._body[8:])
            name, _ = _counted(rest[1:])
            return database.decode(), name.decode()

    def epoch(self) -> int:
        """The second column of a row that is written to `mysql.ndb_apply_status`."""
        with _well_formed():
            (extra,) = struct.unpack_from("<H", self._body, 8)
            # After the extra data come the count of columns, two bitmaps of one byte, and the server's id.
            return int(struct.unpack_from("<Q", self._body, 8 + extra + 3 + 4)[0])

    def ending_statement(self, is_last: bool) -> bytes:
        """A rows event, marked as the last of its statement or not."""
        changed = bytearray(self.raw[:-_CHECKSUM_BYTES])
        with _well_formed():
            changed[_HEADER.size + 6] = changed[_HEADER.size + 6] & ~_STATEMENT_END | is_last
        return _with_checksum(bytes(changed))

    def query(self) -> Query:
        with _well_formed():
            body = self._body
            _, _, database_bytes, _, status_bytes = struct.unpack_from("<IIBHH", body)
            status, rest = dict(_status(body[13 : 13 + status_bytes])), body[13 + status_bytes :]
            database = "" if self.flags & _SUPPRESS_USE else rest[:database_bytes].decode()
            return Query(rest[database_bytes + 1 :], database, self._variables(status), _XID in status)

    def _variables(self, status: dict[int, bytes]) -> dict[str, int | float | str]:
        numbers = {code: int.from_bytes(value, "little") for code, value in status.items()}
        variables: dict[str, int | float | str] = {
            "timestamp": self.seconds + numbers.get(_MICROSECONDS, 0) / 1e6,
            "foreign_key_checks": int(not numbers.get(_FLAGS, 0) & _NO_FOREIGN_KEY_CHECKS),
            **{name: numbers[code] for code, name in _NUMBERS.items() if code in numbers},
        }
        if _CHARSETS in status:
            names = ("character_set_client", "collation_connection", "collation_server")
            variables |= zip(names, struct.unpack("<HHH", status[_CHARSETS]), strict=True)
        if _UTF8_COLLATION in status:
            variables["default_collation_for_utf8mb4"] = numbers[_UTF8_COLLATION]
        if _TIME_ZONE in status:
            variables["time_zone"] = status[_TIME_ZONE].decode()
        return variables


def events_in(file: IO[bytes]) -> Iterator[Event]:
    while header := file.read(_HEADER.size):
        size = int.from_bytes(header[9:13], "little")
        yield Event(header + file.read(max(size - _HEADER.size, 0)))


def _status(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Ends at an unknown code, as MySQL does. New codes come last."""
    while data:
        code, data = data[0], data[1:]
        if code in _STATUS_BYTES:
            yield code, data[: _STATUS_BYTES[code]]
            data = data[_STATUS_BYTES[code] :]
        elif code in (_TIME_ZONE, _CATALOG):
            value, data = _counted(data)
            yield code, value
        elif code == _INVOKER:
            data = _counted(_counted(data)[1])[1]
        elif code == _DATABASES:
            data = data[1:].split(b"\0", 0 if data[0] == _TOO_MANY_DATABASES else data[0])[-1]
        else:
            return


def _counted(data: bytes) -> tuple[bytes, bytes]:
    return data[1 : 1 + data[0]], data[1 + data[0] :]


def _with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, ValueError):
        raise Failure("LogUnreadable", "an event of the binary log is damaged, or has no CRC32") from None
