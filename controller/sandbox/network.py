"""Reserves ports and loopback addresses, so that sandboxes on one machine do not collide."""

from __future__ import annotations

import errno
import ipaddress
import socket
import threading

from controller.sandbox.errors import SandboxError


class ReservedPort:
    """A port on 127.0.0.1 that stays reserved before its server starts and while it restarts.

    The socket is bound but never listens. That keeps the kernel from handing the port out, and still lets in
    a server that sets SO_REUSEADDR, as all Go servers do.
    """

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.number: int = self._socket.getsockname()[1]

    def close(self) -> None:
        self._socket.close()


class AddressBlock:
    """One /16 of 127.0.0.0/8: the first 255 addresses for nodes, the rest for pods. Thread-safe."""

    def __init__(self) -> None:
        self._claim, second_octet = _claim_block()
        self.network = ipaddress.IPv4Network(f"127.{second_octet}.0.0/16")
        self._lock = threading.Lock()  # Guards the two below.
        self._taken: set[str] = set()
        self._last = 255

    def node_address(self, index: int) -> str:
        return str(self.network[index + 1])

    def take(self) -> str:
        """Allocate a pod address. Allocation is round-robin, so a recreated pod gets a new address."""
        with self._lock:
            for _ in range(self.network.num_addresses):
                self._last = self._last + 1 if self._last < self.network.num_addresses - 1 else 256
                address = str(self.network[self._last])
                if self._last % 256 not in (0, 255) and address not in self._taken:
                    self._taken.add(address)
                    return address
        raise SandboxError(f"No pod address is left in {self.network}.")

    def release(self, address: str) -> None:
        with self._lock:
            self._taken.discard(address)

    def close(self) -> None:
        self._claim.close()


def _claim_block() -> tuple[socket.socket, int]:
    # An abstract socket is the lock: the whole network namespace sees its name, and our exit frees it.
    for second_octet in range(100, 250):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0kubestage-sandbox-127.{second_octet}")
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return claim, second_octet
    raise SandboxError("Too many sandboxes are running on this machine. Stop one and try again.")
