"""The pace at which a watch is read."""

import selectors
import time
from collections.abc import Iterator

from controller.kube.link import Link

# Waking three threads costs several times what an event does, so those closer together than this are gathered.
_GATHER_SECONDS = 0.005
_BATCH_BYTES = 2**18


def arrivals(link: Link) -> Iterator[bytes]:
    """A reply's body: a lone event at once, a burst in batches. The socket's timeout bounds each silence."""
    silence = link.socket.gettimeout()
    link.socket.setblocking(False)
    with selectors.DefaultSelector() as selector:
        selector.register(link.socket, selectors.EVENT_READ)
        in_burst = False
        while True:
            try:
                size = _drain(link)
            finally:  # what came before a failure is delivered all the same
                if body := link.take_body():
                    yield body
            if link.complete:
                return
            if size >= _BATCH_BYTES:
                continue
            if in_burst and size:
                time.sleep(_GATHER_SECONDS)
                continue
            idle_since = time.monotonic()
            if not selector.select(silence):
                raise TimeoutError
            in_burst = bool(size) and time.monotonic() - idle_since < _GATHER_SECONDS


def _drain(link: Link) -> int:
    size = 0
    while size < _BATCH_BYTES and not link.complete and (more := link.receive()):
        size += more
    return size
