"""Bringing a cluster up, what that costs, and what it costs once it is up."""

import json
from collections import Counter

import pytest

from controller.kube.jsondiff import includes
from controller.kube.resources import (
    CONFIG_MAPS,
    NETWORK_POLICIES,
    POD_DISRUPTION_BUDGETS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.ndb import Settings
from controller.ndb.api.spec import Requests
from controller.ndb.decide.planning import Wanted, next_plan
from controller.ndb.explain.describe import describe
from controller.ndb.explain.preview import preview
from controller.ndb.plan import stored as plans
from informers.errors import Forbidden
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import ENCRYPTED, running, users_objects
from tests.support.paths import RELEASED


def created(**spec):
    cluster = FakeNdbCluster(users_objects())
    cluster.apply(ndb_cluster(**spec))
    cluster.settle()
    return cluster


@pytest.mark.parametrize(("copies", "management"), [(1, 1), (2, 2), (3, 2), (4, 2)])
def test_node_types_start_in_turn_and_root_can_log_in(copies, management):
    cluster = created(redundancyLevel=copies)

    assert [pod.partition("-")[0] for pod in cluster.started] == (
        ["mgmd"] * management + ["ndbmtd"] * copies + ["mysqld"]
    )
    assert cluster.accounts["root", "%"] == cluster.password("db-mysqld-root-password")
    assert cluster.accounts["ndb-operator-user", "%"] == cluster.password("db-ndb-operator-password")
    assert cluster.condition()["reason"] == "SyncSuccess"
    expected = {
        "processedGeneration": 1,
        "readyManagementNodes": f"Ready:{management}/{management}",
        "readyDataNodes": f"Ready:{copies}/{copies}",
        "readyMySQLServers": "Ready:1/1",
        "generatedRootPasswordSecretName": "db-mysqld-root-password",
        "mysqlServers": 1,
    }
    assert expected.items() <= cluster.status.items()


def test_what_pods_need_is_created_before_them():
    kinds = [
        write.resource for write in created().writes if write.verb == "create" or write.patch_type == "apply"
    ]

    assert list(dict.fromkeys(kinds)) == [
        SECRETS,
        NETWORK_POLICIES,
        POD_DISRUPTION_BUDGETS,
        CONFIG_MAPS,
        SERVICE_ACCOUNTS,
        SERVICES,
        STATEFUL_SETS,
    ]


def test_creation_reads_each_named_secret_once_and_reports_at_most_eight_times():
    sql = {"nodeCount": 3, "rootPasswordSecretName": "root"}
    cluster = created(dataNode={"nodeCount": 6}, mysqlNode=sql, tdeSecretName="key-a")

    reads = sorted(request.name for request in cluster.requests if request.verb in ("get", "list"))
    # An apply looks for the name first, so that it never takes over somebody else's object.
    applied = [write.name for write in cluster.writes if write.patch_type == "apply"]
    assert len(applied) == 10
    assert reads == sorted([*applied, "key-a", "root"])
    assert sum(request.subresource == "status" for request in cluster.writes) + len(cluster.events) <= 8
    assert [(event.reason, event.action) for event in cluster.events] == [("SyncSuccess", "Synced")]


def test_a_cluster_at_rest_costs_no_request_and_no_event_but_is_still_polled():
    cluster = running(
        **ENCRYPTED, mysqlNode={"rootPasswordSecretName": "root", "initScripts": {"schema": []}}
    )

    cluster.run_for(300)

    assert (cluster.requests, cluster.events) == ([], [])
    calls = Counter(map(repr, cluster.calls))
    assert calls.keys() == {"Management.status", "Sql.connections", "Sql.data_node_usage"}
    readings = calls["Sql.data_node_usage"]
    assert 4 <= readings <= 6
    assert calls["Sql.connections"] == 2 * readings
    assert 2 * 9 <= calls["Management.status"] <= 2 * (11 + readings)  # the end of a reading starts a sync


def test_the_first_start_says_what_it_waits_for():
    cluster = FakeNdbCluster()
    cluster.keep_down("ndbmtd-1")
    cluster.apply(ndb_cluster())

    cluster.run_for(40)
    assert cluster.condition()["reason"] == "InitialSystemRestart"
    assert "db-ndbmtd-1" in cluster.condition()["message"]
    assert "processedGeneration" not in cluster.status


def test_the_ready_counts_are_current_during_the_first_start():
    cluster = FakeNdbCluster()
    cluster.keep_down("mysqld-1")
    cluster.apply(ndb_cluster(mysqlNode={"nodeCount": 2}))

    cluster.run_for(40)
    assert cluster.status["readyMySQLServers"] == "Ready:1/2"


def test_waiting_for_a_volume_is_an_error_only_once_it_lasts():
    cluster = FakeNdbCluster()
    cluster.apply(ndb_cluster(dataNode={"ndbPodSpec": {"nodeSelector": {"pool": "nowhere"}}}))
    cluster.settle(until=lambda: cluster.get(PODS, "db-ndbmtd-1"))
    message = "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims"
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    for pod in ("db-ndbmtd-0", "db-ndbmtd-1"):
        cluster.patch(PODS, pod, {"status": {"conditions": [condition]}}, subresource="status")

    cluster.run_for(40)
    assert cluster.condition()["reason"] == "InitialSystemRestart"
    cluster.run_for(60)
    assert f"Pod db-ndbmtd-0: Unschedulable: {message}" in cluster.condition()["message"]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("PodDisruptionBudget", "db-pdb-ndbmtd"),
        ("ConfigMap", "db-config"),
        ("Secret", "db-ndb-operator-password"),
        ("ServiceAccount", "db-sa"),
        ("Service", "db-mysqld"),
        ("StatefulSet", "db-mgmd"),
    ],
)
def test_somebody_elses_object_is_reported_and_left_alone(kind, name):
    manifest = {"kind": kind, "metadata": {"name": name}}
    if kind == "StatefulSet":
        manifest["spec"] = {"replicas": 0, "template": {}}
    cluster = FakeNdbCluster([manifest])
    resource = cluster.resource_of(manifest)
    cluster.apply(ndb_cluster())

    cluster.settle()

    assert f"{kind} {name} already exists" in cluster.condition()["message"]
    assert any(event.reason == "ResourceExists" and event.warning for event in cluster.events)
    assert {write.verb for write in cluster.writes if (write.resource, write.name) == (resource, name)} <= {
        "create"
    }
    cluster.delete(resource, name)
    cluster.settle()
    assert cluster.up_to_date


