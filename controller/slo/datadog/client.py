"""The client for Datadog's SLO API. It maps HTTP statuses to errors, and pauses calls after a 429."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from controller.kube.retries import parse_retry_after
from controller.slo.datadog.keys import Keys, KeySource
from controller.slo.datadog.port import (
    Datadog,
    DatadogError,
    Definition,
    InUse,
    KeysRefused,
    NoAnswer,
    RateLimited,
    Rejected,
    Sli,
    Slo,
    SloId,
)
from controller.slo.datadog.tags import Marker
from controller.slo.datadog.transport import Response, Transport

T = TypeVar("T")

#: Datadog's default. Its maximum is unknown, and a page cut short by it would pass for the last one.
PAGE_SIZE = 1000
MAX_PAGES = 100
MAX_QUOTED = 500

_COLLECTION = "/api/v1/slo"
_DEFAULT_PAUSE = 60.0
_MAX_PAUSE = 3600.0
_MAX_ERROR_BYTES = 2**16
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Reply(msgspec.Struct, Generic[T]):
    data: T


class _Listed(msgspec.Struct):
    """An SLO in a list. It has few fields, since a scan also meets other people's SLOs, of any shape."""

    id: SloId
    tags: tuple[str, ...] | None = None
    description: str | None = None


class _Overall(msgspec.Struct):
    sli_value: float | None = None
    errors: list[msgspec.Raw] | None = None


class _Events(msgspec.Struct):
    values: list[float | None] = []


class _Series(msgspec.Struct):
    """Only a metric SLO has one. Its buckets start at `times`, in milliseconds, and last `interval` seconds."""

    times: list[float] = []
    interval: float = 0
    denominator: _Events = msgspec.field(default_factory=_Events)


class _History(msgspec.Struct):
    overall: _Overall
    series: _Series | None = None


_Page = _Reply[list[_Listed]]
_Created = _Reply[Annotated[list[Slo], msgspec.Meta(min_length=1, max_length=1)]]


class DatadogClient(Datadog):
    """The `Datadog` port over HTTP, shared by all workers. The lock guards `_paused_until`."""

    def __init__(
        self, transport: Transport, keys: KeySource, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._transport = transport
        self._keys = keys
        self._clock = clock
        self._lock = threading.Lock()
        # Datadog limits histories apart from the other calls, and rollouts must not hold those up.
        self._paused_until = {False: -math.inf, True: -math.inf}

    def find(self, uid: str, scan: bool) -> list[str]:
        filters = [{"tags_query": Marker.OWNER.text(uid)}, *([{}] if scan else [])]
        # Each hit is checked, since the filter may match more than the exact tag.
        listed = (slo for query in filters for slo in self._list(query))
        return sorted({slo.id for slo in listed if uid in Marker.OWNER.values(slo.tags, slo.description)})

    def get(self, slo_id: str) -> Slo | None:
        body = self._call_on(slo_id, "GET", {"with_configured_alert_ids": "true"})
        if body is None:
            return None
        slo = _decode(body, _Reply[Slo])
        if slo.id != slo_id:
            raise NoAnswer("Datadog answered with another SLO than the one asked for")
        return slo

    def sli(self, slo_id: str, start: int, end: int) -> Sli | None:
        path = f"{_COLLECTION}/{quote(slo_id, safe='')}/history"
        try:
            body = self._call("GET", path, {"from_ts": str(start), "to_ts": str(end)}, history=True)
        except _NotFound:
            return None
        return _sli_in(_decode(body, _Reply[_History]), start, end)

    def create(self, definition: Definition) -> Slo:
        return _decode(self._call("POST", _COLLECTION, {}, definition), _Created)[0]

    def update(self, slo_id: str, definition: Definition) -> bool:
        return _confirmed(self._call_on(slo_id, "PUT", {}, definition))

    def delete(self, slo_id: str, force: bool) -> bool:
        return _confirmed(self._call_on(slo_id, "DELETE", {"force": "true" if force else "false"}))

    def _pause_left(self, history: bool) -> float:
        with self._lock:
            return max(0.0, self._paused_until[history] - self._clock())

    def _list(self, filters: dict[str, str]) -> Iterator[_Listed]:
        # The counts in a reply are unreliable, so only a short page ends the list.
        for page in range(MAX_PAGES):
            window = {"limit": str(PAGE_SIZE), "offset": str(page * PAGE_SIZE)}
            listed = _decode(self._call("GET", _COLLECTION, filters | window), _Page)
            yield from listed
            if len(listed) < PAGE_SIZE:
                return
        raise NoAnswer(f"Datadog's list did not end within {MAX_PAGES} pages")

    def _call_on(
        self, slo_id: str, method: str, query: dict[str, str], definition: Definition | None = None
    ) -> bytes | None:
        try:
            return self._call(method, f"{_COLLECTION}/{quote(slo_id, safe='')}", query, definition)
        except _NotFound:
            return None

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        definition: Definition | None = None,
        *,
        history: bool = False,
    ) -> bytes:
        if seconds := self._pause_left(history):
            raise RateLimited(seconds)
        keys = self._keys.read()
        headers = {"Accept": "application/json", "DD-API-KEY": keys.api, "DD-APPLICATION-KEY": keys.app}
        body = None
        if definition is not None:
            headers["Content-Type"] = "application/json"
            body = msgspec.json.encode({"description": None} | msgspec.to_builtins(definition))
        response = self._transport.send(
            method, f"{path}?{urlencode(query)}" if query else path, headers, body
        )
        if response.status == 429 or (history and response.headers.get("x-ratelimit-remaining") == "0"):
            with self._lock:
                until = self._clock() + _pause(response)
                self._paused_until[history] = max(self._paused_until[history], until)
        if response.status == 429:
            raise RateLimited(self._pause_left(history))
        if response.status != 200:
            raise _failure(response, keys, of_one=path != _COLLECTION)
        return response.body


