"""A node that hangs or has lost contact is restarted, but never at the cluster's cost or on a false alarm."""

import json
from itertools import pairwise

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS
from controller.ndb.clients.mgm.port import Management, ManagementSilent, ManagementUnreachable
from controller.ndb.clients.sql.port import SqlUnreachable
from controller.runtime.ports import PortCall
from controller.testing import crash_sweep
from tests.support.ndb.fake_cluster import scenario
from tests.support.ndb.scenarios import DATA, MANAGEMENT, SINGLE, VOLUMES, deleted, running

FAULTS = {
    "hung server": (lambda cluster: cluster.freeze("mgmd-0"), "mgmd-0", "ManagementServerHangs"),
    "server that misses a node": (
        lambda cluster: cluster.lose_contact("mgmd-1", 3),
        "mgmd-1",
        "ManagementServersDisagree",
    ),
    "hung data node": (lambda cluster: cluster.freeze("ndbmtd-1"), "ndbmtd-1", "NodesDown"),
}


def health(cluster):
    condition = cluster.condition("Healthy")
    return condition["reason"], condition["message"]


def repairs(cluster):
    return [event for event in cluster.events if event.reason == "Repairing"]


def cut_off(cluster, error, pods=None):
    """The operator's calls to those pods, or to all, fail with `error`. The servers are well."""

    def intercept(act):
        if isinstance(act, PortCall) and act.port is Management:
            if pods is None or act.args[0].name in pods:
                raise error("no reply")
        elif isinstance(act, PortCall) and pods is None:
            raise SqlUnreachable("no reply")

    cluster.injector.interceptors.append(intercept)


@pytest.mark.parametrize("name", FAULTS)
def test_an_idle_cluster_is_repaired_after_a_minute(name):
    cause, pod, reason = FAULTS[name]
    cluster = running()

    cause(cluster)
    cluster.run_for(55)
    assert deleted(cluster) == []
    assert health(cluster)[0] == reason
    assert f"db-{pod} is restarted at" in health(cluster)[1]

    cluster.run_for(80)
    assert deleted(cluster) == cluster.started == [pod]
    assert [(event.warning, f"db-{pod}" in event.message) for event in repairs(cluster)] == [(True, True)]
    assert cluster.up_to_date
    assert health(cluster)[0] == "AllNodesUp"


@pytest.mark.parametrize("name", FAULTS)
def test_nothing_is_repaired_while_paused(name):
    cause, pod, _ = FAULTS[name]
    cluster = running()
    cluster.change({"kubestage.io/paused": "true"})

    cause(cluster)
    cluster.run_for(300)
    assert deleted(cluster) == []
    assert "is not restarted while the cluster is paused" in health(cluster)[1]

    cluster.change({"kubestage.io/paused": None})
    assert deleted(cluster) == [pod]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_the_middle_of_a_rollout_does_not_stall_it(name):
    cause, _, _ = FAULTS[name]
    cluster = running(**VOLUMES)
    cluster.edit({"kubestage.io/restart-ndbmtd": "now"})
    cluster.settle(until=lambda: cluster.started == ["ndbmtd-0"])
    cluster.edit({"kubestage.io/paused": "true"})
    cluster.run_for(20)

    cause(cluster)
    cluster.run_for(3)
    cluster.change({"kubestage.io/paused": None})

    assert cluster.up_to_date, cluster.status
    assert len(repairs(cluster)) == 1
    assert cluster.started[-1] == "ndbmtd-1"


def test_the_status_names_both_servers_and_does_not_blame_the_node_that_one_has_lost():
    cluster = running()

    cluster.lose_contact("mgmd-0", 3)
    cluster.run_for(35)

    assert (
        "node 3 is STARTED according to db-mgmd-1, but NO_CONTACT according to db-mgmd-0"
        in health(cluster)[1]
    )
    assert {node["state"] for node in cluster.status["nodes"]} == {"STARTED", "CONNECTED"}


def test_a_fault_that_passes_is_forgotten():
    cluster = running()
    for _ in range(3):
        cluster.site.management_fault["db-mgmd-0"] = "silent"
        cluster.run_for(45)
        cluster.site.management_fault.clear()
        cluster.run_for(45)

    assert deleted(cluster) == []
    assert json.loads(cluster.manifest(CONFIG_MAPS, "db-config")["data"]["plan.json"])["suspects"] == {}


def test_repairs_that_do_not_help_grow_rarer_even_if_the_operator_keeps_restarting():
    cluster = running()
    cluster.site.management_fault["db-mgmd-0"] = "silent"
    times = []

    for minute in range(17):
        cluster.run_for(60)
        times += [minute] * (len(repairs(cluster)) - len(times))
        cluster.restart()

    assert [later - earlier for earlier, later in pairwise(times)] == [2, 4, 8]


