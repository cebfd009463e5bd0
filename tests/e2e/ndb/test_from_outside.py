"""NdbCluster under `kubestage run` on a machine that reaches only the API server. Its pods start as root."""

import base64

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.images.build import OPERATOR
from tests.e2e.ndb import drill
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import (
    DATA_PODS,
    FIRST_KEY,
    MANAGEMENT_PODS,
    NAME,
    SECOND_KEY,
    SMALL,
    SQL_PODS,
    merged,
    running_database,
)
from tests.e2e.ndb.outside import operator_outside
from tests.e2e.s3 import NodeS3
from tests.e2e.shell import CommandFailed, run


@pytest.fixture(scope="module")
def namespace(cluster):
    with cluster.own_namespace("outside-") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def operator_log(node, namespace):
    with operator_outside(namespace.namespace, OPERATOR, node.on_laptop, node.state) as log:
        yield log


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    """Encrypted from the start, and its SQL server has neither myCnf nor a volume."""
    server = {"nodeCount": 1, "connectionPoolSize": None, "myCnf": None, "pvcSpec": None}
    with running_database(namespace, settings, {"mysqlNode": server}, FIRST_KEY) as database:
        yield database


def test_the_operator_has_no_route_to_the_pods(node, database):
    address = database.cluster.get("pods", MANAGEMENT_PODS[0])["status"]["podIP"]
    connect = ("bash", "-c", f": </dev/tcp/{address}/1186")
    node.run(*connect)
    with pytest.raises(CommandFailed, match="Network is unreachable"):
        run(*connect, through=node.on_laptop)


def test_another_encryption_key_wipes_one_data_node_at_a_time(database, operator_log):
    with Clients(database) as clients:
        mark = database.change({"tdeSecretName": database.add_secret("second-key", SECOND_KEY)})
        database.wait_until_up_to_date()

    clients.assert_only_ndb_aborted_writes(restarts=2)
    assert database.history.created_since(mark) == DATA_PODS
    assert len(database.history.most_down_since(mark, DATA_PODS)) == 1
    assert all("--initial" in database.arguments(pod) for pod in DATA_PODS)
    database.assert_no_row_is_lost()
    logs = "".join([*database.earlier_logs, database.logs(), operator_log()])
    assert [key for key in (FIRST_KEY, SECOND_KEY) if key.split()[0] in logs] == []


def test_the_only_server_loses_its_disk_and_keeps_its_accounts_and_the_rows(database):
    database.sql(SQL_PODS[0], "CREATE USER by_hand; INSERT INTO shop.orders VALUES (1)")
    database.acknowledged.add(1)
    query = "SHOW GRANTS FOR by_hand; SHOW GRANTS FOR clerk; SELECT * FROM shop.answer"
    before = database.sql(SQL_PODS[0], query)

    database.replace_sql_disks(SQL_PODS[:1])

    assert database.sql(SQL_PODS[0], query) == before
    database.assert_no_row_is_lost()


def test_after_the_namespace_is_lost_the_bucket_alone_restores_the_rows(node, cluster, database, settings):
    """The last case, since it ends the cluster. Another operator serves the new namespace."""
    lost = database.cluster.namespace
    with NodeS3(node) as store:
        drill.fill(database)
        _, expected = drill.back_up_under_writes(database, "last", storage=store.storage(database.cluster))
        secret = database.cluster.get("secrets", database.resource()["spec"]["tdeSecretName"])
        key = base64.b64decode(secret["data"]["password"]).decode()
        cluster.delete("namespaces", lost)
        eventually(lambda: not database.pods(), "the pods are gone", database.patience)

        with (
            cluster.own_namespace("restored-") as namespace,
            operator_outside(namespace.namespace, OPERATOR, node.on_laptop, node.state),
        ):
            restore = {"storage": store.storage(namespace), "cluster": f"{lost}/{NAME}"}
            spec = merged(SMALL, {"mysqlNode": {"nodeCount": 1}, "restore": restore})
            with running_database(namespace, settings, spec, key) as restored:
                drill.assert_restored(restored, expected)
                assert "in_innodb" in restored.condition("Restored")["message"]
