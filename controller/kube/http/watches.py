"""Open watches, which another thread can end."""

import threading
from collections.abc import Iterator
from weakref import WeakSet

from controller.kube.http.connections import cause_of
from controller.kube.http.exchange import NETWORK_ERRORS, Exchange
from informers import Unreachable


class Watch:
    """A `WatchStream`. The lock guards the closing of its socket."""

    def __init__(self, exchange: Exchange) -> None:
        exchange.lift_deadline()
        self._exchange = exchange
        self._lock = threading.Lock()
        self._reading = False
        self._closed = False

    def __iter__(self) -> Iterator[bytes]:
        with self._lock:
            if self._closed:
                return
            self._reading = True
        try:
            yield from iter(self._exchange.read_some, b"")
        except NETWORK_ERRORS as error:
            if not self._closed:
                raise Unreachable(f"the watch broke off: {cause_of(error)}") from None
        finally:
            self._reading = False
            self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._reading:
                self._exchange.interrupt()  # the reader wakes, and closes it
            else:
                self._exchange.close()


class OpenWatches:
    """The watches that were opened with the present certificates. The lock guards both."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tls: object = None
        self._watches: WeakSet[Watch] = WeakSet()

    def add(self, watch: Watch) -> None:
        with self._lock:
            self._watches.add(watch)

    def end_unless_opened_with(self, tls: object) -> None:
        """Their informers resume at once, and so present the new certificate."""
        if tls is self._tls:
            return
        with self._lock:
            outdated = [] if tls == self._tls else list(self._watches)
            self._tls = tls
        for watch in outdated:
            watch.close()
