"""The restore's script on NDB's real programs, without pods, so that it can be killed at each of its steps.

The cases share one cluster and run in order.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from controller.ndb.manifests import scripts
from controller.sandbox.servers import fetch
from tests.e2e.images.layers import MYSQL
from tests.e2e.images.ndb_programs import programs
from tests.e2e.ndb import restore_tables
from tests.e2e.ndb.loopback import HOST, Loopback
from tests.support.ndb import memory_cases
from tests.support.ndb.shell import BASH, ScriptPod
from tests.support.ndb.sql_pod import OPERATOR_PASSWORD, ROOT_PASSWORD, SqlPod

pytestmark = pytest.mark.skipif("config.option.ndb_archive", reason="these cases run the built programs")

SPEC = memory_cases.spec(
    memory_cases.SMALL | {"DataMemory": "64M", "MaxNoOfConcurrentOperations": 32768}, 1, redundancy_level=1
)
KEY = "0123456789abcdef"
CHOSEN = {"backupId": "first"}
MORE = """
CREATE LOGFILE GROUP undo_log ADD UNDOFILE 'undo.dat' INITIAL_SIZE 4M UNDO_BUFFER_SIZE 1M ENGINE=NDB;
CREATE TABLESPACE archive ADD DATAFILE 'archive.dat' USE LOGFILE GROUP undo_log INITIAL_SIZE 4M ENGINE=NDB;
CREATE TABLE shop.letters (id INT PRIMARY KEY, body CHAR(200)) TABLESPACE archive STORAGE DISK ENGINE=NDB;
INSERT INTO shop.letters VALUES (1, 'on disk');
CREATE TABLE mysql.users_own (id INT PRIMARY KEY, k INT, KEY (k)) ENGINE=NDB;
CREATE USER root@'%' IDENTIFIED BY 'old', root@'10.%' IDENTIFIED BY 'old';
GRANT ALL ON *.* TO root@'%', root@'10.%';
ALTER USER 'ndb-operator-user'@'%' IDENTIFIED BY 'old';
"""


def _follow(script, until=None):
    for line in script.stdout:
        print(time.strftime("%T"), line, end="")
        if until and until in line:
            return True
    return until is None


class Cluster:
    def __init__(self, folders, stack):
        self.folders, self.stack = folders, stack
        self.ndb = Loopback(SPEC, folders.mktemp("ndb"))
        stack.enter_context(self.ndb.management_server())
        self.node = stack.enter_context(self.ndb.data_node())
        self.address = f"{HOST}:{self.ndb.ports[0]}"

    @contextlib.contextmanager
    def sql_server(self, init_script=None):
        """A server on a new disk, set up by the real init script. Yields its pod, with `sql` as root."""
        pod = SqlPod(self.folders.mktemp("sql"))
        pod.program("mysql", 'exec "$REAL_CLIENT" "$@"')
        pod.program("mysql_tzinfo_to_sql", "")
        pod.configure(
            f"sql-mode=\nskip-name-resolve\nndbcluster\nndb-connectstring={self.address}\ninnodb-buffer-pool-size=32M"
        )
        if init_script:
            pod.write("docker-entrypoint-initdb.d/first.sql", init_script)
        code, log = pod.initialize()
        assert code == 0, log

        def sql(statements):
            options = [
                "--no-defaults",
                f"--socket={pod.root}/s",
                "-uroot",
                "-BN",
                "--default-character-set=utf8mb4",
            ]
            argv, variables = [pod.environment["REAL_CLIENT"], *options], {"MYSQL_PWD": ROOT_PASSWORD}
            done = subprocess.run(argv, input=statements, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout

        pod.sql = sql
        with pod.serving():
            while sql("SELECT mysql.IsNdbclusterSetupComplete()").strip() != "1":
                time.sleep(0.2)
            yield pod

    def crash(self):
        """Kills the only data node, and starts it again."""
        self.node.kill()
        self.node.wait()
        self.node = self.stack.enter_context(self.ndb.data_node())

    @contextlib.contextmanager
    def script(self, backup, *, until=None, uid="first"):
        """Runs the script as its Job would. Yields it once it has printed `until`, or has ended, and then kills it."""
        pod = self._pod(backup, uid)
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        argv = [BASH, pod.root / "restore.bash"]
        with subprocess.Popen(
            argv, env=pod.environment, text=True, start_new_session=True, **streams
        ) as script:
            script.report = (pod.root / "report").read_text
            try:
                assert _follow(script, until), script.report()
                yield script
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)

    def restore(self, backup, uid="first"):
        with self.script(backup, uid=uid) as script:
            assert script.wait() == 0, script.report()
            return json.loads(script.report())["result"]

    def _pod(self, backup, uid):
        root = self.folders.mktemp("job")
        pod = ScriptPod(
            root,
            HOSTNAME="my-db-restore-1-abcde",
            NDB_BACKUP_SCRATCH=f"{root}/scratch",
            NDB_BACKUP_MEMORY=f"{root}/memory",
            NDB_BACKUP_REPORT=f"{root}/report",
            NDB_CLUSTER_UID=uid,
            NDB_FIRST_SERVER="my-db-mysqld-0",
            NDB_MANAGEMENT_SERVERS=self.address,
            NDB_FREE_IDS="147 151 152",
            NDB_ROOT_HOST="%",
            NDB_DEFAULT_ENGINE="ndbcluster",
            MYSQL_ROOT_PASSWORD=ROOT_PASSWORD,
        )
        pod.write(
            "restore.bash", scripts.whole("restore.bash").replace("/dev/termination-log", f"{root}/report")
        )
        pod.program("mysqld", f'exec {fetch(MYSQL)}/bin/mysqld "$@" --user=root')
        pod.link("mysql", fetch(MYSQL) / "bin/mysql")
        pod.link("ndb_restore", programs() / "ndb_restore")
        pod.write("memory/ndb-password", f"{KEY}\n")
        (root / "scratch").mkdir()
        if backup:
            shutil.copytree(backup, root / "scratch/backup")
            pod.write("scratch/parts", "1 2\n")
            pod.write("scratch/chosen.json", json.dumps(CHOSEN))
        return pod


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The folder of an encrypted backup, and what it must bring back."""
    folder = tmp_path_factory.mktemp("backup")
    with contextlib.ExitStack() as stack:
        cluster = Cluster(tmp_path_factory, stack)
        pod = stack.enter_context(cluster.sql_server())
        restore_tables.fill(pod.sql)
        included = "".join(scripts.whole(name) for name in ("servers.bash", "definitions.bash"))
        pod.write(
            "dump.sh", included.replace("/var/lib/ndb", f"{pod.root}/var/lib/ndb") + "definitions as_operator"
        )
        code, dump = pod.run("dump.sh")
        assert code == 0, dump
        pod.sql(MORE)
        cluster.ndb.ask(f"start backup 1 encrypt password='{KEY}' snapshotstart wait completed")
        shutil.copytree(cluster.ndb.folder / "BACKUP/BACKUP-1", folder / "ndb/2")
        (folder / "definitions").mkdir()
        (folder / "definitions/0.tsv").write_text(dump)
        return folder, restore_tables.checksums(pod.sql), restore_tables.definitions(pod.sql)


