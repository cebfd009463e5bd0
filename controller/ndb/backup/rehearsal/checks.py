"""The checks of a restored database: every table can be read, and the user's query is content."""

from abc import abstractmethod
from decimal import Decimal

import msgspec

from controller.ndb.clients.sql.client import SqlClient
from controller.ndb.clients.sql.connection import SqlSession, StatementFailed, identifier
from controller.ndb.clients.sql.port import SqlLogin
from controller.runtime import Port, Sensitive, query

_TABLES = (
    "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES"
    " WHERE ENGINE = 'ndbcluster' AND TABLE_SCHEMA != 'mysql'"
)
# The query is read as any client's would be, and only its first row is sent.
_FOR_THE_USER = "SET SESSION sql_mode = DEFAULT, sql_select_limit = 1"


class Verdict(msgspec.Struct, frozen=True):
    passed: bool
    message: str


class Inspector(Port):
    """The port to a rehearsal's SQL server."""

    @query
    @abstractmethod
    def inspect(self, login: SqlLogin, user_query: Sensitive, seconds: float) -> Verdict:
        """Raises `SqlError` only if the server cannot be asked. `seconds` limits each statement."""


class SqlInspector(Inspector):
    def __init__(self, client: SqlClient) -> None:
        self._client = client

    def inspect(self, login: SqlLogin, user_query: Sensitive, seconds: float) -> Verdict:
        with self._client.session(login) as server:
            tables = [f"{identifier(schema)}.{identifier(name)}" for schema, name in server.run(_TABLES)]
            rows = 0
            for table in tables:
                try:
                    rows += server.run(f"SELECT COUNT(*) FROM {table}", timeout=seconds)[0][0]
                except StatementFailed as error:
                    return Verdict(False, f"The table {table} cannot be read: {error}")
            read = f"Restored {_counted(len(tables), 'table')} with {_counted(rows, 'row')}"
            if not user_query:
                return Verdict(True, read)
            answer = _ask(server, user_query.reveal(), seconds)
            return Verdict(answer.passed, f"{read}, {'and' if answer.passed else 'but'} {answer.message}")


def _ask(server: SqlSession, text: str, seconds: float) -> Verdict:
    """The text goes to the server as it is, and the server takes only one statement."""
    server.run(_FOR_THE_USER)
    try:
        rows = server.run(text, secret=text, timeout=seconds)
    except StatementFailed as error:
        return Verdict(False, f"the query failed with {error}")
    if not rows:
        return Verdict(False, "the query gave no row")
    value = rows[0][0]
    if not isinstance(value, int | float | Decimal):
        # The value is not shown, since the status is open to people who may not read the data.
        return Verdict(False, f"the query's first value is {'NULL' if value is None else 'not a number'}")
    return Verdict(value != 0, "the query passed" if value else "the query gave 0")


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
