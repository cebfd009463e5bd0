"""How SQL servers get the cluster's accounts, views and routines, on real MySQL servers.

A further server stands in for what NDB would hold. The tests share one cluster and run in order.
"""

import shutil
from contextlib import ExitStack

import pymysql
import pytest

from tests.support.ndb.sql_pod import SqlPod, free_port

SCHEMA = r"""
CREATE DATABASE IF NOT EXISTS shop;
USE shop;
CREATE TABLE IF NOT EXISTS items (id INT PRIMARY KEY, note TEXT);
CREATE TABLE on_one_server (id INT) ENGINE=InnoDB;
INSERT INTO on_one_server VALUES (5);
CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n;
CREATE VIEW z_inner AS SELECT twice(21) AS answer;
CREATE VIEW `a ``odd'' \ é€` AS SELECT answer FROM z_inner;
DELIMITER //
CREATE PROCEDURE greet() BEGIN
  -- it's a comment;
  SELECT 'tab	and \n and é€;' AS "ansi quoted";
END//
DELIMITER ;
CREATE TRIGGER z_first BEFORE INSERT ON items FOR EACH ROW SET NEW.note = 'first';
CREATE TRIGGER a_second BEFORE INSERT ON items FOR EACH ROW SET NEW.note = CONCAT(NEW.note, ', second');
CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM items;
CREATE ROLE z_reader;
GRANT SELECT ON shop.* TO z_reader;
GRANT UPDATE ON on_one_server TO z_reader;
CREATE USER 'o''hara' IDENTIFIED BY 'Canary' DEFAULT ROLE z_reader;
GRANT EXECUTE ON PROCEDURE greet TO 'o''hara';
"""
# What a new server would get from NDB. It is fed in place of the time zones.
SHARED_TABLE = "CREATE DATABASE shop; CREATE TABLE shop.items (id INT PRIMARY KEY, note TEXT) ENGINE=MyISAM;"
QUERIES = (
    "SHOW GRANTS FOR z_reader",
    "SELECT user, host, authentication_string, account_locked FROM mysql.user"
    " WHERE user NOT RLIKE '^(root|healthchecker|ndb-operator)' ORDER BY 1",
    "SHOW GRANTS FOR 'o''hara'",
    "SELECT * FROM mysql.default_roles",
    "SELECT * FROM information_schema.VIEWS WHERE TABLE_SCHEMA = 'shop' ORDER BY TABLE_NAME",
    "SELECT ROUTINE_NAME, ROUTINE_DEFINITION, SQL_MODE, DEFINER, COLLATION_CONNECTION"
    " FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = 'shop' ORDER BY 1",
    "SELECT TRIGGER_NAME, ACTION_ORDER, ACTION_STATEMENT FROM information_schema.TRIGGERS"
    " WHERE TRIGGER_SCHEMA = 'shop' ORDER BY 1",
    "SELECT EVENT_NAME, EVENT_DEFINITION, DEFINER, STARTS FROM information_schema.EVENTS",
)


class Cluster:
    def __init__(self, folders, stack):
        self.folders, self.stack = folders, stack
        self.port = free_port()
        self.scripts = {}
        self.running = {}
        self.ndb = SqlPod(folders.mktemp("ndb"))
        self.ndb.skip_slow_steps()
        shutil.copytree(self.ndb.template, self.ndb.data, dirs_exist_ok=True)
        stack.enter_context(self.ndb.serving())

    def new_pod(self, ordinal):
        pod = SqlPod(self.folders.mktemp("sql"), ordinal, self.port)
        pod.skip_slow_steps()
        pod.environment |= {"NDB_SOCKET": f"{self.ndb.root}/s", "MYSQL_TCP_PORT": str(self.port)}
        pod.program("getent", '[[ $2 =~ mysqld-([01])\\. ]] && echo "127.0.0.$((BASH_REMATCH[1] + 1)) $2"')
        pod.program("mysql_tzinfo_to_sql", f"echo '{SHARED_TABLE}'")
        for name, text in self.scripts.items():
            pod.write(f"docker-entrypoint-initdb.d/{name}.sql", text)
        return pod

    def start(self, pod):
        code, pod.log = pod.initialize()
        assert code == 0, pod.log
        self.serve(pod)
        return pod

    def serve(self, pod):
        self.running[pod] = self.stack.enter_context(ExitStack())
        self.running[pod].enter_context(pod.serving())

    def stop(self, pod, *, hook=True):
        if hook:
            assert pod.run("mysqld-stop.sh") == (0, "")
        self.running.pop(pod).close()

    def in_ndb(self, statement):
        self.ndb.program("ask", f'"$REAL_CLIENT" --no-defaults --socket={self.ndb.root}/s -uroot -e "$1"')
        code, output = self.ndb.run("bin/ask", statement)
        assert code == 0, output


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory, stack)


def definitions(pod):
    return [pod.query(query) for query in QUERIES]


def event_status(pod):
    return pod.query("SELECT STATUS FROM information_schema.EVENTS")[0][0]


def has_own_table(pod):
    return bool(pod.query("SHOW TABLES FROM shop LIKE 'on_one_server'"))


def scripts_run(log):
    return [line.split()[1] for line in log.splitlines() if line.startswith("Running ")]


def test_a_script_that_fails_is_named_without_its_password_and_is_not_run_until_corrected(cluster):
    cluster.scripts = {"1": SCHEMA, "2": "CREATE USER late;\nCREATE USER typo IDENTIFED BY\n'Canary';"}
    cluster.first = pod = cluster.new_pod(0)
    code, log = pod.initialize()
    message = (pod.root / "dev/termination-log").read_text()

    assert (code, scripts_run(log)) == (1, ["1.sql", "2.sql"]), log
    assert "2.sql failed: ERROR 1064 (42000) at line 2" in message
    assert "Canary" not in log + message
    assert pod.initialize() == (1, message)


