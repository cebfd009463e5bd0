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


def lose_the_sql_servers(cluster):
    """Cuts off the SQL servers, so that silent management servers look like a lost network and are not repaired."""

    def intercept(act):
        if repr(act).startswith("Sql."):
            raise SqlUnreachable("no reply")

    cluster.injector.interceptors.append(intercept)


def planned_generation(cluster):
    return int(cluster.manifest(CONFIG_MAPS, "db-config")["data"]["ndb.generation"])


def data_memory(cluster):
    return {values["DataMemory"] for values, _, _ in cluster.servers()["data nodes"].values()}


def test_a_newer_spec_waits_until_the_plan_is_rolled_out():
    cluster = running()
    cluster.edit(dataNode=MEMORY)
    cluster.settle(until=lambda: "ndbmtd-0" in cluster.started)

    assert planned_steps(cluster, image=OTHER_IMAGE)[0].action == "wait"
    cluster.edit(image=OTHER_IMAGE)
    cluster.settle(until=lambda: "ndbmtd-1" in cluster.started)
    assert planned_generation(cluster) == 2
    assert cluster.condition()["reason"] == "SpecUpdateInProgress"
    assert "generation 3 waits" in cluster.condition()["message"]

    cluster.settle()
    assert cluster.up_to_date
    assert cluster.started == MANAGEMENT + DATA + MANAGEMENT + DATA + SQL


def test_sql_servers_are_gone_before_their_slots():
    cluster = running()
    cluster.edit(mysqlNode={"nodeCount": 1, "maxNodeCount": 1})

    cluster.settle(until=lambda: deleted(cluster))

    assert cluster.get(PODS, "db-mysqld-1") is None


def test_no_data_node_restarts_while_a_node_of_any_group_is_down():
    cluster = running(dataNode={"nodeCount": 4})
    cluster.edit(dataNode=MEMORY)
    cluster.keep_down("ndbmtd-2")

    cluster.settle()
    assert deleted(cluster) == [*MANAGEMENT, "ndbmtd-0", "ndbmtd-2"]
    assert "db-ndbmtd-2" in cluster.condition()["message"]

    cluster.let_start("ndbmtd-2")
    cluster.settle()
    assert cluster.up_to_date


def test_a_failure_that_the_pod_cache_has_not_shown_yet_still_stops_a_restart():
    cluster = running(**VOLUMES)
    cluster.hold(PODS, 20)
    cluster.keep_down("ndbmtd-1")
    cluster.crash("ndbmtd-1")
    cluster.node(cluster)  # The API server knows. The management server's report still lags.

    cluster.edit({"kubestage.io/restart-ndbmtd": "now"})
    cluster.run_for(19)

    assert "ndbmtd-0" not in deleted(cluster)


@pytest.mark.parametrize("fault", ["silent", "garbage"])
def test_nothing_restarts_while_no_management_server_answers(fault):
    cluster = running()
    cluster.site.management_fault.update({"db-mgmd-0": fault, "db-mgmd-1": fault})
    lose_the_sql_servers(cluster)

    cluster.change({"kubestage.io/restart-ndbmtd": "now"})
    assert deleted(cluster) == []
    assert "no management server answers" in cluster.condition()["message"]
    assert cluster.condition("Healthy")["reason"] == "ManagementUnreachable"

    cluster.site.management_fault.clear()
    cluster.injector.interceptors.clear()
    cluster.settle()
    assert cluster.up_to_date
    assert cluster.started == DATA


def test_a_silent_server_costs_a_worker_one_call():
    cluster = running()
    on_worker = []
    cluster.injector.interceptors.append(lambda act: None if in_job.get() else on_worker.append(repr(act)))
    cluster.site.management_fault.update({"db-mgmd-0": "silent", "db-mgmd-1": "silent"})
    lose_the_sql_servers(cluster)

    cluster.run_for(600)

    assert on_worker.count("Management.status") == 2
    assert 10 < sum(repr(call) == "Management.status" for call in cluster.calls) < 60


def test_a_silent_management_server_goes_first_and_the_last_working_one_is_not_restarted():
    cluster = running()
    cluster.site.management_fault["db-mgmd-0"] = "silent"

    cluster.change({"kubestage.io/restart-mgmd": "now"})

    assert set(deleted(cluster)) == {"mgmd-0"}  # and again by repairs, since this fault outlasts the pod
    assert "db-mgmd-0 does not answer" in cluster.condition()["message"]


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
    cluster = running(**VOLUMES)
    cluster.change(**bad)
    assert cluster.condition()["reason"] == "SyncError"
    assert cause in cluster.condition()["message"]
    assert len(deleted(cluster)) == 1
    cluster.clear()
    steps = planned_steps(cluster, **correction)

    cluster.change(**correction)

    assert cluster.up_to_date
    assert deleted(cluster) == healed == restarts_of(steps)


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
    cluster = FakeNdbCluster()
    cluster.apply(ndb_cluster(**bad))
    cluster.settle()
    assert cluster.condition()["reason"] == "SyncError"

    cluster.change(**correction)

    assert cluster.up_to_date, cluster.status


