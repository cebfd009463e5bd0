"""The init script, the health check and the SQL client on one real MySQL server."""

import pymysql
import pytest

from controller.kube.pods import PodAddress
from controller.ndb.backup.rehearsal.checks import SqlInspector
from controller.ndb.clients.sql.client import SqlClient
from controller.ndb.clients.sql.port import NdbTable, Obstacle, SqlDenied, SqlFailed, SqlLogin
from controller.runtime import Sensitive
from tests.support.ndb.sql_pod import OPERATOR_PASSWORD, ROOT_PASSWORD, SqlPod
from tests.support.sandbox.polling import eventually

ADDRESS = PodAddress("shop", "my-db-mysqld-0", "127.0.0.1")
LOGIN = SqlLogin(ADDRESS, Sensitive(OPERATOR_PASSWORD))
HEALTH = "mysql.IsNdbclusterSetupComplete"


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    """A server whose first initialization failed in a user's script, and whose second succeeded."""
    pod = SqlPod(tmp_path_factory.mktemp("sql"))
    (pod.data / "lost+found").mkdir()
    pod.write("docker-entrypoint-initdb.d/a_1.sql", "CREATE DATABASE `my-app`;")
    pod.write("docker-entrypoint-initdb.d/a_2 b.sql", "NONSENSE;")
    pod.failed = pod.initialize()
    pod.write("docker-entrypoint-initdb.d/a_2 b.sql", "CREATE TABLE `my-app`.`it``s` (id INT PRIMARY KEY);")
    code, pod.log = pod.initialize()
    assert code == 0, pod.log
    pod.repeated = pod.initialize()
    with pod.serving():
        yield pod


@pytest.fixture
def sql(pod):
    client = SqlClient(pod, login_timeout=120, timeout=120)
    yield client
    client.ensure_root(LOGIN, "localhost", Sensitive("unused"), client.root_hosts(LOGIN))
    client.set_root_password(LOGIN, "localhost", Sensitive(ROOT_PASSWORD))


def root_is(pod, password):
    return pod.query("SELECT CURRENT_USER()", "root", password)[0][0]


def test_a_failed_script_is_named_and_runs_when_corrected(pod):
    assert pod.failed[0] == 1
    assert "The init script a_2 b.sql failed: ERROR 1064" in pod.failed[1]
    assert pod.query("SHOW TABLES FROM `my-app`") == [("it`s",)]
    assert (pod.data / "lost+found").is_dir()


def test_an_initialized_directory_is_left_alone(pod):
    assert pod.repeated[0] == 0
    assert "Initializing" not in pod.repeated[1]


def test_the_accounts_have_their_passwords_and_the_log_has_none(pod):
    assert root_is(pod, ROOT_PASSWORD) == "root@localhost"
    assert set(pod.query("SELECT user, host FROM mysql.user WHERE user NOT LIKE 'mysql.%'")) == {
        ("root", "localhost"),
        ("healthchecker", "localhost"),
        ("ndb-operator-user", "%"),
        ("ndb-operator-local", "%"),
        ("ndb-operator-user", "my-db-ndbmtd-%.my-db-ndbmtd.shop.svc.%"),
    }
    assert pod.query("SELECT HOUR(CONVERT_TZ('2020-01-01', 'UTC', 'Asia/Tokyo'))") == [(9,)]
    assert "é€" not in pod.log + pod.failed[1]


def test_the_local_account_can_grant_all_rights_though_it_has_only_some(pod):
    def count(user):
        return pod.query(f"SELECT COUNT(*) FROM mysql.global_grants WHERE user = '{user}'")[0][0]

    pod.query("CREATE USER another", "ndb-operator-local")
    pod.query("GRANT ALL ON *.* TO another WITH GRANT OPTION", "ndb-operator-local")
    assert count("another") == count("ndb-operator-user") > count("ndb-operator-local") == 1
    pod.query("DROP USER another")


def test_the_health_check_waits_for_the_engine(pod):
    assert pod.run("mysqld-healthcheck.sh", pod.data) == (
        1,
        "the server answers, but its NDB engine is not set up yet\n",
    )
    pod.query(f"DROP FUNCTION {HEALTH}")
    pod.query(f"CREATE FUNCTION {HEALTH}() RETURNS BOOLEAN NO SQL RETURN 1")
    pod.query(f"GRANT EXECUTE ON FUNCTION {HEALTH} TO healthchecker@localhost")
    assert pod.run("mysqld-healthcheck.sh", pod.data) == (0, "")


def test_a_misspelt_option_fails_before_anything_is_written(tmp_path):
    pod = SqlPod(tmp_path)
    pod.configure("max-conections=hunter2")
    code, log = pod.initialize()
    assert code == 1 and "max-conections" in log and "check myCnf" in log and "hunter2" not in log
    assert (pod.root / "dev/termination-log").read_text() == log
    assert list(pod.data.iterdir()) == []


def test_a_database_of_unknown_origin_is_never_wiped(tmp_path):
    pod = SqlPod(tmp_path)
    (pod.data / "mysql.ibd").write_text("precious")
    code, log = pod.initialize()
    assert code == 1 and "holds a database" in log
    assert (pod.data / "mysql.ibd").read_text() == "precious"


@pytest.mark.parametrize("password", ["it's", "back\\", "\\'; DROP USER x; -- ", '%s "é€"\n'])
def test_root_is_created_and_rotated_with_any_password(pod, sql, password):
    for _ in range(2):
        sql.ensure_root(LOGIN, "127.0.0.1", Sensitive(password))
    assert root_is(pod, password) == "root@127.0.0.1"
    assert pod.query("SELECT COUNT(*) FROM mysql.user", "root", password)[0][0] > 0
    sql.set_root_password(LOGIN, "127.0.0.1", Sensitive(password * 2))
    assert root_is(pod, password * 2) == "root@127.0.0.1"
    with pytest.raises(pymysql.OperationalError, match="Access denied"):
        root_is(pod, password)
    sql.ensure_root(LOGIN, "localhost", Sensitive("unused"), ("127.0.0.1",))
    assert root_is(pod, password * 2) == "root@localhost"


