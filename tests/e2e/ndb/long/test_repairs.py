"""Nodes that hang or lose contact while their pods stay Ready."""

import contextlib

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.history import serving
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import DATA_PODS, MANAGEMENT_PODS, SMALL, running_database


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    with running_database(namespace, settings, SMALL) as database:
        with Clients(database):
            pass
        yield database


def address(database, pod):
    return database.cluster.get("pods", pod)["status"]["podIP"]


@contextlib.contextmanager
def packets_dropped(node, between, and_="0.0.0.0/0"):
    rules = f"ip saddr {between} ip daddr {and_} drop; ip saddr {and_} ip daddr {between} drop;"
    node.run("nft", f"table ip cut {{ chain forward {{ type filter hook forward priority 0; {rules} }}; }}")
    try:
        yield
    finally:
        node.run("nft", "delete table ip cut")


def freeze(node, database, pod):
    """From outside, since a container's first process cannot be stopped from within."""
    container = database.cluster.get("pods", pod)["status"]["containerStatuses"][0]["containerID"]
    task = container.removeprefix("containerd://")
    node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--all", "--signal=STOP", task)


def assert_only_this_is_repaired(database, pod, mark):
    database.wait_until_replaced([pod], mark)
    database.wait_until_up_to_date()
    eventually(lambda: database.condition("Healthy")["status"] == "True", "the cluster is healthy")
    assert database.history.created_since(mark) == [pod]
    assert database.restarted_containers() == []
    assert any(pod in event["message"] for event in database.events("Repairing"))
    database.assert_no_row_is_lost()


@pytest.mark.parametrize("pod", [MANAGEMENT_PODS[0], DATA_PODS[1]])
def test_a_node_that_hangs_is_restarted(node, database, pod):
    mark = database.history.mark()
    freeze(node, database, pod)
    assert_only_this_is_repaired(database, pod, mark)


def test_a_management_server_that_has_lost_a_node_is_restarted(node, database):
    mark = database.history.mark()
    with packets_dropped(node, address(database, MANAGEMENT_PODS[1]), address(database, DATA_PODS[0])):
        eventually(lambda: "disagree" in database.condition("Healthy")["message"], "the status says so")
        assert_only_this_is_repaired(database, MANAGEMENT_PODS[1], mark)


def test_a_data_pod_becomes_ready_while_the_first_management_host_is_dead(node, database):
    # Paused, or the operator would replace the server.
    database.annotate("kubestage.io/paused", "true")
    mark = database.history.mark()
    with packets_dropped(node, address(database, MANAGEMENT_PODS[0])):
        database.cluster.delete("pods", DATA_PODS[0])
        database.wait_until_replaced(DATA_PODS[:1], mark)
        eventually(lambda: serving(database.cluster.get("pods", DATA_PODS[0])), "it is ready")
        database.assert_stopped_in_order(DATA_PODS[:1], mark)
        assert database.history.created_since(mark) == DATA_PODS[:1]
        assert database.restarted_containers() == []
    database.annotate("kubestage.io/paused", None)
    database.assert_no_row_is_lost()