def test_two_hung_nodes_are_restarted_one_after_the_other():
    cluster = running(dataNode={"nodeCount": 4})
    cluster.freeze("ndbmtd-0")
    cluster.freeze("ndbmtd-2")
    cluster.keep_down("ndbmtd-0")

    cluster.run_for(200)
    assert deleted(cluster) == ["ndbmtd-0"]

    cluster.let_start("ndbmtd-0")
    cluster.settle()
    assert cluster.started == ["ndbmtd-0", "ndbmtd-2"]


@pytest.mark.parametrize(("spec", "pods"), [(SINGLE, ["ndbmtd-0"]), (VOLUMES, DATA)])
def test_the_last_node_of_a_group_is_never_restarted(spec, pods):
    cluster = running(**spec)
    cluster.tolerates_outage = True

    for pod in pods:
        cluster.freeze(pod)
    cluster.run_for(600)

    assert deleted(cluster) == []
    assert "is not restarted while no other node of its group is up" in health(cluster)[1]


def test_a_data_node_is_not_restarted_on_the_word_of_one_server_of_two():
    cluster = running()
    cluster.keep_down("mgmd-0")
    cluster.evict("mgmd-0")
    cluster.run_for(20)

    cluster.lose_contact("mgmd-1", 3)
    cluster.run_for(600)

    assert deleted(cluster) == []
    assert "the other management server cannot confirm it" in health(cluster)[1]


@pytest.mark.parametrize(
    ("spec", "error", "pods"),
    [
        ({}, ManagementUnreachable, None),
        ({}, ManagementSilent, None),
        (SINGLE, ManagementSilent, None),
        ({}, ManagementUnreachable, ["db-mgmd-0"]),
        ({}, ManagementUnreachable, ["db-mgmd-0", "db-mgmd-1"]),
    ],
    ids=["no route", "behind a proxy", "behind a proxy, one server", "one host", "one port"],
)
def test_nothing_is_restarted_when_it_is_the_operator_that_is_cut_off(spec, error, pods):
    cluster = running(**spec)

    cut_off(cluster, error, pods)
    cluster.run_for(600)

    assert deleted(cluster) == []


@pytest.mark.parametrize(("spec", "pods"), [(SINGLE, ["mgmd-0"]), ({}, sorted(MANAGEMENT))])
def test_with_no_server_left_to_ask_a_sql_server_shows_that_the_network_works(spec, pods):
    cluster = running(**spec)

    for pod in pods:
        cluster.freeze(pod)
    cluster.settle()

    assert cluster.started == pods
    assert health(cluster)[0] == "AllNodesUp"


def test_a_hung_server_whose_queue_of_connections_has_filled_up_is_restarted():
    cluster = running()
    cluster.freeze("mgmd-0")
    cluster.node.fail_readiness("default/db-mgmd-0")

    cluster.settle()

    assert cluster.started == ["mgmd-0"]
    assert cluster.up_to_date


def test_the_second_server_is_not_deleted_while_its_stateful_set_would_not_make_it_again():
    cluster = running()
    cluster.keep_down("mgmd-0")
    cluster.evict("mgmd-0")
    cluster.run_for(20)
    cluster.freeze("mgmd-1")

    cluster.run_for(200)
    assert deleted(cluster) == []
    assert "is not restarted while the first management pod is not ready" in health(cluster)[1]

    cluster.let_start("mgmd-0")
    cluster.settle()
    assert cluster.started == ["mgmd-0", "mgmd-1"]


def test_a_data_node_starts_past_a_hung_first_server():
    cluster = running()
    cluster.edit({"kubestage.io/paused": "true"})
    cluster.freeze("mgmd-0")

    cluster.evict("ndbmtd-1")
    cluster.run_for(25)
    assert cluster.started == []
    cluster.run_for(30)

    assert cluster.status["readyDataNodes"] == "Ready:2/2"


@pytest.mark.parametrize("pods", [["ndbmtd-0"], DATA], ids=["beside its partner", "whole cluster"])
def test_a_node_of_an_older_template_may_take_hours_to_start(pods):
    cluster = running(**VOLUMES)
    cluster.change(imagePullPolicy="Always")
    cluster.tolerates_outage = True
    cluster.site.cluster.stalled.update(f"db-{pod}" for pod in pods)

    for pod in pods:
        cluster.node.crash(f"default/db-{pod}", 255)
    cluster.run_for(3600)
    cluster.site.cluster.stalled.clear()
    cluster.settle()

    assert deleted(cluster) == []
    assert cluster.up_to_date


def test_an_initial_restart_may_take_hours():
    cluster = running(**VOLUMES)
    cluster.site.cluster.stalled.add("db-ndbmtd-0")

    cluster.edit(dataNode={"config": {"FragmentLogFileSize": "32M"}})
    cluster.run_for(1800)

    assert deleted(cluster) == [*MANAGEMENT, "ndbmtd-0"]


@pytest.mark.sweep("moments", [None], sample=[2])
def test_an_operator_that_dies_at_any_write_repairs_once(moments):
    def hang(cluster):
        cluster.freeze("ndbmtd-1")

    def without_times(manifest):
        return manifest if manifest["kind"] == PODS.kind else None

    assert crash_sweep(scenario(running, hang, mask=without_times, patience=100), moments=moments) > 3
