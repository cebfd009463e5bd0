"""HTTP/1.1 on one open connection.

urllib3 connects, and llhttp parses. The standard library's client, which urllib3 would use for that, takes
more CPU for a request than all the rest of a pod's creation.
"""

import re
import socket
import ssl
from collections.abc import Iterable
from http.client import HTTPException

import httptools
from urllib3.connection import HTTPConnection

_READ_BYTES = 2**16
_MAX_HEAD_BYTES = 2**20
_TARGET = re.compile(r"[!-~]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class NotHttp(HTTPException):
    """The reply breaks the protocol, or ends too soon."""


def request_bytes(method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes | None) -> bytes:
    """Raises `ValueError` for text that would end its line and begin another. It quotes no value."""
    if not _TARGET.fullmatch(target):
        raise ValueError("its path has a character that HTTP cannot carry")
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers)]
    if _CONTROL.search("".join(lines)):
        raise ValueError("one of its headers has a control character")
    if body or method != "GET":
        lines.append(f"Content-Length: {len(body or b'')}")
    return "\r\n".join((*lines, "\r\n")).encode("latin-1") + (body or b"")


class Link:
    """One request at a time, from one thread. The attributes are those of the reply, as far as it has come.

    The `on_` methods are for the parser.
    """

    def __init__(self, connection: HTTPConnection) -> None:
        self.socket: socket.socket = connection.sock
        self.status = 0  # until the head is whole
        self.headers: dict[bytes, bytes] = {}  # by lower-case name
        self.complete = False
        self.reusable = False
        self._connection = connection
        self._body: list[bytes] = []
        self._head_bytes = 0
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)
        # As in a proxy's hand-written error page. What makes a reply's length ambiguous is still refused.
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    @property
    def is_open(self) -> bool:
        """Of an idle link: anything to read means that the server is closing it."""
        return self._connection.is_connected

    def send(self, request: bytes, timeout: float) -> None:
        """`timeout` is also how long each `receive` may wait."""
        self.status = self._head_bytes = 0
        self.complete = self.reusable = False
        self.socket.settimeout(timeout)
        self.socket.sendall(request)

    def receive(self) -> int:
        """Reads once, and returns how many bytes came. A socket that does not block may have none."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return 0
        if not data:
            if not self.status or self.headers.keys() & {b"content-length", b"transfer-encoding"}:
                raise NotHttp
            self.complete = True  # with no length announced, closing is how the body ends
            return 0
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if not self.complete:
                raise NotHttp from None
            self.reusable = False
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise NotHttp
        return len(data)

    def take_body(self) -> bytes:
        """What has come since the last call."""
        body = b"".join(self._body)
        self._body.clear()
        return body

    def close(self) -> None:
        self.reusable = False
        self._body.clear()  # the parser and we form a cycle, which waits for the garbage collector
        self._connection.close()

    def on_message_begin(self) -> None:
        if self.complete:
            raise NotHttp  # a second reply must not be taken for the first, or for the next request's
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # trailers could go on for ever
            self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0  # an interim reply is skipped

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
        self.reusable = self.complete and self._parser.should_keep_alive()
