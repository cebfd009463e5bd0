"""Port-forwarding against a fake API server. The end-to-end tests use a real kubelet."""

import base64
import hashlib
import struct
import threading

import pytest
from websocket import ABNF
from websocket._abnf import frame_buffer

from controller.kube.cluster import connect
from controller.kube.pods import PodAddress, PodIpAccess
from tests.support.runtime.wire_server import Authority, answer, encoded, hang_up, kubeconfig_text, stall

POD = PodAddress("shop", "db-0", "")


def forwarding(conversation):
    def upgrade(handler):
        key = handler.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        handler.send_response(101)
        handler.send_header("Upgrade", "websocket")
        handler.send_header("Connection", "Upgrade")
        handler.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        handler.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        handler.end_headers()

        def send(*messages):
            frames = (ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, message).format() for message in messages)
            handler.wfile.write(b"".join(frames))

        send(b"\x00" + struct.pack("<H", 3306), b"\x01" + struct.pack("<H", 3306))
        conversation(send, frame_buffer(handler.rfile.read, True).recv_frame)
        hang_up(handler)

    return upgrade


@pytest.fixture
def server(tmp_path):
    authority = Authority(tmp_path)
    with authority.server() as server:
        cluster = {"certificate-authority-data": encoded(authority.pem)}
        (tmp_path / "config").write_text(kubeconfig_text(server.url, {"token": "t"}, cluster))
        server.cluster = connect(tmp_path / "config")
        server.pods = server.cluster.pods
        yield server


def test_bytes_pass_both_ways_and_the_servers_last_words_arrive(server):
    farewell = bytes(range(256)) * 4000

    def conversation(send, receive):
        send(b"\x00hel", b"\x00lo")
        send(receive().data.upper(), b"\x00" + farewell)

    server.will(forwarding(conversation))
    with server.pods.connect(POD, 3306, 30) as link, link.makefile("rb") as reader:
        assert reader.read(5) == b"hello"
        link.sendall(b"quit")
        assert reader.read() == b"QUIT" + farewell
    assert server.seen[0].target == "/api/v1/namespaces/shop/pods/db-0/portforward?ports=3306"
    assert server.seen[0].headers["Authorization"] == "Bearer t"


def test_ordinary_requests_go_on_beside_an_open_tunnel(server):
    server.will(forwarding(lambda send, receive: send(receive().data)), answer(body={"major": "1"}))
    with server.pods.connect(POD, 3306, 30) as link:
        assert server.cluster.transport.get_path("/version") == b'{"major": "1"}'
        link.sendall(b"x")
        assert link.recv(1) == b"x"
    tunnel, request = server.seen
    assert tunnel.port != request.port and "Upgrade" not in request.headers


def test_a_port_that_refuses_ends_the_stream_without_passing_the_complaint_off_as_data(server):
    server.will(forwarding(lambda send, receive: (send(b"\x01connection refused"), receive())))
    with server.pods.connect(POD, 3306, 30) as link:
        assert link.recv(100) == b""


def test_closing_the_socket_closes_the_tunnel(server):
    closed = threading.Event()
    server.will(forwarding(lambda send, receive: receive().opcode == ABNF.OPCODE_CLOSE and closed.set()))
    server.pods.connect(POD, 3306, 30).close()
    assert closed.wait(30)


@pytest.mark.parametrize(
    ("refusal", "complaint"),
    [(answer(403), "get and create on pods/portforward"), (answer(404), "no such pod"), (hang_up, "")],
)
def test_a_refusal_names_the_pod_and_the_cause(server, refusal, complaint):
    server.will(refusal)
    with pytest.raises(OSError, match=f"port 3306 of pod shop/db-0.*{complaint}"):
        server.pods.connect(POD, 3306, 30)


def test_a_silent_api_server_times_out(server):
    server.will(stall)
    with pytest.raises(OSError, match="timed out"):
        server.pods.connect(POD, 3306, 0.1)


def test_a_pod_without_an_address_is_not_taken_for_this_machine(server):
    with pytest.raises(OSError, match="no IP address yet"):
        PodIpAccess().connect(POD, server.server_port, 30)
