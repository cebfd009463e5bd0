"""Opening connections to the API server, and keeping idle ones."""

import socket
import ssl
import tempfile
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, make_headers, parse_url

from controller.kube.auth.credentials import ClusterConfig, ConfigError, Tls
from controller.kube.http.link import Link
from controller.kube.http.no_proxy import bypasses_proxy

CONNECT_SECONDS = 10.0
# Shorter than the minute after which load balancers commonly forget a connection without telling anyone.
IDLE_SECONDS = 50.0

_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), n)
        for name, n in _KEEPALIVE.items()
        if hasattr(socket, name)
    ),
]


class Dialer:
    """Connects with the given certificates, directly or through a proxy. Safe for any thread."""

    def __init__(self, config: ClusterConfig, *, strict_tls: bool = True) -> None:
        self._config = config
        self._strict_tls = strict_tls
        self.url = _parse(config.server, f"the server address {config.server}")
        self._proxy = _proxy_for(config, self.url)
        self._context: tuple[Tls, ssl.SSLContext] | None = None

    def dial(self, tls: Tls, timeout: float = CONNECT_SECONDS) -> HTTPConnection:
        """A connection on which nothing has been sent, so any failure here is safe to retry."""
        peer = self._proxy or self.url
        options: dict[str, Any] = {"timeout": timeout, "socket_options": _SOCKET_OPTIONS}
        connection: HTTPConnection
        if self.url.scheme == "https":
            options |= {"ssl_context": self._context_for(tls), "server_hostname": self._server_name()}
            connection = HTTPSConnection(_host(peer), _port(peer), **options)
        else:
            connection = HTTPConnection(_host(peer), _port(peer), **options)
        if self._proxy:
            login = make_headers(proxy_basic_auth=unquote(self._proxy.auth)) if self._proxy.auth else {}
            connection.set_tunnel(self.url.host or "", _port(self.url), login)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def _server_name(self) -> str:
        return self._config.tls_server_name or _host(self.url)

    def _context_for(self, tls: Tls) -> ssl.SSLContext:
        kept = self._context
        if kept is None or kept[0] != tls:
            kept = self._context = tls, _ssl_context(tls, self._config.verify, self._strict_tls)
        return kept[1]


class Pool:
    """Idle connections, newest first. It never blocks: callers are as many as the threads that we run."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._lock = threading.Lock()  # guards _idle
        self._idle: deque[tuple[Link, Tls, float]] = deque()

    def take(self, tls: Tls, timeout: float) -> Link:
        while True:
            with self._lock:
                if not self._idle:
                    break
                link, made_with, since = self._idle.pop()
            if made_with == tls and time.monotonic() - since < IDLE_SECONDS and link.is_open:
                return link
            link.close()
        return Link(self._dialer.dial(tls, timeout))

    def give_back(self, link: Link, tls: Tls) -> None:
        now = time.monotonic()
        with self._lock:
            self._idle.append((link, tls, now))
            # One for one, so that what a burst opened is closed again over time.
            expired = self._idle.popleft() if now - self._idle[0][2] >= IDLE_SECONDS else None
        if expired:
            expired[0].close()

    def clear(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, deque()
        for link, _, _ in idle:
            link.close()


def _ssl_context(tls: Tls, verify: bool, strict: bool) -> ssl.SSLContext:
    try:
        authority = tls.authority.decode("ascii", "ignore") if tls.authority else None
        context = ssl.create_default_context(cadata=authority)
    except (ssl.SSLError, ValueError):
        raise ConfigError("the cluster's certificate authority is not a PEM certificate") from None
    if not strict:
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if tls.certificate and tls.key:
        try:
            # The ssl module takes a key only from a file.
            with tempfile.TemporaryDirectory() as scratch:
                chain = Path(scratch, "client.pem")
                chain.write_bytes(tls.certificate + b"\n" + tls.key)
                context.load_cert_chain(chain, password="")
        except OSError as error:
            raise ConfigError(f"cannot use the client certificate and its key: {error}") from None
    return context


def _proxy_for(config: ClusterConfig, server: Url) -> Url | None:
    address = config.proxy
    if not address:
        from urllib.request import getproxies

        proxies = getproxies()
        if not bypasses_proxy(_host(server), _port(server), proxies.get("no", "")):
            address = proxies.get(server.scheme or "")
    if not address:
        return None
    proxy = _parse(address if "://" in address else f"http://{address}", "the proxy's address")
    if proxy.scheme != "http":
        raise ConfigError("only proxies with an http:// address are supported")
    return proxy


def _parse(address: str, what: str) -> Url:
    try:
        url = parse_url(address)
    except LocationParseError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{what} is not an http:// or https:// URL")
    return url


def _host(url: Url) -> str:
    return (url.host or "").strip("[]")


def _port(url: Url) -> int:
    return url.port or (443 if url.scheme == "https" else 80)
