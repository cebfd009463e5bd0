"""Certificates of a user's own, laid out as cert-manager writes them."""

import base64
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controller.kube.resources import SECRETS

#: When a fake cluster's clock starts.
START = datetime(2030, 1, 1, tzinfo=UTC)
BOTH_USAGES = (ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH)


class Issued:
    """A certificate and its key. Without an issuer it is a root authority."""

    def __init__(
        self, name, issuer=None, *, since=START, days=3000, key=None, is_authority=True, extensions=()
    ):
        self.issuer = issuer
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        signer = issuer or self
        builder = x509.CertificateBuilder(
            signer.name,
            self.name,
            self.key.public_key(),
            x509.random_serial_number(),
            since,
            since + timedelta(days),
        )
        for extension in (x509.BasicConstraints(is_authority, None), *extensions):
            builder = builder.add_extension(extension, critical=False)
        self.pem = builder.sign(signer.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    def issue(self, name="NDB Node", *, days=90, dns_names=(), usages=BOTH_USAGES, **options):
        names = [x509.SubjectAlternativeName(map(x509.DNSName, dns_names))] if dns_names else []
        extensions = [x509.ExtendedKeyUsage(usages), *names]
        return Issued(name, self, days=days, is_authority=False, extensions=extensions, **options)

    @property
    def files(self):
        chain = [self]
        while chain[-1].issuer:
            chain.append(chain[-1].issuer)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        return {
            "tls.crt": "".join(each.pem for each in chain[:-1] or chain),
            "tls.key": self.key.private_bytes(*form, serialization.NoEncryption()).decode(),
            "ca.crt": chain[-1].pem,
        }


def tls_secret(name, files):
    data = {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


def files_in(cluster, secret):
    return {
        key: base64.b64decode(value).decode()
        for key, value in cluster.manifest(SECRETS, secret)["data"].items()
    }


def pass_days(cluster, days):
    cluster.clock.advance(days * 86400)
    cluster.settle()
