"""The archiver's side of the store. It has its own thread, so that the servers are read while the store is down."""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import lru_cache

from controller.ndb.api.backup_spec import Cause
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs import archive, windows
from controller.ndb.backup.logs.archive import Head
from controller.ndb.backup.logs.reporting import Known
from controller.ndb.backup.logs.segments import Draft
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.manifest import BackupManifest, Encryption
from controller.ndb.backup.stored.store import Store

# Beyond these, entries stay on the servers. Each draft is an open file.
_MOST_WAITING_BYTES = 1 << 30
_MOST_WAITING_DRAFTS = 256
_RETRY_SECONDS = 3
_LIST_SECONDS = 60
_LIST_SECONDS_WITHOUT_BASE = 3


class Shipper:
    """Stores drafts in the order given, each followed by the head that it belongs to.

    The lock guards `_waiting`. Other threads may read `known` and `problem`, which are replaced and never changed.
    """

    def __init__(
        self, store: Callable[[], Store], incarnation: str, passwords: Callable[[], list[bytes]]
    ) -> None:
        """`passwords` gives the present one and then the earlier ones, or none if the log is not encrypted."""
        self.known: Known | None = None
        self.problem: Cause | None = None
        self._open_store = store
        self._incarnation = incarnation
        self._passwords = passwords
        self._keys = lru_cache(1)(_keys)
        self._waiting: deque[tuple[Draft | None, Head]] = deque()
        self._changed = threading.Condition()
        self._listed_at = 0.0
        self._is_stopping = False
        self._thread = threading.Thread(target=self._work, name="shipper", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, seconds: float) -> bool:
        """Returns whether all has been stored."""
        with self._changed:
            self._is_stopping = True
            self._changed.notify()
        self._thread.join(seconds)
        return self.is_idle

    def submit(self, draft: Draft | None, head: Head) -> None:
        with self._changed:
            self._waiting.append((draft, copy.deepcopy(head)))
            self._changed.notify()

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_full(self) -> bool:
        with self._changed:
            sizes = [draft.size for draft, _ in self._waiting if draft]
        return sum(sizes) >= _MOST_WAITING_BYTES or len(sizes) >= _MOST_WAITING_DRAFTS

    def _work(self) -> None:
        store = None
        while self._waiting or not self._is_stopping:
            try:
                store = store or self._open_store()
                self._step(store)
                self.problem = None
            except (Failure, OSError) as error:
                reason = error.reason if isinstance(error, Failure) else "SystemError"
                # Opened again, since the Secret may have been corrected.
                store, self.problem = None, Cause(reason, str(error))
                time.sleep(_RETRY_SECONDS)
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_stopping, _LIST_SECONDS_WITHOUT_BASE)

    def _step(self, store: Store) -> None:
        if self.known is None:
            catalog.backup_ids(store)  # A missing bucket would look like a missing head.
            self.known = self._with_backups(
                store, Known(archive.read_head(store, self._incarnation) or Head())
            )
        if self._waiting:
            self.known = self._ship(store, self.known)
        pause = _LIST_SECONDS if self.known.has_base else _LIST_SECONDS_WITHOUT_BASE
        if not self._is_stopping and time.monotonic() - self._listed_at >= pause:
            self.known = self._with_backups(store, self.known)

    def _ship(self, store: Store, known: Known) -> Known:
        draft, head = self._waiting[0]
        head.last_segment = known.head.last_segment
        if draft:
            newest = known.backups[max(known.backups)].encryption if known.backups else None
            keys = self._keys(newest, tuple(self._passwords()))
            head.last_segment = draft.upload(store, self._incarnation, head.last_segment, keys).id
        archive.write_head(store, self._incarnation, head)
        with self._changed:
            self._waiting.popleft()
        if draft:
            draft.close()
        return Known(head, known.backups, known.is_base)

    def _with_backups(self, store: Store, known: Known) -> Known:
        """Reads only the manifests that are new, and lists the log only to judge a new backup."""
        found = {id: known.backups.get(id) or _manifest(store, id) for id in catalog.backup_ids(store)}
        backups = {id: manifest for id, manifest in found.items() if manifest}
        is_base = {id: verdict for id, verdict in known.is_base.items() if id in backups}
        new = [
            backup
            for id, backup in backups.items()
            if id not in is_base
            and backup.incarnation == self._incarnation
            and windows.span_of(known.head, backup)
        ]
        listed = archive.segments_in(store.files(archive.folder_of(self._incarnation))) if new else []
        for backup in new:
            try:
                is_base[backup.id] = windows.is_base(store, known.head, listed, backup)
            except Failure as failure:
                _unless_damaged(failure)
                is_base[backup.id] = False
        self._listed_at = time.monotonic()
        return Known(known.head, backups, is_base)


def _keys(newest: Encryption | None, passwords: tuple[bytes, ...]) -> Keys | None:
    """A new password counts from the next backup on, so that whatever opens a backup opens the log after it."""
    if not passwords:
        return None
    return (newest and Keys.find(newest, passwords)) or Keys.new(passwords[0])


def _manifest(store: Store, id: str) -> BackupManifest | None:
    try:
        return catalog.read_manifest(store, id)
    except Failure as failure:
        _unless_damaged(failure)
        return None


def _unless_damaged(failure: Failure) -> None:
    if failure.reason not in ("BackupDamaged", "NewerFormat"):
        raise failure
