"""A home folder, certificates and servers on loopback, from which a test makes one kubeconfig."""

import base64
import datetime
import ipaddress
import json
import select
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack
from dataclasses import dataclass

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from tests.support.runtime.wire_server import WireServer, answer

#: Every token and password contains this, so that a test can look for it in messages.
SECRET = "hunter2"
V1 = "client.authentication.k8s.io/v1"
V1BETA1 = "client.authentication.k8s.io/v1beta1"

_DISCOVERY = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
    "/api/v1": {
        "kind": "APIResourceList",
        "groupVersion": "v1",
        "resources": [{"name": "pods", "namespaced": True, "kind": "Pod", "verbs": ["get"]}],
    },
    "/pods/web": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}},
}


@dataclass
class Certificate:
    x509: x509.Certificate
    private: object

    @property
    def pem(self):
        return self.x509.public_bytes(Encoding.PEM).decode()

    @property
    def key(self):
        return self.key_as(PrivateFormat.TraditionalOpenSSL)

    def key_as(self, form, encryption=None):
        return self.private.private_bytes(Encoding.PEM, form, encryption or NoEncryption()).decode()


def certify(name, issuer=None, *, host=None, authority=False, key=None, days=1, identifiers=True):
    """A certificate, which signs itself unless it has an `issuer`. With negative `days` it has expired."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    signer = issuer.private if issuer else key
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer.x509.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - 2 * day,
        now + days * day,
    ).add_extension(x509.BasicConstraints(authority, None), critical=True)
    extensions = []
    if host:
        address = x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        extensions.append(x509.SubjectAlternativeName([address]))
    if identifiers:
        extensions.append(x509.SubjectKeyIdentifier.from_public_key(key.public_key()))
        extensions.append(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Certificate(builder.sign(signer, hashes.SHA256()), key)


def b64(text):
    return base64.b64encode(text.encode()).decode()


def dashed(fields):
    return {key.strip("_").replace("_", "-"): value for key, value in fields.items()}


class Site(ExitStack):
    """`url` is an API server that `ca` vouches for. It answers anybody, and `servers` record who asked."""

    def __init__(self, home):
        super().__init__()
        self.home = home
        self.ca = certify("kubernetes", authority=True)
        self.ada = certify("ada", self.ca)
        self.servers, self.proxied = [], []
        #: Variables, and the flags `kubeconfig`, `context` and `master`, for both clients.
        self.environ, self.flags = {}, {}
        #: The flags that replace parts of the context, as fields of `Overrides`.
        self.overrides = {}
        self.url = self.serve(certify("server", self.ca, host="127.0.0.1"))

    def serve(self, certificate=None, *chain):
        """Starts another API server and returns its URL. Without a certificate it speaks plain HTTP."""
        context = None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_ciphers("DEFAULT:@SECLEVEL=0")
            pems = [certificate.key, certificate.pem, *(each.pem for each in chain)]
            context.load_cert_chain(self.file("server.pem", "".join(pems)))
            context.load_verify_locations(cadata=self.ca.pem)
            context.verify_mode = ssl.CERT_OPTIONAL
        server = self.enter_context(WireServer(context))
        server.default = _answer_like_kubernetes
        self.servers.append(server)
        return server.url

    def file(self, name, content, mode=0o600):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return str(path)

    def document(self, user=None, *, name="one", namespace=None, **cluster):
        """A kubeconfig with one context. By default it trusts `ca`, and its user has a token."""
        cluster = {"server": self.url, "certificate-authority-data": b64(self.ca.pem)} | dashed(cluster)
        context = {"cluster": name, "user": name} | ({"namespace": namespace} if namespace else {})
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "preferences": {},
            "current-context": name,
            "clusters": [{"name": name, "cluster": {k: v for k, v in cluster.items() if v is not None}}],
            "contexts": [{"name": name, "context": context}],
            "users": [{"name": name, "user": {"token": SECRET} if user is None else user}],
        }

    def config(self, user=None, **options):
        return yaml.safe_dump(self.document(user, **options), allow_unicode=True, sort_keys=False)

    def user(self, **fields):
        return self.config(dashed(fields))

    def embedded(self, certificate=None, key=None):
        return {
            "client-certificate-data": b64(certificate or self.ada.pem),
            "client-key-data": b64(key or self.ada.key),
        }

    def plugin(self, command="login", *, version=V1BETA1, prints=None, script="", status=None, **fields):
        """Installs a plugin on the PATH, and returns a user who names it. It records how it was called."""
        reply = {"kind": "ExecCredential", "apiVersion": version, "spec": {}}
        reply["status"] = {"token": f"issued-{SECRET}"} if status is None else status
        printed = self.file("printed", json.dumps(reply) if prints is None else prints)
        record = f'printf "%s\\0" "$KUBERNETES_EXEC_INFO" "$PROFILE" "$@" > "{self.home}/called"'
        self.file(f"bin/{command}", f'#!/bin/sh\n{record}\n{script}\n/bin/cat "{printed}"\n', 0o700)
        return {"exec": {"apiVersion": version, "command": command, **fields}}

    def split(self, *texts):
        """Saves each text as a file of its own, and lists them in KUBECONFIG."""
        paths = [self.file(f"part {number}/config", text) for number, text in enumerate(texts)]
        self.environ["KUBECONFIG"] = ":".join(paths)

    def proxy(self, scheme, login=""):
        """Starts an HTTP or SOCKS5 proxy that leads only to `url`, and returns its URL. It records in `proxied`."""
        handshake = _socks_handshake if scheme.startswith("socks") else _connect_handshake
        site = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                site.proxied.append(handshake(self.rfile, self.wfile))
                with socket.create_connection(site.servers[0].server_address) as upstream:
                    _relay(self.connection, upstream)

        server = self.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        server.daemon_threads = True
        server.handle_error = lambda *_: None  # clients hang up without warning
        if scheme == "https":
            server.socket = self.servers[0].socket.context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self.callback(server.shutdown)
        return f"{scheme}://{login}127.0.0.1:{server.server_address[1]}"


def _answer_like_kubernetes(handler):
    path = handler.path.partition("?")[0]
    body = next((body for end, body in _DISCOVERY.items() if path.endswith(end)), None)
    answer(200 if body else 404, body, Content_Type="application/json")(handler)


def _connect_handshake(reader, writer):
    target = reader.readline().split()[1]
    headers = [line.split() for line in iter(reader.readline, b"\r\n")]
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return target, *(words[-1] for words in headers if words[0].lower() == b"proxy-authorization:")


def _socks_handshake(reader, writer):
    def counted():
        return reader.read(reader.read(1)[0])

    reader.read(1)
    with_password = 2 in counted()
    writer.write(b"\5\2" if with_password else b"\5\0")
    login = ()
    if with_password:
        reader.read(1)
        login = counted(), counted()
        writer.write(b"\1\0")
    by_name = reader.read(4)[3] == 3
    target = counted() if by_name else reader.read(4), reader.read(2)
    writer.write(b"\5\0\0\1" + bytes(6))
    return *target, *login


def _relay(one, other):
    peers = {one: other, other: one}
    while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
        peers[ready].sendall(data)
