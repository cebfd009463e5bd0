"""What must hold for any bytes that are read as a binary log, or as a statement."""

import struct
import zlib
from contextlib import suppress

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs.binlog import Query
from controller.ndb.backup.logs.statements import Kind, Statement
from tests.support.ndb.archived_logs import entries_of


def statement(text, database="shop"):
    return Statement(Query(text if isinstance(text, bytes) else text.encode(), database, {}, True))


def any_statement(data):
    plain, commented = statement(data), statement(b"/* CREATE TABLE */ " + data)
    assert plain.kind is Kind.FENCE or commented.kind is plain.kind
    assert commented.tables_after({("shop", "t")}) == plain.tables_after({("shop", "t")})


def any_log(data):
    """The checksums are made right first, or no change would get past them."""
    repaired = b""
    while len(data) >= 23 and 23 <= (size := struct.unpack_from("<I", data, 9)[0]) <= len(data):
        repaired += data[: size - 4] + struct.pack("<I", zlib.crc32(data[: size - 4]))
        data = data[size:]
    with suppress(Failure):
        for entry in entries_of(repaired + data):
            assert bool(entry.query) == (entry.kind in (Kind.DDL, Kind.DEFINITION))
            entry.close()
