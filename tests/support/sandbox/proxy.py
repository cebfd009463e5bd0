"""A proxy in front of the API server that fails on request.

Verbs are RBAC's (get, list, watch, create, update, patch, delete). A resource is a plural, with any
subresource: "pods", "pods/status". Where either is None, everything matches.
"""

import contextlib
import http.client
import json
import socket
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_HOP_BY_HOP = {"connection", "content-length", "transfer-encoding", "host", "keep-alive"}
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(frozen=True)
class SeenRequest:
    verb: str
    resource: str
    name: str
    query: dict

    @classmethod
    def parse(cls, method, target):
        url = urlsplit(target)
        query, parts = dict(parse_qsl(url.query)), url.path.strip("/").split("/")
        parts = parts[2:] if parts[0] == "api" else parts[3:]
        if len(parts) > 2 and parts[0] == "namespaces":
            parts = parts[2:]
        name = "".join(parts[1:2])
        reading = "watch" if query.get("watch") in ("1", "true") else "get" if name or not parts else "list"
        return cls(_WRITES.get(method, reading), "/".join(parts[:1] + parts[2:3]) or url.path, name, query)

    def matches(self, verb, resource):
        return verb in (None, self.verb) and resource in (None, self.resource)


@dataclass
class Rule:
    verb: str | None
    resource: str | None
    times: float
    """How many more requests the rule applies to."""
    code: int | None = None  # None: forward the request and drop the reply.
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    late: float | None = None  # with a code: forward the request all the same, this many seconds later.
    forwarded: int = 0  # how many late requests have reached the API server


class FaultProxy:
    """A proxy that serves TLS with the sandbox's certificate and passes on each client's own token.

    `_changed` guards the rules, the held watches, the mode and the set of connections.
    """

    def __init__(self, control_plane):
        keys = control_plane.credentials
        self.requests = []
        self._changed = threading.Condition()
        self._rules = []
        self._held = set()
        self._connections = set()
        self._mode = "forward"
        self._upstream = urlsplit(control_plane.url).port
        self._as_client = ssl.create_default_context(cafile=keys.ca_file)
        self._as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._as_server.load_cert_chain(keys.cert_file, keys.key_file)
        self._server = _Server(("127.0.0.1", 0), _Connection)
        self._server.proxy = self
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), name="proxy", daemon=True).start()

    def seen(self, verb=None, resource=None):
        return [request for request in list(self.requests) if request.matches(verb, resource)]

    def count(self, verb=None, resource=None):
        return len(self.seen(verb, resource))

    def cut(self):
        """Break every open connection. New ones work."""
        with self._changed:
            for connection in self._connections:
                connection.sever()
            self._changed.notify_all()

    def refuse(self):
        """Simulate an outage: break every open connection, and each new one, until `resume`."""
        self._set_mode("refuse")
        self.cut()

    def stall(self, new_too=True):
        """Silence open connections for good without closing them. With `new_too`, also new ones until `resume`."""
        with self._changed:
            for connection in self._connections:
                connection.silent = True
            if new_too:
                self._mode = "stall"

    def resume(self):
        """End an outage or a stall, and forget all staged answers."""
        with self._changed:
            self._rules.clear()
            self._mode = "forward"

    def answer(self, code, verb=None, resource=None, *, times=1, retry_after=None, body=None):
        """Answer the next matching requests without forwarding them. `times` may be `math.inf`."""
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        return self._add(Rule(verb, resource, times, code, headers, _status(code) if body is None else body))

    def expire_watch(self, resource=None, *, times=1):
        """Answer the next watch as the server does for a forgotten version: 200, then a 410 in the stream."""
        return self.answer(
            200, "watch", resource, times=times, body=b'{"type":"ERROR","object":%s}\n' % _status(410)
        )

    def drop_reply(self, verb=None, resource=None, *, times=1):
        """Forward the next matching requests, wait for the reply, and close the connection instead."""
        return self._add(Rule(verb, resource, times))

    def delay(self, verb=None, resource=None, *, seconds, times=1):
        """Answer the next matching requests with a timeout, and forward each of them `seconds` later."""
        return self._add(Rule(verb, resource, times, 504, body=_status(504), late=seconds))

    @contextlib.contextmanager
    def hold_watch(self, resource):
        """Within the block, one resource's events wait in the proxy. Afterwards they all arrive."""
        with self._changed:
            self._held.add(resource)
        try:
            yield
        finally:
            with self._changed:
                self._held.discard(resource)
                self._changed.notify_all()

    def close(self):
        self.refuse()
        self._server.shutdown()
        self._server.server_close()

    def _set_mode(self, mode):
        with self._changed:
            self._mode = mode

    def _add(self, rule):
        with self._changed:
            self._rules.append(rule)
        return rule

    def _forward_late(self, rule, *request):
        def forward():
            upstream = http.client.HTTPSConnection("127.0.0.1", self._upstream, context=self._as_client)
            with contextlib.closing(upstream):
                upstream.request(*request)
                upstream.getresponse().read()
            with self._changed:
                rule.forwarded += 1

        timer = threading.Timer(rule.late, forward)
        timer.daemon = True
        timer.start()

    def _take_rule(self, request):
        with self._changed:
            self.requests.append(request)
            for rule in self._rules:
                if rule.times > 0 and request.matches(rule.verb, rule.resource):
                    rule.times -= 1
                    return rule
        return None


