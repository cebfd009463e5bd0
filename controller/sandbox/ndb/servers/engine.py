"""Makes a MySQL without the NDB engine answer the statements that need it.

An NDB table is an InnoDB table whose secondary engine attribute says over how many data nodes it is spread.
Only NDB-specific syntax is replaced, so names, quoting and privileges are still checked by the real server.
"""

import re
from collections.abc import Callable, Iterator, Mapping

from controller.sandbox.ndb.model.state import RefusedError
from controller.sandbox.ndb.model.usage import Row

SCHEMA = (
    "CREATE DATABASE IF NOT EXISTS ndbinfo",
    """CREATE OR REPLACE VIEW ndbinfo.dictionary_tables AS
       SELECT CRC32(JSON_ARRAY(TABLE_SCHEMA, TABLE_NAME)) AS table_id, TABLE_SCHEMA AS database_name,
              TABLE_NAME AS table_name, SECONDARY_ENGINE_ATTRIBUTE->>'$.ndb_nodes' + 0 AS fragments
       FROM information_schema.TABLES_EXTENSIONS WHERE SECONDARY_ENGINE_ATTRIBUTE->>'$.ndb_nodes' > 0""",
    """CREATE OR REPLACE VIEW ndbinfo.table_fragments AS
       WITH RECURSIVE node (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM node WHERE n < 144)
       SELECT table_id, n - 1 AS partition_id, n AS current_primary
       FROM ndbinfo.dictionary_tables JOIN node ON n <= fragments""",
    """CREATE OR REPLACE VIEW ndbinfo.memoryusage AS
       SELECT 'Data memory' AS memory_type, CAST(SUM(DATA_LENGTH) AS UNSIGNED) AS used
       FROM information_schema.TABLES JOIN ndbinfo.dictionary_tables AS ndb
       ON (TABLE_SCHEMA, TABLES.TABLE_NAME) = (ndb.database_name, ndb.table_name)""",
    """CREATE OR REPLACE SQL SECURITY INVOKER VIEW ndbinfo.all_tables AS
       SELECT TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, TABLE_ROWS, TABLE_COMMENT,
              IF(SECONDARY_ENGINE_ATTRIBUTE->>'$.ndb_nodes' > 0, 'ndbcluster', ENGINE) AS ENGINE
       FROM information_schema.TABLES
       JOIN information_schema.TABLES_EXTENSIONS USING (TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME)""",
)

# Stands in for NDB_STORED_USER, which only the engine registers. Like that, it is part of ALL.
STORED_USER = "XA_RECOVER_ADMIN"

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
_QUOTED = _STRING + r"""|/\*.*?\*/|(?:\#|--\s)[^\n]*"""
_FLAGS = re.IGNORECASE | re.DOTALL
_ENGINE = re.compile(rf"{_QUOTED}|(\bENGINE\s*=?\s*NDB(?:CLUSTER)?\b)", _FLAGS)
_CREATE_TABLE = re.compile(r"(?:\s|/\*.*?\*/|(?:\#|--\s)[^\n]*\n)*+CREATE\s+TABLE\b", _FLAGS)
_TABLE_SYNTAX = re.compile(rf"{_QUOTED}|([()]|\b(?:ENGINE|LIKE|SELECT)\b)", _FLAGS)
_TABLES = re.compile(rf"{_QUOTED}|(\binformation_schema\.TABLES\b)", _FLAGS)
_ASKS_FOR_NDB = re.compile(r"\s*SELECT\b.*\bENGINE\s*(?:=|<=>)\s*'ndbcluster'", _FLAGS)
_REORGANIZE = re.compile(
    r"\s*ALTER\s+TABLE\s+(.+?)\s+ALGORITHM\s*=\s*INPLACE\s*,\s*REORGANIZE\s+PARTITION[\s;]*", _FLAGS
)
_STORED_USER = re.compile(rf"(\bpriv = 'NDB_STORED_USER'|\bNDB_STORED_USER\b)|{_QUOTED}", _FLAGS)
_BINLOG_THREAD = re.compile(r"\s*SELECT COUNT\(\*\) FROM \S+PROCESSLIST .*event from ndbcluster'", _FLAGS)
_USAGE_TABLE = re.compile(r"\bFROM\s+ndbinfo\.(memoryusage|logspaces|logbuffers)\b", _FLAGS)
_MAX_ROWS = re.compile(r"\bmax_rows=[1-9]", _FLAGS)
_OWN_PARTITIONS = re.compile(r"\bPARTITIONS \d|\(PARTITION ", _FLAGS)
_FIRST_WORD = re.compile(r"(?:\s|/\*.*?\*/|(?:\#|--\s)[^\n]*\n?)*+(\w*)", _FLAGS)
_DELIMITER = re.compile(r"\s*DELIMITER[ \t]+(\S+)[^\n]*", _FLAGS)


