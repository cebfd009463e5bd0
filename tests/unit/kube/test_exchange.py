"""HTTP as servers and proxies may speak it, byte for byte."""

import gzip
import io
import itertools
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3.connection import HTTPConnection

from controller.kube.auth.credentials import ClusterConfig, Credentials, Identity
from controller.kube.client import Request
from controller.kube.http.exchange import NETWORK_ERRORS, Exchange
from controller.kube.http.transport import Transport
from controller.kube.resources import PODS
from informers import BadRequest, Scope, Unreachable
from tests.support.runtime.transports import READ, WRITE, transport_to, watch
from tests.support.runtime.wire_server import WireServer, answer, hang_up

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b'Content-Length: 7\r\n\r\n{"a":1}'
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
PACKED = gzip.compress(b'{"a":1}', mtime=0)


@pytest.fixture
def server():
    with WireServer() as server:
        yield server


def verbatim(reply, then=lambda handler: None):
    def write(handler):
        handler.wfile.write(reply)
        then(handler)

    return write


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Pieces(io.RawIOBase):
    """Gives at most one piece for each read, as a network may."""

    def __init__(self, pieces):
        self._pieces, self._rest = iter(pieces), b""

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self._rest or next(self._pieces, b"")
        size = min(len(piece), len(buffer))
        buffer[:size], self._rest = piece[:size], piece[size:]
        return size


def read_reply(pieces, limit=1000):
    def ignore(*arguments):
        pass

    connection = HTTPConnection("127.0.0.1")
    connection.sock = SimpleNamespace(
        makefile=lambda *arguments, **options: Pieces(pieces), settimeout=ignore, sendall=ignore, close=ignore
    )
    exchange = Exchange(connection, time.monotonic() + 60)
    exchange.send("GET", "/", {}, None)
    return exchange.response.status, exchange.read(limit)


@pytest.mark.parametrize(
    "reply",
    [
        WHOLE,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + WHOLE,
        CHUNKED + b'3;x=y\r\n{"a\r\n4\r\n":1}\r\n0\r\nContent-Encoding: gzip\r\n\r\n',
        OK + b'\r\n{"a":1}',
        WHOLE.replace(b"\r", b""),
        CHUNKED + b'7 \r\n{"a":1}\r\n0\r\n\r\n',
        OK + b"content-encoding: GZIP\r\n\r\n" + gzip.compress(b'{"a"') + gzip.compress(b":1}"),
    ],
    ids=[
        "sized",
        "after interim replies",
        "chunked with a trailer",
        "ended by closing",
        "bare line feeds",
        "a space after a size",
        "packed twice",
    ],
)
@given(cuts=st.sets(st.integers(1, 150)))
def test_a_reply_reads_the_same_wherever_it_is_cut(reply, cuts):
    edges = [0, *sorted(cut for cut in cuts if cut < len(reply)), len(reply)]
    assert read_reply(reply[a:b] for a, b in itertools.pairwise(edges)) == (200, b'{"a":1}')


@pytest.mark.parametrize("reply", [WHOLE, CHUNKED + chunk(b"{}") + chunk(b"")])
def test_no_beginning_of_a_reply_passes_for_the_whole(reply):
    for end in range(len(reply)):
        with pytest.raises(NETWORK_ERRORS):
            read_reply([reply[:end]])


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        CHUNKED + b"many\r\n{}\r\n",
        OK + b"Content-Encoding: gzip\r\n\r\n" + PACKED[:-3],
        OK + b"Content-Encoding: gzip\r\n\r\n{}",
    ],
)
def test_what_is_not_http_leaves_a_writes_fate_open(server, reply):
    server.will(verbatim(reply, hang_up))
    with pytest.raises(Unreachable, match="cut short or is not HTTP") as caught:
        transport_to(server.url).send(WRITE)
    assert caught.value.may_have_landed


@pytest.mark.parametrize(
    "reply",
    [
        WHOLE.replace(OK, OK + b"Connection: close\r\n"),
        WHOLE.replace(b"HTTP/1.1", b"HTTP/1.0"),
        WHOLE + b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n",
        WHOLE + b"junk",
    ],
)
def test_a_connection_that_is_ending_or_out_of_step_is_not_used_again(server, reply):
    server.will(verbatim(reply))
    transport = transport_to(server.url)
    assert [transport.send(WRITE), transport.send(WRITE)] == [b'{"a":1}', b"{}"]
    assert server.seen[0].port != server.seen[1].port


