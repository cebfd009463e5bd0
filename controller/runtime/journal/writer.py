"""Recording syncs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache
from loguru import logger
from msgspec.structs import replace

from controller.kube.api import Request
from controller.runtime.definition import Controller
from controller.runtime.engine import SyncReport
from controller.runtime.environment import Tap
from controller.runtime.jobs import in_job
from controller.runtime.journal.exchanges import asked_of_api, asked_of_port, events_of, failure_of
from controller.runtime.journal.files import FILES, RotatingFile
from controller.runtime.journal.records import FORMAT, Exchange, Header, Record, Seen, StageRecord, Sync
from controller.runtime.journal.redaction import Redactor, plain
from controller.runtime.ports import PortCall
from informers import Object
from informers.wire import decode_page

T = TypeVar("T")

DEFAULT_BYTES = 256 * 2**20
# An object that has dropped out of this many is only written again.
_REMEMBERED_OBJECTS = 50_000


class _RecordingTap(Tap):
    def __init__(self, memory: Mapping[str, Any], failures: int) -> None:
        self.began = datetime.now(UTC)
        self.memory = plain(memory)
        self.failures = failures
        self.exchanges: list[tuple[Exchange, Sequence[Object]]] = []

    def request(self, request: Request, send: Callable[[], bytes]) -> bytes:
        def digest(reply: bytes) -> tuple[Any, Sequence[Object]]:
            if request.verb != "list":
                return None, [Object.from_json(request.resource, reply)]
            page = decode_page(request.resource, reply)
            return {"resourceVersion": page.resource_version, "continue": page.token}, page.items

        return self._record(asked_of_api(request), send, digest)

    def call(self, call: PortCall, invoke: Callable[[], Any]) -> Any:
        if in_job.get():
            return invoke()  # the sync is told only how the job ended
        return self._record(asked_of_port(call), invoke, lambda reply: (plain(reply), ()))

    def observe(self, label: str, shape: Any, look: Callable[[], T]) -> T:
        def digest(fact: T) -> tuple[Any, Sequence[Object]]:
            return (None, [fact]) if isinstance(fact, Object) else (plain(fact), ())

        return self._record(Exchange("fact", label), look, digest)

    def _record(
        self, asked: Exchange, ask: Callable[[], T], digest: Callable[[T], tuple[Any, Sequence[Object]]]
    ) -> T:
        try:
            answer = ask()
        except Exception as error:  # noted and passed on
            self.exchanges.append((replace(asked, failure=failure_of(error)), ()))
            raise
        value, objects = digest(answer)
        self.exchanges.append((replace(asked, value=value), objects))
        return answer


class Journal:
    """Give it to a `Manager` as its `recorder`. Its files together stay within `max_bytes`, plus a sync each.

    The lock guards the file and the table of objects that it holds. A full disk costs records, never a sync.
    """

    def __init__(
        self, path: Path, controllers: Sequence[Controller[Any]], *, max_bytes: int = DEFAULT_BYTES
    ) -> None:
        self._header = Header(
            FORMAT, version("kubestage"), {each.name: plain(each.settings) for each in controllers}
        )
        self._file_bytes = max_bytes // FILES
        self._redactor = Redactor()
        self._lock = threading.Lock()
        self._file = RotatingFile(path)
        self._ids: LRUCache[Hashable, int] = LRUCache(_REMEMBERED_OBJECTS)
        self._last_id = 0
        self._needs_header = True
        self._failing = self._closed = False

    def tap(self, memory: Mapping[str, Any], failures: int) -> Tap:
        return _RecordingTap(memory, failures)

    def synced(self, report: SyncReport) -> None:
        with self._lock:
            if self._closed:
                return
            try:
                self._append(report)
                self._failing = False
            except OSError as error:
                self._needs_header = True  # the objects that were lost with this record must be written again
                if not self._failing:
                    logger.warning("The journal {} is missing syncs: {}", self._file.path, error.strerror)
                self._failing = True

    def forgotten(self, controller: Controller[Any], key: str) -> None:
        """No sync runs for an object that is gone, so there is nothing to record."""

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._file.close()

    def _append(self, report: SyncReport) -> None:
        records: list[Record] = []
        if self._file.size >= self._file_bytes:
            self._file.rotate()
            self._needs_header = True
        if self._needs_header:
            self._ids.clear()
            self._last_id = 0
            records.append(self._header)
        self._needs_header = True  # until these records are stored
        records.append(
            self._sync_record(report, lambda objects: tuple(self._id(obj, records) for obj in objects))
        )
        self._file.append(
            b"".join(self._redactor.line(msgspec.json.encode(record)) + b"\n" for record in records)
        )
        self._needs_header = False

    def _sync_record(self, report: SyncReport, ids: Callable[[Sequence[Object]], tuple[int, ...]]) -> Sync:
        tap = report.tap
        assert isinstance(tap, _RecordingTap)
        return Sync(
            controller=report.controller.name,
            time=tap.began,
            object=ids([report.object])[0],
            inputs=ids(report.inputs),
            stages=tuple(StageRecord(run.stage, run.result) for run in report.outcome.runs),
            memory=tap.memory,
            failures=tap.failures,
            exchanges=tuple(replace(exchange, objects=ids(objects)) for exchange, objects in tap.exchanges),
            events=events_of(report.context),
            seconds=round(report.seconds, 4),
        )

    def _id(self, obj: Object, records: list[Record]) -> int:
        # The version alone will not do: a dry run, and the removal of a last finalizer, answer with the old one.
        state = (obj.uid, obj.resource_version, obj.finalizers, hash(obj.body))
        if state not in self._ids:
            self._last_id += 1
            self._ids[state] = self._last_id
            records.append(Seen(self._last_id, obj.resource, msgspec.Raw(self._redactor.object(obj))))
        return self._ids[state]
