"""A planned stop aborts no transaction and loses no commit, whether or not the pod can stop its node itself."""

import pytest

from controller.kube.resources import POD_DISRUPTION_BUDGETS, PODS
from controller.ndb.api.names import PAUSED
from controller.ndb.clients.mgm.port import ManagementRefused
from controller.ndb.decide import restarts
from controller.sandbox.ndb.model.state import Phase
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC
from tests.support.ndb.scenarios import (
    DATA,
    DOWNTIME,
    OTHER_IMAGE,
    RESTART,
    SINGLE,
    VOLUMES,
    deleted,
    harm,
    planned_steps,
    restarts_of,
    running,
    with_old_pods,
)

FOUR = {"dataNode": {"nodeCount": 4, "pvcSpec": PVC_SPEC}}


def is_stopping(cluster):
    return any(node.phase is Phase.STOPPING for node in cluster.site.cluster.data_nodes)


def test_deleting_an_old_pod_is_a_crash():
    cluster = with_old_pods(**VOLUMES)
    cluster.tolerates_outage = True

    for pod in DATA:
        cluster.evict(pod)
    cluster.settle()

    assert harm(cluster) == (["db-ndbmtd-0", "db-ndbmtd-1"], 1)


@pytest.mark.parametrize("start", [running, with_old_pods])
@pytest.mark.parametrize(
    "spec", [{}, FOUR, {"redundancyLevel": 3}], ids=["two", "two groups", "three copies"]
)
def test_a_rolling_restart_aborts_nothing_and_goes_as_planned(start, spec):
    cluster = start(**spec)
    steps = planned_steps(cluster, image=OTHER_IMAGE)

    cluster.change(image=OTHER_IMAGE)

    assert cluster.up_to_date, cluster.status
    assert harm(cluster) == ([], 0)
    assert cluster.started == restarts_of(steps)
    assert [event.message for event in cluster.events if event.warning] == []


@pytest.mark.parametrize("start", [running, with_old_pods])
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_restart_of_the_only_copy_loses_no_commit(start, nodes):
    cluster = start(**SINGLE | {"dataNode": {"nodeCount": nodes, "pvcSpec": PVC_SPEC}})
    cluster.tolerates_outage = True

    cluster.change(RESTART | DOWNTIME)

    assert cluster.up_to_date, cluster.status
    assert harm(cluster) == ([], 0)
    assert deleted(cluster) == DATA[:nodes]


@pytest.mark.parametrize("spec", [VOLUMES, FOUR])
@pytest.mark.parametrize("what", ["data pods", "all pods", "the cluster"])
def test_stopping_everything_at_once_loses_no_commit(spec, what):
    cluster = running(**spec)
    cluster.tolerates_outage = True

    if what == "the cluster":
        cluster.delete(NDB_CLUSTERS, "db")
    for pod in cluster.list(PODS):
        if what == "all pods" or (what == "data pods" and "ndbmtd" in pod.name):
            cluster.delete(PODS, pod.name)
    cluster.settle()

    assert harm(cluster) == ([], 0)
    assert what == "the cluster" or ("my-app", "items") in cluster.site.cluster.database.tables


def test_no_eviction_is_admitted_while_the_operator_stops_a_node_whose_pod_is_still_ready():
    cluster = with_old_pods()

    def available():
        return cluster.manifest(POD_DISRUPTION_BUDGETS, "db-pdb-ndbmtd")["spec"]["minAvailable"]

    cluster.edit(RESTART)
    cluster.settle(until=lambda: is_stopping(cluster))
    while not deleted(cluster):
        assert available() == 2
        assert "stopping db-ndbmtd-0 in order" in cluster.condition()["message"]
        cluster.run_for(0.5)
    cluster.settle()

    assert available() == 1


def test_a_stop_that_is_refused_is_reported_and_the_pod_stays():
    cluster = with_old_pods()

    def refuse(act):
        if repr(act) == "Management.stop_node":
            raise ManagementRefused("Operation not allowed")

    cluster.injector.interceptors.append(refuse)
    cluster.edit(RESTART)
    cluster.run_for(400)
    assert deleted(cluster) == []
    assert any("db-ndbmtd-0 could not be stopped" in event.message for event in cluster.events)

    cluster.injector.interceptors.clear()
    cluster.settle(400)
    assert cluster.up_to_date
    assert harm(cluster) == ([], 0)


@pytest.mark.parametrize("stops_itself", [True, False])
def test_the_master_stops_in_order_although_a_new_node_never_finishes_starting(stops_itself, monkeypatch):
    cluster = running(**VOLUMES)
    simulated = cluster.site.cluster
    simulated.stalled.add("db-ndbmtd-3")
    cluster.edit(dataNode={"nodeCount": 4})
    cluster.run_for(200)
    monkeypatch.setattr(restarts, "stops_itself", lambda pod: stops_itself)
    assert simulated.serving().keys() == {3, 4, 5}
    cluster.clear()

    cluster.edit(RESTART)
    cluster.run_for(900)

    assert set(DATA) <= set(cluster.started)
    assert harm(cluster) == ([], 0)
    assert [event.message for event in cluster.events if "could not be stopped" in event.message] == []


def test_a_stopped_pod_keeps_its_files_if_its_partner_fails_meanwhile():
    cluster = with_old_pods()
    cluster.tolerates_outage = True
    cluster.edit(RESTART)
    cluster.settle(until=lambda: is_stopping(cluster))

    cluster.crash("ndbmtd-1")
    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_a_pod_that_is_stopping_does_not_let_a_newer_spec_interrupt_the_rollout():
    cluster = running(**FOUR)
    cluster.run_for(1500)
    cluster.edit(RESTART)
    cluster.settle(until=lambda: deleted(cluster))

    cluster.edit(freeAPISlots=5)
    cluster.run_for(3)

    assert "generation 2 waits" in cluster.condition()["message"]
    assert deleted(cluster) == ["ndbmtd-0", "ndbmtd-2"]


@pytest.mark.parametrize(
    ("spec", "late_by", "pods"),
    [(VOLUMES, 12, DATA), (SINGLE, 15, DATA[:1])],
    ids=["in its last start phases", "started, with the stop reported done"],
)
def test_a_node_that_came_back_before_its_pod_was_deleted_is_stopped_again(spec, late_by, pods):
    cluster = with_old_pods(**spec)
    cluster.tolerates_outage = spec is SINGLE
    cluster.edit(RESTART | DOWNTIME)
    cluster.settle(until=lambda: any("stop" in repr(call) for call in cluster.calls))

    cluster.edit({PAUSED: "true"})
    cluster.run_for(late_by)
    cluster.change({PAUSED: None})

    assert cluster.up_to_date, cluster.status
    assert harm(cluster) == ([], 0)
    assert deleted(cluster) == pods
