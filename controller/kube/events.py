"""Writes `events.k8s.io` events from a thread of its own, so that recording one never delays or fails a sync."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loguru import logger

from controller.kube.client import Api, Request
from controller.kube.event_series import Correlator, Occurrence, Series
from controller.kube.resources import EVENTS
from controller.kube.times import micro_time
from informers import AlreadyExists, ApiError, NotFound, Object, ServerError, TooManyRequests, Unreachable
from workqueue import Backoff

MAX_BACKLOG = 1000
MAX_ATTEMPTS = 12
_MESSAGE_BYTES = 1024
_FIELD_BYTES = 128
_SWEEP_SECONDS = 60.0
_REQUEST_SECONDS = 10.0


class EventRecorder:
    """Queues events and writes them in the background.

    Any thread may call `record`. The condition guards the correlator, the backlog and the counts.
    """

    def __init__(
        self,
        api: Api,
        *,
        instance: str | None = None,
        clock: Callable[[], float] = time.monotonic,
        retry_seconds: float = 10.0,
    ) -> None:
        self._api = api
        self._instance = _truncated(instance or socket.gethostname(), _FIELD_BYTES)
        self._pauses = Backoff(base=1.0, cap=retry_seconds)
        self._failures = 0  # writes in a row, of any events
        self._changed = threading.Condition()
        self._correlator = Correlator(clock)
        self._backlog: deque[Series] = deque()
        self._stopping = threading.Event()
        self._overflowed = 0
        self._undelivered = 0
        self._warned_at = float("-inf")
        self.thread = threading.Thread(target=self._run, name="events", daemon=True)

    @property
    def dropped(self) -> dict[str, int]:
        """How many events were never written, by cause."""
        return {
            "spam": self._correlator.suppressed,
            "overflow": self._overflowed,
            "undelivered": self._undelivered,
        }

    def record(
        self, controller: str, about: Object, type: str, reason: str, message: str, action: str
    ) -> None:
        occurrence = Occurrence(
            controller,
            about.resource,
            about.namespace,
            about.name,
            about.uid,
            type,
            _truncated(reason, _FIELD_BYTES),
            _truncated(action or reason, _FIELD_BYTES),
            _truncated(message, _MESSAGE_BYTES),
        )
        with self._changed:
            if series := self._correlator.observe(occurrence):
                self._enqueue([series])

    def start(self) -> None:
        self.thread.start()

    def stop(self, timeout: float = 2.0) -> None:
        """Writes what is left, for at most `timeout`."""
        with self._changed:
            self._enqueue(self._correlator.due(closing=True))
            self._stopping.set()
            self._changed.notify()
        if self.thread.is_alive():
            self.thread.join(timeout)
        with self._changed:
            self._overflowed += len(self._backlog)
            self._backlog.clear()

    def _enqueue(self, due: list[Series]) -> None:
        self._backlog.extend(due)
        while len(self._backlog) > MAX_BACKLOG:
            # Drop the newest Normal event, or the newest Warning if there is none.
            newest_first = enumerate(reversed(self._backlog), 1)
            place = next((place for place, series in newest_first if series.occurrence.type == "Normal"), 1)
            del self._backlog[-place]
            self._overflowed += 1
        self._changed.notify()

    def _run(self) -> None:
        sweep_at = time.monotonic() + _SWEEP_SECONDS
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._backlog or self._stopping.is_set(), sweep_at - time.monotonic()
                )
                if time.monotonic() >= sweep_at:
                    self._enqueue(self._correlator.due())
                    sweep_at = time.monotonic() + _SWEEP_SECONDS
                series = self._backlog.popleft() if self._backlog else None
            if series:
                self._deliver(series)
            elif self._stopping.is_set():
                return

    def _deliver(self, series: Series) -> None:
        try:
            self._write(series)
            series.failures = self._failures = 0
        except (Unreachable, ServerError, TooManyRequests) as error:
            # The pause grows during an outage. The event then goes to the back, in case it is the only one to fail.
            series.failures += 1
            if self._stopping.wait(self._pauses.delay(self._failures)) or series.failures >= MAX_ATTEMPTS:
                self._give_up(series, error)
            else:
                with self._changed:
                    self._enqueue([series])
            self._failures += 1
        except ApiError as error:
            self._give_up(series, error)

    def _write(self, series: Series) -> None:
        manifest = _manifest(series, self._instance)
        namespace, name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        create = Request("create", EVENTS, namespace, name, body=manifest)
        count = Request("patch", EVENTS, namespace, name, "", {"series": manifest.get("series")}, "merge")
        if series.stored:
            with suppress(NotFound):  # it has expired
                self._api.send(count, _REQUEST_SECONDS)
                return
        try:
            self._api.send(create, _REQUEST_SECONDS)
        except AlreadyExists:  # an earlier try landed and only its reply was lost
            if series.count > 1:
                self._api.send(count, _REQUEST_SECONDS)
        series.stored = True

    def _give_up(self, series: Series, error: ApiError) -> None:
        self._undelivered += 1
        # A namespace that is being deleted refuses every event, and that is nobody's fault.
        routine = isinstance(error, NotFound) or "metadata.namespace" in error.fields
        quiet = routine or time.monotonic() - self._warned_at < _SWEEP_SECONDS
        if not quiet:
            self._warned_at = time.monotonic()
        logger.log("DEBUG" if quiet else "WARNING", "Dropped a {} event: {}", series.occurrence.reason, error)


def _manifest(series: Series, instance: str) -> dict[str, Any]:
    what = series.occurrence
    manifest = {
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {
            "name": f"{what.name[:200].rstrip('.-')}.{series.serial:x}",
            "namespace": what.namespace or "default",
        },
        "eventTime": micro_time(series.first),
        "reportingController": what.controller,
        "reportingInstance": instance,
        "type": what.type,
        "reason": what.reason,
        "action": what.action,
        "note": what.message,
        "regarding": {
            "apiVersion": what.resource.api_version,
            "kind": what.resource.kind,
            "namespace": what.namespace,
            "name": what.name,
            "uid": what.uid,
        },
    }
    if series.count > 1:
        return {**manifest, "series": {"count": series.count, "lastObservedTime": micro_time(series.last)}}
    return manifest


def _truncated(text: str, limit: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "..."
