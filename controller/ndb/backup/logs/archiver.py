"""`archive`: reads the logs of all SQL servers, joins them, and stores the result, until it is told to stop."""

import copy
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pymysql

from controller.ndb.api.backup_spec import Cause
from controller.ndb.api.names import PASSWORD_KEY
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.jobs.contract import GIVEN_KEYS, SQL_TLS
from controller.ndb.backup.logs import contract, reporting
from controller.ndb.backup.logs.archive import SECOND, Cursor, Head
from controller.ndb.backup.logs.contract import MOST_LAG_SECONDS, Report, Request
from controller.ndb.backup.logs.entries import Entry
from controller.ndb.backup.logs.joining import Joiner
from controller.ndb.backup.logs.segments import Draft
from controller.ndb.backup.logs.servers import Login, Reader
from controller.ndb.backup.logs.shipping import Shipper

_ROUND_SECONDS = 1
_SEGMENT_SECONDS = 10
_SEGMENT_BYTES = 64 << 20
_QUIET_HEAD_SECONDS = 30
# How long the span waits for an absent server that may hold what the others lack.
_PATIENCE_SECONDS = 120
# When a cluster is deleted, its SQL servers take writes for up to 15 s more. With the rest, this is the pod's grace.
_LINGER_SECONDS = 20
_LAST_UPLOAD_SECONDS = 30


def run(env: Environment) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    tempfile.tempdir = str(env.scratch)
    authority = str(env.path(SQL_TLS) / "ca.crt") if SQL_TLS in env.variables else ""
    request = env.request(Request)
    shipper = Shipper(env.store, request.incarnation, partial(_encryption_passwords, env))
    archiver = Archiver(request, Login(partial(_password, env, contract.LOGIN), authority), shipper)
    with env.telling(archiver.report):
        archiver.run(stop)


def _password(env: Environment, mount: str) -> bytes:
    """Read each time, since the kubelet updates the file."""
    if not (password := env.secret(mount).get(PASSWORD_KEY)):
        raise Failure(
            "SecretIncomplete", f"the Secret at {env.path(mount).name} has no value for {PASSWORD_KEY}"
        )
    return password


def _encryption_passwords(env: Environment) -> list[bytes]:
    return [_password(env, GIVEN_KEYS), *env.passwords()] if GIVEN_KEYS in env.variables else []


class Archiver:
    """Only `report` may be called from another thread."""

    def __init__(self, request: Request, login: Login, shipper: Shipper) -> None:
        self._request = request
        self._login = login
        self._shipper = shipper
        self._readers: dict[str, Reader] = {}
        self._head = Head()
        self._draft: Draft | None = None
        self._errands: dict[str, threading.Thread] = {}
        self._purged: dict[str, str] = {}
        self._knows_tables = False
        self._led_at = self._cut_at = time.monotonic()

    def run(self, stop: threading.Event) -> None:
        self._shipper.start()
        while self._shipper.known is None:
            if stop.wait(0.1):
                return
        joiner = self._resume(self._shipper.known.head)
        while not stop.wait(0 if self._is_behind else _ROUND_SECONDS):
            self._round(joiner)
        deadline = time.monotonic() + _LINGER_SECONDS
        while self._connected and time.monotonic() < deadline:
            self._round(joiner)
            self._cut()
            time.sleep(_ROUND_SECONDS)
        joiner.advance(may_give_up=not self._connected)
        self._cut()
        for reader in self._readers.values():
            reader.close()
        if not self._shipper.stop(_LAST_UPLOAD_SECONDS):
            raise Failure("StoreFailed", "the end of the log could not be stored")

    def report(self) -> Report:
        known = self._shipper.known
        if known is None:
            return Report(
                delay=self._shipper.problem or Cause("Starting", "the archiver is reading the store")
            )
        is_current = known.head.fences and time.time() - known.head.through / SECOND <= MOST_LAG_SECONDS
        return reporting.report(known, None if is_current else self._shipper.problem or self._delay())

    def _delay(self) -> Cause:
        absent = [f"{name}: {reader.problem}" for name, reader in self._readers.items() if reader.problem]
        if absent:
            return Cause("ServersUnreadable", "; ".join(absent))
        return Cause("CatchingUp", "the archiver is catching up, or waits for DDL to end")

    def _resume(self, stored: Head) -> Joiner:
        head = self._head = copy.deepcopy(stored)
        servers = {server.name: server for server in self._request.servers}
        head.cursors = {name: head.cursors.get(name, Cursor()) for name in servers}
        self._readers = {
            name: Reader(server, self._login, head.cursors[name].offset) for name, server in servers.items()
        }
        return Joiner(head, {name: reader.log for name, reader in self._readers.items()}, self._keep)

    @property
    def _connected(self) -> list[Reader]:
        return [reader for reader in self._readers.values() if reader.log.is_connected]

    @property
    def _is_behind(self) -> bool:
        unread = any(not each.log.is_read and not each.log.is_full for each in self._connected)
        return unread and not self._shipper.is_full

    def _round(self, joiner: Joiner) -> None:
        if not self._shipper.is_running:
            raise Failure("InternalError", "the uploads have stopped; the pod's log has the traceback")
        for reader in self._readers.values():
            reader.poll(from_start=joiner.is_open)
        if not self._knows_tables and self._connected and (tables := self._connected[0].tables()) is not None:
            joiner.know_tables(tables, self._connected[0].log.now)
            self._knows_tables = True
        if self._shipper.is_full:
            return
        spans, now = self._head.spans, time.monotonic()
        if joiner.leaders:
            self._led_at = now
        are_all_here = len(self._connected) == len(self._readers)
        joiner.advance(may_give_up=are_all_here or now - self._led_at > _PATIENCE_SECONDS)
        if joiner.wants_fence and self._connected:
            self._errand("fence", partial(self._login.fence, self._connected[0].server))
        if self._is_due(now) or self._head.spans != spans:
            self._cut()
        if self._request.purge:
            self._errand("purge", self._purge)

    def _is_due(self, now: float) -> bool:
        if self._draft and self._draft.size >= _SEGMENT_BYTES:
            return True
        known = self._shipper.known
        is_quiet = self._draft is None and known is not None and known.has_base
        pause = _QUIET_HEAD_SECONDS if is_quiet else _SEGMENT_SECONDS
        # While the store is down, the draft grows.
        return self._shipper.is_idle and now - self._cut_at >= pause

    def _keep(self, entry: Entry, time: int) -> None:
        self._draft = self._draft or Draft(self._head.through, self._head.epoch)
        self._draft.add(entry, time)

    def _cut(self) -> None:
        if self._head.spans:
            self._shipper.submit(self._draft, self._head)
        self._draft, self._cut_at = None, time.monotonic()

    def _purge(self) -> None:
        assert self._shipper.known is not None
        for reader in self._connected:
            name = reader.server.name
            stored = self._shipper.known.head.cursors.get(name, Cursor()).offset
            if stored.file and self._purged.get(name) != stored.server + stored.file:
                self._purged[name] = stored.server + stored.file
                self._login.purge(reader.server, stored)

    def _errand(self, name: str, work: Callable[[], None]) -> None:
        """Runs a statement that may wait for locks, unless the last of its kind still does."""

        def attempt() -> None:
            # The next round asks again, if it is still needed.
            with suppress(pymysql.MySQLError, Failure):
                work()

        if name not in self._errands or not self._errands[name].is_alive():
            self._errands[name] = threading.Thread(target=attempt, name=name, daemon=True)
            self._errands[name].start()
