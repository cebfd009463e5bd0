"""The client over real sockets, against servers on loopback that misbehave."""

import datetime
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
import tracemalloc

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from controller.kube.addresses import Address
from controller.sandbox.datadog.api import API_KEY, Fault
from controller.sandbox.datadog.server import DatadogServer
from controller.slo.datadog.client import DatadogClient
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import NoAnswer, NoConnection, Rejected
from controller.slo.datadog.transport import MAX_REPLY_BYTES, HttpTransport
from tests.support.slo.wiring import KEYS, UID, definition

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def server():
    with DatadogServer() as server:
        yield server


def client_for(url, proxy=None, deadline=30):
    proxy = proxy and Address.parse("proxy", proxy)
    return DatadogClient(HttpTransport(Address.parse("url", url), proxy, deadline), KeySource(KEYS, None))


def test_all_five_calls_work_over_http(server):
    client = client_for(server.url)
    slo = client.create(definition(name="Größe"))
    assert client.find(UID, True) == [slo.id]
    assert client.update(slo.id, definition(name="変更"))
    assert client.get(slo.id).name == "変更"
    assert client.delete(slo.id, False)
    assert client.get(slo.id) is None


@pytest.mark.parametrize(
    "fault",
    [
        Fault(lose_reply=True),
        Fault(status=502, commit=True),
        Fault(garbage=b"\x00\xff" + API_KEY.encode() + b"\r\n"),
        Fault(garbage=OK + b"Content-Length: 99\r\n\r\n{"),
        Fault(garbage=OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"),
        Fault(garbage=OK + b"Content-Encoding: gzip\r\n\r\nnot gzip"),
        Fault(garbage=OK + b"Content-Length: 1, 2\r\n\r\n{}"),
        Fault(garbage=OK + b"A: b\r\n" * 1000),
    ],
    ids=["lost", "502", "not-http", "cut-short", "bad-chunk", "bad-gzip", "two-lengths", "endless-headers"],
)
def test_a_create_with_a_broken_reply_is_doubtful_and_never_sent_again(server, fault):
    server.stage(fault)
    with pytest.raises(NoAnswer) as raised:
        client_for(server.url).create(definition())
    assert len(server.calls()) == 1
    assert API_KEY not in str(raised.value)


@pytest.mark.parametrize(
    "fault",
    [
        Fault(stall=True),
        Fault(garbage=OK + b"A: " + b"b" * 60000, drip=0.05),
        Fault(garbage=OK + b"\r\n" + b" " * 10**6, drip=0.002),
    ],
    ids=["silence", "dripping-header", "dripping-body"],
)
def test_silence_and_drips_end_at_the_deadline(server, fault):
    server.stage(fault)
    with pytest.raises(NoAnswer, match=r"did not answer within 0\.5 s"):
        client_for(server.url, deadline=0.5).find(UID, False)


def test_an_oversized_reply_is_refused_before_it_fills_the_memory(server):
    server.stage(Fault(garbage=OK + b"\r\n" + b" " * (8 * MAX_REPLY_BYTES)))
    tracemalloc.start()
    try:
        with pytest.raises(NoAnswer, match="larger than 16 MiB"):
            client_for(server.url).find(UID, False)
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_REPLY_BYTES
    finally:
        tracemalloc.stop()


def test_a_refused_connection_is_certain_to_have_created_nothing():
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        with pytest.raises(NoConnection, match="refused"):
            client_for(f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}").create(definition())


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_the_keys_follow_no_redirect(server, status):
    with DatadogServer() as elsewhere:
        server.stage(Fault(status=status, headers={"Location": f"{elsewhere.url}/api/v1/slo"}))
        with pytest.raises(Rejected, match="redirects are not followed"):
            client_for(server.url).find(UID, False)
        assert elsewhere.calls() == []


class TlsFront(socketserver.BaseRequestHandler):
    """Terminates TLS in front of the simulated Datadog. It also acts as a proxy if it is sent CONNECT."""

    def handle(self):
        if self.request.recv(1, socket.MSG_PEEK) == b"C":
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += self.request.recv(1)
            self.server.tunnels.append(head.decode())
            self.request.sendall(OK + b"\r\n")
        try:
            outer = self.server.tls.wrap_socket(self.request, server_side=True)
        except OSError:
            return
        with outer, socket.create_connection(self.server.backend) as inner:
            while data := (source := select.select([outer, inner], [], [])[0][0]).recv(2**16):
                (inner if source is outer else outer).sendall(data)


def self_signed(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=stand-in")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + certificate.public_bytes(pem))
    return path


@pytest.fixture
def front(server, tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), TlsFront) as front:
        front.daemon_threads = True
        front.backend, front.tunnels = ("127.0.0.1", Address.parse("url", server.url).port), []
        front.certificate = self_signed(tmp_path / "front.pem")
        front.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        front.tls.load_cert_chain(front.certificate)
        front.where = f"127.0.0.1:{front.server_address[1]}"
        threading.Thread(target=front.serve_forever, args=(0.02,), daemon=True).start()
        yield front
        front.shutdown()


def test_the_keys_go_only_to_a_server_whose_certificate_is_trusted(server, front, monkeypatch):
    with pytest.raises(NoConnection, match="CERTIFICATE_VERIFY_FAILED"):
        client_for(f"https://{front.where}").find(UID, False)
    assert server.calls() == []
    monkeypatch.setenv("SSL_CERT_FILE", str(front.certificate))
    assert client_for(f"https://{front.where}").find(UID, False) == []


def test_a_proxy_gets_its_login_and_sees_no_key(server, front, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(front.certificate))
    client_for(f"https://{front.where}", proxy=f"http://me:p%40ss@{front.where}").create(definition())
    (tunnel,) = front.tunnels
    assert tunnel.startswith(f"CONNECT {front.where}") and "Basic bWU6cEBzcw==" in tunnel
    assert API_KEY not in tunnel and len(server.slos()) == 1
