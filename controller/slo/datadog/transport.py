"""One HTTP exchange with Datadog: sent once, never redirected, and bounded in time and size."""

import contextlib
import functools
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from controller.kube.addresses import Address
from controller.kube.http.connections import dial, keepalive_options
from controller.kube.http.exchange import NETWORK_ERRORS, Exchange, TooLong, is_timeout
from controller.slo.datadog.port import NoAnswer, NoConnection

DEADLINE = 30.0
#: A full page of 1,000 SLOs is one or two megabytes.
MAX_REPLY_BYTES = 16 * 2**20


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
        self._proxy = proxy if address.scheme == "https" else None  # it could read the keys
        self._deadline = deadline
        self._keepalive = keepalive_options()

    def send(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Response:
        try:
            connection = dial(self._address, self._proxy, lambda: self._tls, self._deadline, self._keepalive)
        except NETWORK_ERRORS as error:
            cause = error.__cause__ or error
            raise NoConnection(f"cannot connect to Datadog at {self._address}: {cause}") from None
        with contextlib.closing(Exchange(connection, time.monotonic() + self._deadline)) as exchange:
            try:
                exchange.send(method, target, headers, body)
                content = exchange.read(MAX_REPLY_BYTES)
            except TooLong:
                raise NoAnswer(f"Datadog's reply is larger than {MAX_REPLY_BYTES // 2**20} MiB") from None
            except NETWORK_ERRORS as error:
                if is_timeout(error):
                    raise NoAnswer(f"Datadog did not answer within {self._deadline:g} s") from None
                # Report only the error's class: its text may quote what the server sent.
                raise NoAnswer(f"Datadog's reply was lost or broken ({type(error).__name__})") from None
        reply = exchange.response
        return Response(reply.status, {name.lower(): value for name, value in reply.headers.items()}, content)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()
