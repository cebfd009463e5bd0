"""Sends all requests to the API server, as JSON over pooled connections.

A request is sent again only where that cannot do anything twice: after a 401 with new credentials, after a
429 with Retry-After, and, for reads, after a broken connection or a 5xx with Retry-After.
"""

import copy
import threading
import time
from collections.abc import Callable
from importlib import metadata
from typing import TypeVar

from tenacity import RetryCallState

from controller.kube.auth.credentials import ClusterConfig, ConfigError, Identity
from controller.kube.client import Request
from controller.kube.http.calls import JSON, Call, list_call, request_call, watch_call
from controller.kube.http.connections import CONNECT_SECONDS, Dialer, Pool
from controller.kube.http.link import Link, request_bytes
from controller.kube.http.replies import NETWORK_ERRORS, OpenWatches, Reply, cause_of, is_timeout
from controller.kube.retries import retrying_until
from informers import BadRequest, Scope, ServerError, TooManyRequests, Unauthorized, Unreachable
from informers.errors import error_from
from informers.source import WatchStream
from workqueue import Bucket

T = TypeVar("T")

# The server gives up on a request after a minute, and its own answer says more than our timeout would.
DEFAULT_TIMEOUT = 65.0
MAX_RETRIES = 10
_MAX_RECONNECTS = 2
_MAX_ERROR_BYTES = 2**22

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
        strict_tls: bool = True,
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
        self._headers = (("Host", self.host), ("User-Agent", _user_agent()))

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
        body = self._fetch(request_call(request), timeout)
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
            reply = self._open(call, identity, deadline - began, kept=True)
            body = self._read(reply, deadline)
            code = str(reply.status)
        finally:
            if self._observer:
                self._observer(call.method, code, time.monotonic() - began)
        if reply.link.reusable and not self._closing.is_set():
            self._pool.give_back(reply.link, identity.tls)
        else:
            reply.close()
        if not 200 <= reply.status < 300:
            raise error_from(body, code=reply.status, retry_after=reply.retry_after)
        return body

    def _open_stream(self, call: Call, identity: Identity, silence: float) -> Reply:
        began, code = time.monotonic(), "<error>"
        try:
            reply = self._open(call, identity, silence, kept=False)
            code = str(reply.status)
        finally:
            if self._observer:
                self._observer(call.method, code, time.monotonic() - began)
        if reply.status == 200:
            self._watches.add(reply)
            return reply
        body = self._read(reply, began + silence)
        reply.close()
        raise error_from(body, code=reply.status, retry_after=reply.retry_after)

    def _open(self, call: Call, identity: Identity, timeout: float, *, kept: bool) -> Reply:
        """Sends the call and waits for the head of the reply."""
        deadline = time.monotonic() + timeout
        request = self._as_bytes(call, identity)
        try:
            if timeout <= 0:
                raise TimeoutError
            way = identity.tls, min(timeout, CONNECT_SECONDS)
            link = self._pool.take(*way) if kept else Link(self.dialer.dial(*way))
        except NETWORK_ERRORS as error:
            raise Unreachable(f"cannot reach {self.host}: {cause_of(error)}", sent=False) from None
        except ConfigError as error:
            raise Unauthorized(str(error)) from None  # so that the certificates are loaded again
        try:
            if self._guard and call.method != "GET":
                self._guard()
            link.send(request, max(deadline - time.monotonic(), 0.001) if kept else timeout)
            return Reply(link, deadline)
        except BaseException as error:
            link.close()
            if isinstance(error, NETWORK_ERRORS):
                raise self._lost(error) from None
            raise

    def _read(self, reply: Reply, deadline: float) -> bytes:
        try:
            return reply.read(deadline) if reply.status < 300 else reply.read(deadline, _MAX_ERROR_BYTES)
        except NETWORK_ERRORS as error:
            reply.close()
            raise self._lost(error) from None

    def _lost(self, error: BaseException) -> Unreachable:
        # What ended this connection has probably ended the idle ones too, and each would cost a request.
        self._pool.clear()
        kind = Unreachable if is_timeout(error) else _Broken
        return kind(f"lost the connection to {self.host}: {cause_of(error)}")

    def _as_bytes(self, call: Call, identity: Identity) -> bytes:
        # Without this header, a proxy may compress the reply in any way.
        own = {"Accept-Encoding": "identity", **call.headers}
        headers = (*self._headers, *own.items(), *identity.headers)
        try:
            return request_bytes(call.method, self._prefix + call.target, headers, call.body)
        except ValueError as error:
            raise BadRequest(f"cannot send a request to {self.host}: {error}") from None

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
