"""Log format 1. It is a released format: add only fields with defaults, or raise `FORMAT`.

Under `<prefix>/<namespace>/<cluster>/logs/<incarnation>/` lie:

    head.json                      replaced after each segment, which counts only from then on
    <after>-<id>-<previous>.log    a segment

Times are microseconds since 1970. A segment's records are all later than `after`. Its id is the start of the
SHA-256 of its bytes, and `previous` is the id of the segment before it. So the head and a listing show whether any
is missing, and two archivers that run at once cannot mix their segments.

A segment is one line of JSON and then its records, in gzip, sealed if the line names an encryption.
A record is its kind, time, epoch and length, and then events of MySQL's binary log.
"""

import hashlib
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored.manifest import Encryption
from controller.ndb.backup.stored.store import Store
from informers import View
from informers.stored_json import decode_stored

FORMAT = 1
LOGS = "logs"
SECOND = 1_000_000
#: How far the hosts' clocks may differ.
CLOCK_MARGIN = 2 * SECOND
RECORD = struct.Struct("<BqQQ")
#: The `previous` of the first segment.
NO_SEGMENT = "0" * 32

_SEGMENT = re.compile(r"logs/[^/]+/([0-9]{16})-([0-9a-f]{32})-([0-9a-f]{32})\.log")
_FIRST_EVENT = 4


class Offset(View, frozen=True):
    """A place in the binary log of the server with this UUID."""

    server: str = ""
    file: str = ""
    position: int = _FIRST_EVENT

    def at(self, position: int) -> "Offset":
        return Offset(self.server, self.file, position)

    def start_of(self, file: str) -> "Offset":
        return Offset(self.server, file)


class Cursor(View, frozen=True):
    """How far one server's log has been used."""

    offset: Offset = Offset()
    #: The last archived fence that it has passed, unless it has restarted since.
    fence: str = ""


class Span(View, frozen=True):
    """A time in which the archive lacks nothing."""

    start: int
    #: It has every epoch after this one.
    epoch: int
    #: 0 while it lasts.
    end: int = 0
    #: Why it ended, for people.
    cause: str = ""


class Head(msgspec.Struct, kw_only=True, rename="camel"):
    format: int = FORMAT
    last_segment: str = NO_SEGMENT
    spans: tuple[Span, ...] = ()
    #: The last span is complete up to this time.
    through: int = 0

    # The rest tells the archiver where to go on.
    epoch: int = 0
    #: The latest fences of the open span, oldest first.
    fences: tuple[str, ...] = ()
    #: The server whose DDL has been archived since the last fence, if any.
    owner: str = ""
    cursors: dict[str, Cursor] = msgspec.field(default_factory=dict)

    def end_of(self, span: Span) -> int:
        return span.end or self.through


class SegmentHeader(View, frozen=True):
    encryption: Encryption | None = None
    #: The last epoch in the segments before it.
    epoch_before: int = 0
    ddl_times: tuple[int, ...] = ()


@dataclass(frozen=True)
class Segment:
    path: str
    after: int
    id: str
    previous: str

    @classmethod
    def new(cls, incarnation: str, after: int, content: Iterable[bytes], previous: str) -> "Segment":
        id = id_of(content)
        return cls(f"{folder_of(incarnation)}/{after:016}-{id}-{previous}.log", after, id, previous)


def id_of(content: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in content:
        digest.update(chunk)
    return digest.hexdigest()[: len(NO_SEGMENT)]


def seal_context(after: int, previous: str) -> str:
    return f"{LOGS}/{after}-{previous}"


def folder_of(incarnation: str) -> str:
    return f"{LOGS}/{incarnation}"


def segments_in(paths: Iterable[str]) -> list[Segment]:
    matches = filter(None, map(_SEGMENT.fullmatch, paths))
    return [Segment(match[0], int(match[1]), match[2], match[3]) for match in matches]


def segments_since(head: Head, listed: Iterable[Segment], time: int) -> list[Segment] | None:
    """The segments that hold every record after `time`, oldest first. None if one is missing."""
    by_id = {segment.id: segment for segment in listed}
    found: list[Segment] = []
    wanted = head.last_segment
    while wanted != NO_SEGMENT and not (found and found[-1].after <= time):
        if wanted not in by_id:
            return None
        found.append(by_id.pop(wanted))
        wanted = found[-1].previous
    return found[::-1]


class _Format(msgspec.Struct):
    format: int


def read_head(store: Store, incarnation: str) -> Head | None:
    path = f"{folder_of(incarnation)}/head.json"
    if (stored := store.read(path)) is None:
        return None
    text = stored.decode(errors="replace")
    header = decode_stored(text, _Format, None)
    if header and header.format > FORMAT:
        raise Failure(
            "NewerFormat", f"the log has format {header.format}, and this kubestage reads only {FORMAT}"
        )
    if header is None or (head := decode_stored(text, Head, None)) is None:
        raise Failure("BackupDamaged", f"{store.url}/{path} is damaged")
    return head


def write_head(store: Store, incarnation: str, head: Head) -> None:
    store.put(f"{folder_of(incarnation)}/head.json", [msgspec.json.encode(head) + b"\n"])