def _status(code):
    reason = "Expired" if code == 410 else http.HTTPStatus(code).phrase.replace(" ", "")
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
    return json.dumps({**status, "message": f"staged by the proxy: {reason}"}).encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Broken connections are expected here.
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            self.proxy._as_server.wrap_socket(request, server_side=True) as secured,
        ):
            super().finish_request(secured, address)


class _Connection(BaseHTTPRequestHandler):
    """One client's connection, and the one to the API server that serves it."""

    protocol_version = "HTTP/1.1"

    def handle(self):
        self.proxy = proxy = self.server.proxy
        self.upstream = http.client.HTTPSConnection("127.0.0.1", proxy._upstream, context=proxy._as_client)
        self.severed = False
        with proxy._changed:
            if proxy._mode == "refuse":
                return
            self.silent = proxy._mode == "stall"
            proxy._connections.add(self)
        try:
            super().handle()
        finally:
            with proxy._changed:
                proxy._connections.discard(self)
            self.upstream.close()

    def sever(self):
        self.severed = True
        for end in filter(None, (self.connection, self.upstream.sock)):
            # Bypass the TLS layer, whose state belongs to the thread that is reading.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(end, socket.SHUT_RDWR)

    def relay(self):
        request = SeenRequest.parse(self.command, self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._wait_while_held(None)
        rule = self.proxy._take_rule(request)
        if rule and rule.late is not None:
            self.proxy._forward_late(rule, self.command, self.path, body or None, _end_to_end(self.headers))
        if rule and rule.code:
            self._reply(rule.code, {"Content-Type": "application/json", **rule.headers}, [rule.body], None)
            return
        self.upstream.request(self.command, self.path, body or None, _end_to_end(self.headers))
        reply = self.upstream.getresponse()
        if rule:
            raise ConnectionAbortedError
        chunks = iter(lambda: reply.read1(65536), b"")
        self._reply(
            reply.status,
            _end_to_end(reply.headers),
            chunks,
            request.resource if request.verb == "watch" else None,
        )
        reply.close()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _reply(self, code, headers, chunks, watched):
        self._wait_while_held(None)
        self.send_response_only(code)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, chunks):
            self._wait_while_held(watched)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self._wait_while_held(watched)
        self.wfile.write(b"0\r\n\r\n")

    def _wait_while_held(self, watched):
        with self.proxy._changed:
            self.proxy._changed.wait_for(
                lambda: self.severed or not (self.silent or watched in self.proxy._held)
            )
        if self.severed:
            raise ConnectionAbortedError

    def log_message(self, *_):
        pass


def _end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_BY_HOP}
