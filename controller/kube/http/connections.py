"""Opens urllib3 connections, and keeps idle ones.

urllib3's pool connects and sends in one call. We need the moment between the two: until then a write is known
not to have landed, and that is when the lease is checked.
"""

import re
import ssl
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import NewConnectionError
from urllib3.util import make_headers

from controller.kube.addresses import SOCKS_SCHEMES, Address, bypasses_proxy
from controller.kube.auth.credentials import ClusterConfig, ConfigError, Tls
from controller.kube.http.exchange import is_timeout

_CONNECT_SECONDS = 10.0
_SOCKS5 = 2  # PySocks' number for it
# Shorter than the minute after which load balancers commonly forget a connection without telling anyone.
IDLE_SECONDS = 50.0
# OpenSSL's codes for the checks that only strict verification makes.
_STRICT_CHECKS = range(78, 95)
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*+-----END CERTIFICATE-----")


def keepalive_options() -> Any:
    """TCP keepalive that notices a dead peer in a minute. The import takes 0.3 s, so call it before any request."""
    from kubernetes.utils.keepalive import tcp_keepalive_socket_options

    return tcp_keepalive_socket_options(idle=30, interval=10, count=3)


def dial(
    server: Address,
    proxy: Address | None,
    context: Callable[[], ssl.SSLContext],
    timeout: float,
    keepalive: Any,
    server_name: str | None = None,
) -> HTTPConnection:
    """A connection on which nothing has been sent, so any failure here is safe to retry."""
    options: dict[str, Any] = {"timeout": min(timeout, _CONNECT_SECONDS), "socket_options": keepalive}
    if server.scheme == "https":
        options |= {"ssl_context": context(), "server_hostname": server_name or server.host}
    if proxy and proxy.scheme in SOCKS_SCHEMES:
        connection = _through_socks(server, proxy, options)
    else:
        peer = proxy or server
        kind = HTTPSConnection if server.scheme == "https" else HTTPConnection
        connection = kind(peer.host, peer.port, **options)
        if proxy:
            connection.set_tunnel(
                server.url_host, server.port, make_headers(proxy_basic_auth=proxy.login or None)
            )
    connection.auto_open = 0  # once closed, it would reconnect without its tunnel
    try:
        connection.connect()
    except BaseException:
        connection.close()
        raise
    return connection


def _through_socks(server: Address, proxy: Address, options: dict[str, Any]) -> HTTPConnection:
    from urllib3.contrib.socks import SOCKSConnection, SOCKSHTTPSConnection

    user, _, password = proxy.login.partition(":")
    socks: Any = {
        "socks_version": _SOCKS5,
        "proxy_host": proxy.host,
        "proxy_port": proxy.port,
        "username": user or None,
        "password": password or None,
        "rdns": True,  # as with kubectl, the proxy resolves the server's name
    }
    kind = SOCKSHTTPSConnection if server.scheme == "https" else SOCKSConnection
    return kind(socks, server.host, server.port, **options)


def cause_of(error: BaseException) -> str:
    """A few words that stay the same while the cause does, so that an outage is logged once."""
    while error.__cause__ is not None and not is_timeout(error):
        error = error.__cause__
    if isinstance(error, NewConnectionError) and error.__context__:  # urllib3 gives a SOCKS error no cause
        error = error.__context__
    if is_timeout(error):
        return "no answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        hint = " (--no-strict-tls accepts older authorities)" if error.verify_code in _STRICT_CHECKS else ""
        return f"its certificate is not trusted: {error.verify_message}{hint}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "the reply was cut short or is not HTTP"


class Dialer:
    """Connects to the API server with the given certificates, directly or through a proxy. Safe for any thread."""

    def __init__(self, config: ClusterConfig, *, strict_tls: bool = False) -> None:
        self._config = config
        self._strict_tls = strict_tls
        self._keepalive = keepalive_options()
        try:
            self.address = Address.parse("the API server's address", config.server)
            self._proxy = _proxy_for(config, self.address)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self._context: tuple[Tls, ssl.SSLContext] | None = None

    def dial(self, tls: Tls, timeout: float) -> HTTPConnection:
        name = self._config.tls_server_name
        return dial(self.address, self._proxy, lambda: self._context_for(tls), timeout, self._keepalive, name)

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
        self._idle: deque[tuple[HTTPConnection, Tls, float]] = deque()

    def take(self, tls: Tls, timeout: float) -> HTTPConnection:
        while True:
            with self._lock:
                if not self._idle:
                    break
                connection, made_with, since = self._idle.pop()
            if made_with == tls and time.monotonic() - since < IDLE_SECONDS and connection.is_connected:
                return connection
            connection.close()
        return self._dialer.dial(tls, timeout)

    def give_back(self, connection: HTTPConnection, tls: Tls) -> None:
        now = time.monotonic()
        with self._lock:
            self._idle.append((connection, tls, now))
            # One for one, so that what a burst opened is closed again over time.
            expired = self._idle.popleft() if now - self._idle[0][2] >= IDLE_SECONDS else None
        if expired:
            expired[0].close()

    def clear(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, deque()
        for connection, _, _ in idle:
            connection.close()


def _ssl_context(tls: Tls, verify: bool, strict: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.authority:
        _trust(context, tls.authority)
    else:
        context.load_default_certs()
    # Like kubectl, trust whatever certificate is given: also an intermediate authority's, or the server's own.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if strict:
        context.verify_flags |= ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if tls.certificate and tls.key:
        _present(context, tls.certificate, tls.key)
    return context


def _trust(context: ssl.SSLContext, bundle: bytes) -> None:
    """Trusts each certificate of a bundle. Like kubectl, it skips the damaged ones and any other text."""
    for certificate in _PEM_CERTIFICATE.findall(bundle.decode("ascii", "ignore")):
        with suppress(ssl.SSLError):
            context.load_verify_locations(cadata=certificate)
    if not context.cert_store_stats()["x509"]:
        raise ConfigError("the cluster's certificate authority is not a PEM certificate")


def _present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    def refuse_passphrase() -> NoReturn:
        raise ConfigError("the client key is encrypted with a passphrase, which is not supported")

    try:
        # The ssl module takes a key only from a file.
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "certificate").write_bytes(certificate)
            Path(scratch, "key").write_bytes(key)
            context.load_cert_chain(Path(scratch, "certificate"), Path(scratch, "key"), refuse_passphrase)
    except OSError as error:
        # OpenSSL gives no reason for text that it cannot read.
        cause = (error.reason or "they are not PEM") if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"cannot use the client certificate and its key: {cause}") from None


def _proxy_for(config: ClusterConfig, server: Address) -> Address | None:
    url = config.proxy
    if not url:
        from urllib.request import getproxies

        proxies = getproxies()
        if not bypasses_proxy(server.host, server.port, proxies.get("no", "")):
            url = proxies.get(server.scheme)
    return Address.parse_proxy("the proxy's address", url) if url else None
