"""`serve`: a reader. It runs beside one data node, and hands that node's backup files to `take`.

It also guards the node, which dies if its volume fills up. However it ends, it removes the files.
"""

import shutil
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper import link
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.helper.native import NativeBackup
from controller.ndb.backup.helper.node_files import NodeFiles
from controller.ndb.backup.jobs.taking_contract import DATA, FILES_PORT, Native, NodeRequest
from controller.ndb.backup.stored.store import CHUNK_BYTES

_GUARD_SECONDS = 0.2


def run(env: Environment) -> None:
    request = env.request(NodeRequest)
    native = request.native
    files = NodeFiles(env.path(DATA), request.folder, native.id)
    for earlier in files.marked():
        NativeBackup(env, Native(earlier, native.servers)).abort()
        files.remove(earlier)
    with _Server(env, request, files) as server:
        files.mark()
        threading.Thread(
            target=server.serve_forever, args=(_GUARD_SECONDS,), name="files", daemon=True
        ).start()
        try:
            _guard(request, files, server.released)
        finally:
            if not server.released.is_set():
                NativeBackup(env, native).abort()
                files.remove(native.id, keep_mark=True)
            server.shutdown()


def _guard(request: NodeRequest, files: NodeFiles, released: threading.Event) -> None:
    while not released.wait(_GUARD_SECONDS):
        if (free := files.free()) < request.reserve and files.folder.exists():
            raise Failure(
                "NoRoom",
                f"only {free >> 20} MiB were left on the volume of data node {request.node_id}, so the backup was "
                "stopped; raise the size in spec.dataNode.pvcSpec",
            )


class _Server(ThreadingHTTPServer):
    def __init__(self, env: Environment, request: NodeRequest, files: NodeFiles) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        tls = link.context(env, request.native.id, server=True)
        # Each handshake runs on its own thread, so a silent peer holds up no other.
        self.socket = tls.wrap_socket(env.listen(FILES_PORT), server_side=True, do_handshake_on_connect=False)
        self.node = request
        self.files = files
        self.released = threading.Event()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A peer that is refused or goes away is no fault here. `take` reports its own broken connections."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    # `take` may stop reading for as long as it waits for the store.
    timeout = 600

    def do_GET(self) -> None:
        node, files = self.server.node, self.server.files
        sizes = files.sizes()
        if self.path == "/":
            self._begin(HTTPStatus.OK)
            state = link.NodeState(node.node_id, files.free() - node.reserve, sizes)
            self.wfile.write(msgspec.json.encode(state))
        elif self.path[1:] in sizes:
            with (files.folder / self.path[1:]).open("rb") as file:
                self._begin(HTTPStatus.OK)
                shutil.copyfileobj(file, self.wfile, CHUNK_BYTES)
        else:
            self._begin(HTTPStatus.NOT_FOUND)

    def do_DELETE(self) -> None:
        self.server.files.remove(self.server.node.native.id)
        self._begin(HTTPStatus.OK)
        self.server.released.set()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _begin(self, status: HTTPStatus) -> None:
        self.send_response(status)
        self.end_headers()
