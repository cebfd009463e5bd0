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


def pod_uids(cluster):
    return {pod.name: pod.uid for pod in cluster.list(PODS)}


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
    cluster = running(**spec)
    cluster.change(imagePullPolicy="Always")
    cluster.change(DATA_LOSS)
    cluster.tolerates_outage = True
    before = pod_uids(cluster)

    for pod in pods:
        cluster.node.crash(f"default/db-{pod}", 255)
    cluster.settle()

    assert ("my-app", "items") in cluster.site.cluster.database.tables
    assert pod_uids(cluster) == before
    assert cluster.up_to_date, cluster.status


def test_consent_to_lose_the_only_copy_covers_changes_and_not_crashes():
    cluster = without_claims(redundancyLevel=1)
    cluster.change(imagePullPolicy="Always")
    cluster.change(DATA_LOSS)
    cluster.tolerates_outage = True

    cluster.keep_down("ndbmtd-0")
    cluster.node.crash("default/db-ndbmtd-0", 255)
    cluster.run_for(200)
    cluster.let_start("ndbmtd-0")
    cluster.settle()

    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_a_server_that_needs_the_node_ids_of_an_outdated_one_does_not_hold_up_its_restart():
    cluster = running()
    cluster.keep_down("mysqld-0")
    cluster.crash("mysqld-0")
    cluster.change(mysqlNode={"connectionPoolSize": 2})

    cluster.let_start("mysqld-0")
    cluster.settle()

    assert cluster.up_to_date, cluster.status


def test_a_larger_pool_can_be_taken_back_half_way():
    cluster = running(mysqlNode={"nodeCount": 3})
    cluster.edit(mysqlNode={"connectionPoolSize": 2})
    cluster.settle(until=lambda: "mysqld-1" in cluster.started)
    cluster.keep_down("mysqld-0")
    cluster.run_for(30)

    cluster.edit(mysqlNode={"connectionPoolSize": 1})
    cluster.run_for(240)
    cluster.let_start("mysqld-0")
    cluster.settle()

    assert cluster.up_to_date, cluster.status


def test_a_parameter_that_was_let_through_can_be_taken_back_with_its_annotation():
    cluster = running()
    cluster.keep_down("ndbmtd-0")
    cluster.change(
        {UNCHECKED: "MaxNoOfExecutionThreads"}, dataNode={"config": {"MaxNoOfExecutionThreads": 4}}
    )

    cluster.edit({UNCHECKED: None}, dataNode={"config": {"MaxNoOfExecutionThreads": 8}})
    cluster.run_for(10)
    assert "takes all data nodes down" in cluster.condition()["message"]
    cluster.edit(dataNode={"config": None})
    cluster.run_for(240)
    cluster.let_start("ndbmtd-0")
    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert "ndbmtd-1" not in cluster.started


def test_a_node_is_added_on_the_volume_that_an_abandoned_growth_left():
    cluster = running(**VOLUMES)
    cluster.keep_down("ndbmtd-3")
    cluster.change(dataNode={"nodeCount": 4})
    cluster.edit(dataNode={"nodeCount": 2, "config": {"FragmentLogFileSize": "32M"}})
    cluster.run_for(400)
    assert cluster.up_to_date, cluster.status
    cluster.let_start("ndbmtd-3")
    cluster.clear()

    cluster.change(dataNode={"nodeCount": 4})

    assert cluster.up_to_date, cluster.status
    assert not {"ndbmtd-0 --initial", "ndbmtd-1 --initial"} & set(cluster.started)


def test_retained_secrets_outlive_a_cluster_that_was_made_without_its_volumes_by_mistake():
    cluster = running(**VOLUMES)
    password = cluster.password("db-ndb-operator-password")
    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()
    cluster.apply(ndb_cluster())
    cluster.settle()

    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()

    assert cluster.get(SECRETS, "db-ndb-operator-password") is not None
    assert cluster.password("db-ndb-operator-password") == password


def test_an_eleventh_server_is_not_made_by_the_go_operators_initializer():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    cluster.settle()

    cluster.change(mysqlNode={"nodeCount": 11, "maxNodeCount": 11})

    initializer = cluster.manifest(PODS, "minimal-mysqld-10")["spec"]["initContainers"][0]
    assert initializer["image"] == ndb.Settings().operator_image
    assert "mysqld-0" not in cluster.started


@pytest.mark.parametrize(
    "mistake",
    [{"storageClassName": "fsat"}, {"selector": {"matchLabels": {"disk": "sdd"}}}],
    ids=["class", "selector"],
)
def test_claims_without_a_volume_lose_a_setting_that_was_removed(mistake):
    cluster = FakeNdbCluster()
    cluster.node._bind_claims = lambda: None
    nowhere = {"nodeSelector": {"pool": "nowhere"}}
    cluster.apply(ndb_cluster(dataNode={"pvcSpec": PVC_SPEC | mistake, "ndbPodSpec": nowhere}))
    cluster.settle()

    cluster.change(dataNode={"pvcSpec": dict.fromkeys(mistake), "ndbPodSpec": {"schedulerName": "other"}})

    claims = cluster.list(PERSISTENT_VOLUME_CLAIMS)
    settings = [
        [claim.to_dict()["spec"].get(name) for name in ("storageClassName", "selector")] for claim in claims
    ]
    assert settings == [["standard", None]] * 2


def test_a_pod_that_cannot_mount_what_the_spec_no_longer_names_is_replaced_without_showing_an_error():
    cluster = running(mysqlNode={"initScripts": {"schema": []}})
    cluster.delete(CONFIG_MAPS, "schema")
    cluster.evict("mysqld-1")
    cluster.run_for(20)

    cluster.edit(mysqlNode={"initScripts": None})
    cluster.run_for(200)

    assert cluster.up_to_date, cluster.status
    assert cluster.started == ["mysqld-1"]


def test_no_data_pod_can_be_evicted_in_the_moment_that_another_is_restarted():
    cluster = running()

    cluster.edit({"kubestage.io/restart-ndbmtd": "now"})
    cluster.settle()

    steps = [write.resource for write in cluster.writes if write.resource in (PODS, POD_DISRUPTION_BUDGETS)]
    assert steps == [POD_DISRUPTION_BUDGETS, PODS, POD_DISRUPTION_BUDGETS] * 2
    budgets = [
        write.body["spec"]["minAvailable"]
        for write in cluster.writes
        if write.resource == POD_DISRUPTION_BUDGETS
    ]
    assert budgets == [2, 1] * 2


def test_an_eviction_that_was_admitted_but_does_not_show_yet_stops_a_restart():
    cluster = running()

    def admit(time):
        status = {"disruptedPods": {"db-ndbmtd-1": time}}
        cluster.patch(POD_DISRUPTION_BUDGETS, "db-pdb-ndbmtd", {"status": status}, subresource="status")

    admit("2030-01-01T00:00:00Z")
    cluster.edit({"kubestage.io/restart-ndbmtd": "now"})
    cluster.run_for(20)
    assert cluster.started == []
    assert "db-ndbmtd-1 is being evicted" in cluster.condition()["message"]

    admit(None)
    cluster.settle()
    assert cluster.started == ["ndbmtd-0", "ndbmtd-1"]
