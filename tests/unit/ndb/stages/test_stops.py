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


def is_stopping(world):
    return any(node.phase is Phase.STOPPING for node in world.site.cluster.data_nodes)


def test_deleting_an_old_pod_is_a_crash():
    world = with_old_pods(**VOLUMES)
    world.tolerates_outage = True

    for pod in DATA:
        world.evict(pod)
    world.settle()

    assert harm(world) == (["db-ndbmtd-0", "db-ndbmtd-1"], 1)


@pytest.mark.parametrize("start", [running, with_old_pods])
@pytest.mark.parametrize(
    "spec", [{}, FOUR, {"redundancyLevel": 3}], ids=["two", "two groups", "three copies"]
)
def test_a_rolling_restart_aborts_nothing_and_goes_as_planned(start, spec):
    world = start(**spec)
    steps = planned_steps(world, image=OTHER_IMAGE)

    world.change(image=OTHER_IMAGE)

    assert world.up_to_date, world.status
    assert harm(world) == ([], 0)
    assert world.started == restarts_of(steps)
    assert [event.message for event in world.events if event.warning] == []


@pytest.mark.parametrize("start", [running, with_old_pods])
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_restart_of_the_only_copy_loses_no_commit(start, nodes):
    world = start(**SINGLE | {"dataNode": {"nodeCount": nodes, "pvcSpec": PVC_SPEC}})
    world.tolerates_outage = True

    world.change(RESTART | DOWNTIME)

    assert world.up_to_date, world.status
    assert harm(world) == ([], 0)
    assert deleted(world) == DATA[:nodes]


@pytest.mark.parametrize("spec", [VOLUMES, FOUR])
@pytest.mark.parametrize("what", ["data pods", "all pods", "the cluster"])
def test_stopping_everything_at_once_loses_no_commit(spec, what):
    world = running(**spec)
    world.tolerates_outage = True

    if what == "the cluster":
        world.delete(NDB_CLUSTERS, "db")
    for pod in world.list(PODS):
        if what == "all pods" or (what == "data pods" and "ndbmtd" in pod.name):
            world.delete(PODS, pod.name)
    world.settle()

    assert harm(world) == ([], 0)
    assert what == "the cluster" or ("my-app", "items") in world.site.cluster.database.tables


def test_no_eviction_is_admitted_while_the_operator_stops_a_node_whose_pod_is_still_ready():
    world = with_old_pods()

    def available():
        return world.manifest(POD_DISRUPTION_BUDGETS, "db-pdb-ndbmtd")["spec"]["minAvailable"]

    world.edit(RESTART)
    world.settle(until=lambda: is_stopping(world))
    while not deleted(world):
        assert available() == 2
        assert "stopping db-ndbmtd-0 in order" in world.condition()["message"]
        world.run_for(0.5)
    world.settle()

    assert available() == 1


def test_a_stop_that_is_refused_is_reported_and_the_pod_stays():
    world = with_old_pods()

    def refuse(act):
        if repr(act) == "Management.stop_node":
            raise ManagementRefused("Operation not allowed")

    world.injector.interceptors.append(refuse)
    world.edit(RESTART)
    world.run_for(400)
    assert deleted(world) == []
    assert any("db-ndbmtd-0 could not be stopped" in event.message for event in world.events)

    world.injector.interceptors.clear()
    world.settle(400)
    assert world.up_to_date
    assert harm(world) == ([], 0)


@pytest.mark.parametrize("stops_itself", [True, False])
def test_the_master_stops_in_order_although_a_new_node_never_finishes_starting(stops_itself, monkeypatch):
    world = running(**VOLUMES)
    cluster = world.site.cluster
    cluster.stalled.add("db-ndbmtd-3")
    world.edit(dataNode={"nodeCount": 4})
    world.run_for(200)
    monkeypatch.setattr(restarts, "stops_itself", lambda pod: stops_itself)
    assert cluster.serving().keys() == {3, 4, 5}
    world.clear()

    world.edit(RESTART)
    world.run_for(900)

    assert set(DATA) <= set(world.started)
    assert harm(world) == ([], 0)
    assert [event.message for event in world.events if "could not be stopped" in event.message] == []


def test_a_stopped_pod_keeps_its_files_if_its_partner_fails_meanwhile():
    world = with_old_pods()
    world.tolerates_outage = True
    world.edit(RESTART)
    world.settle(until=lambda: is_stopping(world))

    world.crash("ndbmtd-1")
    world.settle()

    assert world.up_to_date, world.status
    assert ("my-app", "items") in world.site.cluster.database.tables


def test_a_pod_that_is_stopping_does_not_let_a_newer_spec_interrupt_the_rollout():
    world = running(**FOUR)
    world.run_for(1500)
    world.edit(RESTART)
    world.settle(until=lambda: deleted(world))

    world.edit(freeAPISlots=5)
    world.run_for(3)

    assert "generation 2 waits" in world.condition()["message"]
    assert deleted(world) == ["ndbmtd-0", "ndbmtd-2"]


@pytest.mark.parametrize(
    ("spec", "late_by", "pods"),
    [(VOLUMES, 12, DATA), (SINGLE, 15, DATA[:1])],
    ids=["in its last start phases", "started, with the stop reported done"],
)
def test_a_node_that_came_back_before_its_pod_was_deleted_is_stopped_again(spec, late_by, pods):
    world = with_old_pods(**spec)
    world.tolerates_outage = spec is SINGLE
    world.edit(RESTART | DOWNTIME)
    world.settle(until=lambda: any("stop" in repr(call) for call in world.calls))

    world.edit({PAUSED: "true"})
    world.run_for(late_by)
    world.change({PAUSED: None})

    assert world.up_to_date, world.status
    assert harm(world) == ([], 0)
    assert deleted(world) == pods
