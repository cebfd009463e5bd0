"""Reading what the API server answers: whole, or as a stream that another thread can end."""

import socket
import ssl
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from weakref import WeakSet

from urllib3.exceptions import HTTPError, ReadTimeoutError

from controller.kube.http.link import Link, NotHttp
from controller.kube.http.streams import arrivals
from controller.kube.retries import parse_retry_after
from informers import Unreachable

NETWORK_ERRORS = (OSError, HTTPException, HTTPError)

# A full page of the largest objects that etcd takes is 750 MiB.
MAX_REPLY_BYTES = 2**30
_LONGEST_RETRY_AFTER = 600.0
# OpenSSL's codes for the checks that Python 3.13 turned on.
_STRICT_CHECKS = range(78, 95)


class Reply:
    """A response whose head has arrived. The lock guards the closing of its socket."""

    def __init__(self, link: Link, deadline: float) -> None:
        while not link.status:
            _receive(link, deadline)
        self.link = link
        self.status = link.status
        self._headers = link.headers
        self._lock = threading.Lock()
        self._streaming = False
        self._closed = False

    @property
    def retry_after(self) -> float | None:
        seconds = parse_retry_after(self._headers.get(b"retry-after", b"").decode("latin-1"))
        return None if seconds is None else min(seconds, _LONGEST_RETRY_AFTER)

    def read(self, deadline: float, limit: int = MAX_REPLY_BYTES) -> bytes:
        size = 0
        while not self.link.complete and size <= limit:
            size += _receive(self.link, deadline)
        body = self.link.take_body()
        if size <= limit and self._headers.get(b"content-encoding", b"").lower() == b"gzip":
            body = _unpacked(body, limit)
        if max(size, len(body)) > limit:
            raise OSError(f"the reply is longer than {limit} bytes")
        return body

    def __iter__(self) -> Iterator[bytes]:
        with self._lock:
            if self._closed:
                return
            self._streaming = True
        try:
            yield from arrivals(self.link)
        except NETWORK_ERRORS as error:
            if not self._closed:
                raise Unreachable(f"the watch broke off: {cause_of(error)}") from None
        finally:
            self._streaming = False
            self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._streaming:
                # The reader wakes and closes. TLS's own shutdown would pull its state from under it.
                with suppress(OSError):
                    socket.socket.shutdown(self.link.socket, socket.SHUT_RDWR)
            else:
                self.link.close()


def _receive(link: Link, deadline: float) -> int:
    # The socket's own timeout starts afresh with each byte that arrives.
    if time.monotonic() > deadline:
        raise TimeoutError
    return link.receive()


def _unpacked(packed: bytes, limit: int) -> bytes:
    """At most one byte more than `limit`."""
    members: list[bytes] = []
    room = limit + 1
    while packed and room:
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            members.append(unpacker.decompress(packed, room))
        except zlib.error:
            raise NotHttp from None
        room -= len(members[-1])
        if room and not unpacker.eof:
            raise NotHttp
        packed = unpacker.unused_data
    return b"".join(members)


class OpenWatches:
    """The watches that were opened with the present certificates. The lock guards both."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tls: object = None
        self._replies: WeakSet[Reply] = WeakSet()

    def add(self, reply: Reply) -> None:
        with self._lock:
            self._replies.add(reply)

    def end_unless_opened_with(self, tls: object) -> None:
        """Their informers resume at once, and so present the new certificate."""
        if tls is self._tls:
            return
        with self._lock:
            outdated = [] if tls == self._tls else list(self._replies)
            self._tls = tls
        for reply in outdated:
            reply.close()


def is_timeout(error: BaseException) -> bool:
    return isinstance(error, TimeoutError | ReadTimeoutError)


def cause_of(error: BaseException) -> str:
    """A few words that stay the same while the cause does, so that an outage is logged once."""
    while error.__cause__ is not None and not is_timeout(error):
        error = error.__cause__
    if is_timeout(error):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        hint = " (--no-strict-tls accepts older authorities)" if error.verify_code in _STRICT_CHECKS else ""
        return f"its certificate is not trusted: {error.verify_message}{hint}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "the reply was cut short or is not HTTP"
