"""One HTTP exchange with Datadog: sent once, never redirected, and bounded in time and size."""

import contextlib
import functools
import http.client
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from controller.kube.addresses import Address
from controller.slo.datadog.port import NoAnswer, NoConnection

DEADLINE = 30.0
#: A full page of 1,000 SLOs is one or two megabytes.
MAX_REPLY_BYTES = 16 * 2**20

_CONNECT_TIMEOUT = 10.0
_NETWORK_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)
_TIMEOUTS = (TimeoutError, urllib3.exceptions.TimeoutError)


@dataclass(frozen=True, repr=False)
class Response:
    status: int
    #: Names in lower case.
    headers: Mapping[str, str]
    body: bytes


class Transport(Protocol):
    def send(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Response:
        """Raises `NoConnection` if nothing was sent, and `NoAnswer` if something may have been."""


class HttpTransport:
    """Opens a connection for each call, so any thread may use it.

    A kept connection that the server has just closed fails like a lost reply, and after a POST that would
    cost a whole settle window. Calls are rare enough to pay for the handshake.
    """

    def __init__(self, address: Address, proxy: Address | None = None, deadline: float = DEADLINE) -> None:
        self._address = address
        self._proxy = proxy
        self._deadline = deadline

    def send(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Response:
        with contextlib.closing(self._connection()) as connection:
            try:
                connection.connect()
            except _NETWORK_ERRORS as error:
                cause = error.__cause__ or error
                raise NoConnection(f"cannot connect to Datadog at {self._address}: {cause}") from None
            connection.timeout = self._deadline
            with _shutdown_after(connection.sock, self._deadline) as expired:
                try:
                    connection.request(method, target, body, headers, preload_content=False)
                    response = _read(connection)
                    if not expired.is_set():
                        return response
                except _NETWORK_ERRORS as error:
                    # Report only the error's class: its text may quote what the server sent.
                    if not expired.is_set() and not isinstance(error, _TIMEOUTS):
                        raise NoAnswer(
                            f"Datadog's reply was lost or broken ({type(error).__name__})"
                        ) from None
        raise NoAnswer(f"Datadog did not answer within {self._deadline:g} s")

    def _connection(self) -> HTTPConnection:
        address, first_hop = self._address, self._proxy or self._address
        timeout = min(_CONNECT_TIMEOUT, self._deadline)
        if address.scheme == "http":
            return HTTPConnection(address.host, address.port, timeout=timeout)
        connection = HTTPSConnection(first_hop.host, first_hop.port, timeout=timeout, ssl_context=self._tls)
        if self._proxy is not None:
            login = urllib3.make_headers(proxy_basic_auth=self._proxy.login or None)
            connection.set_tunnel(address.host, address.port, login)
        return connection

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


def _read(connection: HTTPConnection) -> Response:
    with connection.getresponse() as reply:
        body = bytearray()
        while chunk := reply.read(2**16, decode_content=False):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise NoAnswer(f"Datadog's reply is larger than {MAX_REPLY_BYTES // 2**20} MiB")
        headers = {name.lower(): value for name, value in reply.headers.items()}
        return Response(reply.status, headers, bytes(body))


@contextlib.contextmanager
def _shutdown_after(connected: socket.socket, seconds: float) -> Iterator[threading.Event]:
    """Shuts the socket down after `seconds`. Its own timeout would not do: that restarts with every byte."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connected, socket.SHUT_RDWR)

    timer = threading.Timer(seconds, expire)
    timer.name, timer.daemon = "datadog-deadline", True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()
        timer.join(timeout=1)
