"""The claims that a cluster gets by default, and the move onto claims of one that has none."""

import contextlib

from tests.e2e.cluster import eventually
from tests.e2e.history import PodHistory
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import DATA_PODS, INIT_SCRIPTS, NAME, SELECTOR, SMALL, SQL_PODS, Database

NO_PVC_SPEC = {section: fields | {"pvcSpec": None} for section, fields in SMALL.items()}
EPHEMERAL = "kubestage.io/ephemeral"


@contextlib.contextmanager
def no_default_class(namespace):
    def mark(value):
        annotation = f"storageclass.kubernetes.io/is-default-class={value}"
        namespace.kubectl("annotate", "--overwrite", "storageclass", "local", annotation)

    mark("false")
    try:
        yield
    finally:
        mark("true")


@contextlib.contextmanager
def database_that_may_wait(namespace, settings):
    with PodHistory(namespace, SELECTOR) as history:
        database = Database(namespace, history, settings)
        try:
            yield database
        finally:
            database.remove()


def wait_until_it_says(database, text):
    eventually(lambda: text in database.condition("UpToDate").get("message", ""), f"it says {text!r}", 300)


def pods_on_claims(database):
    return sorted(
        pod["metadata"]["name"]
        for pod in database.pods()
        if any("persistentVolumeClaim" in volume for volume in pod["spec"]["volumes"])
    )


def test_the_rows_of_a_new_cluster_outlast_its_pods(namespace, operator_log, settings):
    with database_that_may_wait(namespace, settings) as database:
        with no_default_class(namespace):
            database.create(NO_PVC_SPEC, None, INIT_SCRIPTS)
            wait_until_it_says(database, "no default storage class")
        database.wait_until_up_to_date()
        assert pods_on_claims(database) == sorted(DATA_PODS + SQL_PODS)
        assert database.condition("DataAtRisk")["reason"] == "OnVolumes"
        with Clients(database):
            pass
        database.delete_pods(DATA_PODS)
        database.assert_no_row_is_lost()


def test_the_rows_that_are_written_during_a_move_onto_claims_are_kept(namespace, operator_log, settings):
    with database_that_may_wait(namespace, settings) as database:
        with no_default_class(namespace):
            database.create(NO_PVC_SPEC, None, INIT_SCRIPTS)
            wait_until_it_says(database, EPHEMERAL)
            database.annotate(EPHEMERAL, "true")
            database.wait_until_up_to_date()
        database.annotate(EPHEMERAL, None)
        eventually(lambda: database.condition("DataAtRisk")["status"] == "True", "the risk is reported")
        assert pods_on_claims(database) == []
        database.sql(
            SQL_PODS[1],
            "CREATE TABLE shop.notes (id INT PRIMARY KEY) ENGINE=InnoDB; INSERT INTO shop.notes VALUES (7);",
        )

        with Clients(database) as clients:
            mark = database.change({"dataNode": {"pvcSpec": {}}, "mysqlNode": {"pvcSpec": {}}})
            wait_until_it_says(database, f"{NAME}-mysqld-1 has no volume")
            assert pods_on_claims(database) == DATA_PODS
            database.sql(SQL_PODS[1], "ALTER TABLE shop.notes ENGINE=NDB")
            database.wait_until_up_to_date()
            clients.wait_for_more(1000)

        assert pods_on_claims(database) == sorted(DATA_PODS + SQL_PODS)
        assert len(database.history.most_down_since(mark, DATA_PODS)) == 1
        assert len(database.history.most_down_since(mark, SQL_PODS)) == 1
        assert database.condition("DataAtRisk")["reason"] == "OnVolumes"
        database.delete_pods(DATA_PODS)
        database.assert_no_row_is_lost()
        assert [database.sql(pod, "SELECT id FROM shop.notes") for pod in SQL_PODS] == ["7", "7"]
