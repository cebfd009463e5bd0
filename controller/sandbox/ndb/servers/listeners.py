"""Many listening sockets on one thread; each connection gets a thread of its own."""

import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from controller.sandbox.ndb.site import Close

Handler = Callable[[socket.socket], None]


@dataclass
class _Listener:
    handler: Handler
    connections: set[socket.socket] = field(default_factory=set)


class Listeners:
    """A set of listening ports. The lock guards the selector and the connections; handlers run outside it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._selector.register(self._woken, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._accept_all, name="ndb-accept", daemon=True)
        self._thread.start()

    def open(self, address: str, port: int, handler: Handler) -> Close:
        """Listen on a port. The returned function closes it and its connections, as if the process had died."""
        server = socket.create_server((address, port))
        server.setblocking(False)
        listener = _Listener(handler)
        with self._lock:
            self._selector.register(server, selectors.EVENT_READ, listener)

        def close() -> None:
            with self._lock:
                self._selector.unregister(server)
                server.close()
                for connection in listener.connections:
                    cut(connection)

        return close

    def close(self) -> None:
        """Stop the accepting thread. Close every port first."""
        self._waker.close()
        self._thread.join(5)
        self._selector.close()
        self._woken.close()

    def _accept_all(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.data is None:
                    return
                assert isinstance(key.fileobj, socket.socket)
                self._accept(key.fileobj, key.data)

    def _accept(self, server: socket.socket, listener: _Listener) -> None:
        # The port may have been closed since it was selected.
        with self._lock, suppress(OSError):
            connection, _ = server.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            thread = threading.Thread(
                target=self._serve, args=(listener, connection), name="ndb-client", daemon=True
            )
            listener.connections.add(connection)
            thread.start()

    def _serve(self, listener: _Listener, connection: socket.socket) -> None:
        try:
            with suppress(OSError):
                listener.handler(connection)
        finally:
            with self._lock:
                listener.connections.remove(connection)
                connection.close()


def cut(connection: socket.socket) -> None:
    """Shut a connection down. Unlike `close`, this wakes a thread that is reading from it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
