"""A scripted HTTP server on loopback, and certificates for it."""

import base64
import datetime
import ipaddress
import json
import ssl
import threading
from collections import deque
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes
    port: int
    certificate_name: str | None


def answer(status=200, body=None, **headers):
    payload = body if isinstance(body, bytes) else json.dumps(body or {}).encode()

    def write(handler):
        handler.send_response(status)
        for name, value in {**headers, "Content-Length": len(payload)}.items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(payload)

    return write


def hang_up(handler):
    handler.close_connection = True


def stall(handler):
    handler.server.stopping.wait()
    handler.close_connection = True


def stream(*chunks, then=None):
    def write(handler):
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for chunk in chunks:
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if then:
            then(handler)
        else:
            handler.wfile.write(b"0\r\n\r\n")

    return write


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        peer = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        name = peer["subject"][0][0][1] if peer else None
        server = self.server
        server.seen.append(
            Seen(self.command, self.path, self.headers, self.body, self.client_address[1], name)
        )
        (server.script.popleft() if server.script else server.default)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = serve

    def log_message(self, *arguments):
        pass


class WireServer(ThreadingHTTPServer):
    """Answers from `script` in turn, then with `default`; `seen` is what arrived."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.script, self.seen, self.default = deque(), [], answer()
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def will(self, *answers):
        self.script.extend(answers)

    def handle_error(self, request, client_address):
        """Ignores errors, since the tests' clients hang up on purpose."""

    def __exit__(self, *exception):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.pem = self._sign("authority", self._key, x509.BasicConstraints(True, None), usage)

    def issue(self, name, host="127.0.0.1"):
        """A certificate and its key, in PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        address = x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self._sign(name, key, x509.SubjectAlternativeName([address]), issuer), key.private_bytes(
            *plain
        )

    def server(self, host="127.0.0.1"):
        chain = self._folder / "server.pem"
        chain.write_bytes(b"".join(self.issue("server", host)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain)
        context.load_verify_locations(cadata=self.pem.decode())
        context.verify_mode = ssl.CERT_OPTIONAL
        return WireServer(context)

    def _sign(self, name, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        subject, issuer = (
            x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, n)]) for n in (name, "authority")
        )
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def encoded(pem):
    return base64.b64encode(pem).decode()


def kubeconfig_text(server, user=None, cluster=None, name="test", namespace=None):
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": name, "user": user or {}}],
    }
    return yaml.safe_dump(document, allow_unicode=True)
