"""Writing a journal."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from cachetools import LRUCache
from loguru import logger

from controller.runtime import digests
from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Interceptor
from controller.runtime.journal.digest_pairs import DigestPairs
from controller.runtime.journal.exchanges import plain
from controller.runtime.journal.files import FILES, RotatingFile
from controller.runtime.journal.hidden_sync import HiddenSync
from controller.runtime.journal.messages import Messages
from controller.runtime.journal.pseudonyms import Pseudonyms
from controller.runtime.journal.recording import RecordingInterceptor
from controller.runtime.journal.records import FORMAT, Digests, Header, Record, Seen
from controller.runtime.journal.redaction import Redactor
from controller.runtime.loop.reconciler import SyncReport
from controller.runtime.privacy import Privacy
from informers import Object

DEFAULT_BYTES = 256 * 2**20
# An object that is evicted from the table of ids is simply written again.
_MAX_OBJECT_IDS = 50_000


class Journal:
    """Records syncs to a file. Pass it to a `Manager` as `recorder`.

    Its files together stay within `max_bytes`, plus one sync each. A full disk loses records but never fails a
    sync. The lock guards the file, the tables of what it holds, and all redaction.
    """

    def __init__(
        self, path: Path, controllers: Sequence[Controller[Any]], *, max_bytes: int = DEFAULT_BYTES
    ) -> None:
        self._header = Header(
            FORMAT,
            version("kubestage"),
            {controller.name: plain(controller.settings) for controller in controllers},
        )
        self._file_bytes = max_bytes // FILES
        self._pseudonyms = Pseudonyms()
        self._messages = Messages(self._pseudonyms)
        self._redactors: dict[Privacy, Redactor] = {}
        for controller in controllers:
            self._redactor(controller)
        self._pairs = DigestPairs()
        self._lock = threading.Lock()
        self._file = RotatingFile(path)
        self._ids: LRUCache[Hashable, int] = LRUCache(_MAX_OBJECT_IDS)
        self._last_id = 0
        self._needs_header = True
        self._failing = self._closed = False
        self._stop_listening = digests.listen(self._note_digest)

    def interceptor(self, memory: Mapping[str, Any], failures: int) -> Interceptor:
        return RecordingInterceptor(memory, failures)

    def synced(self, report: SyncReport) -> None:
        # A `stand_in` may compute digests. Silence the listener, which would deadlock on this lock.
        with self._lock, digests.exchanging({}):
            if self._closed:
                return
            try:
                self._append(report)
                self._failing = False
            except Exception as error:  # a full disk, or an object that cannot be hidden
                self._needs_header = True  # the objects that were lost with this record must be written again
                if not self._failing:
                    # Another error's text might quote what was to be hidden.
                    cause = error.strerror if isinstance(error, OSError) else type(error).__name__
                    logger.warning("The journal {} is missing syncs: {}", self._file.path, cause)
                self._failing = True

    def forgotten(self, controller: Controller[Any], key: str) -> None:
        """No sync runs for an object that is gone, so there is nothing to record."""

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._stop_listening()
                self._file.close()

    def _append(self, report: SyncReport) -> None:
        if self._file.size >= self._file_bytes:
            self._file.rotate()
            self._needs_header = True
        first: list[Record] = []
        if self._needs_header:
            self._ids.clear()
            self._last_id = 0
            self._pairs.begin_file()
            first.append(self._header)
        self._needs_header = True  # until these records are stored
        lines = _lines(self._records(report))
        if pairs := self._pairs.due_before(lines.decode()):
            first.append(Digests(pairs))
        self._file.append(_lines(first) + lines)
        self._needs_header = False

    def _records(self, report: SyncReport) -> list[Record]:
        """The objects that the file lacks, and then the sync."""
        redactor = self._redactor(report.controller)
        sync = HiddenSync(report, redactor, self._messages)
        ids: dict[Object, int] = {}
        new: dict[int, Object] = {}
        for obj in sync.objects:
            # The version alone is not enough: a dry run, or removing the last finalizer, returns the old version.
            content = hash((obj.body, obj.owners, *obj.labels.items(), None, *obj.annotations.items()))
            state = (redactor, obj.uid, obj.resource_version, obj.finalizers, content)
            if state not in self._ids:
                self._last_id += 1
                self._ids[state] = self._last_id
                new[self._last_id] = obj
            ids[obj] = self._ids[state]

        def hidden() -> list[Record]:
            seen = [
                Seen(id, obj.resource, msgspec.Raw(msgspec.json.encode(redactor.object(obj))))
                for id, obj in new.items()
            ]
            return [*seen, sync.record(lambda objects: tuple(ids[obj] for obj in objects))]

        quotes, records = self._messages.quotes_found, hidden()
        return records if quotes == self._messages.quotes_found else hidden()

    def _redactor(self, controller: Controller[Any]) -> Redactor:
        privacy = controller.privacy or Privacy(annotation_domains=(controller.resource.group,))
        if privacy not in self._redactors:
            self._redactors[privacy] = Redactor(privacy, self._pseudonyms, self._messages)
        return self._redactors[privacy]

    def _note_digest(self, digest: str, value: Any, compute: Callable[[Any], str]) -> None:
        """Notes a digest. The calling controller is unknown, so every controller's redactor gives a substitute."""
        with self._lock, digests.exchanging({}):
            if self._pairs.knows(digest):
                return
            real = plain(value)
            substitutes = set()
            for redactor in self._redactors.values():
                # A journal must not fail a sync, and another controller's rules may not fit this value.
                with suppress(Exception):
                    if (hidden := redactor.digested(real)) != real:
                        substitutes.add(compute(hidden))
            self._pairs.add(digest, substitutes, msgspec.json.encode(real).decode())


def _lines(records: Sequence[Record]) -> bytes:
    return b"".join(msgspec.json.encode(record) + b"\n" for record in records)