def test_after_the_correction_only_that_script_runs_and_a_second_server_waits_for_it(cluster):
    cluster.scripts["2"] = "CREATE USER late;"
    first, cluster.second = cluster.first, cluster.new_pod(1)
    first.write("docker-entrypoint-initdb.d/2.sql", cluster.scripts["2"])
    first.environment["MYSQL_ROOT_PASSWORD"] = "changed meanwhile"
    with cluster.second.start("mysqld-init-script.sh", *cluster.second.command) as waiting:
        try:
            cluster.start(first)
            log, _ = waiting.communicate(timeout=400)
        finally:
            waiting.terminate()
    assert waiting.returncode == 0, log
    cluster.serve(cluster.second)

    assert (scripts_run(first.log), scripts_run(log)) == (["2.sql"], [])
    assert "Could not" not in first.log + log
    cluster.expected = definitions(first)
    assert [len(rows) for rows in cluster.expected] == [3, 6, 3, 1, 2, 2, 2, 1]
    assert definitions(cluster.second) == cluster.expected
    assert cluster.second.query("CALL shop.greet()") == [("tab\tand \\n and é€;",)]
    assert cluster.second.query("SELECT * FROM shop.`a ``odd'' \\ é€`", "o'hara", "Canary") == [(42,)]
    assert first.query("SELECT id FROM shop.on_one_server") == [(5,)]
    assert (has_own_table(first), has_own_table(cluster.second)) == (True, False)
    assert (event_status(first), event_status(cluster.second)) == ("ENABLED", "DISABLED")


def test_a_server_with_a_new_disk_copies_from_a_running_one_and_gets_its_events_back(cluster):
    cluster.stop(cluster.first, hook=False)
    for statement in (
        "CREATE USER by_hand IDENTIFIED BY 'old'",
        "CREATE TABLE shop.gone (id INT)",
        "CREATE VIEW shop.broken AS SELECT id FROM shop.gone",
        "DROP TABLE shop.gone",
    ):
        cluster.second.query(statement)

    cluster.first = pod = cluster.start(cluster.new_pod(0))

    assert scripts_run(pod.log) == []
    assert "Could not copy view `shop`.`broken`" in pod.log
    assert has_own_table(pod)
    cluster.second.query("DROP VIEW shop.broken")
    assert definitions(pod) == definitions(cluster.second)
    assert pod.query("SELECT 1", "by_hand", "old") == [(1,)]
    assert (event_status(pod), event_status(cluster.second)) == ("ENABLED", "DISABLED")


def test_a_server_that_returns_on_its_disk_takes_over_what_changed_and_keeps_its_own(cluster):
    first, second = cluster.first, cluster.second
    second.query("CREATE USER only_here")
    second.query("CREATE TABLE shop.mine AS SELECT 7 AS id")
    cluster.stop(second)
    for statement in (
        "ALTER USER by_hand IDENTIFIED BY 'new'",
        "DROP USER late",
        "GRANT INSERT ON shop.* TO z_reader",
        "CREATE OR REPLACE VIEW shop.z_inner AS SELECT 43 AS answer",
        "ALTER PROCEDURE shop.greet COMMENT 'changed'",
        "CREATE TABLE shop.mine (other INT)",
    ):
        first.query(statement)

    cluster.start(second)

    assert "Could not" not in second.log
    second.query("DROP USER only_here")
    assert definitions(second) == definitions(first)
    assert second.query("SELECT * FROM shop.mine") == [(7,)]
    with pytest.raises(pymysql.OperationalError, match="Access denied"):
        second.query("SELECT 1", "by_hand", "old")


def test_a_server_with_a_new_disk_gets_back_what_only_it_had_but_not_what_was_dropped_since(cluster):
    cluster.second.query("CREATE USER only_here")
    cluster.stop(cluster.second)
    cluster.first.query("DROP USER by_hand")

    cluster.second = cluster.start(cluster.new_pod(1))

    cluster.second.query("DROP USER only_here")
    assert definitions(cluster.second) == definitions(cluster.first)


def test_when_every_server_has_lost_its_disk_the_definitions_come_from_ndb(cluster):
    cluster.stop(cluster.second, hook=False)
    cluster.first.query("CREATE USER last_minute")
    expected = definitions(cluster.first)
    cluster.stop(cluster.first)

    cluster.first = pod = cluster.start(cluster.new_pod(0))

    assert scripts_run(pod.log) == []
    assert definitions(pod) == expected
    assert "The table `shop`.`mine` was not in NDB, so its rows are gone" in pod.log
    assert event_status(pod) == "ENABLED"


def test_a_cluster_from_before_the_record_gets_its_accounts_without_the_scripts_touching_its_data(cluster):
    cluster.stop(cluster.first, hook=False)
    cluster.in_ndb(
        "DROP TABLE mysql.kubestage_setup; CREATE DATABASE old; CREATE TABLE old.t (id INT) ENGINE=MyISAM"
    )
    cluster.scripts["3"] = "INSERT INTO shop.items (id) VALUES (1); CREATE TABLE shop.t (id INT) ENGINE=NDB;"

    pod = cluster.start(cluster.new_pod(0))

    assert scripts_run(pod.log) == []
    assert pod.query("SELECT * FROM shop.items, shop.t", "o'hara", "Canary") == []
    assert pod.query("SELECT * FROM shop.items") == []
    assert definitions(pod)[2:] == cluster.expected[2:]
    assert event_status(pod) == "ENABLED"
