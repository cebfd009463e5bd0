"""How `take` talks to a reader."""

import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, HTTPSConnection

import msgspec

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.link import NodeState
from controller.ndb.backup.jobs.taking_contract import FILES_PORT
from controller.ndb.backup.stored.store import CHUNK_BYTES

READER_LOST = "ReaderLost"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Reader:
    node_id: int
    address: str
    tls: ssl.SSLContext

    def state(self) -> NodeState:
        with self._ask("GET", "") as reply:
            state = msgspec.json.decode(reply.read(), type=NodeState)
            if state.node_id != self.node_id:
                raise HTTPException(f"that of node {state.node_id} answers")
            return state

    def chunks(self, path: str, size: int) -> Iterator[bytes]:
        with self._ask("GET", path) as reply:
            left = size
            while chunk := reply.read(CHUNK_BYTES):
                left -= len(chunk)
                yield chunk
            if left:
                raise HTTPException(f"{path} has {size - left} bytes, not {size}")

    def release(self) -> None:
        """The reader removes the files, and ends."""
        with self._ask("DELETE", ""):
            pass

    @contextmanager
    def _ask(self, method: str, path: str) -> Iterator[HTTPResponse]:
        connection = HTTPSConnection(self.address, FILES_PORT, timeout=_TIMEOUT_SECONDS, context=self.tls)
        try:
            with closing(connection):
                connection.request(method, f"/{path}")
                with connection.getresponse() as reply:
                    if reply.status != HTTPStatus.OK:
                        raise HTTPException(f"{path}: {reply.reason}")
                    yield reply
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            where = f"{self.address}, port {FILES_PORT}"
            raise Failure(
                READER_LOST, f"the reader of data node {self.node_id} at {where}: {error}"
            ) from None
