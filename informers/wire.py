"""Decoding list pages and watch streams."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

import msgspec

from informers.errors import error_from
from informers.nesting import at_any_depth
from informers.objects import Fields, Object, Resource

PAGE_SIZE = 500
# The allocator keeps the memory of each thread's largest page, and 500 large objects would take tens of MiB.
PAGE_BYTES = 2**20
# A list must end before its continue token expires, so very large objects do not get a request each.
# It is also how many are asked for while their size is unknown.
_FEWEST_IN_A_PAGE = 10
# etcd stores at most 1.5 MiB an object by default; JSON escapes can make that six times as long.
MAX_LINE_BYTES = 16 * 2**20

ChangeType = Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Garbled(ValueError):
    """The server sent something that is not a valid list or watch event."""


class Page(NamedTuple):
    items: list[Object]
    resource_version: str
    token: str  # empty on the last page


class PageFetcher(Protocol):
    def __call__(self, *, limit: int, token: str) -> bytes: ...


class _ListMetadata(msgspec.Struct):
    resource_version: str = msgspec.field(name="resourceVersion")
    token: str = msgspec.field(name="continue", default="")


class _List(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Fields] | None = None


class _Line(msgspec.Struct):
    type: ChangeType | Literal["ERROR"]
    object: Fields


_decode_list = msgspec.json.Decoder(_List).decode
_decode_line = msgspec.json.Decoder(_Line).decode


def decode_page(resource: Resource, body: bytes) -> Page:
    try:
        page = at_any_depth(_decode_list, body)
        items = [Object.from_fields(resource, fields) for fields in page.items or ()]
    except _UNREADABLE as error:
        raise Garbled(f"unreadable list: {error}") from None
    return Page(items, page.metadata.resource_version, page.metadata.token)


def pages(resource: Resource, fetch: Callable[[str], bytes]) -> Iterator[Page]:
    """The pages of one list. `fetch` is given each page's continue token, which is empty for the first."""
    page = decode_page(resource, fetch(""))
    yield page
    while page.token:
        page = decode_page(resource, fetch(page.token))
        yield page


def sized_pages(resource: Resource, fetch: PageFetcher, most: int) -> Iterator[Page]:
    """The pages of one list, each of about `PAGE_BYTES` and at most `most` objects."""
    limit, token = min(most, _FEWEST_IN_A_PAGE), ""
    while True:
        body = fetch(limit=limit, token=token)
        page = decode_page(resource, body)
        yield page
        if not (token := page.token):
            return
        if page.items:
            limit = min(most, max(_FEWEST_IN_A_PAGE, PAGE_BYTES * len(page.items) // len(body)))


def decode_change(resource: Resource, line: bytes) -> tuple[ChangeType, Object]:
    """One watch event. An ERROR event is raised as the `ApiError` that it carries."""
    try:
        event = at_any_depth(_decode_line, line)
        if event.type == "ERROR":
            raise error_from(msgspec.json.encode(event.object))
        obj = Object.from_fields(resource, event.object)
    except _UNREADABLE as error:
        raise Garbled(f"unreadable watch event: {error}") from None
    if not obj.resource_version:
        raise Garbled("a watch event has no resourceVersion")
    return event.type, obj


def lines(chunks: Iterable[bytes], limit: int = MAX_LINE_BYTES) -> Iterator[bytes]:
    """The complete, non-blank lines of a stream. An unfinished last line is dropped: it will be sent again."""
    unfinished = bytearray()  # a list of tiny chunks would take many times the limit
    for chunk in chunks:
        *complete, rest = chunk.split(b"\n")
        if complete and unfinished:
            complete[0] = b"".join([unfinished, complete[0]])
            unfinished.clear()
        for line in complete:
            _check_length(len(line), limit)
            if line and not line.isspace():
                yield line
        if rest:
            unfinished += rest
            _check_length(len(unfinished), limit)


def _check_length(size: int, limit: int) -> None:
    if size > limit:
        raise Garbled(f"a watch event is longer than {limit} bytes")
