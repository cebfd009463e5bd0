"""The client's side of TLS, for the management port and the SQL port."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from controller.kube.pods import PodAddress
from controller.ndb.api.names import NDB_API_CERTIFICATE, NDB_API_KEY
from controller.runtime import Sensitive

_END = "-----END CERTIFICATE-----"
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which the ssl module does not name.
_NO_CHECK_TIME = 0x200000


class Credentials(msgspec.Struct, frozen=True):
    """What an NDB program needs, in PEM: its certificate followed by the authorities to trust, and its key."""

    bundle: Sensitive
    key: Sensitive

    @classmethod
    def read(cls, directory: Path) -> "Credentials | None":
        """Those of an NDB API program, or None if none are mounted."""
        if not directory.exists():
            return None
        bundle, key = (
            Sensitive((directory / name).read_text()) for name in (NDB_API_CERTIFICATE, NDB_API_KEY)
        )
        return cls(bundle, key)


class ManagementAddress(PodAddress, frozen=True):
    """A management server that speaks TLS."""

    credentials: Credentials


class SqlAddress(PodAddress, frozen=True):
    """A SQL server that must show one of these certificates before it is sent a password."""

    certificates: tuple[Sensitive, ...]


def first_certificate(chain: Sensitive) -> str:
    return f"{chain.reveal().partition(_END)[0]}{_END}\n"


def to_management_server(connection: socket.socket, credentials: Credentials) -> socket.socket:
    """Runs the handshake, and returns the socket that takes the place of `connection`."""
    context = _trusting(credentials.bundle.reveal())
    with _as_file(first_certificate(credentials.bundle)) as chain, _as_file(credentials.key.reveal()) as key:
        context.load_cert_chain(chain, key)
    return context.wrap_socket(connection)


def for_sql_server(trusted: str) -> ssl.SSLContext:
    """Accepts a certificate that is in `trusted`, or is signed by one there. With none, it accepts no server."""
    context = _trusting(trusted)
    # A server whose certificate has expired must still be told to load the next one.
    context.verify_flags = ssl.VerifyFlags(ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME)
    return context


def _trusting(certificates: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Pods are reached by their addresses, and the certificates are this cluster's alone.
    context.check_hostname = False
    if certificates:
        context.load_verify_locations(cadata=certificates)
    return context


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """The path of a pipe that holds `text`. The ssl module reads keys only from files, and none must reach a disk."""
    readable, writable = os.pipe()
    try:
        with os.fdopen(writable, "w") as stream:
            stream.write(text)
        yield f"/dev/fd/{readable}"
    finally:
        os.close(readable)
