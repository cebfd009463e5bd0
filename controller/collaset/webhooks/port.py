"""The port through which rules' webhooks are called, and its implementation."""

import base64
import ssl
import time
from abc import abstractmethod

import msgspec
from urllib3.util import make_headers, parse_url

from controller.kube.addresses import Address
from controller.kube.http.connections import cause_of, dial
from controller.kube.http.exchange import NETWORK_ERRORS, Exchange
from controller.runtime import Port, PortError, Sensitive
from controller.runtime.ports import effect, query

LONGEST_REPLY = 2**20


class WebhookError(PortError):
    """The call failed. The message quotes neither the URL nor the reply, since either may hold a secret."""


class Endpoint(msgspec.Struct, frozen=True):
    url: Sensitive
    #: The host to connect to: a Service's cluster IP, or the URL's own host if the operator's flags allow that.
    peer: str
    ca_bundle: str = ""


class Reply(msgspec.Struct, frozen=True, rename="camel"):
    """The reply to a POST or to a poll. Go writes an empty list as null."""

    success: bool = False
    message: str = ""
    finished_names: list[str] | None = None
    poll: bool = False
    #: The older name of `poll`.
    is_async: bool = msgspec.field(default=False, name="async")
    task_id: str = ""
    trace_id: str = ""
    finished: bool = False
    stop: bool = False


class Webhooks(Port):
    @effect
    @abstractmethod
    def post(self, endpoint: Endpoint, body: Sensitive) -> Reply:
        """Asks about some pods. The server may begin work for them."""

    @query
    @abstractmethod
    def poll(self, endpoint: Endpoint, query: str) -> Reply:
        """Asks how far a task is. `query` is added to the URL's."""


class HttpWebhooks(Webhooks):
    """Uses no proxy and follows no redirect, so a call reaches only the endpoint's peer."""

    def __init__(self, timeout: float = 30.0) -> None:
        self._timeout = timeout

    def post(self, endpoint: Endpoint, body: Sensitive) -> Reply:
        return self._call(endpoint, "", body.reveal().encode())

    def poll(self, endpoint: Endpoint, query: str) -> Reply:
        return self._call(endpoint, query, None)

    def _call(self, endpoint: Endpoint, query: str, body: bytes | None) -> Reply:
        try:
            return msgspec.json.decode(self._exchange(endpoint, query, body), type=Reply)
        except NETWORK_ERRORS as error:
            raise WebhookError(cause_of(error)) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise WebhookError("the reply is not the JSON that a webhook must send") from None

    def _exchange(self, endpoint: Endpoint, query: str, body: bytes | None) -> bytes:
        deadline, url = time.monotonic() + self._timeout, endpoint.url.reveal()
        server, target = Address.parse("the URL", url), parse_url(url).request_uri
        headers = {"Host": server.netloc, "Content-Type": "application/json"}
        headers |= make_headers(basic_auth=server.login or None, basic_auth_encoding="utf-8")
        peer = Address(server.scheme, endpoint.peer, server.port)
        connection = dial(peer, None, lambda: _trusting(endpoint.ca_bundle), self._timeout, None, server.host)
        exchange = Exchange(connection, deadline)
        try:
            target += f"{'&' if '?' in target else '?'}{query}" if query else ""
            exchange.send("GET" if body is None else "POST", target, headers, body)
            if not 200 <= exchange.response.status < 300:
                raise WebhookError(f"the server answered with HTTP status {exchange.response.status}")
            return exchange.read(LONGEST_REPLY)
        finally:
            exchange.close()


def _trusting(bundle: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=base64.b64decode(bundle).decode().strip() or None)
    except (ValueError, TypeError, ssl.SSLError):
        raise WebhookError("caBundle is not base64 of PEM certificates") from None