def test_a_correction_gets_past_a_pod_that_hangs_without_an_error():
    cluster = running()
    cluster.keep_down("mysqld-1")
    cluster.edit(mysqlNode={"myCnf": "max-connections=300"})
    cluster.run_for(30)

    cluster.edit(mysqlNode={"nodeCount": 1})
    cluster.run_for(60)
    assert planned_generation(cluster) == 2
    cluster.run_for(200)

    assert cluster.up_to_date


def test_a_fix_that_needs_no_restart_still_replaces_a_pod_that_fails_without_it():
    cluster = FakeNdbCluster([config_map("schema", a="bogus", b="SELECT 1;")])
    cluster.apply(ndb_cluster(cluster.name, mysqlNode={"initScripts": {"schema": ["a"]}}))
    cluster.settle()
    assert "ERROR 1064" in cluster.condition()["message"]

    cluster.change(mysqlNode={"initScripts": {"schema": ["b"]}})

    assert cluster.up_to_date
    assert deleted(cluster) == ["mysqld-0"]


def test_a_node_that_took_an_abandoned_configuration_is_restarted():
    cluster = running(**VOLUMES)
    cluster.edit(dataNode=MEMORY | NOWHERE)
    cluster.settle()
    cluster.change(dataNode={"ndbPodSpec": None, "config": None})
    before = data_memory(cluster)
    cluster.edit(dataNode=MEMORY)
    cluster.settle(until=lambda: cluster.started[-2:] == MANAGEMENT)
    cluster.edit({"kubestage.io/paused": "true"})
    cluster.settle()
    cluster.crash("ndbmtd-1")
    cluster.settle()
    assert len(data_memory(cluster)) == 2

    cluster.fail("patch", cluster.resource_of({"kind": "StatefulSet"}), Forbidden("no", code=403), times=1)
    cluster.edit({"kubestage.io/paused": None})
    cluster.settle(until=lambda: cluster.condition()["reason"] == "SyncError")
    cluster.change(dataNode={"config": None})

    assert cluster.up_to_date
    assert data_memory(cluster) == before


def test_a_container_that_restarts_before_its_turn_keeps_its_own_option_file():
    cluster = running(mysqlNode={"myCnf": "max-connections=300"})
    cluster.change(mysqlNode={"myCnf": "bogus=1"})

    cluster.crash("mysqld-0")
    cluster.settle()

    assert cluster.status["readyMySQLServers"] == "Ready:1/2"
    assert "max-connections=300" in cluster.site.my_cnf["db-mysqld-0"]


def test_pods_without_volumes_are_not_deleted_while_they_hold_the_last_copies():
    cluster = without_claims()
    cluster.tolerates_outage = True
    for pod in DATA:
        cluster.keep_down(pod)
        cluster.crash(pod)
    cluster.run_for(10)

    cluster.edit({"kubestage.io/restart-ndbmtd": "now"})
    cluster.run_for(1500)
    assert deleted(cluster) == []

    for pod in DATA:
        cluster.let_start(pod)
    cluster.settle(400)
    assert cluster.up_to_date
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_a_paused_cluster_is_only_watched():
    cluster = running()

    cluster.change({"kubestage.io/paused": "true"}, dataNode=MEMORY)
    cluster.evict("mysqld-1")
    cluster.keep_down("mysqld-1")
    cluster.settle()

    assert {request.subresource for request in cluster.writes} == {"status"}
    assert cluster.condition()["reason"] == "Paused"
    assert cluster.status["readyMySQLServers"] == "Ready:1/2"
    cluster.let_start("mysqld-1")
    cluster.change({"kubestage.io/paused": None})
    assert cluster.up_to_date


def test_volumes_grow_under_running_pods():
    cluster = running(**VOLUMES)
    pods = [pod.uid for pod in cluster.list(PODS)]

    cluster.change(dataNode={"pvcSpec": sized("2Gi")})
    assert [pod.uid for pod in cluster.list(PODS)] == pods
    cluster.change(dataNode={"nodeCount": 4})

    sizes = [claim.to_dict()["spec"]["resources"] for claim in data_claims(cluster)]
    assert sizes == [{"requests": {"storage": "2Gi"}}] * 4


def test_a_growth_that_the_storage_class_forbids_is_reported_and_can_be_undone():
    cluster = running(**VOLUMES)
    cluster.fail(
        "patch", PERSISTENT_VOLUME_CLAIMS, Forbidden("the class does not support resize", code=403), times=99
    )

    cluster.change(dataNode={"pvcSpec": sized("2Gi")})
    assert "does not support resize" in cluster.condition()["message"]

    cluster.change(dataNode={"pvcSpec": PVC_SPEC})
    assert cluster.up_to_date
    assert cluster.started == []


def test_claims_that_never_got_a_volume_are_made_again_with_the_corrected_class():
    cluster = FakeNdbCluster()
    bind = cluster.node._bind_claims
    cluster.node._bind_claims = lambda: None
    cluster.apply(ndb_cluster(dataNode={"pvcSpec": PVC_SPEC | {"storageClassName": "fsat"}} | NOWHERE))
    cluster.settle()

    cluster.change(dataNode={"pvcSpec": {"storageClassName": "fast"}})
    cluster.node._bind_claims = bind
    cluster.change(dataNode={"ndbPodSpec": None})

    assert cluster.up_to_date
    claims = cluster.list(PERSISTENT_VOLUME_CLAIMS)
    assert [claim.to_dict()["spec"]["storageClassName"] for claim in claims] == ["fast"] * 3
