"""Sends all requests to the API server, as JSON over pooled connections.

A request is sent again only where that cannot do anything twice: after a 401 with new credentials, after a
429 with Retry-After, and, for reads, after a broken connection or a 5xx with Retry-After.
"""

import copy
import re
import threading
import time
from collections.abc import Callable
from importlib import metadata
from typing import TypeVar

from tenacity import RetryCallState
from urllib3 import HTTPHeaderDict
from urllib3.connection import HTTPConnection

from controller.kube.auth.credentials import ClusterConfig, ConfigError, Identity, Tls
from controller.kube.client import Request
from controller.kube.http.calls import JSON, Call, list_call, request_call, watch_call
from controller.kube.http.connections import Dialer, Pool, cause_of
from controller.kube.http.exchange import NETWORK_ERRORS, Exchange, is_timeout
from controller.kube.http.watches import OpenWatches, Watch
from controller.kube.retries import parse_retry_after, retrying_until
from informers import ApiError, BadRequest, Scope, ServerError, TooManyRequests, Unauthorized, Unreachable
from informers.errors import NotServed, error_from
from informers.source import WatchStream
from workqueue import Bucket

T = TypeVar("T")

# The server gives up on a request after a minute, and its own answer says more than our timeout would.
DEFAULT_TIMEOUT = 65.0
MAX_RETRIES = 10
_MAX_RECONNECTS = 2
_LONGEST_RETRY_AFTER = 600.0
# A full page of the largest objects that etcd takes is 750 MiB.
_MAX_REPLY_BYTES = 2**30
_MAX_ERROR_BYTES = 2**22
_TARGET = re.compile(r"[!-~]+")
_HEADER_VALUE = re.compile(r"[\t -~\x80-\xff]*")

# The HTTP method, the status or "<error>", and the seconds that one attempt took.
RequestObserver = Callable[[str, str, float], None]


class _Broken(Unreachable):
    """The connection broke, perhaps because the server had just closed it for being idle."""