def test_only_lists_may_come_packed(server):
    transport = transport_to(server.url)
    transport.send(READ)
    watch(transport).close()
    transport.list_page(Scope(PODS), limit=1)
    codings = [seen.headers.get_all("Accept-Encoding") for seen in server.seen]
    assert codings == [["identity"], ["identity"], ["gzip"]]


def test_a_read_with_a_body_leaves_its_connection_in_step(server):
    transport = transport_to(server.url)
    transport.send(Request("get", PODS, "shop", "web", body={"a": 1}))
    transport.send(WRITE)
    assert [(seen.method, seen.body[:5]) for seen in server.seen] == [("GET", b'{"a":'), ("POST", b'{"met')]


def test_a_malformed_head_is_neither_logged_nor_quoted(server, caplog):
    server.will(verbatim(OK + b"you sent hunter2\r\nContent-Length: 2\r\n\r\n{}", hang_up))
    with caplog.at_level("DEBUG"), pytest.raises(Unreachable, match="not HTTP") as caught:
        transport_to(server.url).send(WRITE)
    assert "hunter2" not in f"{caught.value}{caplog.text}"


def test_a_redirect_is_not_followed(server):
    server.will(answer(307, Location=f"{server.url}/elsewhere"))
    with pytest.raises(BadRequest):
        transport_to(server.url).send(READ)
    assert len(server.seen) == 1


def test_one_replys_headers_do_not_reach_the_next(server):
    server.will(answer(200, PACKED, Content_Encoding="gzip"))
    transport = transport_to(server.url)
    assert [transport.send(READ), transport.send(READ)] == [b'{"a":1}', b"{}"]
    assert server.seen[0].port == server.seen[1].port


def test_endless_heads_and_bodies_are_given_up():
    with pytest.raises(NETWORK_ERRORS):
        read_reply(itertools.chain([OK], itertools.repeat(b"A: b\r\n" * 1000)))
    endless = itertools.chain([CHUNKED], itertools.repeat(chunk(b"x" * 100)))
    inflating = [OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(100_000))]
    for pieces in (endless, inflating):
        with pytest.raises(OSError, match="longer than 1000 bytes"):
            read_reply(pieces)


def test_the_timeout_bounds_a_dripping_head(server):
    def drip(handler):
        while not handler.server.stopping.wait(0.01):
            handler.wfile.write(b"A: b\r\n")

    server.will(verbatim(OK, drip))
    with pytest.raises(Unreachable, match="no answer in time"):
        transport_to(server.url).send(READ, timeout=0.1)


@pytest.mark.parametrize("value", ["hunter2\r\nImpersonate-User: root", "hunter2\n", "hunter2\0"])
def test_a_header_that_would_begin_another_line_is_neither_sent_nor_quoted(server, value):
    identity = Identity(headers=(("Impersonate-User", value),))
    with pytest.raises(BadRequest, match="control character") as caught:
        Transport(ClusterConfig(server.url, Credentials(lambda refused: identity))).send(READ)
    assert "hunter2" not in str(caught.value)
    assert not server.seen


def test_events_before_a_broken_chunk_are_delivered(server):
    server.will(verbatim(CHUNKED + chunk(b"one\n") + b"many\r\n"))
    chunks = iter(watch(transport_to(server.url)))
    assert next(chunks) == b"one\n"
    with pytest.raises(Unreachable, match="broke off"):
        next(chunks)


def test_a_watch_that_keeps_talking_outlasts_its_limit_on_silence(server, monkeypatch):
    heard = threading.Event()

    def go_on(handler):
        heard.wait(30)
        handler.wfile.write(chunk(b"two\n") + chunk(b""))

    server.will(verbatim(CHUNKED + chunk(b"one\n"), go_on))
    chunks = iter(watch(transport_to(server.url), silence=30))
    assert next(chunks) == b"one\n"
    later = time.monotonic() + 60
    monkeypatch.setattr("controller.kube.http.exchange.time", SimpleNamespace(monotonic=lambda: later))
    heard.set()
    assert list(chunks) == [b"two\n"]