def test_exactly_one_managed_host_remains_and_other_accounts_are_spared(pod, sql):
    for host in ("%", "10.%", "users-own"):
        sql.ensure_root(LOGIN, host, Sensitive("first"))
    for _ in range(2):
        sql.ensure_root(
            LOGIN, "O'Hara.Example", Sensitive("second"), ("%", "10.%", "localhost", "never-made")
        )
    assert sql.root_hosts(LOGIN) == ("localhost", "o'hara.example", "users-own")
    sql.ensure_root(LOGIN, "127.0.0.1", Sensitive("second"), ("O'Hara.Example",))
    assert root_is(pod, "first") == "root@127.0.0.1"


def test_tables_with_awkward_names_reach_the_engine_and_dropped_ones_are_skipped(sql):
    # InnoDB has nothing to redistribute; that it says so shows that the statement parsed and found the table.
    assert sql.redistribute(LOGIN, NdbTable("my-app", "it`s", 2)).error.startswith("error 1505")
    assert sql.redistribute(LOGIN, NdbTable("my-app", "dropped", 2)) is None
    assert sql.redistribute(LOGIN, NdbTable("dropped", "too", 2)) is None


def test_a_table_with_partitions_of_its_own_does_not_stop_the_redistribution(pod, sql):
    pod.query("CREATE DATABASE fixed")
    pod.query(
        "CREATE TABLE fixed.t (id INT PRIMARY KEY) PARTITION BY LIST (id) (PARTITION one VALUES IN (1))"
    )
    with pytest.raises(pymysql.MySQLError, match="1511"):
        pod.query("ALTER TABLE fixed.t ALGORITHM=INPLACE, REORGANIZE PARTITION")
    assert sql.redistribute(LOGIN, NdbTable("fixed", "t", 2)).obstacle is Obstacle.OWN_PARTITIONS


def test_a_wrong_password_is_denied_and_not_repeated(sql):
    with pytest.raises(SqlDenied, match="my-db-mysqld-0: error 1045") as caught:
        sql.root_hosts(SqlLogin(ADDRESS, Sensitive("hunter2")))
    assert "hunter2" not in str(caught.value)


def test_a_server_that_requires_tls_is_usable(pod, sql):
    pod.query("SET GLOBAL require_secure_transport = ON")
    assert sql.root_hosts(LOGIN) == ("localhost",)


def test_no_connection_stays_open_after_success_or_failure(pod, sql):
    sql.root_hosts(LOGIN)
    with pytest.raises(SqlFailed, match="too long"):
        sql.ensure_root(LOGIN, "x" * 300, Sensitive("hunter2"))
    count = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'ndb-operator-user'"
    eventually(lambda: pod.query(count) == [(1,)])


def test_the_definitions_that_ndb_does_not_share_are_listed_and_the_servers_own_are_not(pod, sql):
    before = set(sql.local_definitions(LOGIN))
    assert [
        definition
        for definition in before
        if any(own in definition for own in ("mysql", "sys", "operator", "local"))
    ] == []
    for statement in (
        "CREATE DATABASE own",
        "CREATE USER 'a`pp'@'10.%'",
        "CREATE TABLE own.t (id INT PRIMARY KEY)",
        "CREATE VIEW own.v AS SELECT 1",
        "CREATE PROCEDURE own.p() DO 1",
        "CREATE FUNCTION own.f() RETURNS INT NO SQL RETURN 1",
        "CREATE TRIGGER own.g BEFORE INSERT ON own.t FOR EACH ROW DO 1",
        "CREATE EVENT own.e ON SCHEDULE EVERY 1 DAY DO DO 1",
    ):
        pod.query(statement)

    found = set(sql.local_definitions(LOGIN)) - before
    pod.query("DROP DATABASE own")
    pod.query("DROP USER 'a`pp'@'10.%'")

    assert found == {
        "account `a``pp`@`10.%`",
        "view `own`.`v`",
        "procedure `own`.`p`",
        "function `own`.`f`",
        "trigger `own`.`g`",
        "event `own`.`e`",
    }


@pytest.mark.parametrize(
    ("query", "verdict"),
    [
        ("", "0 rows"),
        ("SELECT 0.5; ", "and the query passed"),
        ("SELECT LENGTH('é''%s$(x)') = 9 # a comment", "and the query passed"),
        ("SELECT 1 FROM mysql.help_topic a, mysql.help_topic b", "and the query passed"),
        ("SELECT 0", "but the query gave 0"),
        ("SELECT 1 FROM DUAL WHERE FALSE", "but the query gave no row"),
        ("SELECT NULL", "but the query's first value is NULL"),
        ("SELECT 'private'", "but the query's first value is not a number"),
        ("SELECT 1; SELECT 'private'", "but the query failed with error 1064: syntax error"),
        ("SELECT 1 FROM `my-app`.gone", "error 1146: Table 'my-app.gone' doesn't exist"),
    ],
)
def test_a_rehearsals_query_passes_only_with_a_number_other_than_zero(pod, query, verdict):
    client = SqlClient(pod, login_timeout=120, timeout=120)
    found = SqlInspector(client).inspect(LOGIN, Sensitive(query), 120)
    assert found.message.endswith(verdict)
    assert found.passed == (", but " not in found.message)
