"""Relays one client's connection to the real MySQL, rewriting its statements on the way."""

import select
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import ExitStack

from controller.sandbox.ndb.model.state import ClientTls
from controller.sandbox.ndb.servers import tls

_COM_QUERY = b"\x03"
_LONGEST_PACKET = 0xFFFFFF
_USER_OFFSET = 32  # in the client's first packet, and the whole length of its request for TLS
_TLS = 1 << 11
# Compression, zstd and query attributes: with any of them a statement is no longer plain text.
_HIDDEN_CAPABILITIES = 1 << 5 | 1 << 26 | 1 << 27
_TLS_REQUIRED = (
    b"\xff"
    + struct.pack("<H", 3159)
    + b"#HY000Connections using insecure transport are prohibited while --require_secure_transport=ON."
)


def relay(
    client: socket.socket,
    port: int,
    offer: ClientTls | None,
    *,
    user_suffix: str,
    rewrite: Callable[[str], str],
) -> None:
    certificate = offer.loaded if offer else None
    with ExitStack() as sockets:
        # Connect from the client's address, so that the server matches account hosts against it.
        source = client.getpeername()[0], 0
        server = sockets.enter_context(socket.create_connection(("127.0.0.1", port), source_address=source))
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sequence, greeting = _read(server)
        _send(client, sequence, _without(greeting, _HIDDEN_CAPABILITIES | (0 if certificate else _TLS)))
        sequence, login = _read_login(client)
        if certificate and len(login) == _USER_OFFSET:
            client = sockets.enter_context(tls.accept(client, certificate, as_ndb=False))
            # The client will send its password as it is, which the server takes only over TLS.
            _send(server, sequence, login)
            server = sockets.enter_context(_trusting_anyone().wrap_socket(server))
            sequence, login = _read_login(client)
        elif offer and offer.is_required:
            _send(client, sequence + 1, _TLS_REQUIRED)
            return
        user, nul, rest = login[_USER_OFFSET:].partition(b"\0")
        _send(server, sequence, login[:_USER_OFFSET] + user + user_suffix.encode() + nul + rest)
        _carry(client, server, rewrite)


def _carry(client: socket.socket, server: socket.socket, rewrite: Callable[[str], str]) -> None:
    """Carries both directions on one thread, since a TLS socket must not be used from two."""
    poll = select.poll()
    for end in (client, server):
        poll.register(end, select.POLLIN)
    while True:
        has_more = isinstance(client, ssl.SSLSocket) and client.pending()
        if not has_more and server.fileno() in dict(poll.poll()):
            if not (data := server.recv(65536)):
                return
            client.sendall(data)
            continue
        sequence, payload = _read(client)
        if sequence == 0 and payload.startswith(_COM_QUERY) and len(payload) < _LONGEST_PACKET // 2:
            statement = rewrite(payload[1:].decode(errors="surrogateescape"))
            payload = _COM_QUERY + statement.encode(errors="surrogateescape")
        _send(server, sequence, payload)


def _trusting_anyone() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _without(payload: bytes, capabilities: int) -> bytes:
    if payload.startswith(b"\xff"):  # the host is not allowed to connect
        return payload
    greeting = bytearray(payload)
    low = greeting.index(0, 1) + 14  # past the version, the connection id, the salt and a filler
    for offset, mask in ((low, capabilities), (low + 5, capabilities >> 16)):
        struct.pack_into("<H", greeting, offset, struct.unpack_from("<H", greeting, offset)[0] & ~mask)
    return bytes(greeting)


def _read_login(client: socket.socket) -> tuple[int, bytes]:
    """`mysql` claims capabilities that it was not offered, and then does not use them."""
    sequence, login = _read(client)
    claimed = int.from_bytes(login[:4], "little") & ~_HIDDEN_CAPABILITIES
    return sequence, claimed.to_bytes(4, "little") + login[4:]


def _read(connection: socket.socket) -> tuple[int, bytes]:
    header = _receive(connection, 4)
    return header[3], _receive(connection, int.from_bytes(header[:3], "little"))


def _receive(connection: socket.socket, length: int) -> bytes:
    """Reads no more than `length` bytes, since a TLS handshake may follow."""
    data = bytearray()
    while len(data) < length:
        if not (more := connection.recv(length - len(data))):
            raise ConnectionResetError("the connection has ended")
        data += more
    return bytes(data)


def _send(connection: socket.socket, sequence: int, payload: bytes) -> None:
    connection.sendall(len(payload).to_bytes(3, "little") + bytes([sequence]) + payload)
