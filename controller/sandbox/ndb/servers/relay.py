"""Relays one client's connection to the real MySQL, rewriting its statements on the way."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from controller.sandbox.ndb.servers.listeners import cut

_COM_QUERY = b"\x03"
_LONGEST_PACKET = 0xFFFFFF
_USER_OFFSET = 32  # in the client's first packet
# Compression, TLS, zstd and query attributes: with any of them a statement is no longer plain text.
_HIDDEN_CAPABILITIES = 1 << 5 | 1 << 11 | 1 << 26 | 1 << 27


def relay(client: socket.socket, port: int, *, user_suffix: str, rewrite: Callable[[str], str]) -> None:
    # Connect from the client's address, so that the server matches account hosts against it.
    source = client.getpeername()[0], 0
    with socket.create_connection(("127.0.0.1", port), source_address=source) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(
            target=_carry_replies, args=(server, client), name="ndb-relay", daemon=True
        )
        replies.start()
        try:
            _carry_requests(client, server, user_suffix, rewrite)
        finally:
            cut(server)
            replies.join(5)


def _carry_requests(
    client: socket.socket, server: socket.socket, suffix: str, rewrite: Callable[[str], str]
) -> None:
    with client.makefile("rb") as stream:
        if packet := _read(stream):
            user, nul, rest = packet[1][_USER_OFFSET:].partition(b"\0")
            _send(server, packet[0], packet[1][:_USER_OFFSET] + user + suffix.encode() + nul + rest)
        while packet := _read(stream):
            sequence, payload = packet
            if sequence == 0 and payload.startswith(_COM_QUERY) and len(payload) < _LONGEST_PACKET // 2:
                statement = rewrite(payload[1:].decode(errors="surrogateescape"))
                payload = _COM_QUERY + statement.encode(errors="surrogateescape")
            _send(server, sequence, payload)


def _carry_replies(server: socket.socket, client: socket.socket) -> None:
    with suppress(OSError), server.makefile("rb") as stream:
        if packet := _read(stream):
            _send(client, packet[0], _plain_greeting(packet[1]))
        while data := stream.read1():
            client.sendall(data)
    cut(client)


def _plain_greeting(payload: bytes) -> bytes:
    if payload.startswith(b"\xff"):  # the host is not allowed to connect
        return payload
    greeting = bytearray(payload)
    low = greeting.index(0, 1) + 14  # past the version, the connection id, the salt and a filler
    for offset, mask in ((low, _HIDDEN_CAPABILITIES), (low + 5, _HIDDEN_CAPABILITIES >> 16)):
        struct.pack_into("<H", greeting, offset, struct.unpack_from("<H", greeting, offset)[0] & ~mask)
    return bytes(greeting)


def _read(stream: BinaryIO) -> tuple[int, bytes] | None:
    header = stream.read(4)
    return (header[3], stream.read(int.from_bytes(header[:3], "little"))) if len(header) == 4 else None


def _send(connection: socket.socket, sequence: int, payload: bytes) -> None:
    connection.sendall(len(payload).to_bytes(3, "little") + bytes([sequence]) + payload)
