"""A cluster that the last release made, under this one."""

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.images.build import build_operator, scratch
from tests.e2e.images.layers import REPOSITORY
from tests.e2e.ndb.clients import Clients, start_pod
from tests.e2e.ndb.database import (
    DATA_PODS,
    MANAGEMENT_PODS,
    NAME,
    REPEATABLE_INIT_SCRIPTS,
    SMALL,
    SQL_PODS,
    running_database,
)
from tests.e2e.releases import NDB_RELEASE
from tests.e2e.shell import run

RELEASED_COMMIT = "85d41d2"
RELEASED_IMAGE = "localhost/kubestage:released"


@pytest.fixture(scope="module")
def released(node):
    """Its image, and the folder with its source and chart."""
    source = scratch(node)
    run("git", "-C", REPOSITORY, "archive", f"--output={source}.tar", RELEASED_COMMIT)
    run("tar", "--extract", "--file", f"{source}.tar", "--directory", source)
    build_operator(node, source, RELEASED_IMAGE)
    return RELEASED_IMAGE, source


@pytest.fixture(scope="module")
def database(node, cluster, namespace, operator_log, settings, released):
    install(node, cluster, *released)
    try:
        with running_database(namespace, settings, SMALL, scripts=REPEATABLE_INIT_SCRIPTS) as database:
            yield database
    finally:
        install(node, cluster)


def install(node, cluster, *version):
    NDB_RELEASE.install(node, *version)
    operator = cluster.within(NDB_RELEASE.namespace)
    operator.kubectl("rollout", "status", "deployment/kubestage")
    eventually(lambda: len(operator.list("pods")) == 2, "the earlier replicas are gone")


@pytest.fixture
def api_client(database):
    """The address of a program in a free API slot: a SQL server that the cluster does not know of."""
    options = "--no-defaults --datadir=/tmp/data --socket=/tmp/socket --mysqlx=OFF --performance-schema=OFF"
    script = f'mysqld {options} --initialize-insecure && exec mysqld {options} --ndbcluster --ndb-connectstring="$MGM"'
    start_pod(database, "api-client", script, {"MGM": f"{NAME}-mgmd-0.{NAME}-mgmd,{NAME}-mgmd-1.{NAME}-mgmd"})
    address = eventually(
        lambda: database.cluster.get("pods", "api-client")["status"].get("podIP"), "it has started"
    )
    query = "SELECT service_URI FROM ndbinfo.processes"
    eventually(lambda: f"//{address}:" in database.sql(SQL_PODS[0], query), "it has joined the cluster")
    yield address
    database.cluster.delete("pods", "api-client")


def test_the_upgrade_restarts_nothing_and_the_next_restart_is_graceful(node, cluster, database, api_client):
    def has_new_template():
        template = database.cluster.get("statefulsets", f"{NAME}-ndbmtd")["spec"]["template"]
        return template["spec"]["terminationGracePeriodSeconds"] == 300

    mark = database.history.mark()
    with Clients(database) as clients:
        install(node, cluster)
        eventually(has_new_template, "the data nodes' template is the new one")
        query = "SELECT user FROM mysql.user WHERE user = 'ndb-operator-marker'"
        eventually(lambda: database.sql(SQL_PODS[0], query), "the operator has made its accounts")
        database.wait_until_up_to_date()
    assert clients.failures == []
    assert database.history.created_since(mark) == []
    assert database.restarted_containers() == []
    assert database.condition("Healthy")["status"] == "True"
    # The node has no network plugin that enforces policies, so only what the policy says is checked.
    policy = database.cluster.get("networkpolicies", f"{NAME}-ndb-ports")
    assert policy["spec"]["ingress"][-1] == {"from": [{"podSelector": {}}]}
    [event] = database.events("ClientsNotNamed")
    assert event["message"].count(" at ") == event["message"].count(f" at {api_client},") == 1

    with Clients(database) as clients:
        database.annotate("kubestage.io/restart-ndbmtd", "upgrade")
        database.wait_until_replaced(DATA_PODS, mark)
        database.wait_until_up_to_date()
    clients.assert_only_ndb_aborted_writes(restarts=2)
    assert database.history.created_since(mark) == DATA_PODS
    log = database.cluster.log(f"{NAME}-mgmd-0")
    assert all(f"Node {node_id}: Node shutdown initiated" in log for node_id in (3, 4))
    database.assert_no_row_is_lost()

    # Old management pods would exit before the new data pods, which then wait minutes for an arbitrator.
    database.annotate("kubestage.io/restart-mgmd", "upgrade")
    database.wait_until_replaced(MANAGEMENT_PODS, mark)
    database.wait_until_up_to_date()


def test_servers_of_the_release_lose_their_disks_and_the_application_still_gets_in(database):
    database.replace_sql_disks(SQL_PODS)

    assert not any("Running schema_" in database.setup_log(pod) for pod in SQL_PODS)
    with Clients(database) as clients:
        clients.wait_for_more(1000)
    assert clients.failures == []
    database.assert_no_row_is_lost()
