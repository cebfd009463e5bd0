"""SQL pods in temporary folders: our scripts, the real MySQL programs, and no NDB engine."""

import getpass
import shutil
import socket
from contextlib import contextmanager

import pymysql

from controller.sandbox.ndb.servers.mysql import Installation
from controller.sandbox.processes import Process
from controller.sandbox.servers import MYSQL_CLIENT, fetch, mysql_prefix
from tests.support.ndb.shell import ScriptPod
from tests.support.sandbox.polling import eventually

ROOT_PASSWORD = "r'o\"o\\t #;$(x) é€&\r\n"
OPERATOR_PASSWORD = "op'\\é€"

# The real client, but the engine counts as set up, and a MyISAM table stands for an NDB table.
# With NDB_SOCKET set, that server keeps the record and says whether the cluster has tables.
CLIENT_WITHOUT_NDB = """
[[ $* == *--execute=* ]] || IFS= read -rd '' input
text="$* $input"
if [[ $text == *'Committing events to binlog'* ]]; then echo 1; exit; fi
if [[ -n $NDB_SOCKET && ($text == *kubestage_setup* || $text == *"WHERE ENGINE = 'ndbcluster'"*) ]]; then
  set -- --no-defaults --socket="$NDB_SOCKET" --user=root "${@:2}"
fi
set -- "${@//"'ndbcluster'"/"'MyISAM'"}"
printf %s "$input" | "$REAL_CLIENT" "$@"
"""
# Copying a data directory is much quicker than initializing one.
QUICK_SERVER = """
for option; do [[ $option != --datadir=* ]] || datadir=${option#*=}; done
[[ $* != *--initialize-insecure* ]] || exec "$COPY" -r "$TEMPLATE/." "$datadir"
exec "$REAL_SERVER" "$@"
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class SqlPod(ScriptPod):
    def __init__(self, root, ordinal=0, port=None):
        super().__init__(
            root,
            HOSTNAME=f"my-db-mysqld-{ordinal}",
            REAL_CLIENT=str(fetch(MYSQL_CLIENT) / "bin/mysql"),
            NDB_POD_NAMESPACE="shop",
            NDB_OPERATOR_HOST="%",
            NDB_OPERATOR_PASSWORD=OPERATOR_PASSWORD,
            MYSQL_ROOT_PASSWORD=ROOT_PASSWORD,
        )
        self.data = root / "var/lib/ndb/data"
        self.link("mysqld", mysql_prefix() / "bin/mysqld")
        self.link("mysql_tzinfo_to_sql", fetch(MYSQL_CLIENT) / "bin/mysql_tzinfo_to_sql")
        self.program("mysql", CLIENT_WITHOUT_NDB)
        self.program("getent", "exit 2")
        self.address, self.port = f"127.0.0.{ordinal + 1}", port or free_port()
        self.configure()

    def skip_slow_steps(self):
        self.template = Installation(self.root).template()
        paths = {
            "COPY": shutil.which("cp"),
            "TEMPLATE": self.template,
            "REAL_SERVER": mysql_prefix() / "bin/mysqld",
        }
        self.program("mysqld", " ".join(f"{name}='{path}'" for name, path in paths.items()) + QUICK_SERVER)
        self.program("mysql_tzinfo_to_sql", "")

    def configure(self, more=""):
        self.write(
            "my.cnf",
            f"[mysqld]\nbind-address={self.address}\nport={self.port}\nsocket={self.root}/s\nmysqlx=OFF\n"
            "performance-schema=OFF\ninnodb-flush-method=nosync\ninnodb-redo-log-capacity=8M\n"
            f"sql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES\n{more}\n",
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
        log = self.root / "mysqld.log"
        log.unlink(missing_ok=True)
        server = Process("mysqld", self.command, log=log)
        try:
            eventually(lambda: "ready for connections" in log.read_text(errors="replace"), timeout=180)
            yield
        finally:
            server.kill()

    def connect(self, pod, port, timeout):
        """Connects to the server, so that this pod can serve as a PodAccess."""
        assert port == 3306
        return socket.create_connection((self.address, self.port), timeout)

    def query(self, statement, user="ndb-operator-user", password=OPERATOR_PASSWORD):
        login = {"host": self.address, "port": self.port, "user": user, "password": password.encode()}
        with pymysql.connect(**login, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())