class _NotFound(DatadogError):
    """A 404 for one SLO. For the list it is a failure like any other, and never an empty list."""


def _decode(body: bytes, shape: type[_Reply[T]]) -> T:
    try:
        return msgspec.json.decode(body, type=shape).data
    except _UNREADABLE as error:
        raise NoAnswer(f"Datadog's reply is unreadable: {str(error)[:MAX_QUOTED]}") from None


def _sli_in(history: _History, start: int, end: int) -> Sli:
    value, series = history.overall.sli_value, history.series
    if value is None:
        return Sli(None, start)
    if history.overall.errors or not 0 <= value <= 100:
        raise NoAnswer("Datadog reports errors beside the SLI, or an SLI outside 0 to 100")
    if series is None:
        return Sli(value, end)
    buckets = zip(series.times, series.denominator.values, strict=False)
    last = max((time / 1000 + series.interval for time, events in buckets if events), default=start)
    return Sli(value, int(min(max(last, start), end)))


def _confirmed(body: bytes | None) -> bool:
    """Whether the SLO existed. The body must be Datadog's: a proxy's 200 must not release a finalizer."""
    if body is not None:
        _decode(body, _Reply[list[msgspec.Raw]])
    return body is not None


def _pause(response: Response) -> float:
    try:
        seconds: float | None = float(response.headers["x-ratelimit-reset"])
    except (KeyError, ValueError):
        seconds = None
    if seconds is None or not seconds >= 0:  # also true of NaN
        seconds = parse_retry_after(response.headers.get("retry-after", ""))
    return _DEFAULT_PAUSE if seconds is None else min(max(seconds, 1.0), _MAX_PAUSE)


def _failure(response: Response, keys: Keys, *, of_one: bool) -> DatadogError:
    status = response.status
    if 300 <= status < 400:
        return Rejected(f"Datadog answered {status}, and redirects are not followed: check DD_SITE or DD_URL")
    message = ": ".join(filter(None, (f"Datadog answered {status}", _explanation(response.body, keys))))
    if status in (401, 403):
        return KeysRefused(f"{message}; check the site and the keys, which need slos_read and slos_write")
    if status == 404 and of_one:
        return _NotFound(message)
    if status == 409:
        return InUse(message)
    return Rejected(message) if 400 <= status < 500 and status != 408 else NoAnswer(message)


def _explanation(body: bytes, keys: Keys) -> str:
    """Datadog's reason as one short, printable line. `errors` may be a list, a map or a string."""
    body = _without(keys, body)[:_MAX_ERROR_BYTES]
    errors: Any
    try:
        errors = msgspec.json.decode(body, type=dict[str, Any])["errors"]
    except (*_UNREADABLE, KeyError):
        errors = body.decode(errors="replace")
    if isinstance(errors, dict):
        errors = [f"{name}: {reason}" for name, reason in errors.items()]
    text = "; ".join(map(str, errors)) if isinstance(errors, list) else str(errors)
    # Once more, for a key that JSON escapes had hidden.
    text = _without(keys, text.encode()).decode()
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:MAX_QUOTED]


def _without(keys: Keys, body: bytes) -> bytes:
    """Redacts the keys, so that an error that echoes our headers cannot put them into a status or an event."""
    for key in sorted((keys.api, keys.app), key=len, reverse=True):
        body = body.replace(key.encode(), b"[key]")
    return body
