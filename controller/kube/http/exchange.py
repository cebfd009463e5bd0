"""One request and its reply on a urllib3 connection, bounded in time and size. Nothing is retried or redirected."""

import gzip
import http.client
import io
import socket
import ssl
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HeaderParsingError, HTTPError, ReadTimeoutError
from urllib3.util.response import assert_header_parsing

# Their text may quote what the server sent, so it must not reach a message.
NETWORK_ERRORS = (OSError, http.client.HTTPException, HTTPError)

_READ_BYTES = 2**16


class TooLong(OSError):
    """The reply is over its limit, as sent or once unpacked."""


class Exchange:
    """Sends a request on an open connection. One thread uses it, but any thread may call `interrupt`.

    Each wait for the server lasts at most `silence` seconds, and none goes past `deadline`.
    """

    response: BaseHTTPResponse  # once `send` has returned

    def __init__(self, connection: HTTPConnection, deadline: float, silence: float = float("inf")) -> None:
        self.connection = connection
        self._input = _Input(connection.sock, deadline, silence)

    def send(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> None:
        """Returns when the head of the reply has come."""
        self.connection.response_class = partial(_Response, self._input)  # type: ignore[assignment]
        self.connection.timeout = self._input.seconds_left()
        self.connection.request(method, target, body, headers, preload_content=False, decode_content=False)
        self.response = self.connection.getresponse()

    def read(self, limit: int) -> bytes:
        """The whole body, unpacked."""
        body = _read_all(self.response.read1, limit)
        if self.response.headers.get("Content-Encoding", "").lower() != "gzip":
            return body
        try:
            # urllib3's own decoder takes a gzip stream that was cut short for a whole one.
            return _read_all(gzip.GzipFile(fileobj=io.BytesIO(body)).read1, limit)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise http.client.HTTPException from None

    def read_some(self) -> bytes:
        """The next part of the body, as soon as there is one. Empty at the end."""
        return self.response.read1(_READ_BYTES)

    def lift_deadline(self) -> None:
        self._input.deadline = float("inf")

    def release(self) -> HTTPConnection | None:
        """After `read`: the connection, if it can carry another request. Otherwise it is closed."""
        sock = self.connection.sock
        # Bytes beyond the reply could be taken for the answer to the next request.
        if sock is None or self._input.surplus or (isinstance(sock, ssl.SSLSocket) and sock.pending()):
            self.close()
            return None
        self._input.file.close()
        return self.connection

    def interrupt(self) -> None:
        """Wakes a blocked read, which then fails. It must not run at the same time as `close`."""
        with suppress(OSError):
            # TLS's own shutdown would pull its state from under the reader.
            socket.socket.shutdown(self._input.socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.connection.close()
        self._input.file.close()


def is_timeout(error: BaseException) -> bool:
    return isinstance(error, TimeoutError | ReadTimeoutError)


def _read_all(read: Callable[[int], bytes], limit: int) -> bytes:
    body = io.BytesIO()
    while part := read(_READ_BYTES):
        body.write(part)
        if body.tell() > limit:
            raise TooLong(f"the reply is longer than {limit} bytes")
    return body.getvalue()


class _Input(io.RawIOBase):
    """Reads a socket until a deadline. The socket's own timeout starts afresh with each byte that arrives."""

    def __init__(self, sock: socket.socket, deadline: float, silence: float) -> None:
        self.socket = sock
        # While this is open, so is the descriptor: `interrupt` cannot hit a newer socket with the same number.
        self.file = sock.makefile("rb", buffering=0)
        self.deadline = deadline
        self.may_end = False
        self.surplus = False
        self._silence = silence
        self._received = 0

    def seconds_left(self) -> float:
        left = min(self.deadline - time.monotonic(), self._silence)
        if left <= 0:
            raise TimeoutError
        return left

    def readinto(self, buffer: Any) -> int:
        self.socket.settimeout(self.seconds_left())
        size = self.file.readinto(buffer) or 0
        if not size and not self.may_end:  # http.client would take half a head for a whole reply
            raise http.client.IncompleteRead(b"")
        self._received += size
        return size

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._received


class _Buffer(io.BufferedReader):
    raw: _Input

    def close(self) -> None:
        if not self.closed:
            self.raw.surplus = self.tell() < self.raw.tell()
        super().close()


class _Response(http.client.HTTPResponse):
    """The response that urllib3 wraps, made to read through an `_Input`."""

    def __init__(self, source: _Input, sock: socket.socket, method: str) -> None:
        super().__init__(sock, method=method)
        self.fp.close()
        self.fp, self._source = _Buffer(source), source

    def begin(self) -> None:
        super().begin()
        while self.status < 200:  # of the interim replies, http.client skips only 100
            self.headers = None  # type: ignore[assignment]
            super().begin()
        try:
            assert_header_parsing(self.headers)
        except HeaderParsingError:
            # urllib3 would carry on, and log the lines, which may echo our credentials.
            raise http.client.HTTPException from None
        self._source.may_end = self.length is None and not self.chunked