def reorganized_table(statement: str) -> str | None:
    match = _REORGANIZE.fullmatch(statement)
    return match[1] if match else None


def asks_for_binlog_thread(statement: str) -> bool:
    return bool(_BINLOG_THREAD.match(statement))


def asks_for_usage(statement: str) -> bool:
    return bool(_USAGE_TABLE.search(statement))


def with_rows(statement: str, tables: Mapping[str, list[Row]]) -> str:
    """Puts the rows of ndbinfo's usage tables in the place of their names."""

    def derived(match: re.Match[str]) -> str:
        rows = tables[match[1].lower()]
        selects = (
            "SELECT " + ", ".join(f"{_literal(name, value)} AS {name}" for name, value in row.items())
            for row in rows
        )
        return f"FROM ({' UNION ALL '.join(selects)}) AS {match[1]}"

    if not all(tables.values()):
        return failing(1296, "Got error 157 from NDBINFO")
    return _USAGE_TABLE.sub(derived, statement)


def _literal(column: str, value: int | str) -> str:
    """As in the real views, `log_type` has the server's default collation and not the connection's."""
    return f"_utf8mb4{value!r}" if column == "log_type" else repr(value)


def refusal_to_reorganize(definition: str) -> tuple[int, str] | None:
    """MySQL's error for a table with this CREATE TABLE statement, if it cannot be reorganized online."""
    options = re.sub(_STRING, "", definition, flags=_FLAGS)
    if _OWN_PARTITIONS.search(options):
        return 1511, "REORGANIZE PARTITION without parameters can only be used on auto-partitioned tables"
    if _MAX_ROWS.search(options):
        return 1846, "ALGORITHM=INPLACE is not supported. Reason: REORGANIZE of table with MAX_ROWS."
    return None


def failing(number: int, text: str) -> str:
    """A statement that fails with this error."""
    return f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {number}, MESSAGE_TEXT = '{text}'"


def with_default_engine(statement: str) -> str:
    """Adds ENGINE=NDB to a CREATE TABLE that lists its columns and names no engine."""
    if not _CREATE_TABLE.match(statement):
        return statement
    depth = columns_end = 0
    for match in _TABLE_SYNTAX.finditer(statement):
        word = (match[1] or "").upper()
        depth += (word == "(") - (word == ")")
        if word == ")" and not depth:
            columns_end = columns_end or match.end()
        elif word == "ENGINE" and not depth:
            return statement
        elif word == "SELECT" or (word == "LIKE" and not depth):
            break
    return f"{statement[:columns_end]} ENGINE=NDB{statement[columns_end:]}" if columns_end else statement


def translate(statement: str, data_nodes: Callable[[], int]) -> str:
    """Rewrite a statement so that it needs no NDB engine.

    `data_nodes` returns how many nodes a table placed now is spread over, or raises RefusedError.
    """

    def placement() -> str:
        return f"""SECONDARY_ENGINE_ATTRIBUTE='{{"ndb_nodes": {data_nodes()}}}'"""

    statement = _STORED_USER.sub(
        lambda match: match[0].replace("NDB_STORED_USER", STORED_USER) if match[1] else match[0], statement
    )
    try:
        if table := reorganized_table(statement):
            return f"ALTER TABLE {table} {placement()}"
        if _ASKS_FOR_NDB.match(statement):
            return _TABLES.sub(lambda match: "ndbinfo.all_tables" if match[1] else match[0], statement)
        if _first_word(statement) in ("CREATE", "ALTER"):
            return _ENGINE.sub(
                lambda match: f"ENGINE=InnoDB {placement()}" if match[1] else match[0], statement
            )
    except RefusedError as refusal:
        return failing(1296, f"Got error {refusal.code} from NDBCLUSTER")
    return statement


def statements(script: str) -> Iterator[str]:
    """Splits a script as the `mysql` client does."""
    delimiter, start = ";", 0
    while start < len(script):
        first = _FIRST_WORD.match(script, start)
        assert first
        if change := _DELIMITER.match(script, first.start(1)):
            delimiter, start = change[1], change.end()
            continue
        ends = re.compile(rf"{_QUOTED}|({re.escape(delimiter)})", _FLAGS).finditer(script, start)
        end = next((match.start() for match in ends if match[1]), len(script))
        if first.start(1) < end:
            yield script[start:end].strip()
        start = end + len(delimiter)


def _first_word(statement: str) -> str:
    match = _FIRST_WORD.match(statement)
    return match[1].upper() if match else ""
