"""Nodes that are coming back are left alone, and what holds a node down is cleared away."""

import pytest

from controller import ndb
from controller.kube.resources import (
    CONFIG_MAPS,
    PERSISTENT_VOLUME_CLAIMS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    SECRETS,
)
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import THROWAWAY, VOLUMES, running, without_claims

DATA_LOSS = {"kubestage.io/allow-disruption": "data-loss"}
UNCHECKED = "kubestage.io/unchecked-parameters"


def pod_uids(world):
    return {pod.name: pod.uid for pod in world.list(PODS)}


@pytest.mark.parametrize(
    ("spec", "pods"),
    [
        ({"redundancyLevel": 1, "annotations": THROWAWAY}, ["ndbmtd-0"]),
        (VOLUMES, ["ndbmtd-0", "ndbmtd-1"]),
        ({}, ["mysqld-0"]),
    ],
    ids=["only copy", "whole group", "SQL server"],
)
def test_a_pod_of_an_older_template_may_recover_from_a_crash(spec, pods):
    world = running(**spec)
    world.change(imagePullPolicy="Always")
    world.change(DATA_LOSS)
    world.tolerates_outage = True
    before = pod_uids(world)

    for pod in pods:
        world.node.crash(f"default/db-{pod}", 255)
    world.settle()

    assert ("my-app", "items") in world.site.cluster.database.tables
    assert pod_uids(world) == before
    assert world.up_to_date, world.status


def test_consent_to_lose_the_only_copy_covers_changes_and_not_crashes():
    world = without_claims(redundancyLevel=1)
    world.change(imagePullPolicy="Always")
    world.change(DATA_LOSS)
    world.tolerates_outage = True

    world.keep_down("ndbmtd-0")
    world.node.crash("default/db-ndbmtd-0", 255)
    world.run_for(200)
    world.let_start("ndbmtd-0")
    world.settle()

    assert ("my-app", "items") in world.site.cluster.database.tables


def test_a_server_that_needs_the_node_ids_of_an_outdated_one_does_not_hold_up_its_restart():
    world = running()
    world.keep_down("mysqld-0")
    world.crash("mysqld-0")
    world.change(mysqlNode={"connectionPoolSize": 2})

    world.let_start("mysqld-0")
    world.settle()

    assert world.up_to_date, world.status


def test_a_larger_pool_can_be_taken_back_half_way():
    world = running(mysqlNode={"nodeCount": 3})
    world.edit(mysqlNode={"connectionPoolSize": 2})
    world.settle(until=lambda: "mysqld-1" in world.started)
    world.keep_down("mysqld-0")
    world.run_for(30)

    world.edit(mysqlNode={"connectionPoolSize": 1})
    world.run_for(240)
    world.let_start("mysqld-0")
    world.settle()

    assert world.up_to_date, world.status


def test_a_parameter_that_was_let_through_can_be_taken_back_with_its_annotation():
    world = running()
    world.keep_down("ndbmtd-0")
    world.change({UNCHECKED: "MaxNoOfExecutionThreads"}, dataNode={"config": {"MaxNoOfExecutionThreads": 4}})

    world.edit({UNCHECKED: None}, dataNode={"config": {"MaxNoOfExecutionThreads": 8}})
    world.run_for(10)
    assert "takes all data nodes down" in world.condition()["message"]
    world.edit(dataNode={"config": None})
    world.run_for(240)
    world.let_start("ndbmtd-0")
    world.settle()

    assert world.up_to_date, world.status
    assert "ndbmtd-1" not in world.started


def test_a_node_is_added_on_the_volume_that_an_abandoned_growth_left():
    world = running(**VOLUMES)
    world.keep_down("ndbmtd-3")
    world.change(dataNode={"nodeCount": 4})
    world.edit(dataNode={"nodeCount": 2, "config": {"FragmentLogFileSize": "32M"}})
    world.run_for(400)
    assert world.up_to_date, world.status
    world.let_start("ndbmtd-3")
    world.clear()

    world.change(dataNode={"nodeCount": 4})

    assert world.up_to_date, world.status
    assert not {"ndbmtd-0 --initial", "ndbmtd-1 --initial"} & set(world.started)


