"""What the data nodes would write for a backup, and what ndb_restore would load, done on the real MySQL.

The files have NDB's names, but hold SQL. As in NDB, each node's file has other rows, so all are needed.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from pymysql.cursors import Cursor

from controller.sandbox.ndb.servers import engine
from controller.sandbox.ndb.site import SqlStartError

_SESSION = "SET SESSION time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO', foreign_key_checks = 0"
_TABLES = "SELECT database_name, table_name FROM ndbinfo.dictionary_tables"
_COLUMNS = (
    "SELECT COLUMN_NAME FROM information_schema.COLUMNS"
    " WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s AND GENERATION_EXPRESSION = '' ORDER BY ORDINAL_POSITION"
)
# Root and the operator get the new cluster's passwords, so theirs are not kept.
_ACCOUNTS = (
    "SELECT user, host FROM mysql.global_grants WHERE priv = %s"
    " AND user NOT RLIKE '^(root|ndb-operator-.*)$' AND CONCAT(user, '@', host) != CURRENT_USER()"
)
_SPREAD = re.compile(r'("ndb_nodes": )\d+')


def write(session: Cursor, id: int, password: str, folders: Mapping[int, Path]) -> None:
    """`folders` has each node's folder for this backup."""
    session.execute(_SESSION)
    session.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    tables = _rows(session, _TABLES)
    schema = [statement for table in tables for statement in _definition(session, *table)]
    rows = [statement for table in tables for statement in _inserts(session, *table)]
    schema += _accounts(session)
    for place, (node, folder) in enumerate(folders.items()):
        folder.mkdir(parents=True, exist_ok=True)
        contents = {
            f".{node}.ctl": schema,
            f"-0.{node}.Data": rows[place :: len(folders)],
            f".{node}.log": [],
        }
        for suffix, statements in contents.items():
            plain = json.dumps(statements).encode()
            (folder / f"BACKUP-{id}{suffix}").write_bytes(
                _cipher(password).encrypt(plain) if password else plain
            )


def load(session: Cursor, id: int, password: str, folders: Mapping[int, Path], data_nodes: int) -> None:
    """The databases must exist."""

    def read(node: int, suffix: str) -> list[str]:
        file = folders[node] / f"BACKUP-{id}{suffix}"
        try:
            stored = file.read_bytes()
            return list(json.loads(_cipher(password).decrypt(stored) if password else stored))
        except (OSError, ValueError, InvalidToken):
            raise SqlStartError(f"ndb_restore failed: {file.name} is not a backup of the sandbox") from None

    session.execute(_SESSION)
    for statement in read(min(folders), f".{min(folders)}.ctl"):
        session.execute(_SPREAD.sub(rf"\g<1>{data_nodes}", statement))
    session.execute("BEGIN")
    for node in folders:
        for statement in read(node, f"-0.{node}.Data"):
            session.execute(statement)
    session.execute("COMMIT")


def _definition(session: Cursor, schema: str, table: str) -> Iterator[str]:
    yield f"USE {_quoted(schema)}"
    yield _rows(session, f"SHOW CREATE TABLE {_quoted(schema)}.{_quoted(table)}")[0][1]


def _inserts(session: Cursor, schema: str, table: str) -> Iterator[str]:
    name = f"{_quoted(schema)}.{_quoted(table)}"
    columns = ", ".join(_quoted(column) for (column,) in _rows(session, _COLUMNS, schema, table))
    for row in _rows(session, f"SELECT {columns} FROM {name}"):
        yield f"INSERT INTO {name} ({columns}) VALUES {session.mogrify('%s', (row,))}"


def _accounts(session: Cursor) -> Iterator[str]:
    session.execute("SET SESSION print_identified_with_as_hex = ON")
    for account in _rows(session, _ACCOUNTS, engine.STORED_USER):
        for show in ("SHOW CREATE USER %s@%s", "SHOW GRANTS FOR %s@%s"):
            yield from (statement for (statement,) in _rows(session, show, *account))


def _rows(session: Cursor, statement: str, *values: str) -> Sequence[tuple[str, ...]]:
    session.execute(statement, values or None)
    return session.fetchall()


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _cipher(password: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(password.encode()).digest()))