def test_a_pod_that_cannot_be_created_is_explained():
    cluster = FakeNdbCluster()
    cluster.actors.clear()
    cluster.fail("create", PODS, Forbidden("exceeded quota: team", code=403), times=100)
    cluster.apply(ndb_cluster())
    cluster.step()
    cluster.patch(STATEFUL_SETS, "db-mgmd", {"status": {"observedGeneration": 1}}, subresource="status")

    cluster.run_for(60)

    assert cluster.condition()["reason"] == "SyncError"
    assert "db-mgmd-0 cannot be created: exceeded quota" in cluster.condition()["message"]


def test_another_version_of_the_operator_restarts_nothing():
    cluster = running(**ENCRYPTED)
    settings = Settings(operator_image="kubestage:next", enable_security_context=True, cluster_domain="other")
    cluster.controllers = FakeNdbCluster(settings=settings).controllers
    cluster.restart()

    cluster.settle()
    cluster.change(mysqlNode={"nodeCount": 3})

    assert cluster.up_to_date
    assert cluster.started == ["mysqld-2"]
    assert cluster.manifest(PODS, "db-mysqld-2")["spec"]["initContainers"][0]["image"] == "kubestage:next"


def test_clients_have_a_service_of_ready_servers_and_a_group_on_one_host_is_pointed_out():
    cluster = running()

    assert not cluster.manifest(SERVICES, "db-mysqld-ready")["spec"].get("publishNotReadyAddresses")
    assert cluster.manifest(SERVICES, "db-mysqld")["spec"]["publishNotReadyAddresses"]
    assert "Node group 0 runs wholly on node-0" in cluster.condition("Healthy")["message"]


def test_a_released_plan_is_read_whole_and_its_digests_outlive_the_code_that_made_them():
    text = (RELEASED / "plan-format-1.json").read_text()
    stored = plans.decode(text)
    written = json.loads(stored.encode())
    assert includes(written, json.loads(text))
    foreign = {
        node_type: dict.fromkeys(fields, "made otherwise") for node_type, fields in stored.inputs.items()
    }
    wanted = Wanted(
        generation=stored.generation + 1,
        spec=stored.spec,
        requests=Requests.read({}),
        host_suffix=stored.host_suffix,
        key=stored.files.key,
        init_scripts={},
    )

    successor = next_plan(stored.but(inputs=foreign), wanted, data_pods=2)

    assert successor.inputs == foreign
    assert (successor.config_version, successor.old_files) == (stored.config_version, stored.old_files)


def test_a_plan_from_a_later_version_is_not_touched():
    cluster = running()
    cluster.patch(CONFIG_MAPS, "db-config", {"data": {"plan.json": '{"format": 2}'}})

    cluster.change(image="other")

    assert "run the later version" in cluster.condition()["message"]
    assert {request.resource for request in cluster.writes} == {NDB_CLUSTERS}


def test_the_plan_for_a_new_cluster_names_its_claims():
    cluster = FakeNdbCluster()

    steps = preview(cluster.context("db", proposed=ndb_cluster()))

    assert [(step.action, step.name) for step in steps] == [
        ("create", "db-mgmd"),
        ("create", "db-ndbmtd"),
        ("create", "db-mysqld"),
    ]
    assert "each with a claim of 4Gi" in steps[1].reason


def test_nodes_are_described_by_group_from_what_is_stored():
    cluster = running(dataNode={"nodeCount": 4})
    cluster.keep_down("ndbmtd-3")
    cluster.crash("ndbmtd-3")
    cluster.settle()
    cluster.clear()

    _, data, _ = describe(cluster.context("db"))

    assert [row[:4] for row in data.rows] == [
        ("0", "3", "db-ndbmtd-0", "started"),
        ("0", "4", "db-ndbmtd-1", "started"),
        ("1", "5", "db-ndbmtd-2", "started"),
        ("1", "6", "db-ndbmtd-3", "not ready"),
    ]
    assert (cluster.requests, cluster.calls) == ([], [])
    assert (
        cluster.condition("Healthy")["message"]
        == "db-ndbmtd-3 (node 6) is NO_CONTACT, according to db-mgmd-0"
    )
