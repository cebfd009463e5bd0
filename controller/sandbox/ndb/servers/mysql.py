"""A real MySQL server, kept small and quick to start."""

import getpass
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pymysql
from pymysql.cursors import Cursor

from controller.sandbox.ndb.servers import engine
from controller.sandbox.ndb.site import SqlStartError
from controller.sandbox.processes import Process
from controller.sandbox.servers import mysql_prefix

_ADMIN = "sandbox"
_START_TIMEOUT = 180  # a start takes two seconds on an idle machine
_POLL = 0.05
_LOW_RESOURCE_OPTIONS = (
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=16M",
    "--innodb-redo-log-capacity=8M",
    "--innodb-log-buffer-size=1M",
    "--innodb-doublewrite=OFF",
    "--innodb-flush-method=nosync",
    "--innodb-use-native-aio=OFF",
    "--innodb-log-writer-threads=OFF",
    "--skip-log-bin",
    "--mysqlx=OFF",
)


class Installation:
    """The installed MySQL programs. Methods may be slow, and may be called from several threads."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._template_lock = threading.Lock()

    def command(self, *options: str, defaults: str = "--no-defaults") -> list[str]:
        return [str(mysql_prefix() / "bin" / "mysqld"), defaults, f"--user={getpass.getuser()}", *options]

    def template(self) -> Path:
        """An initialised data directory, kept beside the programs: copying is quicker than initialising."""
        prefix = mysql_prefix()
        template = prefix.with_name(f"{prefix.name}-data")
        with self._template_lock:
            if not template.exists():
                with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
                    fresh = Path(scratch, "data")
                    self._run(
                        self.command("--initialize-insecure", f"--datadir={fresh}", *_LOW_RESOURCE_OPTIONS)
                    )
                    with suppress(OSError):  # another sandbox was quicker
                        fresh.rename(template)
        return template

    def validate(self, my_cnf: str) -> None:
        with tempfile.TemporaryDirectory(dir=self._directory) as scratch:
            path = Path(scratch, "my.cnf")
            path.write_text(my_cnf, encoding="utf-8")
            # These options override the file, whose paths exist only inside a pod.
            options = (
                "--validate-config",
                f"--datadir={scratch}",
                "--log-error=stderr",
                "--secure-file-priv=NULL",
            )
            self._run(self.command(*options, defaults=f"--defaults-file={path}"))

    def _run(self, command: list[str]) -> None:
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_START_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise SqlStartError(f"mysqld did not finish within {_START_TIMEOUT} s") from None
        if result.returncode:
            errors = re.findall(r"\[ERROR\] .*", result.stderr)
            raise SqlStartError("\n".join(errors) or result.stderr[-500:])


class MySql:
    """One mysqld process, started on first use. The lock serialises starts and stops."""

    def __init__(self, installation: Installation, directory: Path) -> None:
        self.port = 0
        self._installation = installation
        self._directory = directory
        self._password = secrets.token_hex(16)
        self._process: Process | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def start(self) -> None:
        with self._lock:
            if self._process and self._process.alive:
                return
            if not self._directory.exists():
                self._directory.mkdir(mode=0o700)
                shutil.copytree(self._installation.template(), self._directory / "data")
            # Somebody else may take the free port before the server does.
            if not any(self._launch() for _ in range(3)):
                reason = self._process.log_tail() if self._process else "the sandbox is closing"
                raise SqlStartError(f"mysqld did not start: {reason}")
            with self._session() as session:
                for statement in engine.SCHEMA:
                    session.execute(statement)

    def stop(self, *, keep_data: bool) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._process = None
            if not keep_data:
                shutil.rmtree(self._directory, ignore_errors=True)

    def close(self) -> None:
        self._closed.set()
        self.stop(keep_data=False)

    @contextmanager
    def session(self) -> Iterator[Cursor]:
        """Open a session with all privileges. A failure is raised as a SqlStartError."""
        self.start()
        with self._session() as session:
            yield session

    @contextmanager
    def _session(self) -> Iterator[Cursor]:
        try:
            connection = pymysql.connect(
                host="127.0.0.1",
                port=self.port,
                user=_ADMIN,
                password=self._password,
                autocommit=True,
                ssl_disabled=True,
            )
            with closing(connection):
                yield connection.cursor()
        except pymysql.MySQLError as error:
            raise SqlStartError("ERROR " + ": ".join(map(str, error.args))) from None

    def _launch(self) -> bool:
        if self._closed.is_set():
            return False
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._process = process = Process("MySQL", self._command(), log=self._directory / "log")
        for _ in range(int(_START_TIMEOUT / _POLL)):
            with (
                suppress(OSError),
                socket.create_connection(("127.0.0.1", self.port), _START_TIMEOUT) as connection,
            ):
                if connection.recv(1):
                    return True
            if not process.alive or self._closed.wait(_POLL):
                break
        process.kill()
        return False

    def _command(self) -> list[str]:
        init_file = self._directory / "init.sql"
        init_file.write_text(
            f"CREATE USER IF NOT EXISTS {_ADMIN}@'127.0.0.1' IDENTIFIED BY '{self._password}';\n"
            f"GRANT ALL ON *.* TO {_ADMIN}@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        return self._installation.command(
            f"--datadir={self._directory / 'data'}",
            f"--init-file={init_file}",
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--socket=socket",  # relative, because the full path may be too long for a socket
            "--secure-file-priv=NULL",
            # Otherwise every client would be `localhost`, which a client in another pod never is.
            "--skip-name-resolve",
            *_LOW_RESOURCE_OPTIONS,
        )
