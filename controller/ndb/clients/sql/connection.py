"""A session with a MySQL server. It is limited in time and size, and keeps passwords out of its errors."""

import hashlib
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import pymysql

from controller.ndb.clients import secure
from controller.ndb.clients.sql.port import (
    OPERATOR_USER,
    SqlDenied,
    SqlError,
    SqlFailed,
    SqlUnreachable,
    SqlUntrusted,
)

# The largest reply that we ask for lists the tables: 20,320 at most, with two names of 64 characters each.
MAX_REPLY_BYTES = 16 << 20

# With this mode a quote is escaped by doubling it and by nothing else, whatever mode the server starts in.
_FIX_QUOTING = "SET SESSION sql_mode = 'NO_BACKSLASH_ESCAPES'"
_DENIED = {1044, 1045, 1129, 1130, 1862, 3118, 3159}
_CLIENT_ERRORS = range(2000, 3000)
_SYNTAX_ERROR = 1064
_NO_TLS = 2026


def literal(text: str) -> str:
    """Quotes `text` as a string literal for `SqlSession.run`."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class StatementFailed(SqlFailed):
    """A failed statement with MySQL's error number, so that callers can ignore certain errors."""

    number = 0


class _SizeLimitedConnection(pymysql.connections.Connection):  # type: ignore[type-arg,unused-ignore]
    """A connection that limits the bytes received. PyMySQL would buffer a reply of any size."""

    _received = 0

    def _read_bytes(self, num_bytes: int) -> bytes:
        self._received += num_bytes
        if self._received > MAX_REPLY_BYTES:
            raise SqlUnreachable(f"its replies exceed the limit of {MAX_REPLY_BYTES} bytes")
        return super()._read_bytes(num_bytes)  # type: ignore[misc,no-any-return,unused-ignore]


class SqlSession:
    """A logged-in connection, made by `open_session`. A timer shuts the socket down when an exchange takes too long.

    A socket timeout would not do, since it starts again with every byte that arrives.
    """

    def __init__(self, connection: pymysql.connections.Connection, duplicate: socket.socket, timeout: float):
        self._connection = connection
        self._duplicate = duplicate
        self._timeout = timeout

    def run(self, statement: str, *, secret: str = "", timeout: float | None = None) -> list[tuple[Any, ...]]:
        """Runs `statement` and returns its rows. Pass any password in it as `secret`, to keep it out of errors."""
        with self.exchange(timeout or self._timeout, secret), self._connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    @property
    def fingerprint(self) -> str:
        """Of the server's certificate; empty without TLS."""
        connected = getattr(self._connection, "_sock", None)
        shown = connected.getpeercert(binary_form=True) if isinstance(connected, ssl.SSLSocket) else None
        return hashlib.sha256(shown).hexdigest() if shown else ""

    @contextmanager
    def exchange(self, seconds: float, secret: str) -> Iterator[None]:
        expired = threading.Event()
        timer = threading.Timer(seconds, self._abort, [expired])
        timer.name, timer.daemon = "sql-time-limit", True
        timer.start()
        try:
            yield
        except SqlError:
            raise
        # Given bytes that are not its protocol, PyMySQL fails with whatever its parser runs into.
        except Exception as error:
            if expired.is_set():
                raise SqlUnreachable(f"no complete reply within {seconds:g} s") from None
            raise _explain(error, secret) from None
        finally:
            timer.cancel()
            timer.join()

    def _abort(self, expired: threading.Event) -> None:
        expired.set()
        with suppress(OSError):
            self._duplicate.shutdown(socket.SHUT_RDWR)


@contextmanager
def open_session(
    connected: socket.socket,
    password: str,
    *,
    login_timeout: float,
    timeout: float,
    user: str = OPERATOR_USER,
    trusted: str | None = None,
) -> Iterator[SqlSession]:
    """Logs in as the operator, and closes `connected` afterwards.

    The server must first prove itself by the `trusted` certificates. With None, TLS is used if the server offers it.
    """
    # TLS takes the descriptor away from the socket that it wraps, so the timer needs one of its own.
    with connected, connected.dup() as duplicate:
        _keep_alive(connected)
        # As bytes, because PyMySQL would encode text as Latin-1 and the account was made from UTF-8.
        connection = _SizeLimitedConnection(
            user=user,
            password=password.encode(errors="surrogateescape"),
            autocommit=True,
            defer_connect=True,
            ssl=None if trusted is None else secure.for_sql_server(trusted),
        )
        session = SqlSession(connection, duplicate, timeout)
        with session.exchange(login_timeout, password):
            connection.connect(connected)
        with closing(connection):
            session.run(_FIX_QUOTING)
            yield session


def _keep_alive(connected: socket.socket) -> None:
    """Turns on TCP keep-alive, to notice a lost host within minutes even during a statement that takes hours."""
    if connected.family in (socket.AF_INET, socket.AF_INET6):
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 10)):
            if hasattr(socket, name):
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _explain(error: Exception, secret: str) -> SqlError:
    if not (
        isinstance(error, pymysql.MySQLError) and len(error.args) == 2 and isinstance(error.args[0], int)
    ):
        return SqlUnreachable("its reply is not the MySQL protocol")
    number, text = error.args[0], str(error.args[1])
    if number == _NO_TLS or isinstance(
        getattr(error, "original_exception", None), ssl.SSLCertVerificationError
    ):
        return SqlUntrusted(
            "it does not show the cluster's certificate, and so was sent no password; if that certificate was "
            "lost, delete the pod"
        )
    if number in _CLIENT_ERRORS:
        return SqlUnreachable(f"the connection was closed or broke (error {number})")
    if secret and number == _SYNTAX_ERROR:
        # A syntax error quotes part of the statement, which may be part of the password.
        text = "syntax error"
    elif secret:
        text = text.replace(literal(secret)[1:-1], "***").replace(secret, "***")
    message = f"error {number}: " + "".join(c if c.isprintable() else "?" for c in text[:300])
    if number in _DENIED:
        return SqlDenied(message)
    failure = StatementFailed(message)
    failure.number = number
    return failure
