"""Certificates, keys and kubeconfigs, made afresh for each sandbox and readable only by its user."""

from __future__ import annotations

import base64
import datetime
import ipaddress
import os
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SANDBOX_EXTENSION = "kubestage.io/sandbox"
_CONTEXT = "kubestage-sandbox"


class Credentials:
    """A CA, a certificate for 127.0.0.1 that is also etcd's client certificate, and a key to sign tokens."""

    def __init__(self, directory: Path) -> None:
        self.ca_file = directory / "ca.crt"
        self.cert_file = directory / "server.crt"
        self.key_file = directory / "server.key"
        self.service_account_key_file = directory / "service-account.key"

        ca_key, key = _new_key(), _new_key()
        write_private(self.ca_file, _ca_certificate(ca_key).public_bytes(serialization.Encoding.PEM))
        write_private(
            self.cert_file, _server_certificate(key, ca_key).public_bytes(serialization.Encoding.PEM)
        )
        write_private(self.key_file, _pem(key))
        write_private(self.service_account_key_file, _pem(_new_key()))

    def write_kubeconfig(self, path: Path, *, server: str, token: str, namespace: str = "default") -> Path:
        cluster = {
            "server": server,
            "certificate-authority-data": base64.b64encode(self.ca_file.read_bytes()).decode(),
            # Tells the operator that pod addresses can be dialled from this machine.
            "extensions": [{"name": SANDBOX_EXTENSION, "extension": {"podAccess": "pod-ip"}}],
        }
        context = {"cluster": _CONTEXT, "user": _CONTEXT, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": _CONTEXT,
            "clusters": [{"name": _CONTEXT, "cluster": cluster}],
            "contexts": [{"name": _CONTEXT, "context": context}],
            "users": [{"name": _CONTEXT, "user": {"token": token}}],
        }
        return write_private(path, yaml.safe_dump(config).encode())


def write_private(path: Path, content: bytes) -> Path:
    """Write a file atomically, readable only by this user."""
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    return partial.replace(path)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _certificate_builder(
    name: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    # From Python 3.13, verification requires both key identifiers and the CA's key usage.
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _CONTEXT)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False
        )
    )


def _ca_certificate(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _certificate_builder(_CONTEXT, key, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )


def _server_certificate(
    key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey
) -> x509.Certificate:
    names = [x509.IPAddress(ipaddress.IPv4Address("127.0.0.1")), x509.DNSName("localhost")]
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        _certificate_builder("localhost", key, ca_key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
