"""Starts, follows and aborts NDB's own backup through a management server."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from controller.ndb.api.names import MANAGEMENT_PORT
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.jobs.contract import NDB_TLS
from controller.ndb.backup.jobs.taking_contract import Native
from controller.ndb.clients.mgm import commands
from controller.ndb.clients.mgm.events import EventSession
from controller.ndb.clients.mgm.port import ClusterStatus, ManagementError, ManagementUnreachable
from controller.ndb.clients.mgm.wire import integer
from controller.ndb.clients.secure import Credentials, to_management_server

_CONNECT_SECONDS = 3
# A status can take 20 seconds while a data node is frozen.
_REPLY_SECONDS = 30
_ABORT_SECONDS = 5
# The category of backup events, at every level.
_BACKUP_EVENTS = "261=15"
_COMPLETED, _ABORTED = "56", "57"
_ABORT_CAUSES = {
    1321: "it was aborted, by hand or because a data node's volume ran short of room",
    1324: "writes filled the log buffer; raise BackupLogBufferSize",
    1326: "a data node failed",
    2813: "a data node's volume is full",
}


class NativeBackup:
    def __init__(self, env: Environment, native: Native) -> None:
        self._env = env
        self._native = native
        self._credentials = Credentials.read(env.path(NDB_TLS)) if NDB_TLS in env.variables else None

    def status(self) -> ClusterStatus:
        with self._session(_REPLY_SECONDS) as session:
            return commands.get_status(session)

    @contextmanager
    def events(self) -> Iterator[Iterator[tuple[int, int] | None]]:
        """Yields None about once a second, and then the backup's first and last GCP. Enter it before `start`."""
        with self._session(_REPLY_SECONDS) as session:
            yield map(self._outcome, session.listen(_BACKUP_EVENTS))

    def start(self, password: str, seconds: float) -> None:
        """Returns once the snapshot has begun. NDB first waits for a change of the schema that is under way."""
        arguments: dict[str, int | str] = {"completed": 1, "backupid": self._native.id, "backuppoint": 1}
        if password:
            arguments |= {"encryption_password": password, "password_length": len(password)}
        with self._session(seconds) as session:
            session.ask("start backup", arguments, "start backup reply")

    def abort(self) -> None:
        """NDB ignores this if the backup is not running. If no server answers, it ends by itself."""
        with suppress(Failure), self._session(_ABORT_SECONDS) as session:
            session.ask("abort backup", {"id": self._native.id}, "abort backup reply")

    def _outcome(self, event: dict[str, str]) -> tuple[int, int] | None:
        if event.get("backup_id") != str(self._native.id):
            return None
        if event.get("type") == _ABORTED:
            code = integer(event, "error")
            cause = _ABORT_CAUSES.get(code, "see the management server's log")
            raise Failure("SnapshotFailed", f"NDB ended the backup with error {code}: {cause}")
        if event.get("type") == _COMPLETED:
            return integer(event, "start_gci"), integer(event, "stop_gci")
        return None

    @contextmanager
    def _session(self, seconds: float) -> Iterator[EventSession]:
        try:
            with closing(EventSession(self._connect(), seconds)) as session:
                if self._credentials:
                    session.start_tls(partial(to_management_server, credentials=self._credentials))
                yield session
        except ManagementError as error:
            raise Failure("SnapshotFailed", f"the management server: {error}") from None

    def _connect(self) -> socket.socket:
        for address in self._native.servers:
            with suppress(OSError):
                return socket.create_connection((address, MANAGEMENT_PORT), _CONNECT_SECONDS)
        raise ManagementUnreachable(f"none takes connections at {', '.join(self._native.servers)}")
