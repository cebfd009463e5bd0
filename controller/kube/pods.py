"""Connects to a port of a pod, from inside or outside the pod network."""

import socket
from typing import Protocol

import msgspec


class PodAddress(msgspec.Struct, frozen=True):
    """A pod's IP for direct connections, and its name for port-forwarding."""

    namespace: str
    name: str
    ip: str


class PodAccess(Protocol):
    """Opens connections to pods, by their IP address or by port-forwarding."""

    def connect(self, pod: PodAddress, port: int, timeout: float) -> socket.socket:
        """A connected stream socket with `timeout` set, which the caller closes.

        Failures are `OSError`s. The socket need not be TCP, and where a relay is involved a port that
        nobody listens on may show only at the first read.
        """
        ...


class PodIpAccess:
    """Connects by pod IP, for a process that has a route to the pod network."""

    def connect(self, pod: PodAddress, port: int, timeout: float) -> socket.socket:
        # An empty host would mean this machine.
        if not pod.ip:
            raise ConnectionError(f"pod {pod.namespace}/{pod.name} has no IP address yet")
        connection = socket.create_connection((pod.ip, port), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection
