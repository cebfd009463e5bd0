"""A rollout never makes things worse, a newer spec waits for it, and a correction does not."""

import pytest

from controller.kube.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.ndb.clients.sql.port import SqlUnreachable
from controller.runtime.effects.jobs import in_job
from informers.errors import Forbidden
from tests.support.ndb.fake_cluster import PVC_SPEC, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import (
    DATA,
    MANAGEMENT,
    OTHER_IMAGE,
    SQL,
    VOLUMES,
    config_map,
    data_claims,
    deleted,
    planned_steps,
    restarts_of,
    running,
    sized,
    without_claims,
)

MEMORY = {"config": {"DataMemory": "200M"}}
NOWHERE = {"ndbPodSpec": {"nodeSelector": {"pool": "nowhere"}}}


def lose_the_sql_servers(world):
    """Cuts off the SQL servers, so that silent management servers look like a lost network and are not repaired."""

    def intercept(act):
        if repr(act).startswith("Sql."):
            raise SqlUnreachable("no reply")

    world.injector.interceptors.append(intercept)


def planned_generation(world):
    return int(world.manifest(CONFIG_MAPS, "db-config")["data"]["ndb.generation"])


def data_memory(world):
    return {values["DataMemory"] for values, _, _ in world.servers()["data nodes"].values()}


def test_a_newer_spec_waits_until_the_plan_is_rolled_out():
    world = running()
    world.edit(dataNode=MEMORY)
    world.settle(until=lambda: "ndbmtd-0" in world.started)

    assert planned_steps(world, image=OTHER_IMAGE)[0].action == "wait"
    world.edit(image=OTHER_IMAGE)
    world.settle(until=lambda: "ndbmtd-1" in world.started)
    assert planned_generation(world) == 2
    assert world.condition()["reason"] == "SpecUpdateInProgress"
    assert "generation 3 waits" in world.condition()["message"]

    world.settle()
    assert world.up_to_date
    assert world.started == MANAGEMENT + DATA + MANAGEMENT + DATA + SQL


def test_sql_servers_are_gone_before_their_slots():
    world = running()
    world.edit(mysqlNode={"nodeCount": 1, "maxNodeCount": 1})

    world.settle(until=lambda: deleted(world))

    assert world.get(PODS, "db-mysqld-1") is None


def test_no_data_node_restarts_while_a_node_of_any_group_is_down():
    world = running(dataNode={"nodeCount": 4})
    world.edit(dataNode=MEMORY)
    world.keep_down("ndbmtd-2")

    world.settle()
    assert deleted(world) == [*MANAGEMENT, "ndbmtd-0", "ndbmtd-2"]
    assert "db-ndbmtd-2" in world.condition()["message"]

    world.let_start("ndbmtd-2")
    world.settle()
    assert world.up_to_date


def test_a_failure_that_the_pod_cache_has_not_shown_yet_still_stops_a_restart():
    world = running(**VOLUMES)
    world.hold(PODS, 20)
    world.keep_down("ndbmtd-1")
    world.crash("ndbmtd-1")
    world.node(world)  # The API server knows. The management server's report still lags.

    world.edit({"kubestage.io/restart-ndbmtd": "now"})
    world.run_for(19)

    assert "ndbmtd-0" not in deleted(world)


@pytest.mark.parametrize("fault", ["silent", "garbage"])
def test_nothing_restarts_while_no_management_server_answers(fault):
    world = running()
    world.site.management_fault.update({"db-mgmd-0": fault, "db-mgmd-1": fault})
    lose_the_sql_servers(world)

    world.change({"kubestage.io/restart-ndbmtd": "now"})
    assert deleted(world) == []
    assert "no management server answers" in world.condition()["message"]
    assert world.condition("Healthy")["reason"] == "ManagementUnreachable"

    world.site.management_fault.clear()
    world.injector.interceptors.clear()
    world.settle()
    assert world.up_to_date
    assert world.started == DATA


def test_a_silent_server_costs_a_worker_one_call():
    world = running()
    on_worker = []
    world.injector.interceptors.append(lambda act: None if in_job.get() else on_worker.append(repr(act)))
    world.site.management_fault.update({"db-mgmd-0": "silent", "db-mgmd-1": "silent"})
    lose_the_sql_servers(world)

    world.run_for(600)

    assert on_worker.count("Management.status") == 2
    assert 10 < sum(repr(call) == "Management.status" for call in world.calls) < 60


def test_a_silent_management_server_goes_first_and_the_last_working_one_is_not_restarted():
    world = running()
    world.site.management_fault["db-mgmd-0"] = "silent"

    world.change({"kubestage.io/restart-mgmd": "now"})

    assert set(deleted(world)) == {"mgmd-0"}  # and again by repairs, since this fault outlasts the pod
    assert "db-mgmd-0 does not answer" in world.condition()["message"]


@pytest.mark.parametrize(
    ("bad", "cause", "correction", "healed"),
    [
        ({"image": "unpullable:1"}, "Pod db-mgmd-1: mgmd-container: ", {"image": None}, ["mgmd-1"]),
        (
            {"dataNode": NOWHERE},
            "Pod db-ndbmtd-0: Unschedulable",
            {"dataNode": {"ndbPodSpec": None}},
            ["ndbmtd-0"],
        ),
        (
            {"mysqlNode": {"myCnf": "bogus=1"}},
            "unknown variable 'bogus'",
            {"mysqlNode": {"myCnf": None}},
            ["mysqld-1"],
        ),
        (
            {"mysqlNode": NOWHERE},
            "Unschedulable",
            {"mysqlNode": {"ndbPodSpec": {"nodeSelector": {"pool": "b"}}}},
            SQL,
        ),
    ],
)
def test_a_correction_replaces_the_broken_pod_and_spares_the_rest(bad, cause, correction, healed):
    world = running(**VOLUMES)
    world.change(**bad)
    assert world.condition()["reason"] == "SyncError"
    assert cause in world.condition()["message"]
    assert len(deleted(world)) == 1
    world.clear()
    steps = planned_steps(world, **correction)

    world.change(**correction)

    assert world.up_to_date
    assert deleted(world) == healed == restarts_of(steps)


@pytest.mark.parametrize(
    ("bad", "correction"),
    [
        ({"image": "unpullable:1"}, {"image": None}),
        ({"dataNode": {"nodeCount": 40} | NOWHERE}, {"dataNode": {"nodeCount": 4, "ndbPodSpec": None}}),
        ({"dataNode": NOWHERE}, {"dataNode": {"ndbPodSpec": None, "pvcSpec": sized("5Gi")}}),
        ({"mysqlNode": {"myCnf": "bogus"}}, {"mysqlNode": {"myCnf": None}}),
    ],
)
def test_a_cluster_that_never_started_is_corrected(bad, correction):
    world = FakeNdbCluster()
    world.apply(ndb_cluster(**bad))
    world.settle()
    assert world.condition()["reason"] == "SyncError"

    world.change(**correction)

    assert world.up_to_date, world.status


def test_a_correction_gets_past_a_pod_that_hangs_without_an_error():
    world = running()
    world.keep_down("mysqld-1")
    world.edit(mysqlNode={"myCnf": "max-connections=300"})
    world.run_for(30)

    world.edit(mysqlNode={"nodeCount": 1})
    world.run_for(60)
    assert planned_generation(world) == 2
    world.run_for(200)

    assert world.up_to_date


def test_a_fix_that_needs_no_restart_still_replaces_a_pod_that_fails_without_it():
    world = FakeNdbCluster([config_map("schema", a="bogus", b="SELECT 1;")])
    world.apply(ndb_cluster(world.name, mysqlNode={"initScripts": {"schema": ["a"]}}))
    world.settle()
    assert "ERROR 1064" in world.condition()["message"]

    world.change(mysqlNode={"initScripts": {"schema": ["b"]}})

    assert world.up_to_date
    assert deleted(world) == ["mysqld-0"]


