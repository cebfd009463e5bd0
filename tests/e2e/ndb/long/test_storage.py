"""Disk data tables through every kind of restart, and a drain."""

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.history import serving
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import (
    DATA_PODS,
    FIRST_KEY,
    MANAGEMENT_PODS,
    SELECTOR,
    SMALL,
    SQL_PODS,
    running_database,
)
from tests.e2e.node.components import NODE_NAME
from tests.e2e.shell import CommandFailed

CANARY = "DiskRowCanary"
DISK_TABLE = f"""
CREATE LOGFILE GROUP undo_log ADD UNDOFILE 'undo.dat' INITIAL_SIZE 16M UNDO_BUFFER_SIZE 1M ENGINE=NDB;
CREATE TABLESPACE archive ADD DATAFILE 'archive.dat' USE LOGFILE GROUP undo_log INITIAL_SIZE 16M ENGINE=NDB;
CREATE TABLE shop.letters (id INT PRIMARY KEY, body CHAR(200)) TABLESPACE archive STORAGE DISK ENGINE=NDB;
INSERT INTO shop.letters
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000)
SELECT n, CONCAT('{CANARY}', n) FROM numbers;
"""


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    with running_database(namespace, settings, SMALL) as database:
        yield database


def test_a_drain_takes_one_pod_of_each_type_and_stops_it_in_order(database):
    """The only host is cordoned, so the evicted pods cannot return and the budgets must hold the others."""

    def in_service():
        names = [pod["metadata"]["name"] for pod in database.pods() if serving(pod)]
        return [len(set(names) & set(pods)) for pods in (MANAGEMENT_PODS, DATA_PODS, SQL_PODS)]

    mark = database.history.mark()
    with Clients(database) as clients:
        try:
            with pytest.raises(CommandFailed, match="disruption budget"):
                database.cluster.kubectl(
                    "drain",
                    NODE_NAME,
                    f"--pod-selector={SELECTOR}",
                    "--delete-emptydir-data",
                    "--timeout=45s",
                )
            assert in_service() == [1, 1, 1]
            clients.wait_for_more(1000)
        finally:
            database.cluster.kubectl("uncordon", NODE_NAME)
        eventually(lambda: in_service() == [2, 2, 2], "the evicted pods are back")
    database.assert_stopped_in_order(set(database.history.created_since(mark)) & set(DATA_PODS), mark)
    assert database.restarted_containers() == []
    clients.assert_only_ndb_aborted_writes(restarts=1)
    database.assert_no_row_is_lost()


def test_a_disk_data_table_outlasts_encryption_and_a_total_stop(database):
    def files_with_row_text():
        return [database.bash(pod, f"grep -rl {CANARY} /var/lib/ndb/data || true") for pod in DATA_PODS]

    def letters():
        return database.sql(SQL_PODS[1], "SELECT body FROM shop.letters ORDER BY id").split()

    database.sql(SQL_PODS[0], DISK_TABLE)
    database.delete_pods(DATA_PODS)
    assert letters() == [f"{CANARY}{number}" for number in range(1, 1001)]
    assert all("archive.dat" in files for files in files_with_row_text())

    database.change({"tdeSecretName": database.add_secret("first-key", FIRST_KEY)})
    database.wait_until_up_to_date()
    database.delete_pods(DATA_PODS)
    assert letters() == [f"{CANARY}{number}" for number in range(1, 1001)]
    assert files_with_row_text() == ["", ""]
