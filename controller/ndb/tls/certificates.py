"""Making and reading certificates. Stages call this through `ctx.computed`, since a journal holds no certificate."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controller.runtime import Sensitive
from informers.stored_json import decode_stored

LIFETIME = timedelta(days=365)
AUTHORITY_LIFETIME = timedelta(days=3650)
# NDB lets a node in only if its common name is of this form.
NODE_NAME = "NDB Node"
SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension)

# So that a host whose clock is behind accepts a new certificate.
_BACKDATED = timedelta(days=1)
# An automatic renewal that is this late is held up by something.
_PATIENCE = timedelta(days=1)
_KEY_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


class Identity(msgspec.Struct, frozen=True):
    """A certificate with its key and its authorities, in PEM."""

    certificate: Sensitive
    key: Sensitive
    authorities: Sensitive
    #: These two are set only if the operator is the authority. The second is `Requested`, as JSON.
    authority_key: Sensitive | None = None
    requested: Sensitive | None = None


class Requested(msgspec.Struct, frozen=True):
    """The values of the annotations that ask for a new certificate and for a new authority."""

    renewal: str = ""
    replacement: str = ""


class Facts(msgspec.Struct, frozen=True):
    """What decisions need to know of an identity."""

    fingerprint: str
    #: The earliest expiry in its chain.
    expires: datetime
    renewal_due: datetime
    overdue: datetime
    authority_expires: datetime
    dns_names: tuple[str, ...]
    #: The requests that it was made for.
    requested: Requested
    #: The identities that its authorities vouch for, itself included.
    accepts: tuple[int, ...]


def issue(
    dns_names: Sequence[str], requested: Requested, now: datetime, like: Identity | None = None
) -> Identity:
    """A certificate from the authority of `like`, or from a new one. With no DNS names it is one for the nodes."""
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if like and like.authority_key:
        authority, signer = chain_in(like.authorities)[0], key_in(like.authority_key)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
    else:
        signer = ec.generate_private_key(ec.SECP256R1())
        authority = _authority(signer, today)
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder("MySQL Server" if dns_names else NODE_NAME, key, today, LIFETIME, ["digital_signature"])
        .issuer_name(authority.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([SERVER] if dns_names else [SERVER, CLIENT]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    if dns_names:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(map(x509.DNSName, dns_names)), critical=False
        )
    return Identity(
        certificate=_pem([builder.sign(signer, hashes.SHA256())]),
        key=_key_pem(key),
        authorities=_pem([authority]),
        authority_key=_key_pem(signer),
        requested=Sensitive(msgspec.json.encode(requested).decode()),
    )


def inspect(identities: Mapping[int, Identity]) -> dict[int, Facts]:
    """The facts of each identity, leaving out those that are damaged."""
    paths = {}
    for number, identity in identities.items():
        try:
            paths[number] = path_to_root(identity, identity)
        except UNREADABLE:
            continue
    whole = {number: identities[number] for number, path in paths.items() if path}
    facts = {}
    for number, identity in whole.items():
        accepts = (other for other in whole if other == number or path_to_root(whole[other], identity))
        facts[number] = _facts(identity, paths[number], tuple(accepts))
    return facts


def node_bundle(identities: Sequence[Identity]) -> Sensitive:
    """The first identity's certificate, followed by the authorities of all. NDB has no separate file for those."""
    trusted = (certificate for identity in identities for certificate in _trusted_by(identity))
    return _pem([chain_in(identities[0].certificate)[0], *dict.fromkeys(trusted)])


def authorities_of(identities: Sequence[Identity]) -> Sensitive:
    return _pem(list(dict.fromkeys(each for identity in identities for each in _trusted_by(identity))))


def path_to_root(identity: Identity, judge: Identity) -> list[x509.Certificate]:
    """The certificate and its issuers, up to a self-signed one, among those that `judge` trusts. Empty if none."""
    path, candidates = [chain_in(identity.certificate)[0]], _trusted_by(judge)
    # Of two editions of one authority, the later one counts.
    candidates.sort(key=lambda certificate: certificate.not_valid_after_utc, reverse=True)
    while issuer := next((each for each in candidates if each not in path and _signed(path[-1], each)), None):
        path.append(issuer)
        if issuer.subject == issuer.issuer:
            return path
    return []


def chain_in(text: Sensitive) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(text.reveal().encode("ascii"))


def key_in(text: Sensitive) -> PrivateKeyTypes:
    # The check that is skipped takes tens of milliseconds, and the key is only compared with its certificate.
    return serialization.load_pem_private_key(
        text.reveal().encode("ascii"), password=None, unsafe_skip_rsa_key_validation=True
    )


def dns_names_of(certificate: x509.Certificate) -> tuple[str, ...]:
    found = (
        each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)
    )
    return tuple(name for names in found for name in names.get_values_for_type(x509.DNSName))


def _facts(identity: Identity, path: list[x509.Certificate], accepts: tuple[int, ...]) -> Facts:
    expires = min(certificate.not_valid_after_utc for certificate in path)
    lifetime = expires - path[0].not_valid_before_utc
    renewal_due = (expires - lifetime / 3).replace(microsecond=0)
    requested = identity.requested.reveal() if identity.requested else ""
    return Facts(
        fingerprint=path[0].fingerprint(hashes.SHA256()).hex(),
        expires=expires,
        renewal_due=renewal_due,
        # Whoever renews a user's certificate may have a later schedule than ours.
        overdue=renewal_due + _PATIENCE if identity.authority_key else expires - lifetime / 8,
        authority_expires=min(certificate.not_valid_after_utc for certificate in path[1:]),
        dns_names=dns_names_of(path[0]),
        requested=decode_stored(requested, Requested, Requested()),
        accepts=accepts,
    )


def _trusted_by(identity: Identity) -> list[x509.Certificate]:
    """cert-manager puts the intermediate authorities after the certificate, and the root into `ca.crt`."""
    return [*chain_in(identity.certificate)[1:], *chain_in(identity.authorities)]


def _signed(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, *UNREADABLE):
        return False
    return True


def _authority(key: ec.EllipticCurvePrivateKey, today: datetime) -> x509.Certificate:
    # An old and a new authority are trusted together for a while, so their names must differ.
    name = f"kubestage authority {secrets.token_hex(8)}"
    builder = _builder(name, key, today, AUTHORITY_LIFETIME, ["key_cert_sign", "crl_sign"])
    builder = builder.issuer_name(_name(name))
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return builder.sign(key, hashes.SHA256())


def _builder(
    name: str, key: ec.EllipticCurvePrivateKey, today: datetime, lifetime: timedelta, usages: Sequence[str]
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(today - _BACKDATED)
        .not_valid_after(today + lifetime)
        .add_extension(x509.KeyUsage(**{usage: usage in usages for usage in _KEY_USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _pem(certificates: Sequence[x509.Certificate]) -> Sensitive:
    return Sensitive(
        b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates).decode()
    )


def _key_pem(key: ec.EllipticCurvePrivateKey) -> Sensitive:
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return Sensitive(key.private_bytes(encoding, form, serialization.NoEncryption()).decode())
