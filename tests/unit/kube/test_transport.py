import gzip
import json
import socket
import threading
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from controller.kube.auth.credentials import ClusterConfig, Credentials, Identity
from controller.kube.client import Client, Request
from controller.kube.http.transport import Transport
from controller.kube.resources import NODES, PODS, SECRETS, STATEFUL_SETS
from controller.runtime import result_of
from informers import (
    BadRequest,
    Expired,
    Forbidden,
    Scope,
    Selector,
    ServerError,
    TooManyRequests,
    Unreachable,
)
from tests.support.runtime.transports import READ, WRITE, transport_to, watch
from tests.support.runtime.wire_server import WireServer, answer, hang_up, stall, stream

SOON = {"details": {"retryAfterSeconds": 0.01}}


def query(seen):
    return dict(parse_qsl(urlsplit(seen.target).query))


@pytest.fixture
def server():
    with WireServer() as server:
        yield server


@pytest.fixture
def transport(server):
    transport = transport_to(server.url)
    yield transport
    transport.close()


@pytest.mark.parametrize(
    ("request_", "line"),
    [
        (READ, "GET /api/v1/namespaces/shop/pods/web"),
        (WRITE, "POST /api/v1/namespaces/shop/pods"),
        (Request("list", PODS, query={"labelSelector": "a=b"}), "GET /api/v1/pods?labelSelector=a%3Db"),
        (Request("delete", NODES, "shop", "n", body={}), "DELETE /api/v1/nodes/n"),
        (Request("get", PODS, "shop", "a b?c#é"), "GET /api/v1/namespaces/shop/pods/a%20b%3Fc%23%C3%A9"),
        (
            Request("replace", STATEFUL_SETS, "shop", "db", "status", {}),
            "PUT /apis/apps/v1/namespaces/shop/statefulsets/db/status",
        ),
    ],
)
def test_requests_go_to_their_paths(server, transport, request_, line):
    transport.send(request_)
    assert [f"{seen.method} {seen.target}" for seen in server.seen] == [line]


@pytest.mark.parametrize(("namespace", "name"), [("shop", ""), ("shop", ".."), ("shop", "a/b"), ("", "web")])
def test_a_name_that_would_reach_other_objects_is_never_sent(server, transport, namespace, name):
    with pytest.raises(BadRequest):
        Client(transport).delete(PODS, namespace, name)
    assert server.seen == []


@pytest.mark.parametrize(
    ("kind", "content_type"),
    [
        ("merge", "application/merge-patch+json"),
        ("json", "application/json-patch+json"),
        ("strategic", "application/strategic-merge-patch+json"),
        ("apply", "application/apply-patch+yaml"),
    ],
)
def test_a_patch_names_its_type(server, transport, kind, content_type):
    Client(transport).patch(PODS, "shop", "web", {"a": "é"}, type=kind)
    assert server.seen[0].headers["Content-Type"] == content_type
    assert json.loads(server.seen[0].body) == {"a": "é"}


def test_a_server_address_may_have_a_path(server):
    transport_to(f"{server.url}/clusters/one").send(READ)
    assert server.seen[0].target == "/clusters/one/api/v1/namespaces/shop/pods/web"


def test_requests_share_a_connection_but_forks_and_watches_do_not(server, transport):
    server.will(answer(), stream(b"{", b"}"), answer(403), answer())
    assert [transport.send(READ), transport.send(READ)] == [b"{}", b"{}"]
    with pytest.raises(Forbidden):
        transport.send(READ)
    transport.send(READ)
    transport.fork().send(READ)
    watch(transport).close()
    ports = [seen.port for seen in server.seen]
    assert len(set(ports[:4])) == 1
    assert len(set(ports)) == 3


@pytest.mark.parametrize("request_", [READ, WRITE])
def test_a_429_is_sent_again_when_the_server_said(server, transport, request_):
    server.will(answer(429, SOON), answer(200, {"ok": 1}))
    assert json.loads(transport.send(request_)) == {"ok": 1}


def test_a_wait_past_the_deadline_is_left_to_the_caller(server, transport):
    server.will(answer(429, Retry_After=120))
    with pytest.raises(TooManyRequests) as caught:
        transport.send(READ, timeout=30)
    assert (caught.value.retry_after, len(server.seen)) == (120, 1)


def test_retries_are_bounded(server, transport):
    server.default = answer(503, SOON)
    with pytest.raises(ServerError):
        transport.send(READ)
    assert len(server.seen) == 11


@pytest.mark.parametrize("failure", [hang_up, answer(504, SOON), stream(b"{", then=hang_up)])
def test_a_write_whose_fate_is_unknown_is_not_sent_again_but_a_read_is(server, transport, failure):
    server.will(failure, failure)
    with pytest.raises((Unreachable, ServerError)) as caught:
        transport.send(WRITE)
    assert caught.value.may_have_landed
    assert transport.send(READ) == b"{}"
    assert [seen.method for seen in server.seen] == ["POST", "GET", "GET"]


def test_a_broken_connection_has_a_reason_fit_for_a_condition(server, transport):
    server.will(hang_up)
    with pytest.raises(Unreachable) as caught:
        transport.send(WRITE)
    assert result_of(caught.value).reason == "Unreachable"


