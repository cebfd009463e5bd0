"""The mutual TLS between a backup's pods. Both ends derive one key and certificate from a secret that they share."""

import hmac
import ssl
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.jobs.taking_contract import LINK_SECRET
from informers import View


class NodeState(View, frozen=True):
    """What a reader answers at `/`."""

    node_id: int
    #: The bytes that a backup may still write.
    room: int
    files: dict[str, int]


def context(env: Environment, native_id: int, *, server: bool) -> ssl.SSLContext:
    seed = hmac.digest(env.text(LINK_SECRET).encode(), f"link of backup {native_id}".encode(), "sha256")
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name.from_rfc4514_string("CN=kubestage backup")
    # The key serves one backup, so the dates need limit nothing. Ed25519 signs alike at both ends.
    dates = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=certificate.public_bytes(Encoding.DER))
    with NamedTemporaryFile(dir=env.scratch, buffering=0) as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(certificate.public_bytes(Encoding.PEM))
        tls.load_cert_chain(file.name)
    return tls