def test_retained_secrets_outlive_a_cluster_that_was_made_without_its_volumes_by_mistake():
    world = running(**VOLUMES)
    password = world.password("db-ndb-operator-password")
    world.delete(NDB_CLUSTERS, "db")
    world.settle()
    world.apply(ndb_cluster())
    world.settle()

    world.delete(NDB_CLUSTERS, "db")
    world.settle()

    assert world.get(SECRETS, "db-ndb-operator-password") is not None
    assert world.password("db-ndb-operator-password") == password


def test_an_eleventh_server_is_not_made_by_the_go_operators_initializer():
    world = FakeNdbCluster.made_by_upstream("minimal")
    world.settle()

    world.change(mysqlNode={"nodeCount": 11, "maxNodeCount": 11})

    initializer = world.manifest(PODS, "minimal-mysqld-10")["spec"]["initContainers"][0]
    assert initializer["image"] == ndb.Settings().operator_image
    assert "mysqld-0" not in world.started


@pytest.mark.parametrize(
    "mistake",
    [{"storageClassName": "fsat"}, {"selector": {"matchLabels": {"disk": "sdd"}}}],
    ids=["class", "selector"],
)
def test_claims_without_a_volume_lose_a_setting_that_was_removed(mistake):
    world = FakeNdbCluster()
    world.node._bind_claims = lambda: None
    nowhere = {"nodeSelector": {"pool": "nowhere"}}
    world.apply(ndb_cluster(dataNode={"pvcSpec": PVC_SPEC | mistake, "ndbPodSpec": nowhere}))
    world.settle()

    world.change(dataNode={"pvcSpec": dict.fromkeys(mistake), "ndbPodSpec": {"schedulerName": "other"}})

    claims = world.list(PERSISTENT_VOLUME_CLAIMS)
    settings = [
        [claim.to_dict()["spec"].get(name) for name in ("storageClassName", "selector")] for claim in claims
    ]
    assert settings == [["standard", None]] * 2


def test_a_pod_that_cannot_mount_what_the_spec_no_longer_names_is_replaced_without_showing_an_error():
    world = running(mysqlNode={"initScripts": {"schema": []}})
    world.delete(CONFIG_MAPS, "schema")
    world.evict("mysqld-1")
    world.run_for(20)

    world.edit(mysqlNode={"initScripts": None})
    world.run_for(200)

    assert world.up_to_date, world.status
    assert world.started == ["mysqld-1"]


def test_no_data_pod_can_be_evicted_in_the_moment_that_another_is_restarted():
    world = running()

    world.edit({"kubestage.io/restart-ndbmtd": "now"})
    world.settle()

    steps = [write.resource for write in world.writes if write.resource in (PODS, POD_DISRUPTION_BUDGETS)]
    assert steps == [POD_DISRUPTION_BUDGETS, PODS, POD_DISRUPTION_BUDGETS] * 2
    budgets = [write.body["spec"] for write in world.writes if write.resource == POD_DISRUPTION_BUDGETS]
    assert budgets == [{"minAvailable": 2}, {"minAvailable": 1}] * 2


def test_an_eviction_that_was_admitted_but_does_not_show_yet_stops_a_restart():
    world = running()

    def admit(time):
        status = {"disruptedPods": {"db-ndbmtd-1": time}}
        world.patch(POD_DISRUPTION_BUDGETS, "db-pdb-ndbmtd", {"status": status}, subresource="status")

    admit("2030-01-01T00:00:00Z")
    world.edit({"kubestage.io/restart-ndbmtd": "now"})
    world.run_for(20)
    assert world.started == []
    assert "db-ndbmtd-1 is being evicted" in world.condition()["message"]

    admit(None)
    world.settle()
    assert world.started == ["ndbmtd-0", "ndbmtd-1"]
