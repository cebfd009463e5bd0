"""A simulated Datadog SLO API: HTTP calls in, replies out, with no thread or socket of its own.

`DatadogServer` puts it on a port, and unit tests call it directly under a fake clock. Like the real one,
it has no idempotency: every accepted POST makes another SLO. It is not thread-safe.
"""

import copy
import hashlib
import itertools
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from controller.sandbox.datadog.history import Events, history
from controller.sandbox.datadog.payload import InvalidPayload, stored_form

Slo = dict[str, Any]

API_KEY = "sandbox-api-key"
APP_KEY = "sandbox-app-key"
USER = "sandbox@example.com"

_PATH = re.compile(r"/api/v1/slo(?:/([^/]+)(/history)?)?")
_DEFAULT_PAGE = 1000


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    #: Names in lower case.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes = b""


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fault:
    """A failure to inject into the next `times` calls that match `method` and `path` (None matches all).

    A call takes effect unless its answer is replaced by an error `status`; `commit` overrides that.
    """

    method: str | None = None
    path: str | None = None
    times: float = 1
    status: int | None = None
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    commit: bool | None = None
    #: Hang up without a reply.
    lose_reply: bool = False
    #: Hang up at once, and let the call take effect this many seconds later.
    delay: float = 0
    #: HTTP only: hold the reply until `DatadogServer.release` is called.
    stall: bool = False
    #: HTTP only: bytes to send in place of a response. With `drip`, pause that many seconds after each byte.
    garbage: bytes | None = None
    drip: float = 0


@dataclass(frozen=True)
class Outcome:
    #: None for a connection closed without an answer.
    reply: Reply | None
    fault: Fault