class Transport:
    """An `Api` and a `ListWatch` for any number of threads."""

    def __init__(
        self,
        config: ClusterConfig,
        *,
        qps: float | None = None,
        burst: int | None = None,
        strict_tls: bool = False,
    ) -> None:
        self.config = config
        self.dialer = Dialer(config, strict_tls=strict_tls)
        self._pool = Pool(self.dialer)
        self._watches = OpenWatches()  # shared with forks
        self._bucket = Bucket(rate=qps, burst=burst or max(1, round(2 * qps))) if qps else None
        self._bucket_lock = threading.Lock()
        self._closing = threading.Event()
        self._observer: RequestObserver | None = None
        self._guard: Callable[[], None] | None = None
        self._prefix = self.dialer.address.path
        self._headers = {"Host": self.host, "User-Agent": _user_agent()}

    @property
    def host(self) -> str:
        return self.dialer.address.netloc

    def fork(
        self,
        *,
        limited: bool = True,
        observer: RequestObserver | None = None,
        guard: Callable[[], None] | None = None,
    ) -> "Transport":
        """A transport with the same server and credentials, and its own connections.

        `guard` runs just before each write is sent, retries included, and blocks the write by raising.
        """
        fork = copy.copy(self)
        fork._pool, fork._closing = Pool(self.dialer), threading.Event()
        fork._bucket = self._bucket if limited else None
        fork._observer, fork._guard = observer, guard
        return fork

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        try:
            body = self._fetch(request_call(request), timeout)
        except NotServed as error:
            raise NotServed(_not_served(request), code=error.code) from None
        if not body.startswith(b"{"):  # such as a proxy's login page
            raise ServerError(f"{self.host} does not answer like a Kubernetes API server")
        return body

    def get_path(self, path: str, timeout: float | None = None) -> bytes:
        """GETs a path that is not an object's, such as discovery, the version or OpenAPI."""
        return self._fetch(Call("GET", path, {"Accept": JSON}), timeout)

    def list_page(self, scope: Scope, *, limit: int, token: str = "") -> bytes:
        call = list_call(scope, limit, token)
        # An uncompressed list arrives in thousands of small TLS records, which cost more than gunzip does.
        return self._fetch(call._replace(headers={**call.headers, "Accept-Encoding": "gzip"}), None)

    def watch(self, scope: Scope, *, resource_version: str, seconds: int, silence: float) -> WatchStream:
        call = watch_call(scope, resource_version, seconds)
        return self._send_as(self._identity(), lambda identity: self._open_stream(call, identity, silence))

    def close(self) -> None:
        """Ends waits between attempts and drops idle connections."""
        self._closing.set()
        self._pool.clear()

    def _fetch(self, call: Call, timeout: float | None) -> bytes:
        identity = self._identity()  # before the clock starts: a plugin may wait for a person to log in
        deadline = time.monotonic() + (DEFAULT_TIMEOUT if timeout is None else timeout)
        self._wait_for_rate_limit(deadline)
        return self._send_as(identity, lambda identity: self._fetch_as(identity, call, deadline))

    def _fetch_as(self, identity: Identity, call: Call, deadline: float) -> bytes:
        retrying = retrying_until(
            self._closing,
            retry=lambda state: _pause_before_retry(call, state) is not None,
            wait=lambda state: _pause_before_retry(call, state),
            stop=lambda state: time.monotonic() + state.upcoming_sleep >= deadline,
        )
        return retrying(self._attempt, call, identity, deadline)

    def _attempt(self, call: Call, identity: Identity, deadline: float) -> bytes:
        began, code = time.monotonic(), "<error>"
        try:
            exchange = self._open(call, identity, deadline - began, self._pool.take)
            body = self._read(exchange)
            code = str(exchange.response.status)
        finally:
            if self._observer:
                self._observer(call.method, code, time.monotonic() - began)
        if self._closing.is_set():
            exchange.close()
        elif connection := exchange.release():
            self._pool.give_back(connection, identity.tls)
        if exchange.response.status >= 300:
            raise _refusal(exchange, body)
        return body

    def _open_stream(self, call: Call, identity: Identity, silence: float) -> Watch:
        began, code = time.monotonic(), "<error>"
        try:
            exchange = self._open(call, identity, silence, self.dialer.dial)
            code = str(exchange.response.status)
        finally:
            if self._observer:
                self._observer(call.method, code, time.monotonic() - began)
        if exchange.response.status == 200:
            self._watches.add(watch := Watch(exchange))
            return watch
        body = self._read(exchange)
        exchange.close()
        raise _refusal(exchange, body)

    def _open(
        self, call: Call, identity: Identity, timeout: float, connect: Callable[[Tls, float], HTTPConnection]
    ) -> Exchange:
        """Sends the call and waits for the head of the reply."""
        deadline = time.monotonic() + timeout
        target, headers = self._target_and_headers(call, identity)
        try:
            if timeout <= 0:
                raise TimeoutError
            exchange = Exchange(connect(identity.tls, timeout), deadline, silence=timeout)
        except NETWORK_ERRORS as error:
            raise Unreachable(f"cannot reach {self.host}: {cause_of(error)}", sent=False) from None
        except ConfigError as error:
            raise Unauthorized(str(error)) from None  # so that the certificates are loaded again
        try:
            if self._guard and call.method != "GET":
                self._guard()
            exchange.send(call.method, target, headers, call.body)
        except BaseException as error:
            exchange.close()
            if isinstance(error, NETWORK_ERRORS):
                raise self._lost(error) from None
            raise
        return exchange

    def _read(self, exchange: Exchange) -> bytes:
        try:
            return exchange.read(_MAX_REPLY_BYTES if exchange.response.status < 300 else _MAX_ERROR_BYTES)
        except NETWORK_ERRORS as error:
            exchange.close()
            raise self._lost(error) from None

    def _lost(self, error: BaseException) -> Unreachable:
        # What ended this connection has probably ended the idle ones too, and each would cost a request.
        self._pool.clear()
        kind = Unreachable if is_timeout(error) else _Broken
        return kind(f"lost the connection to {self.host}: {cause_of(error)}")

    def _target_and_headers(self, call: Call, identity: Identity) -> tuple[str, HTTPHeaderDict]:
        """Checks both before anything is sent. The library's own errors quote the value, which may be a token."""
        target, headers = self._prefix + call.target, HTTPHeaderDict({**self._headers, **call.headers})
        headers.extend(identity.headers)  # a name may repeat, as Impersonate-Group does
        if not _TARGET.fullmatch(target):
            raise BadRequest(
                f"cannot send a request to {self.host}: its path has a character that HTTP cannot carry"
            )
        if not all(_HEADER_VALUE.fullmatch(value) for _, value in identity.headers):
            raise BadRequest(
                f"cannot send a request to {self.host}: one of its headers has a control character"
            )
        return target, headers

    def _identity(self) -> Identity:
        try:
            return self.config.credentials.current()
        except ConfigError as error:
            raise Unauthorized(str(error)) from None

    def _send_as(self, identity: Identity, send: Callable[[Identity], T]) -> T:
        def rotate_and_send(identity: Identity) -> T:
            self._watches.end_unless_opened_with(identity.tls)
            return send(identity)

        try:
            return self.config.credentials.send_as(identity, rotate_and_send)
        except ConfigError as error:
            raise Unauthorized(str(error)) from None

    def _wait_for_rate_limit(self, deadline: float) -> None:
        if self._bucket is None:
            return
        with self._bucket_lock:
            pause = self._bucket.delay(0)
        if pause > 0:
            # Wait even if the deadline comes first. Otherwise callers would spin and use up future tokens.
            left = deadline - time.monotonic()
            if self._closing.wait(min(pause, left)) or pause >= left:
                raise Unreachable("our own limit on requests a second left no turn in time", sent=False)


def _not_served(request: Request) -> str:
    resource = request.resource
    part = f"the {request.subresource} of " if request.subresource else ""
    # Only a custom resource's group has a dot.
    remedy = f": is the CRD {resource.plural}.{resource.group} installed?" if "." in resource.group else ""
    return f"the API server does not serve {part}the kind {resource.kind} in {resource.api_version}{remedy}"


def _refusal(exchange: Exchange, body: bytes) -> ApiError:
    seconds = parse_retry_after(exchange.response.headers.get("Retry-After", ""))
    return error_from(
        body, code=exchange.response.status, retry_after=min(seconds or 0, _LONGEST_RETRY_AFTER)
    )


def _pause_before_retry(call: Call, state: RetryCallState) -> float | None:
    """None if the call succeeded, or must not be sent again."""
    error, attempt = state.outcome and state.outcome.exception(), state.attempt_number - 1
    reads = call.method == "GET"
    if isinstance(error, _Broken):
        return 0.05 * attempt if reads and attempt < _MAX_RECONNECTS else None
    # A write that got a 5xx may have been stored, so it is not retried even with Retry-After.
    if attempt < MAX_RETRIES and (
        isinstance(error, TooManyRequests) or (reads and isinstance(error, ServerError))
    ):
        return error.retry_after
    return None


def _user_agent() -> str:
    try:
        return f"kubestage/{metadata.version('kubestage')}"
    except metadata.PackageNotFoundError:
        return "kubestage"
