"""Reading a journal back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from controller.runtime.journal.files import MAGIC, SNIFFED_BYTES, JournalError, is_journal, opens_a_run
from controller.runtime.journal.format_1 import migrated_memory
from controller.runtime.journal.own_texts import OwnTexts
from controller.runtime.journal.records import FORMAT, Digests, Header, Record, Seen, Sync
from informers import Object

_decode = msgspec.json.Decoder(Record).decode


class _Versioned(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class RecordedSync:
    number: int  # from 1, within its file
    record: Sync
    settings: Any  # the controller's settings, as JSON
    objects: Mapping[int, Object]  # by id; includes all that `record` names
    digests: Mapping[str, str]  # the pairs of `Digests`
    own_texts: OwnTexts  # what replays have learned so far; the syncs after one header share it
    format: int  # of the run that recorded it

    @property
    def object(self) -> Object:
        return self.objects[self.record.object]

    @property
    def inputs(self) -> list[Object]:
        return [self.objects[id] for id in self.record.inputs]


def read_journal(path: Path) -> Iterator[RecordedSync]:
    """The syncs of one file, in the order in which they ended. Raises `JournalError`."""
    try:
        with path.open("rb") as file:
            if not is_journal(file.peek(SNIFFED_BYTES)):  # a pipe cannot be rewound
                raise JournalError(
                    f"{path} is not a kubestage journal; `kubestage run --journal FILE` writes one"
                )
            yield from _syncs(_records(file, path), path)
    except OSError as error:
        raise JournalError(f"cannot read {path}: {error.strerror}") from None


def _records(file: BinaryIO, path: Path) -> Iterator[tuple[int, Record]]:
    torn = 0
    for number, line in enumerate(file, start=1):
        # A kill can cut a line short, but only the last one of a run.
        if torn and not opens_a_run(line):
            raise JournalError(f"{path} is damaged at line {torn}")
        try:
            if (
                line.startswith(MAGIC)
                and (found := msgspec.json.decode(line, type=_Versioned).format) > FORMAT
            ):
                raise JournalError(
                    f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade it"
                )
            record, torn = _decode(line), 0
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            torn = number
            continue
        yield number, record


def _syncs(records: Iterator[tuple[int, Record]], path: Path) -> Iterator[RecordedSync]:
    settings: dict[str, Any] = {}
    objects: dict[int, Object] = {}
    digests: dict[str, str] = {}
    own_texts: OwnTexts = {}
    # Objects decoded since the last `Digests` record. Older ones may have cached a digest without its pair.
    fresh: set[int] = set()
    count, format = 0, FORMAT
    for line, record in records:
        if isinstance(record, Header):
            settings, objects, digests, own_texts = record.settings, {}, {}, {}
            format = record.format
        elif isinstance(record, Digests):
            digests |= record.pairs
            fresh.clear()
        elif isinstance(record, Seen):
            try:
                objects[record.id] = Object.from_json(record.resource, bytes(record.object))
            except msgspec.DecodeError:
                raise JournalError(f"{path} is damaged at line {line}") from None
            fresh.add(record.id)
        else:
            named = record.object_ids
            if not named <= objects.keys():
                raise JournalError(f"{path} is damaged: line {line} needs objects that are missing before it")
            for id in named - fresh:
                objects[id] = Object.from_dict(objects[id].resource, objects[id].to_dict())
            fresh |= named
            count += 1
            if format == 1:
                record = replace(record, memory=migrated_memory(record.memory))
            own_settings = settings.get(record.controller)
            yield RecordedSync(count, record, own_settings, objects, digests, own_texts, format)