class Datadog:
    """A Datadog organisation. Tests set its public attributes, and act as users with add, edit and remove."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.api_keys = {API_KEY}
        #: Maps an application key to its user's email.
        self.users = {APP_KEY: USER}
        #: Seconds until the list shows a new SLO, and until it stops showing a deleted one.
        self.list_lag = 0.0
        #: By SLO id: the dashboard that shows the SLO, and the ids of the alerts built on it.
        self.dashboards: dict[str, str] = {}
        self.alerts: dict[str, list[int]] = {}
        #: The most SLOs that ever existed at once.
        self.peak = 0
        self._clock = clock
        self._slos: dict[str, Slo] = {}
        self._events: dict[str, list[Events]] = {}
        self._listed_from: dict[str, float] = {}
        self._deleted_but_listed: list[tuple[float, Slo]] = []
        self._delayed_calls: list[tuple[float, Call]] = []
        self._faults: list[tuple[Fault, float]] = []
        self._calls: list[Call] = []
        self._numbers = itertools.count(1)

    def stage(self, fault: Fault) -> None:
        self._faults.append((fault, fault.times))

    def recover(self) -> None:
        """Drops the faults that are still staged."""
        self._faults.clear()

    def calls(self, method: str | None = None) -> list[Call]:
        """The calls received so far, including those that failed."""
        return [call for call in self._calls if method in (None, call.method)]

    def slos(self) -> list[Slo]:
        self._apply_delayed_calls()
        return copy.deepcopy(list(self._slos.values()))

    def add(self, definition: Slo, creator: str = USER) -> Slo:
        fields = stored_form(definition, definition.get("type"))
        # Hashing makes the ids unordered, like real ones, but the same in every run.
        ids = (hashlib.sha256(b"%d" % number).hexdigest()[:32] for number in self._numbers)
        slo_id = next(candidate for candidate in ids if candidate not in self._slos)
        now = self._clock()
        self._slos[slo_id] = {
            "id": slo_id,
            **fields,
            "creator": {"name": None, "handle": creator, "email": creator},
            "created_at": int(now),
            "modified_at": int(now),
        }
        self._listed_from[slo_id] = now + self.list_lag
        self.peak = max(self.peak, len(self._slos))
        return copy.deepcopy(self._slos[slo_id])

    def load(self, slos: list[Slo]) -> None:
        """Restore SLOs that `slos` returned earlier, keeping their ids and times."""
        for slo in copy.deepcopy(slos):
            self._slos[slo["id"]], self._listed_from[slo["id"]] = slo, self._clock()

    def edit(self, slo_id: str, **changes: Any) -> None:
        self._replace(slo_id, self._slos[slo_id] | changes)

    def remove(self, slo_id: str) -> None:
        self._deleted_but_listed.append((self._clock() + self.list_lag, self._slos.pop(slo_id)))
        del self._listed_from[slo_id]

    def count(self, slo_id: str, *, good: float, total: float) -> None:
        """Records events of this moment for the SLO's history. No query is evaluated."""
        self._events.setdefault(slo_id, []).append(Events(self._clock(), good, total))

    def handle(self, call: Call) -> Outcome:
        self._apply_delayed_calls()
        self._calls.append(call)
        fault = self._take_fault(call)
        if fault.delay:
            self._delayed_calls.append((self._clock() + fault.delay, call))
            return Outcome(None, fault)
        commit = fault.status in (None, 200) if fault.commit is None else fault.commit
        reply = self._answer(call) if commit else _error(500, "Internal Server Error")
        if fault.status is not None:
            reply = _staged_error(fault.status)
        body = reply.body if fault.body is None else fault.body
        reply = Reply(reply.status, body, {**reply.headers, **fault.headers})
        return Outcome(None if fault.lose_reply else reply, fault)

    def _take_fault(self, call: Call) -> Fault:
        for index, (fault, left) in enumerate(self._faults):
            if fault.method in (None, call.method) and fault.path in (None, call.path):
                self._faults[index : index + 1] = [(fault, left - 1)] if left > 1 else []
                return fault
        return Fault()

    def _apply_delayed_calls(self) -> None:
        """Apply the delayed calls that are due, each with the clock set to its due time."""
        clock, now = self._clock, self._clock()
        due = sorted((entry for entry in self._delayed_calls if entry[0] <= now), key=lambda entry: entry[0])
        self._delayed_calls = [entry for entry in self._delayed_calls if entry[0] > now]
        for moment, call in due:
            self._clock = moment.__float__
            self._answer(call)
        self._clock = clock
        self._deleted_but_listed = [(until, slo) for until, slo in self._deleted_but_listed if until > now]

    def _answer(self, call: Call) -> Reply:
        user = self.users.get(call.headers.get("dd-application-key", ""))
        if user is None or call.headers.get("dd-api-key") not in self.api_keys:
            return _error(403, "Forbidden")
        path = _PATH.fullmatch(call.path)
        if path is None:
            return _error(404, "Not found")
        if path[2] and path[1] in self._slos:
            return self._on_history(call, path[1])
        try:
            return self._on_slo(call, path[1]) if path[1] else self._on_collection(call, user)
        except InvalidPayload as problem:
            return _error(400, f"Invalid payload: {problem}")

    def _on_collection(self, call: Call, user: str) -> Reply:
        if call.method == "POST":
            return _ok([self.add(_payload(call), user)])
        if call.method != "GET":
            return _error(405, "Method Not Allowed")
        limit, offset = call.query.get("limit", str(_DEFAULT_PAGE)), call.query.get("offset", "0")
        if not (limit.isdecimal() and offset.isdecimal()):
            return _error(400, "Invalid limit or offset")
        listed = [slo for slo in self._slos.values() if self._listed_from[slo["id"]] <= self._clock()]
        listed += [slo for _, slo in self._deleted_but_listed]
        # The real filter may match prefixes, so this one does. A client must check the results.
        wanted = call.query.get("tags_query")
        hits = [slo for slo in listed if not wanted or any(tag.startswith(wanted) for tag in slo["tags"])]
        page = hits[int(offset) : int(offset) + int(limit)]
        return _ok(page, metadata={"page": {"total_count": len(listed), "total_filtered_count": len(hits)}})

    def _on_history(self, call: Call, slo_id: str) -> Reply:
        if call.method != "GET":
            return _error(405, "Method Not Allowed")
        start, end = call.query.get("from_ts", ""), call.query.get("to_ts", "")
        if not (start.isdecimal() and end.isdecimal() and int(start) < int(end)):
            return _error(400, "Invalid from_ts or to_ts")
        return _ok(history(self._slos[slo_id], self._events.get(slo_id, []), int(start), int(end)))

    def _on_slo(self, call: Call, slo_id: str) -> Reply:
        if slo_id not in self._slos:
            return _error(404, f"SLO not found: {slo_id} not found")
        if call.method == "GET":
            with_alerts = call.query.get("with_configured_alert_ids") == "true"
            alerts = {"configured_alert_ids": self.alerts.get(slo_id, [])} if with_alerts else {}
            return _ok(self._slos[slo_id] | alerts)
        if call.method == "PUT":
            self._replace(slo_id, _payload(call))
            return _ok([self._slos[slo_id]])
        if call.method != "DELETE":
            return _error(405, "Method Not Allowed")
        if slo_id in self.dashboards and call.query.get("force") != "true":
            usage = f"SLO is used in dashboard {self.dashboards[slo_id]}"
            return _json(409, {"data": None, "errors": {slo_id: usage}})
        self.remove(slo_id)
        return _ok([slo_id])

    def _replace(self, slo_id: str, definition: Slo) -> None:
        old = self._slos[slo_id]
        kept = {name: old[name] for name in ("id", "creator", "created_at")}
        # The real API also checks an update against the stored type, whatever type the body names.
        self._slos[slo_id] = stored_form(definition, old["type"]) | kept | {"modified_at": int(self._clock())}


def _payload(call: Call) -> Slo:
    try:
        payload = json.loads(call.body)
    except ValueError:
        raise InvalidPayload("not JSON") from None
    if not isinstance(payload, dict):
        raise InvalidPayload("not an object")
    return payload


def _staged_error(status: int) -> Reply:
    if status == 429:
        limits = {"X-RateLimit-Limit": "500", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "60"}
        return Reply(429, _error(429, "Too many requests").body, limits)
    return _error(status, {403: "Forbidden", 404: "Not found"}.get(status, f"Staged failure {status}"))


def _ok(data: Any, **more: Any) -> Reply:
    return _json(200, {"data": data, "error": None, **more})


def _error(status: int, text: str) -> Reply:
    return _json(status, {"errors": [text]})


def _json(status: int, document: Any) -> Reply:
    return Reply(status, json.dumps(document).encode())
