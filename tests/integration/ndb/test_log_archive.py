"""The archiver and the replay on a real MySQL server, without NDB.

An InnoDB transaction that begins with a row of `mysql.ndb_apply_status` stands for an epoch, and the engine's status
is made up. tests/e2e/ndb has the same on the real engine.
"""

import itertools
import shutil
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pymysql
import pytest

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs import archiver, replay, servers, shipping, windows
from controller.ndb.backup.logs.contract import Request, Server
from controller.ndb.backup.logs.recovery import Recovery
from controller.ndb.backup.stored.folder import FolderStore
from controller.sandbox.ndb.servers.mysql import Installation
from tests.support.ndb.archived_logs import stored_backup
from tests.support.ndb.sql_pod import free_port
from tests.support.sandbox.polling import eventually

SETUP = (
    "CREATE USER 'ndb-operator-user' IDENTIFIED BY 'pw'",
    "GRANT ALL ON *.* TO 'ndb-operator-user'",
    "CREATE TABLE mysql.ndb_apply_status (server_id INT UNSIGNED PRIMARY KEY, epoch BIGINT UNSIGNED NOT NULL)",
    "CREATE DATABASE shop",
)


class WithoutNdb(pymysql.cursors.Cursor):
    """Answers for the missing engine. Epochs pass as long as they are asked for."""

    epochs = itertools.count(1)

    def execute(self, query, args=None):
        if query == "SHOW ENGINE NDB STATUS":
            query = "SELECT '', 'binlog', 'latest_epoch={0}, latest_handled_binlog_epoch={0}'"
            query = query.format(next(self.epochs))
        if isinstance(query, str):
            query = query.replace("@@ndb_log_bin", "1").replace("'ndbcluster'", "'InnoDB'")
            query = query.replace("ndb_deferred_constraints", "unique_checks")
        return super().execute(query, args)


class Login(servers.Login):
    def connect(self, *arguments):
        connection = super().connect(*arguments)
        connection.cursorclass = WithoutNdb
        return connection


class Store(FolderStore):
    is_down = False

    def put(self, path, chunks, size=0):
        if self.is_down:
            raise Failure("StoreFailed", "down")
        super().put(path, chunks, size)


class Database:
    def __init__(self, folder):
        self.port, self._epochs = free_port(), itertools.count(1)
        installation = Installation(folder)
        shutil.copytree(installation.template(), folder / "data")
        self._command = installation.command(
            *(f"--datadir={folder}/data", f"--port={self.port}", "--bind-address=127.0.0.1", "--socket=s"),
            *("--mysqlx=OFF", "--performance-schema=OFF", "--max-binlog-size=64K", "--max-allowed-packet=4M"),
        )

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        with suppress(pymysql.OperationalError):
            return self.run("SELECT 1")

    def connect(self):
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", autocommit=True, cursorclass=WithoutNdb
        )

    def run(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def epoch(self, *statements):
        number = f"REPLACE mysql.ndb_apply_status VALUES ({(n := next(self._epochs))}, {n << 32})"
        self.run("BEGIN", number, *statements, "COMMIT")


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path)
    try:
        database.start()
        database.run(*SETUP)
        yield database
    finally:
        database.process.kill()
        database.process.wait()


@pytest.fixture
def running(database, tmp_path, monkeypatch):
    """An archiver that takes seconds where it would take tens of them, and its store."""
    for name in ("_ROUND_SECONDS", "_SEGMENT_SECONDS", "_QUIET_HEAD_SECONDS", "_LINGER_SECONDS"):
        monkeypatch.setattr(archiver, name, 0.3)
    for name in ("_RETRY_SECONDS", "_LIST_SECONDS_WITHOUT_BASE"):
        monkeypatch.setattr(shipping, name, 0.3)
    store, stop = Store(tmp_path, "store", "claim://c"), threading.Event()
    request = Request("life", (Server("db-mysqld-0", "127.0.0.1", database.port),))
    shipper = shipping.Shipper(lambda: store, "life", lambda: [b"key"])
    program = archiver.Archiver(request, Login(lambda: b"pw"), shipper)
    thread = threading.Thread(target=program.run, args=[stop])
    thread.start()
    yield program, store, shipper
    store.is_down = False
    stop.set()
    thread.join()


def contents(database):
    tables = [name for (name,) in database.run("SHOW TABLES FROM shop")]
    return {
        name: database.run(f"CHECKSUM TABLE shop.`{name}`") + database.run(f"SHOW CREATE TABLE shop.`{name}`")
        for name in tables
    }


def test_the_log_is_archived_through_an_outage_of_the_store_and_replayed_to_a_time(database, running):
    program, store, shipper = running
    eventually(lambda: program.report().backup_wanted)
    backup = stored_backup(store, datetime.now(UTC), gcp=0)
    eventually(lambda: program.report().recovery.windows)

    store.is_down = True
    database.run(
        "USE shop", "SET sql_mode = ANSI_QUOTES", """CREATE TABLE "tä" (a SERIAL, b LONGTEXT, c SET('é'))"""
    )
    database.run("CREATE TABLE shop.other (a INT)", "CREATE VIEW shop.v AS SELECT 1")
    # Larger than a statement may be.
    database.epoch("INSERT shop.other VALUES (1)", *["INSERT shop.tä (b) VALUES (REPEAT('x', 500000))"] * 10)
    database.epoch("UPDATE shop.tä SET b = a, c = 'é' WHERE a < 3", "DELETE FROM shop.other")
    wanted, before_the_drop = contents(database), datetime.now(UTC)
    database.run("DROP TABLE shop.tä")
    eventually(lambda: shipper.problem)
    assert len(database.run("SHOW BINARY LOGS")) > 1
    store.is_down = False
    eventually(lambda: len(database.run("SHOW BINARY LOGS")) == 1)

    database.process.terminate()
    database.process.wait()
    database.start()
    report = eventually(lambda: (told := program.report()).backup_wanted and told)
    assert report.recovery.gaps[0].start == report.recovery.windows[0].end

    database.run("DROP DATABASE shop", "CREATE DATABASE shop")
    recovery = Recovery(store, [b"key"])
    assert recovery.choose([backup], None)[1] > windows.microseconds(before_the_drop)
    with database.connect() as connection:
        assert replay.replay(connection, recovery.records(*recovery.choose([backup], before_the_drop))) == []
    assert contents(database) == wanted

    with (
        database.connect() as connection,
        pytest.raises(Failure, match=r"error 1062 at the rows logged at 20"),
    ):
        replay.replay(connection, recovery.records(*recovery.choose([backup], before_the_drop)))
