"""Init scripts run once, and SQL servers that join later get the accounts, views and routines."""

import json

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.history import PodHistory
from tests.e2e.ndb.database import INIT_SCRIPTS, SELECTOR, SMALL, SQL_PODS, Database

FIRST, SECOND = SQL_PODS
SCHEMA = (
    INIT_SCRIPTS["01-schema"]
    + """
INSERT INTO shop.orders VALUES (1);
CREATE TABLE shop.notes (id INT PRIMARY KEY, body VARCHAR(20));
CREATE TRIGGER shop.sign BEFORE INSERT ON shop.notes FOR EACH ROW SET NEW.body = 'signed';
CREATE EVENT shop.nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM shop.notes;
CREATE ROLE reader; GRANT SELECT ON shop.* TO reader;
CREATE USER stored_one DEFAULT ROLE reader; GRANT NDB_STORED_USER ON *.* TO stored_one;
GRANT EXECUTE ON FUNCTION shop.twice TO stored_one;
"""
)
# None of this can be done twice.
CLERK = """
CREATE DATABASE office; CREATE TABLE shop.desks (id INT PRIMARY KEY);
CREATE USER manager; GRANT ALL ON *.* TO manager;
CREATE USER clerk IDENTIFIED BY 'TypoCanary' DEFAULT ROLE reader;
"""
DEFINITIONS = """
SELECT user, host FROM mysql.user ORDER BY 1, 2; SELECT * FROM mysql.default_roles ORDER BY 2;
SHOW GRANTS FOR clerk; SHOW GRANTS FOR reader; SHOW GRANTS FOR stored_one; SELECT * FROM shop.answer;
SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = 'shop';
SELECT EVENT_NAME, DEFINER FROM information_schema.EVENTS
"""


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    """Its second init script has a typo. The tests share it and run in order."""
    with PodHistory(namespace, SELECTOR) as history:
        database = Database(namespace, history, settings)
        try:
            scripts = {"01-schema": SCHEMA, "02-clerk": CLERK.replace("IDENTIFIED", "IDENTIFED")}
            # Every start upgrades the system tables, as one on a new image does.
            my_cnf = SMALL["mysqlNode"]["myCnf"] + "\nupgrade=FORCE"
            database.create(SMALL | {"mysqlNode": SMALL["mysqlNode"] | {"myCnf": my_cnf}}, None, scripts)
            yield database
        finally:
            database.remove()


def assert_whole(database, pod, definitions):
    assert database.sql(pod, DEFINITIONS) == definitions
    assert database.sql(pod, "SELECT id FROM shop.orders ORDER BY id").split() == ["1", "2"]
    assert database.bash(pod, "MYSQL_PWD=TypoCanary mysql -uclerk -Ne 'TABLE shop.answer'").split() == ["42"]
    log = database.setup_log(pod)
    assert "Could not copy" not in log and "Could not take" not in log and "could not be kept" not in log


def event_statuses(database):
    query = "SELECT STATUS FROM information_schema.EVENTS"
    return [database.sql(pod, query) for pod in database.pod_names("mysqld")]


def test_a_script_that_fails_halfway_is_named_without_its_password_and_can_be_corrected(
    database, operator_log
):
    def message():
        text = database.condition("UpToDate").get("message", "")
        assert "schema_02-clerk.sql failed: ERROR 1064 (42000) at line 4" in text, text
        return text

    print(eventually(message, "the status names the script", 300))
    objects = database.cluster.kubectl("get", "ndbclusters,events", "--output=json")
    assert "TypoCanary" not in objects + json.dumps(database.history.events) + operator_log()

    database.cluster.patch("configmaps", "schema", {"data": {"02-clerk": CLERK}})
    # A change to the pod makes the kubelet refresh its files at once.
    database.cluster.kubectl("annotate", "pod", FIRST, "corrected=true")
    database.wait_until_up_to_date()

    assert "Running schema_01" not in database.setup_log(FIRST)
    assert "Running schema_" not in database.setup_log(SECOND)
    database.sql(SECOND, "INSERT INTO shop.orders VALUES (2); INSERT INTO shop.notes (id) VALUES (1)")
    assert database.sql(FIRST, "SELECT body FROM shop.notes") == "signed"
    assert_whole(database, SECOND, database.sql(FIRST, DEFINITIONS))
    assert event_statuses(database) == ["ENABLED", "DISABLED"]


def test_a_server_that_was_scaled_away_returns_with_what_changed_meanwhile(database):
    database.change({"mysqlNode": {"nodeCount": 1}})
    eventually(lambda: database.pod_names("mysqld") == [FIRST], "the second server is gone", 120)
    database.sql(FIRST, "CREATE USER by_hand; GRANT UPDATE ON shop.* TO reader; DROP TRIGGER shop.sign")

    database.change({"mysqlNode": {"nodeCount": 2}})
    database.wait_until_up_to_date()

    assert "Initializing" not in database.setup_log(SECOND)
    assert_whole(database, SECOND, database.sql(FIRST, DEFINITIONS))


def test_all_servers_lose_their_disks_while_the_data_nodes_keep_theirs(database):
    database.sql(FIRST, "CREATE USER last_minute")
    definitions = database.sql(FIRST, DEFINITIONS)

    database.replace_sql_disks(SQL_PODS)

    for pod in SQL_PODS:
        assert_whole(database, pod, definitions)
    assert event_statuses(database) == ["ENABLED", "DISABLED"]


def test_the_only_server_of_a_cluster_from_before_the_record_gets_its_accounts_from_the_scripts(database):
    database.change({"mysqlNode": {"nodeCount": 1}})
    eventually(lambda: database.pod_names("mysqld") == [FIRST], "the second server is gone", 120)
    database.sql(FIRST, "DROP TABLE mysql.kubestage_setup; DROP USER by_hand, last_minute")
    database.sql(FIRST, "REVOKE UPDATE ON shop.* FROM reader")
    database.sql(FIRST, "CREATE TRIGGER shop.sign BEFORE INSERT ON shop.notes FOR EACH ROW DO 1")
    definitions = database.sql(FIRST, DEFINITIONS)
    # A pod that release 0.1.0 made has no such file, and so keeps nothing when it stops.
    database.bash(FIRST, "rm /var/lib/ndb/run/operator.cnf")

    database.replace_sql_disks([FIRST])

    assert "from the init scripts" in database.setup_log(FIRST)
    assert_whole(database, FIRST, definitions)
    assert event_statuses(database) == ["ENABLED"]