def test_a_node_that_took_an_abandoned_configuration_is_restarted():
    world = running(**VOLUMES)
    world.edit(dataNode=MEMORY | NOWHERE)
    world.settle()
    world.change(dataNode={"ndbPodSpec": None, "config": None})
    before = data_memory(world)
    world.edit(dataNode=MEMORY)
    world.settle(until=lambda: world.started[-2:] == MANAGEMENT)
    world.edit({"kubestage.io/paused": "true"})
    world.settle()
    world.crash("ndbmtd-1")
    world.settle()
    assert len(data_memory(world)) == 2

    world.fail("patch", world.resource_of({"kind": "StatefulSet"}), Forbidden("no", code=403), times=1)
    world.edit({"kubestage.io/paused": None})
    world.settle(until=lambda: world.condition()["reason"] == "SyncError")
    world.change(dataNode={"config": None})

    assert world.up_to_date
    assert data_memory(world) == before


def test_a_container_that_restarts_before_its_turn_keeps_its_own_option_file():
    world = running(mysqlNode={"myCnf": "max-connections=300"})
    world.change(mysqlNode={"myCnf": "bogus=1"})

    world.crash("mysqld-0")
    world.settle()

    assert world.status["readyMySQLServers"] == "Ready:1/2"
    assert "max-connections=300" in world.site.my_cnf["db-mysqld-0"]


def test_pods_without_volumes_are_not_deleted_while_they_hold_the_last_copies():
    world = without_claims()
    world.tolerates_outage = True
    for pod in DATA:
        world.keep_down(pod)
        world.crash(pod)
    world.run_for(10)

    world.edit({"kubestage.io/restart-ndbmtd": "now"})
    world.run_for(1500)
    assert deleted(world) == []

    for pod in DATA:
        world.let_start(pod)
    world.settle(400)
    assert world.up_to_date
    assert ("my-app", "items") in world.site.cluster.database.tables


def test_a_paused_cluster_is_only_watched():
    world = running()

    world.change({"kubestage.io/paused": "true"}, dataNode=MEMORY)
    world.evict("mysqld-1")
    world.keep_down("mysqld-1")
    world.settle()

    assert {request.subresource for request in world.writes} == {"status"}
    assert world.condition()["reason"] == "Paused"
    assert world.status["readyMySQLServers"] == "Ready:1/2"
    world.let_start("mysqld-1")
    world.change({"kubestage.io/paused": None})
    assert world.up_to_date


def test_volumes_grow_under_running_pods():
    world = running(**VOLUMES)
    pods = [pod.uid for pod in world.list(PODS)]

    world.change(dataNode={"pvcSpec": sized("2Gi")})
    assert [pod.uid for pod in world.list(PODS)] == pods
    world.change(dataNode={"nodeCount": 4})

    sizes = [claim.to_dict()["spec"]["resources"] for claim in data_claims(world)]
    assert sizes == [{"requests": {"storage": "2Gi"}}] * 4


def test_a_growth_that_the_storage_class_forbids_is_reported_and_can_be_undone():
    world = running(**VOLUMES)
    world.fail(
        "patch", PERSISTENT_VOLUME_CLAIMS, Forbidden("the class does not support resize", code=403), times=99
    )

    world.change(dataNode={"pvcSpec": sized("2Gi")})
    assert "does not support resize" in world.condition()["message"]

    world.change(dataNode={"pvcSpec": PVC_SPEC})
    assert world.up_to_date
    assert world.started == []


def test_claims_that_never_got_a_volume_are_made_again_with_the_corrected_class():
    world = FakeNdbCluster()
    bind = world.node._bind_claims
    world.node._bind_claims = lambda: None
    world.apply(ndb_cluster(dataNode={"pvcSpec": PVC_SPEC | {"storageClassName": "fsat"}} | NOWHERE))
    world.settle()

    world.change(dataNode={"pvcSpec": {"storageClassName": "fast"}})
    world.node._bind_claims = bind
    world.change(dataNode={"ndbPodSpec": None})

    assert world.up_to_date
    claims = world.list(PERSISTENT_VOLUME_CLAIMS)
    assert [claim.to_dict()["spec"]["storageClassName"] for claim in claims] == ["fast"] * 3
