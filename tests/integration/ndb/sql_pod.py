"""An SQL pod in a temporary folder: our scripts, the real MySQL programs, and no NDB engine."""

import getpass
import socket
from contextlib import contextmanager

import pymysql

from controller.sandbox.processes import Process
from controller.sandbox.servers import Bundle, fetch, mysql_prefix
from tests.integration.polling import eventually
from tests.unit.ndb.shell import ScriptPod

CLIENT = Bundle("mysql-client", "the MySQL client", ("mysql-client 9.*",), ("mysql", "mysql_tzinfo_to_sql"))
ROOT_PASSWORD = "r'o\"o\\t #;$(x) é€&\r\n"
OPERATOR_PASSWORD = "op'\\é€"


class SqlPod(ScriptPod):
    def __init__(self, root):
        super().__init__(
            root,
            HOSTNAME="my-db-mysqld-11",
            NDB_POD_NAMESPACE="shop",
            NDB_OPERATOR_HOST="%",
            NDB_OPERATOR_PASSWORD=OPERATOR_PASSWORD,
            MYSQL_ROOT_PASSWORD=ROOT_PASSWORD,
        )
        self.data = root / "var/lib/ndb/data"
        self.link("mysqld", mysql_prefix() / "bin/mysqld")
        for name in CLIENT.programs:
            self.link(name, fetch(CLIENT) / "bin" / name)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.configure()

    def configure(self, more=""):
        self.write(
            "my.cnf",
            f"[mysqld]\nbind-address=127.0.0.1\nport={self.port}\nsocket={self.root}/s\nmysqlx=OFF\n"
            "performance-schema=OFF\ninnodb-flush-method=nosync\ninnodb-redo-log-capacity=8M\n"
            f"loose-ndb-wait-setup=0\nsql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES\n{more}\n",
        )

    @property
    def command(self):
        options = [
            f"--defaults-file={self.root}/my.cnf",
            f"--user={getpass.getuser()}",
            f"--datadir={self.data}",
        ]
        return [str(self.root / "bin/mysqld"), *options]

    def initialize(self):
        return self.run("mysqld-init-script.sh", *self.command)

    @contextmanager
    def serving(self):
        server = Process("mysqld", self.command, log=self.root / "mysqld.log")
        try:
            eventually(lambda: "ready for connections" in server.log_tail(), timeout=180)
            yield
        finally:
            server.kill()

    def connect(self, pod, port, timeout):
        """As a PodAccess."""
        assert port == 3306
        return socket.create_connection(("127.0.0.1", self.port), timeout)

    def query(self, statement, user="ndb-operator-user", password=OPERATOR_PASSWORD):
        login = {"host": "127.0.0.1", "port": self.port, "user": user, "password": password.encode()}
        with pymysql.connect(**login, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())
