"""Checks a user's certificate for everything that would keep a server from starting, or its peers from accepting it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

from controller.ndb.tls import certificates
from controller.ndb.tls.certificates import CLIENT, NODE_NAME, SERVER, UNREADABLE, Identity

E = TypeVar("E", bound=x509.ExtensionType)

# Also what a pipe holds on any system, which is how the operator's own client loads the certificate.
MAX_ENTRY_BYTES = 16 * 1024

_NODE_NAMES = re.compile(r"NDB (Data |Management )?Node( .*)?")
# The certificate, one intermediate authority and the root. NDB follows no longer chain.
_LONGEST_NODE_PATH = 3
_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)


def problem(identity: Identity, dns_names: Sequence[str], now: datetime) -> str:
    """The first thing that is wrong, or empty. With `dns_names` it is for the SQL servers, else for the nodes."""
    entries = (
        ("tls.crt", identity.certificate, certificates.chain_in, "a chain of certificates"),
        ("tls.key", identity.key, certificates.key_in, "a private key without a password"),
        ("ca.crt", identity.authorities, certificates.chain_in, "a list of certificates"),
    )
    for name, text, read, kind in entries:
        if len(text.reveal()) > MAX_ENTRY_BYTES:
            return f"{name} is longer than {MAX_ENTRY_BYTES} bytes"
        try:
            read(text)
        except UNREADABLE:
            return f"{name} is not {kind} in PEM"
    try:
        return next(_problems(identity, dns_names, now), "")
    except (*UNREADABLE, x509.UnsupportedGeneralNameType):
        return "a certificate has a field that cannot be read"


def _problems(identity: Identity, dns_names: Sequence[str], now: datetime) -> Iterator[str]:
    certificate = certificates.chain_in(identity.certificate)[0]
    if certificates.key_in(identity.key).public_key() != certificate.public_key():
        yield "tls.key is not the key of the first certificate in tls.crt"
    if _is_authority(certificate):
        yield "tls.crt is an authority; give a certificate that it has issued"
    path = certificates.path_to_root(identity, identity)
    if not path or not all(map(_is_authority, path[1:])):
        yield "tls.crt and ca.crt do not hold the chain from the certificate to a self-signed authority"
    for place, each in enumerate(path):
        yield from _of_any_certificate("its authority" if place else "the certificate", each, now)
    usages = _extension(certificate, x509.ExtendedKeyUsage)
    if usages and not set(usages) >= ({SERVER} if dns_names else {SERVER, CLIENT}):
        yield f"the certificate needs the usage server auth{'' if dns_names else ', and client auth'}"
    if (key_usage := _extension(certificate, x509.KeyUsage)) and not key_usage.digital_signature:
        yield "the certificate needs the usage digital signature"
    yield from _for_sql_servers(certificate, dns_names) if dns_names else _for_nodes(path)


def _of_any_certificate(which: str, certificate: x509.Certificate, now: datetime) -> Iterator[str]:
    if now >= certificate.not_valid_after_utc:
        yield f"{which} expired on {certificate.not_valid_after_utc:%Y-%m-%d at %H:%M} UTC"
    if now < certificate.not_valid_before_utc:
        yield f"{which} is not valid before {certificate.not_valid_before_utc:%Y-%m-%d at %H:%M} UTC"
    key = certificate.public_key()
    is_strong_rsa = isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048
    if not is_strong_rsa and not (
        isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, _CURVES)
    ):
        yield f"{which} needs an RSA key of 2048 bits or more, or an ECDSA key of P-256, P-384 or P-521"
    is_root = certificate.subject == certificate.issuer
    if not is_root and isinstance(certificate.signature_hash_algorithm, hashes.SHA1 | hashes.MD5):
        yield f"{which} is signed with a weak hash function"


def _for_nodes(path: Sequence[x509.Certificate]) -> Iterator[str]:
    names = path[0].subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    if not names or not _NODE_NAMES.fullmatch(str(names[0].value)):
        yield f"NDB needs the common name {NODE_NAME!r}"
    if _extension(path[0], x509.SubjectAlternativeName) is not None:
        yield "the certificate must have no DNS or other alternative names, since NDB would bind it to those hosts"
    if len(path) > _LONGEST_NODE_PATH:
        yield "NDB accepts at most one intermediate authority"


def _for_sql_servers(certificate: x509.Certificate, dns_names: Sequence[str]) -> Iterator[str]:
    accepted = {*dns_names, *(f"*.{name.partition('.')[2]}" for name in dns_names)}
    if accepted.isdisjoint(name.lower() for name in certificates.dns_names_of(certificate)):
        yield f"the certificate is valid for no name of the Services, such as {dns_names[0]}, nor for one in dnsNames"


def _is_authority(certificate: x509.Certificate) -> bool:
    constraints = _extension(certificate, x509.BasicConstraints)
    return constraints is not None and constraints.ca


def _extension(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)
