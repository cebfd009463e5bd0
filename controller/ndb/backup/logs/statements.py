"""What a logged statement means for the archive, as far as its text tells."""

import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise

from controller.ndb.backup.logs.binlog import Query
from controller.ndb.clients.sql.port import LOCAL_USER, MARKER_USER, OPERATOR_USER

#: It changes nothing once the database exists. `mysqld-stop.sh` has the same text.
FENCE = "CREATE DATABASE IF NOT EXISTS kubestage_log /* fence {} */"

Table = tuple[str, str]

_FENCE = re.compile(re.escape(FENCE).replace(r"\{\}", r"([-\w]{1,64})").encode())
# The server reads what is inside a comment that begins with "!". A quote that is not closed takes the rest.
_TOKEN = re.compile(
    r"""/\*!\d* | \*/ | /\*.*?(?:\*/|\Z) | (?:--\s|\#)[^\n]*
    | (?P<token> `(?:[^`]|``)*+`? | '(?:[^'\\]|\\.|'')*+'? | "(?:[^"\\]|\\.|"")*+"? | [\w$\x80-\U0010ffff]+ | \S)""",
    re.VERBOSE | re.DOTALL,
)
_MODIFIERS = frozenset({"unique", "fulltext", "spatial", "online", "offline", "ignore", "undo"})
_SHARED = frozenset({"table", "tables", "index", "database", "schema", "tablespace", "logfile"})
_WITHOUT_EFFECT = frozenset(
    {"analyze", "optimize", "repair", "flush", "xa", "savepoint", "rollback", "commit"}
)
_NDB = frozenset({"ndb", "ndbcluster"})
_OTHER_ENGINES = frozenset(
    {"innodb", "myisam", "memory", "heap", "csv", "archive", "blackhole", "merge", "mrg_myisam", "federated"}
)
_OWN_USERS = frozenset({OPERATOR_USER, LOCAL_USER, MARKER_USER, "healthchecker"})


class Kind(IntEnum):
    """What an entry of a server's log is. The first three numbers are stored."""

    #: The rows that NDB committed in one epoch. Every server logs the same ones, under the same number.
    EPOCH = 1
    #: A change of a table or a database. Every server logs them in the same order, but with no number.
    DDL = 2
    #: A change of something that each server has for itself, such as a view. Only that server may have logged it.
    DEFINITION = 3
    #: DDL of our own with a unique text, which marks the same place in every server's log.
    FENCE = 4
    #: A change that NDB does not log in full.
    UNLOGGED = 5
    #: The server has missed changes.
    RESTART = 6
    IGNORED = 7


class Statement:
    def __init__(self, query: Query) -> None:
        self._query = query
        found = (match["token"] for match in _TOKEN.finditer(query.text.decode(errors="replace")))
        self._tokens = [token.casefold() for token in found if token]
        self._verb = self._tokens[0] if self._tokens else ""
        self._object = next((token for token in self._tokens[1:] if token not in _MODIFIERS), "")

    @property
    def fence(self) -> str:
        match = _FENCE.fullmatch(self._query.text)
        return match[1].decode() if match else ""

    @property
    def kind(self) -> Kind:
        if self.fence:
            return Kind.FENCE
        if self._verb in _WITHOUT_EFFECT or self._object in ("temporary", "instance") or self._is_own_account:
            return Kind.IGNORED
        if self._is("create", "table") and self.engine in _OTHER_ENGINES:
            return Kind.DEFINITION
        if self.unlogged:
            return Kind.UNLOGGED
        is_shared = self._verb in ("create", "alter", "drop", "rename") and self._object in _SHARED
        return Kind.DDL if is_shared or self._verb == "truncate" else Kind.DEFINITION

    @property
    def unlogged(self) -> str:
        """The name of a form of statement that a replay would get wrong, or empty."""
        if self._is("alter", "table") and self.engine in _NDB:
            return "ALTER TABLE ... ENGINE=NDB"  # The rows that it copies are not logged.
        rest = self._tokens[2:]
        copies = "select" in rest or "table" in rest or ("values", "row") in pairwise(rest)
        # One server logs only its rows, and the others log both the statement and its rows.
        return "CREATE TABLE ... SELECT" if self._is("create", "table") and copies else ""

    @property
    def engine(self) -> str:
        words = (_unquoted(token) for token in self._tokens if token != "=")
        named = [value for name, value in pairwise(words) if name == "engine"]
        return next((value for value in reversed(named) if value in _NDB | _OTHER_ENGINES), "")

    def tables_after(self, tables: set[Table]) -> set[Table]:
        """The tables that may exist after this DDL, in lower case. It may name some that do not."""
        if self._verb == "drop" and self._object in ("database", "schema"):
            return {table for table in tables if table[0] != _unquoted(self._tokens[-1])}
        names = list(self._names())
        if self._is("drop", "table"):
            return tables - set(names)
        if self._verb == "rename":
            result = set(tables)
            for old, new in zip(names[::2], names[1::2], strict=False):
                result = result - {old} | {new}
            return result
        if self._is("create", "table"):
            return tables | set(names[:1])
        return tables | set(names) if "rename" in self._tokens else tables

    def _names(self) -> Iterator[Table]:
        """Every word after the first two, as the name of a table."""
        words = [token for token in self._tokens[2:] if token not in ("if", "not", "exists", "to", ",")]
        while words:
            if words[1:2] == ["."] and words[2:]:
                yield _unquoted(words[0]), _unquoted(words[2])
                del words[:3]
            else:
                yield self._query.database.casefold(), _unquoted(words.pop(0))

    def _is(self, verb: str, kind: str) -> bool:
        return (self._verb, self._object) == (verb, kind)

    @property
    def _is_own_account(self) -> bool:
        """A restored cluster has its own passwords for these. The server logs each account as 'user'@'host'."""
        if self._verb not in ("grant", "revoke") and self._object not in ("user", "password"):
            return False
        words = list(map(_unquoted, self._tokens))
        accounts = [(words[at - 1], words[at + 1]) for at in range(1, len(words) - 1) if words[at] == "@"]
        own = [user in _OWN_USERS or (user, host) == ("root", "localhost") for user, host in accounts]
        return bool(own) and all(own)


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote) if quote in "`'\"" else token