def test_a_body_shorter_than_announced_is_no_reply(server, transport):
    def cut(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n{}")
        hang_up(handler)

    server.will(cut)
    with pytest.raises(Unreachable, match="cut short"):
        transport.send(WRITE)


def test_a_write_that_found_no_server_is_known_not_to_have_landed():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match=r"cannot reach 127.0.0.1:\d+: Connection refused") as caught:
            transport_to(f"http://127.0.0.1:{bound.getsockname()[1]}").send(WRITE)
    assert not caught.value.may_have_landed


def drip(handler):
    while not handler.server.stopping.wait(0.01):
        handler.wfile.write(b"1\r\n \r\n")


@pytest.mark.parametrize("behaviour", [stall, stream(b"{", then=stall), stream(then=drip)])
def test_the_timeout_bounds_a_silent_or_dripping_server(server, transport, behaviour):
    server.default = behaviour
    with pytest.raises(Unreachable, match="no answer in time"):
        transport.send(READ, timeout=0.1)


def test_the_guard_is_asked_before_each_attempt_of_a_write_and_never_for_a_read(server, transport):
    permits = [True]

    def guard():
        permits.pop()

    guarded = transport.fork(guard=guard)
    server.will(answer(429, SOON))
    with pytest.raises(IndexError):
        guarded.send(WRITE)
    guarded.send(READ)
    assert [seen.method for seen in server.seen] == ["POST", "GET"]


def test_the_rate_limit_holds_requests_back_but_not_an_unlimited_fork(server):
    transport = transport_to(server.url, qps=0.001, burst=2)
    transport.send(READ)
    transport.send(READ)
    with pytest.raises(Unreachable, match="our own limit") as caught:
        transport.send(WRITE, timeout=0.01)
    transport.fork(limited=False).send(READ)
    assert not caught.value.may_have_landed
    assert len(server.seen) == 3


def test_the_observer_hears_of_every_attempt(server, transport):
    heard = []
    server.will(hang_up, answer(429, SOON))
    transport.fork(observer=lambda method, code, seconds: heard.append((method, code))).send(READ)
    assert heard == [("GET", "<error>"), ("GET", "429"), ("GET", "200")]


def test_a_list_asks_for_the_latest_state_and_unpacks_a_compressed_page(server, transport):
    page = b'{"items": "%b"}' % (b"x" * 1_000_000)
    server.will(answer(200, gzip.compress(page), Content_Encoding="gzip"))
    assert transport.list_page(Scope(PODS, "shop", Selector.of("a=b")), limit=500, token="t+1") == page
    assert query(server.seen[0]) == {"limit": "500", "continue": "t+1", "labelSelector": "a=b"}


def test_a_list_from_inside_a_cluster_is_compressed_too(server):
    config = ClusterConfig(server.url, Credentials(lambda refused: Identity()), reaches_pods=True)
    Transport(config).list_page(Scope(PODS), limit=500)
    assert server.seen[0].headers["Accept-Encoding"] == "gzip"


def test_metadata_only_scopes_never_ask_for_the_data(server, transport):
    scope = Scope(SECRETS, metadata_only=True)
    transport.list_page(scope, limit=1)
    watch(transport, scope).close()
    assert [seen.headers["Accept"] for seen in server.seen] == [
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    ]


def test_a_watch_resumes_with_bookmarks_and_ends_on_a_normal_close(server, transport):
    server.will(stream(b"one\n", b"two\n"))
    assert b"".join(watch(transport)) == b"one\ntwo\n"
    wanted = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": "300", "resourceVersion": "7"}
    assert query(server.seen[0]) == wanted


@pytest.mark.parametrize(("status", "error"), [(410, Expired), (429, TooManyRequests), (403, Forbidden)])
def test_a_refused_watch_raises_instead_of_streaming_the_refusal(server, transport, status, error):
    server.will(answer(status, {"message": "no"}, Retry_After=3))
    with pytest.raises(error, match="no") as caught:
        watch(transport)
    assert caught.value.retry_after == 3


@pytest.mark.parametrize("end", [stall, hang_up])
def test_a_silent_or_cut_watch_raises_after_delivering_what_came(server, transport, end):
    server.will(stream(b"one\n", then=end))
    chunks = iter(watch(transport, silence=2))
    assert next(chunks) == b"one\n"
    with pytest.raises(Unreachable, match="broke off"):
        next(chunks)


def test_closing_a_watch_from_another_thread_ends_a_blocked_read(server, transport):
    server.will(stream(b"one\n", then=stall))
    events = watch(transport, silence=3600)
    chunks = iter(events)
    next(chunks)
    threading.Timer(0.02, events.close).start()
    assert list(chunks) == []
    events.close()


def test_closing_the_transport_ends_a_wait_between_attempts(server, transport):
    server.will(answer(429, Retry_After=600))
    threading.Timer(0.02, transport.close).start()
    with pytest.raises(TooManyRequests):
        transport.send(READ, timeout=3600)
    assert len(server.seen) == 1


def test_a_success_that_is_no_json_object_is_an_error(server, transport):
    server.will(answer(200, b"<html>Please log in</html>"))
    with pytest.raises(ServerError, match="not answer like a Kubernetes API server"):
        transport.send(WRITE)


def test_a_slow_login_does_not_use_up_the_requests_time(server, monkeypatch):
    now = [0.0]

    def log_in(refused):
        now[0] += 100
        return Identity()

    monkeypatch.setattr("controller.kube.http.transport.time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr("controller.kube.http.exchange.time", SimpleNamespace(monotonic=lambda: now[0]))
    assert Transport(ClusterConfig(server.url, Credentials(log_in))).send(READ, timeout=30) == b"{}"
