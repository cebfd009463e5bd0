"""What the helper finds in its pod: its request, the store, the keys, and a port to tell its progress on."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.jobs.contract import Place
from controller.ndb.backup.stored.folder import FolderStore
from controller.ndb.backup.stored.store import Store

T = TypeVar("T")

_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "access_key_id", "AWS_SECRET_ACCESS_KEY": "secret_access_key"}
_OPTIONAL_CREDENTIALS = {"AWS_SESSION_TOKEN": "session_token"}


class Environment:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables

    def text(self, variable: str) -> str:
        if variable not in self.variables:
            raise Failure("BadRequest", f"{variable} is not set; this program runs only in kubestage's Jobs")
        return self.variables[variable]

    def path(self, variable: str) -> Path:
        return Path(self.text(variable))

    def request(self, shape: type[T], variable: str = contract.REQUEST) -> T:
        try:
            return msgspec.json.decode(self.text(variable), type=shape)
        except msgspec.DecodeError as error:
            raise Failure(
                "BadRequest", f"{variable}: {error}; is this image of the operator's version?"
            ) from None

    @property
    def scratch(self) -> Path:
        return self.path(contract.SCRATCH)

    def secret(self, variable: str) -> dict[str, bytes]:
        """A mounted Secret's values, without the newline that ends a file. Empty if there is no such mount."""
        entries = sorted(self.path(variable).iterdir()) if variable in self.variables else []
        return {entry.name: entry.read_bytes().rstrip(b"\n") for entry in entries if entry.is_file()}

    def passwords(self) -> list[bytes]:
        """Every password that may open a backup."""
        return [*self.secret(contract.GIVEN_KEYS).values(), *self.secret(contract.KEPT_KEYS).values()]

    def store(self) -> Store:
        place = self.request(Place, contract.PLACE)
        folder = place.storage.folder(place.cluster)
        if (bucket := place.storage.s3) is None:
            return FolderStore(self.path(contract.CLAIM), folder, place.storage.url(place.cluster))
        from controller.ndb.backup.stored.bucket import BucketStore

        keys = self._with_keys(contract.CREDENTIALS, bucket.credentials_secret_name, *_CREDENTIALS)
        options = _CREDENTIALS | _OPTIONAL_CREDENTIALS
        credentials = {
            options[key]: keys[key].decode(errors="replace").strip() for key in options.keys() & keys
        }
        authority = self._with_keys(contract.AUTHORITY, bucket.ca_secret_name, "ca.crt").get("ca.crt", b"")
        return BucketStore(bucket, folder, credentials, authority)

    def _with_keys(self, variable: str, secret: str, *keys: str) -> dict[str, bytes]:
        values = self.secret(variable)
        if secret and (missing := [key for key in keys if not values.get(key)]):
            raise Failure("SecretIncomplete", f"Secret {secret} has no value for {' and '.join(missing)}")
        return values

    def listen(self, port: int) -> socket.socket:
        address = self.text(contract.POD_IP)
        return socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )

    @contextmanager
    def telling(self, progress: Callable[[], object]) -> Iterator[None]:
        """Tells `progress()` to whoever connects, so it must hold only figures and times. Another thread calls it."""

        def answer() -> None:
            with suppress(OSError):  # The listener has been shut down.
                while True:
                    link, _ = listener.accept()
                    with link, suppress(OSError):
                        link.sendall(msgspec.json.encode(progress()) + b"\n")

        with self.listen(contract.PROGRESS_PORT) as listener:
            thread = threading.Thread(target=answer, name="progress", daemon=True)
            thread.start()
            try:
                yield
            finally:
                listener.shutdown(socket.SHUT_RDWR)
                thread.join(1)
