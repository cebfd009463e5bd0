"""Connects to pods by port-forwarding, for a process outside the pod network.

The `kubernetes` package's relay is not used: it has no time limits, and drops the last bytes that a server
sends before it closes the connection.
"""

import selectors
import socket
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPException
from urllib.parse import quote

import websocket
from loguru import logger
from urllib3.exceptions import HTTPError

from controller.kube.auth.credentials import ConfigError, Credentials, Identity
from controller.kube.http.connections import Dialer
from controller.kube.pods import PodAddress
from informers import Unauthorized

_PROTOCOL = "v4.channel.k8s.io"
# Each message starts with its channel, and the first on each channel holds only the port's number.
_DATA, _ERRORS = b"\x00", b"\x01"
_PING_SECONDS = 30.0
_REFUSALS = {
    403: "not allowed; it needs get and create on pods/portforward",
    404: "no such pod",
}


class PortForwardAccess:
    """Forwards each connection over its own WebSocket, with a thread that ends when either side closes."""

    def __init__(self, dialer: Dialer, credentials: Credentials) -> None:
        self._dialer = dialer
        self._credentials = credentials

    def connect(self, pod: PodAddress, port: int, timeout: float) -> socket.socket:
        target = f"port {port} of pod {pod.namespace}/{pod.name}"
        try:
            tunnel = self._credentials.send_as(
                self._credentials.current(), lambda identity: self._open(identity, pod, port, timeout)
            )
        except websocket.WebSocketBadStatusException as error:
            cause = _REFUSALS.get(error.status_code, f"the API server answered {error.status_code}")
            raise ConnectionError(f"cannot forward {target}: {cause}") from None
        except (websocket.WebSocketException, HTTPError, HTTPException, ConfigError, Unauthorized) as error:
            raise ConnectionError(f"cannot forward {target}: {error}") from None
        ours, theirs = socket.socketpair()
        ours.settimeout(timeout)
        theirs.settimeout(timeout)
        threading.Thread(target=_relay, args=(tunnel, ours, target), name="port-forward", daemon=True).start()
        return theirs

    def _open(self, identity: Identity, pod: PodAddress, port: int, timeout: float) -> websocket.WebSocket:
        server = self._dialer.address
        path = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}"
        connection = self._dialer.dial(identity.tls, timeout)
        connection.sock.settimeout(timeout)  # it was the limit on connecting, which may be shorter
        tunnel = websocket.WebSocket(skip_utf8_validation=True)
        try:
            tunnel.connect(  # type: ignore[no-untyped-call]
                f"ws://{server.netloc}{server.path}{path}/portforward?ports={port}",
                socket=connection.sock,  # already encrypted, hence the plain scheme
                header=[f"{name}: {value}" for name, value in identity.headers],
                subprotocols=[_PROTOCOL],
                timeout=timeout,
                redirect_limit=0,
            )
        except BaseException as error:
            connection.close()
            if isinstance(error, websocket.WebSocketBadStatusException) and error.status_code == 401:
                raise Unauthorized("the API server refused our credentials", code=401) from None
            raise
        return tunnel


def _relay(tunnel: websocket.WebSocket, local: socket.socket, target: str) -> None:
    with closing(local), selectors.DefaultSelector() as selector:
        try:
            if complaint := _copy(tunnel, local, selector):
                logger.debug("Forwarding {} ended: {}", target, complaint)
        except (OSError, websocket.WebSocketException) as error:
            logger.debug("Forwarding {} ended: {}", target, error)
    with suppress(OSError, websocket.WebSocketException):
        tunnel.send_close()
    tunnel.shutdown()  # type: ignore[no-untyped-call]


def _copy(tunnel: websocket.WebSocket, local: socket.socket, selector: selectors.BaseSelector) -> str:
    """Copies both ways until one side closes. Returns the kubelet's error message, if it sent one."""
    remote = tunnel.sock
    assert remote is not None
    selector.register(remote, selectors.EVENT_READ)
    selector.register(local, selectors.EVENT_READ)
    opened: set[bytes] = set()
    while True:
        if isinstance(remote, ssl.SSLSocket) and remote.pending():
            readable: list[object] = [remote]
        else:
            readable = [key.fileobj for key, _ in selector.select(_PING_SECONDS)]
        if not readable:
            tunnel.ping()  # load balancers drop idle connections, as during a long SQL statement
        if local in readable:
            if not (data := local.recv(32768)):
                return ""
            tunnel.send_binary(_DATA + data)
        if remote in readable:
            opcode, message = tunnel.recv_data(control_frame=True)
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return ""
            if opcode != websocket.ABNF.OPCODE_BINARY:
                continue
            channel, payload = bytes(message[:1]), message[1:]
            if channel not in opened:
                opened.add(channel)
            elif channel == _ERRORS:
                return str(payload.decode(errors="replace"))
            else:
                local.sendall(payload)
