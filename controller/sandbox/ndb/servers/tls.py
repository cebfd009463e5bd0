"""The server's side of TLS on the simulated ports."""

import socket
import ssl
import tempfile
from functools import lru_cache

from controller.sandbox.ndb.model.state import Certificate


def accept(client: socket.socket, certificate: Certificate, *, as_ndb: bool) -> ssl.SSLSocket:
    """Runs the handshake on a duplicate of `client`, so that shutting `client` down still ends the connection."""
    return _context(certificate, as_ndb).wrap_socket(client.dup(), server_side=True)


@lru_cache(256)
def _context(certificate: Certificate, as_ndb: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:
        print(certificate.key, certificate.chain, sep="\n", file=file, flush=True)
        context.load_cert_chain(file.name)
    if as_ndb:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=certificate.chain)
    return context
