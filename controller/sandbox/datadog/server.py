"""The simulated Datadog as a real HTTP server on loopback."""

import contextlib
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from controller.sandbox.datadog.api import API_KEY, APP_KEY, Call, Datadog, Fault, Reply, Slo

_STOP_POLL = 0.02
#: Seconds after which a client that sends nothing is disconnected.
_IDLE_TIMEOUT = 60


class DatadogServer:
    """Serves one `Datadog`, a thread for each connection. The lock guards the model and `_released`."""

    def __init__(self, port: int = 0) -> None:
        self._model = Datadog()
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._stopped = threading.Event()
        self._http = _HttpServer(port, self)
        self._thread = threading.Thread(
            target=self._http.serve_forever, args=(_STOP_POLL,), name="datadog", daemon=True
        )
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point an operator at this server. Both URLs are set, to override inherited ones."""
        return {"DD_DD_URL": self.url, "DD_URL": self.url, "DD_API_KEY": API_KEY, "DD_APP_KEY": APP_KEY}

    def start(self) -> Self:
        self._thread.start()
        return self

    def stop(self) -> None:
        self._stopped.set()
        self.release()
        if self._thread.is_alive():
            self._http.shutdown()
            self._thread.join(timeout=5)
        self._http.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @contextlib.contextmanager
    def model(self) -> Iterator[Datadog]:
        """Lock the `Datadog` model and yield it. No call is served meanwhile."""
        with self._lock:
            yield self._model

    def slos(self) -> list[Slo]:
        with self.model() as model:
            return model.slos()

    def calls(self, method: str | None = None) -> list[Call]:
        with self.model() as model:
            return model.calls(method)

    def stage(self, fault: Fault) -> None:
        with self.model() as model:
            model.stage(fault)

    def release(self) -> None:
        """Send the replies that are currently stalled."""
        with self._lock:
            self._released.set()
            self._released = threading.Event()

    def _serve(self, call: Call, handler: "_Handler") -> None:
        with self._lock:
            outcome, released = self._model.handle(call), self._released
        fault = outcome.fault
        if fault.stall and not self._stopped.is_set():
            released.wait()
        if fault.garbage is None:
            if outcome.reply is not None:
                handler.send(outcome.reply)
        elif not fault.drip:
            handler.wfile.write(fault.garbage)
        else:
            for byte in fault.garbage:
                handler.wfile.write(bytes([byte]))
                if self._stopped.wait(fault.drip):
                    return


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, owner: DatadogServer) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.owner = owner


class _Handler(BaseHTTPRequestHandler):
    server: _HttpServer
    timeout = _IDLE_TIMEOUT

    def _serve(self) -> None:
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        # A client that gave up waiting is routine here.
        with contextlib.suppress(OSError):
            body = self.rfile.read(int(headers.get("content-length", 0)))
            call = Call(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
            self.server.owner._serve(call, self)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        headers = {
            "Content-Type": "application/json",
            "Content-Length": str(len(reply.body)),
            **reply.headers,
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since `calls` records the requests."""
