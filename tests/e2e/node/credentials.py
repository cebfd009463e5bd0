"""A certificate authority for one run, and what it signs."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM


def write_credentials(folder, addresses, names):
    """Writes ca, server, admin and accounts (which signs tokens), each as .crt and .key."""
    authority = _issue(
        folder / "ca", None, [(x509.BasicConstraints(ca=True, path_length=0), True), _signing()]
    )
    hosts = [x509.IPAddress(ipaddress.ip_address(a)) for a in addresses] + [x509.DNSName(n) for n in names]
    serving = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    _issue(folder / "server", authority, [(x509.SubjectAlternativeName(hosts), False), (serving, False)])
    calling = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    _issue(folder / "admin", authority, [(calling, False)], group="system:masters")
    _issue(folder / "accounts", authority, [])


def _signing():
    return x509.KeyUsage(True, False, False, False, False, True, True, False, False), True


def _issue(stem, authority, extensions, group="kubestage"):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, group),
            x509.NameAttribute(NameOID.COMMON_NAME, stem.name),
        ]
    )
    issuer, issuer_key = authority or (subject, key)
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    builder = (
        x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
    )
    for extension, critical in extensions:
        builder = builder.add_extension(extension, critical)
    stem.with_suffix(".crt").write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(PEM))
    stem.with_suffix(".key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
    return subject, key
