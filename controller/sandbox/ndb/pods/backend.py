"""Gives the simulated servers of the sandbox real sockets and a real MySQL."""

import select
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from cachetools import LRUCache
from loguru import logger

from controller.sandbox.disks import Disks
from controller.sandbox.errors import SandboxError
from controller.sandbox.ndb.management import requests
from controller.sandbox.ndb.management.protocol import Session
from controller.sandbox.ndb.model.backups import Backup
from controller.sandbox.ndb.model.state import Database, ManagementServer, RefusedError, SqlNode
from controller.sandbox.ndb.model.usage import ndbinfo_rows
from controller.sandbox.ndb.pods import restoring
from controller.sandbox.ndb.pods.run import DATA_DIRECTORY
from controller.sandbox.ndb.servers import backup_files, engine, tls
from controller.sandbox.ndb.servers.listeners import Listeners
from controller.sandbox.ndb.servers.mysql import Installation, MySql
from controller.sandbox.ndb.servers.relay import relay
from controller.sandbox.ndb.servers.sql import SqlServers
from controller.sandbox.ndb.site import Close, FirstStart, Site, SqlStartError

MANAGEMENT_PORT, SQL_PORT = 1186, 3306

_POLL = 0.05
_GARBAGE = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n\x00\xff\xfe\n\n"
_TABLE_FULL = 827
_FILE_ERROR = 2813


