"""HTTP as servers and proxies may speak it, byte for byte."""

import gzip
import itertools
import socket
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.kube.auth.credentials import ClusterConfig, Credentials, Identity
from controller.kube.client import Request
from controller.kube.http.link import Link, NotHttp
from controller.kube.http.replies import Reply
from controller.kube.http.streams import arrivals
from controller.kube.http.transport import Transport
from controller.kube.resources import PODS
from informers import BadRequest, Scope, Unreachable
from tests.support.runtime.wire_server import WireServer, answer, hang_up
from tests.unit.kube.test_transport import READ, WRITE, transport_to, watch

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b'Content-Length: 7\r\n\r\n{"a":1}'
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
PACKED = gzip.compress(b'{"a":1}', mtime=0)
NEVER = float("inf")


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


def link_reading(pieces):
    pieces = iter(pieces)
    return Link(
        SimpleNamespace(sock=SimpleNamespace(recv=lambda size: next(pieces, b"")), close=lambda: None)
    )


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
    read = Reply(link_reading(reply[a:b] for a, b in itertools.pairwise(edges)), NEVER)
    assert (read.status, read.read(NEVER)) == (200, b'{"a":1}')


@pytest.mark.parametrize("reply", [WHOLE, CHUNKED + chunk(b"{}") + chunk(b"")])
def test_no_beginning_of_a_reply_passes_for_the_whole(reply):
    for end in range(len(reply)):
        with pytest.raises(NotHttp):
            Reply(link_reading([reply[:end]]), NEVER).read(NEVER)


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


def test_a_closed_link_keeps_nothing_of_a_broken_reply():
    link = link_reading([CHUNKED + chunk(b"half")])
    Reply(link, NEVER).close()
    assert link.take_body() == b""


def test_one_replys_headers_do_not_reach_the_next(server):
    server.will(answer(200, PACKED, Content_Encoding="gzip"))
    transport = transport_to(server.url)
    assert [transport.send(READ), transport.send(READ)] == [b'{"a":1}', b"{}"]
    assert server.seen[0].port == server.seen[1].port


def test_endless_heads_and_bodies_are_given_up():
    with pytest.raises(NotHttp):
        Reply(link_reading(itertools.chain([OK], itertools.repeat(b"A: b\r\n" * 1000))), NEVER)
    endless = itertools.chain([CHUNKED], itertools.repeat(chunk(b"x" * 100)))
    inflating = [OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(100_000))]
    for pieces in (endless, inflating):
        with pytest.raises(OSError, match="longer than 1000 bytes"):
            Reply(link_reading(pieces), NEVER).read(NEVER, 1000)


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


def test_events_before_a_broken_chunk_are_delivered():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(CHUNKED)
        chunks = iter(Reply(Link(SimpleNamespace(sock=ours, close=ours.close)), NEVER))
        theirs.sendall(chunk(b"one\n") + b"many\r\n")
        assert next(chunks) == b"one\n"
        with pytest.raises(Unreachable, match="broke off"):
            next(chunks)


@pytest.mark.parametrize(
    ("sent", "seconds_between", "expected"),
    [
        ([b"a\n", b"b\n", b"c\n"], 0, [b"a\n", b"b\n", "pause", b"c\n", "pause"]),
        ([b"a\n", b"b\n", b"c\n"], 1, [b"a\n", b"b\n", b"c\n"]),
        ([b"a", b"b", b"c\n"], 0, [b"a", b"b", b"c\n"]),
    ],
    ids=["a burst", "lone events", "one event in parts"],
)
def test_a_watch_pauses_only_to_gather_a_burst(monkeypatch, sent, seconds_between, expected):
    heard, ours, theirs = [], *socket.socketpair()
    clock = itertools.count(0, seconds_between).__next__
    paced = SimpleNamespace(monotonic=clock, sleep=lambda seconds: heard.append("pause"))
    monkeypatch.setattr("controller.kube.http.streams.time", paced)
    with ours, theirs:
        ours.settimeout(60)
        theirs.sendall(CHUNKED + chunk(sent[0]))
        left = iter([*sent[1:], b""])
        for body in arrivals(Link(SimpleNamespace(sock=ours))):
            heard.append(body)
            theirs.sendall(chunk(next(left)))
    assert heard == expected