@pytest.fixture(scope="module")
def backup(source):
    return source[0]


@pytest.fixture(scope="module")
def target(tmp_path_factory, source):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory, stack)


def test_an_unfinished_restore_is_dropped_if_there_is_no_backup_by_now(target, backup):
    with target.script(backup, until="Loading the rows"):
        time.sleep(1.5)
    assert target.restore(None) == {"ending": "StartedEmpty"}


@pytest.mark.parametrize(("step", "after"), [("Creating the tables", 2), ("Building the indexes", 2)])
def test_a_restore_that_was_killed_gets_as_far_again(target, backup, step, after):
    with target.script(backup, until=step) as script:
        time.sleep(after)
        assert script.poll() is None


def test_a_crash_of_the_whole_cluster_between_two_steps_fails_the_attempt(target, backup):
    with target.script(backup, until="Building the indexes") as script:
        os.killpg(script.pid, signal.SIGSTOP)
        target.crash()
        os.killpg(script.pid, signal.SIGCONT)
        _follow(script)
        print(script.report())
        assert script.wait() == 1


def test_the_restore_finishes_and_a_repeat_reports_the_same(target, backup):
    expected = {"ending": "Restored", "backup": CHOSEN, "notCreated": 0}
    assert target.restore(backup) == expected
    assert target.restore(None) == expected


def test_a_new_server_has_everything_with_the_new_passwords_and_runs_no_init_script(target, source):
    with target.sql_server("CREATE DATABASE from_the_script") as pod:
        assert (restore_tables.checksums(pod.sql), restore_tables.definitions(pod.sql)) == source[1:]
        assert pod.query("SELECT body FROM shop.letters", password=OPERATOR_PASSWORD) == [("on disk",)]
        assert pod.query("SELECT CURRENT_USER()", "root", ROOT_PASSWORD) == [("root@%",)]
        assert (
            pod.sql("SELECT account_locked FROM mysql.user WHERE host = '10.%'; SHOW DATABASES LIKE 'from%'")
            == "Y\n"
        )
        assert int(pod.sql("INSERT INTO shop.counted VALUES (); SELECT LAST_INSERT_ID()")) > 500


def test_nothing_is_restored_into_a_cluster_that_holds_data(target, backup):
    assert target.restore(backup, uid="second") == {"ending": "DataKept"}
    with target.sql_server() as pod:
        assert pod.sql("SELECT COUNT(*) FROM shop.counted") == "501\n"