class SocketBackend:
    """A `Backend` with real sockets and a real MySQL.

    `hold(site)` locks a site's model. `_lock` guards `_servers` and `_checks`.
    """

    def __init__(self, directory: Path, hold: Callable[[Site], AbstractContextManager[object]]) -> None:
        self.share_mysql = False
        self.disks = Disks(directory)
        self._directory = directory
        self._hold = hold
        self._installation = Installation(directory)
        self._shared = MySql(self._installation, directory / "mysql")
        self._listeners = Listeners()
        self._pool = ThreadPoolExecutor(4, "ndb-mysql")
        self._lock = threading.Lock()
        self._servers: dict[Site, SqlServers] = {}
        self._checks: LRUCache[str, Future[None]] = LRUCache(64)
        self._closed = threading.Event()

    def serve_management(self, site: Site, server: ManagementServer) -> Close:
        # Start MySQL now: it takes seconds, and the SQL pods will need it soon.
        self._submit(self._sql(site).mysql.start)
        return self._listeners.open(
            server.host.address, MANAGEMENT_PORT, partial(self._serve_session, site, server)
        )

    def validate(self, my_cnf: str) -> Future[None]:
        with self._lock:
            if my_cnf not in self._checks:
                check = partial(self._installation.validate, my_cnf) if my_cnf else lambda: None
                self._checks[my_cnf] = self._submit(check)
            return self._checks[my_cnf]

    def initialise(self, site: Site, first_start: FirstStart) -> Future[None]:
        return self._submit(partial(self._sql(site).initialise, _database(site), first_start))

    def start_sql(self, site: Site, my_cnf: str) -> Future[None]:
        return self._submit(partial(self._sql(site).start, _database(site), my_cnf))

    def serve_sql(self, site: Site, node: SqlNode) -> Close:
        servers = self._sql(site)

        def rewrite(statement: str) -> str:
            return servers.own_accounts(self._translate(site, node, statement))

        def handle(client: socket.socket) -> None:
            relay(client, servers.mysql.port, node.client_tls, user_suffix=servers.suffix, rewrite=rewrite)

        return self._listeners.open(node.host.address, SQL_PORT, handle)

    def restore(self, site: Site, scratch: Path, memory: Path) -> object:
        """Unlike the other methods, this one blocks."""
        if (database := site.cluster.database) is None:
            raise SqlStartError("The server could not join the data nodes.")
        return restoring.restore(self._sql(site), database, scratch, memory)

    def release(self, site: Site) -> None:
        self._submit(self._sql(site).release)

    def close(self) -> None:
        self._closed.set()
        self._listeners.close()
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            running = {self._shared, *(servers.mysql for servers in self._servers.values())}
        for mysql in running:
            mysql.close()

    def _sql(self, site: Site) -> SqlServers:
        with self._lock:
            if site not in self._servers:
                number = len(self._servers)
                if self.share_mysql:
                    self._servers[site] = SqlServers(site, self._shared, f"#{number}")
                else:
                    self._servers[site] = SqlServers(
                        site, MySql(self._installation, self._directory / f"mysql-{number}")
                    )
            return self._servers[site]

    def _submit(self, work: Callable[[], None]) -> Future[None]:
        def guarded() -> None:
            try:
                work()
            except SandboxError as error:
                raise SqlStartError(str(error)) from error

        return self._pool.submit(guarded)

    def _serve_session(self, site: Site, server: ManagementServer, client: socket.socket) -> None:
        session, secured = Session(site.cluster, server), ExitStack()
        try:
            while not session.ended:
                readable = not session.waiting or _readable(client, _POLL)
                data = client.recv(65536) if readable else b""
                if readable and not data:
                    return
                fault = site.management_fault.get(server.host.pod)
                if fault is None:
                    with self._hold(site):
                        reply = session.receive(data)
                        self._begin_backup(site)
                    client.sendall(reply)
                    if session.awaits_handshake and (certificate := server.host.certificate):
                        client = secured.enter_context(tls.accept(client, certificate, as_ndb=True))
                        session.secure()
                elif fault == "garbage":
                    client.sendall(_GARBAGE)
        finally:
            secured.close()
            with self._hold(site):
                session.close()

    def _begin_backup(self, site: Site) -> None:
        if (backup := site.cluster.backups.running) and not backup.is_being_written:
            backup.is_being_written = True
            self._pool.submit(self._write_backup, site, backup)

    def _write_backup(self, site: Site, backup: Backup) -> None:
        path = f"{DATA_DIRECTORY}/BACKUP/BACKUP-{backup.id}"
        folders = {
            node.node_id: self.disks.path(site.data_files[node.host.pod], path) for node in backup.nodes
        }
        try:
            with self._sql(site).mysql.session() as session:
                backup_files.write(session, backup.id, backup.password, folders)
        except (OSError, SqlStartError):
            logger.exception("The simulated backup of {}/{} failed", site.namespace, site.name)
            with self._hold(site):
                site.cluster.backups.abort(backup.id, _FILE_ERROR)
        with self._hold(site):
            site.cluster.backups.finish(backup, gcp=int(site.cluster.now()))

    def _translate(self, site: Site, node: SqlNode, statement: str) -> str:
        if node.client_tls and statement == "ALTER INSTANCE RELOAD TLS":
            with self._hold(site):
                node.client_tls.reload()
            return "DO 0"
        if engine.asks_for_binlog_thread(statement):
            with self._hold(site):
                is_set_up = site.cluster.connected(node) and self._sql(site).database is site.cluster.database
            return f"SELECT {int(is_set_up)}"
        if engine.asks_for_usage(statement):
            with self._hold(site):
                return engine.with_rows(statement, ndbinfo_rows(site.cluster))
        table = engine.reorganized_table(statement)
        while table and site.redistribution == "hangs":
            if self._closed.wait(_POLL) or node.exit:
                raise ConnectionAbortedError
        if table and (refusal := engine.refusal_to_reorganize(self._sql(site).definition(table))):
            return engine.failing(*refusal)

        def data_nodes() -> int:
            with self._hold(site):
                groups = requests.spread(site.cluster, node)
                if table and site.redistribution == "fails":
                    raise RefusedError(_TABLE_FULL)
                if table:
                    site.reorganized.append(table)
                return len(groups) * _database(site).replicas

        return engine.translate(self._sql(site).as_configured(statement), data_nodes)


def _database(site: Site) -> Database:
    assert site.cluster.database
    return site.cluster.database


def _readable(connection: socket.socket, timeout: float) -> bool:
    # Not select(), which cannot take the high descriptors of a large fleet.
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(timeout * 1000))
