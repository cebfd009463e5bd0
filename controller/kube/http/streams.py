"""The pace at which a watch is read."""

import selectors
import time
from collections.abc import Iterator

from controller.kube.http.link import Link, NotHttp

# Waking three threads costs several times what an event does, so those closer together than this are gathered.
_GATHER_SECONDS = 0.005
_BATCH_BYTES = 2**18


def arrivals(link: Link) -> Iterator[bytes]:
    """A reply's body: a lone event at once, a burst in batches. The socket's timeout bounds each silence."""
    silence = link.socket.gettimeout()
    link.socket.setblocking(False)
    with selectors.DefaultSelector() as selector:
        selector.register(link.socket, selectors.EVENT_READ)
        burst_until = 0.0
        while True:
            began = time.monotonic()
            size, failure = _drain(link)
            if body := link.take_body():
                yield body
            if failure:
                raise failure
            if link.complete:
                return
            if size >= _BATCH_BYTES:
                continue
            # The parts of one large event are no burst.
            has_event = b"\n" in body
            if has_event and began < burst_until:
                time.sleep(_GATHER_SECONDS)
                burst_until = time.monotonic() + _GATHER_SECONDS
                continue
            if has_event:
                burst_until = time.monotonic() + _GATHER_SECONDS
            if not selector.select(silence):
                raise TimeoutError


def _drain(link: Link) -> tuple[int, Exception | None]:
    """Reads what has come. A failure is returned, since the events before it still count."""
    size = 0
    try:
        while size < _BATCH_BYTES and not link.complete and (more := link.receive()):
            size += more
    except (OSError, NotHttp) as failure:
        return size, failure
    return size, None
