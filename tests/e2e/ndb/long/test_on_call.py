"""The numbered steps of docs/on-call.md, from the faults that they are for."""

import re

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import DATA_PODS, NAME, SMALL, SQL_PODS, running_database
from tests.e2e.ndb.outside import KUBESTAGE


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    with running_database(namespace, settings, SMALL) as database:
        with Clients(database) as clients:
            clients.wait_for_more(50_000)
        yield database


@pytest.fixture
def status(node, database):
    """Waits until `kubestage status` says something, and returns all that it said."""

    def says(text):
        def said():
            # Its exit code says whether all is well.
            script = f'"$0" status -n {database.cluster.namespace} ndb/{NAME} || true'
            output = node.run("sh", "-c", script, KUBESTAGE)
            assert text in " ".join(output.split()), output
            return output

        output = eventually(said, f"the status says {text!r}")
        print(output)
        return output

    return says


def claim_of(pod):
    return f"ndbmtd-data-vol-{pod}"


def lose_volume(node, database, pod):
    volume = database.cluster.get("persistentvolumeclaims", claim_of(pod))["spec"]["volumeName"]
    path = database.cluster.within(None).get("persistentvolumes", volume)["spec"]["local"]["path"]
    node.run("mv", path, f"{path}-lost")


def replace_volumes(database, pods):
    database.cluster.kubectl("delete", "pvc", *map(claim_of, pods), "--wait=false")
    database.cluster.kubectl("delete", "pod", *pods)


def wait_until_healthy(database):
    database.wait_until_up_to_date()
    eventually(lambda: database.condition("Healthy")["status"] == "True", "the cluster is healthy")


def test_a_rollout_that_is_stuck_names_its_cause_and_takes_the_correction(database, status):
    mark = database.change({"dataNode": {"config": {"DataMemory": "1M"}}})
    status("does not fit in DataMemory")
    assert DATA_PODS[1] not in database.history.created_since(mark)
    database.assert_no_row_is_lost()

    database.change({"dataNode": {"config": {"DataMemory": "100M"}}})
    wait_until_healthy(database)
    assert len(database.history.most_down_since(mark, DATA_PODS)) == 1
    database.assert_no_row_is_lost()


def test_a_lost_volume_is_filled_from_the_partner(database):
    mark = database.history.mark()
    replace_volumes(database, DATA_PODS[:1])
    database.wait_until_replaced(DATA_PODS[:1], mark)
    wait_until_healthy(database)
    database.assert_no_row_is_lost()


def test_a_cluster_that_is_down_waits_for_all_its_nodes_and_says_which(node, database, status):
    lose_volume(node, database, DATA_PODS[1])
    database.cluster.kubectl("delete", "pod", *DATA_PODS)
    status(f"The others wait for {DATA_PODS[1]}")

    replace_volumes(database, DATA_PODS[1:])
    wait_until_healthy(database)
    database.assert_no_row_is_lost()


def test_after_losing_every_volume_the_cluster_says_so_and_lets_root_in(database, status):
    replace_volumes(database, DATA_PODS)
    status("started empty")
    assert database.events("StartedEmpty")
    for pod in SQL_PODS:
        eventually(lambda pod=pod: database.sql(pod, "SELECT 1", host="$NDB_POD_IP"), "root logs in")
    database.wait_until_up_to_date()
    healthy = database.condition("Healthy")
    assert (healthy["status"], healthy["reason"]) == ("False", "StartedEmpty")

    database.cluster.kubectl(*re.search(r"kubectl -n \S+ (.*)", healthy["message"])[1].split())
    wait_until_healthy(database)
