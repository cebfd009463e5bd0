"""The small HTTP server behind the probes and the metrics."""

import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from loguru import logger


class AddressError(Exception):
    """An address is malformed, in use or not ours to bind."""


class Page(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Route = Callable[[Mapping[str, list[str]]], Page]  # takes the parsed query string


def parse_address(text: str) -> tuple[str, int]:
    """Parses `host:port`, `[v6]:port`, or `:port` for every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ValueError(f"{text!r} is not an address such as :8080 or 127.0.0.1:8080")
    return host.strip("[]"), int(port)


class Endpoints(socketserver.ThreadingTCPServer):
    """An HTTP server. It binds when it is made, so that a port in use is found before anything has started."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], routes: Mapping[str, Route]) -> None:
        host, port = address
        self.routes = routes
        self._both_families = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._both_families or ":" in host else socket.AF_INET
        self.thread = threading.Thread(target=self._accept, name=f"http on port {port}", daemon=True)
        self._stopping = False
        super().__init__((host, port), _Handler)

    @property
    def port(self) -> int:
        return int(self.server_address[1])

    def server_bind(self) -> None:
        if self._both_families:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def stop(self) -> None:
        self._stopping = True
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes the thread where the system allows it
        if self.thread.is_alive():
            self.thread.join(1.0)
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.opt(exception=True).error("Could not answer an HTTP request")

    def _accept(self) -> None:
        self.timeout = 1.0
        while not self._stopping:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: Endpoints
    timeout = 10  # a client that never finishes its request must not keep a thread

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        route = self.server.routes.get(url.path.rstrip("/"))
        page = route(parse_qs(url.query, keep_blank_values=True)) if route else Page(404, b"not found\n")
        self.send_response(page.status)
        self.send_header("Content-Type", page.content_type)
        self.send_header("Content-Length", str(len(page.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(page.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since probes come every few seconds."""


def bind(addresses: Mapping[str, str], routes: Mapping[str, Mapping[str, Route]]) -> dict[str, Endpoints]:
    """Binds a server for each purpose, such as metrics. Purposes with the same address share a server."""
    servers: dict[str, Endpoints] = {}
    for address in dict.fromkeys(addresses.values()):
        purposes = [purpose for purpose, at in addresses.items() if at == address]
        served = {path: route for purpose in purposes for path, route in routes[purpose].items()}
        try:
            servers |= dict.fromkeys(purposes, Endpoints(parse_address(address), served))
        except (OSError, ValueError) as error:
            for server in servers.values():
                server.server_close()
            cause = getattr(error, "strerror", None) or error
            raise AddressError(f"cannot serve {' and '.join(purposes)} on {address}: {cause}") from None
    return servers
