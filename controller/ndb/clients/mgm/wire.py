"""The management protocol's framing: a header line, `name: value` lines and an empty line, both ways."""

import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from controller.ndb.clients.mgm.port import (
    ManagementProtocolError,
    ManagementRefused,
    ManagementSilent,
    ManagementUnreachable,
    ManagementUntrusted,
)

MAX_LINE_BYTES = 4096
# The status of 255 nodes, the most that a cluster can have, is about 2,500 fields.
MAX_FIELDS = 8192
# The packed configuration of the largest cluster, with all of its connections, is under 4 MiB.
MAX_BODY_BYTES = 8 << 20


def encode_request(command: str, arguments: Mapping[str, int | str]) -> bytes:
    lines = [
        f'{name}:"{value}"' if isinstance(value, str) else f"{name}: {value}"
        for name, value in arguments.items()
    ]
    return "\n".join([command, *lines, "", ""]).encode()


def excerpt(text: str, limit: int = 160) -> str:
    """Text from a server, made short and printable for a status or a log."""
    shown = text.strip()[:limit].encode("unicode_escape").decode()
    return shown + ("..." if len(text.strip()) > limit else "")


def integer(fields: Mapping[str, str], name: str) -> int:
    if name not in fields:
        raise ManagementProtocolError(f"the reply has no field {excerpt(name)}")
    digits = fields[name].removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 20):
        raise ManagementProtocolError(f"{excerpt(name)} is '{excerpt(fields[name])}', not a number")
    return int(fields[name])


class Session:
    """Requests over one connection. Together they may take `seconds`, however slowly the bytes arrive.

    After any error the stream may hold further replies, so the connection must be closed.
    """

    def __init__(
        self, connection: socket.socket, seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._connection = connection
        self._seconds = seconds
        self._clock = clock
        self._deadline = clock() + seconds
        self._buffer = bytearray()

    def ask(self, command: str, arguments: Mapping[str, int | str], header: str) -> dict[str, str]:
        """Sends a command and returns the fields of the reply, which must begin with `header` and not be an error."""
        try:
            self._connection.settimeout(self._remaining())
            self._connection.sendall(encode_request(command, arguments))
        except OSError as error:
            raise ManagementUnreachable(f"the request could not be sent ({error})") from error
        self._expect(header, command)
        fields = self._fields()
        if fields.get("result", "Ok") != "Ok":
            refusal = ManagementRefused(excerpt(fields["result"]) or "refused without a reason")
            with suppress(ManagementProtocolError):
                refusal.code = integer(fields, "error_code")
            raise refusal
        return fields

    def start_tls(self, handshake: Callable[[socket.socket], socket.socket]) -> None:
        """Goes on over the socket that `handshake` returns. Only `close` closes that one."""
        self.ask("start tls", {}, "start tls reply")
        if self._buffer:
            raise ManagementProtocolError("plain text followed the reply to 'start tls'")
        try:
            self._connection.settimeout(self._remaining())
            self._connection = handshake(self._connection)
        except TimeoutError:
            raise self._silence() from None
        except ssl.SSLCertVerificationError as error:
            raise ManagementUntrusted(f"its certificate is not accepted ({error.verify_message})") from None
        except OSError as error:
            raise ManagementUnreachable(f"the TLS handshake failed ({error})") from error

    def close(self) -> None:
        self._connection.close()

    def body(self, length: int) -> bytes:
        """Reads the bytes that follow a reply. NDB versions end them differently, so only the length is trusted."""
        if not 0 <= length <= MAX_BODY_BYTES:
            raise ManagementProtocolError(
                f"a body of {length} bytes is outside the limit of {MAX_BODY_BYTES}"
            )
        while len(self._buffer) <= length:
            self._receive()
        body = bytes(self._buffer[:length])
        del self._buffer[: length + 1]
        return body

    def _expect(self, header: str, command: str) -> None:
        line = self._line()
        if line == header:
            return
        if line == "Authorization failed":
            raise ManagementRefused(f"authorization failed ({excerpt(self._line())})")
        if line.startswith("result: "):
            raise ManagementRefused(
                f"'{command}' was not understood: {excerpt(line.removeprefix('result: '))}"
            )
        raise ManagementProtocolError(f"expected '{header}' but got '{excerpt(line, 60)}'")

    def _fields(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        for _ in range(MAX_FIELDS + 1):
            line = self._line()
            if not line:
                return fields
            name, colon, value = line.partition(":")
            if not colon:
                raise ManagementProtocolError(f"expected 'name: value' but got '{excerpt(line, 60)}'")
            fields[name.strip()] = value.strip()
        raise ManagementProtocolError(f"the reply has more than {MAX_FIELDS} fields")

    def _line(self) -> str:
        while (end := self._buffer.find(b"\n", 0, MAX_LINE_BYTES + 1)) < 0:
            if len(self._buffer) > MAX_LINE_BYTES:
                raise ManagementProtocolError(f"a line of the reply is longer than {MAX_LINE_BYTES} bytes")
            self._receive()
        line = self._buffer[:end].decode(errors="replace").removesuffix("\r")
        del self._buffer[: end + 1]
        return line

    def _receive(self) -> None:
        try:
            self._connection.settimeout(self._remaining())
            data = self._connection.recv(65536)
        except TimeoutError:
            raise self._silence() from None
        except OSError as error:
            raise ManagementUnreachable(f"the connection broke ({error})") from error
        if not data:
            raise ManagementUnreachable("the connection was closed before the reply was complete")
        self._buffer += data

    def _remaining(self) -> float:
        remaining = self._deadline - self._clock()
        if remaining <= 0:
            raise self._silence()
        return remaining

    def _silence(self) -> ManagementSilent:
        return ManagementSilent(f"no complete reply within {self._seconds:g} s")
