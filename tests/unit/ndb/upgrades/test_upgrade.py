"""Upgrading kubestage under a running cluster that release 0.1.0 made.

objects-0.1.0.jsonl is every object of a fake cluster at commit 85d41d2, once its database with volumes, encryption and
a myCnf was up to date. The Services were given addresses and the passwords are fixed; resource versions and the
pods' node and status were dropped. It records a release, so never make it again with later code.
objects-0.1.0-no-claims.jsonl is the same for a cluster with no pvcSpec. objects-0.1.0-one-copy.jsonl is for one with
redundancyLevel 1, volumeRetention Delete and a standing consent to downtime.
"""

import pytest

from controller.kube.resources import (
    CONFIG_MAPS,
    PERSISTENT_VOLUME_CLAIMS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.ndb import Settings
from controller.ndb.api.names import NodeType
from controller.ndb.manifests import pod_template
from controller.ndb.state.observed import read_pod
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, secret
from tests.support.ndb.scenarios import DATA, MANAGEMENT, MOVE, SQL, WIPED, planned_steps, released


@pytest.fixture
def cluster():
    return released("objects-0.1.0.jsonl")


def identities(cluster):
    kinds = (PODS, STATEFUL_SETS, SERVICES, PERSISTENT_VOLUME_CLAIMS, SECRETS, CONFIG_MAPS)
    return {(kind.kind, obj.name, obj.uid) for kind in kinds for obj in cluster.list(kind)}


def addresses(cluster):
    return {service.name: service.to_dict()["spec"].get("clusterIP") for service in cluster.list(SERVICES)}


def mounted_files(cluster):
    data = cluster.manifest(CONFIG_MAPS, "db-config")["data"]
    return {key: data.get(key) for pod in cluster.list(PODS) for key in read_pod(pod).mounted_keys}


def present_template(cluster, node_type):
    ctx = cluster.context("db")
    return pod_template.build(ctx.names, ctx.plan, node_type, Settings())


def test_an_upgrade_restarts_nothing_and_replaces_nothing(cluster):
    objects, served_at, accounts = identities(cluster), addresses(cluster), dict(cluster.accounts)
    assert planned_steps(cluster) == []

    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert cluster.condition("Healthy")["status"] == "True"
    assert cluster.started == []
    assert [request for request in cluster.writes if request.verb == "delete"] == []
    assert [event.message for event in cluster.events if event.warning] == []
    assert identities(cluster) >= objects
    assert addresses(cluster).items() >= served_at.items()
    assert cluster.accounts == accounts


def test_the_files_that_old_pods_mount_stay_and_only_scripts_change(cluster):
    before = mounted_files(cluster)

    cluster.settle()
    cluster.change(mysqlNode={"rootHost": "10.%"})

    after = mounted_files(cluster)
    assert cluster.up_to_date, cluster.status
    assert all(after.values())
    assert all(after[key] == text for key, text in before.items() if not key.endswith(".sh"))


@pytest.mark.parametrize("node_type", NodeType)
def test_a_pod_gets_the_present_template_when_it_is_next_replaced(cluster, node_type):
    cluster.settle()
    template = present_template(cluster, node_type)
    assert cluster.manifest(STATEFUL_SETS, f"db-{node_type}")["spec"]["template"] == template

    cluster.evict(f"{node_type}-1")
    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert cluster.started == [f"{node_type}-1"]
    assert cluster.manifest(PODS, f"db-{node_type}-1")["spec"]["containers"] == template["spec"]["containers"]


@pytest.mark.parametrize("node_type", NodeType)
def test_a_container_of_an_old_pod_starts_again_in_that_pod(cluster, node_type):
    cluster.settle()
    objects = identities(cluster)

    cluster.crash(f"{node_type}-0")
    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert cluster.started == [f"{node_type}-0"]
    assert identities(cluster) == objects


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        ({"annotations": {"kubestage.io/restart": "now"}}, MANAGEMENT + DATA + SQL),
        ({"dataNode": {"config": {"DataMemory": "300M"}}}, MANAGEMENT + DATA),
        ({"tdeSecretName": "another-key"}, WIPED),
    ],
)
def test_old_pods_are_rolled_as_any_others(cluster, edit, restarts):
    cluster.apply(secret("another-key", "another password"))

    cluster.change(**edit)

    assert cluster.up_to_date, cluster.status
    assert cluster.started == restarts
    assert ("shop", "items") in cluster.site.cluster.database.tables


def test_a_cluster_without_claims_is_told_of_the_risk_and_moves_only_when_asked():
    cluster = released("objects-0.1.0-no-claims.jsonl")

    cluster.settle()
    assert (cluster.up_to_date, cluster.started, cluster.list(PERSISTENT_VOLUME_CLAIMS)) == (True, [], [])
    assert cluster.condition("DataAtRisk")["status"] == "True"

    cluster.change(**MOVE)
    assert (cluster.up_to_date, cluster.started) == (True, DATA + SQL)
    assert cluster.condition("DataAtRisk")["status"] == "False"
    assert ("shop", "items") in cluster.site.cluster.database.tables


def test_a_consent_that_was_left_standing_is_spent():
    cluster = released("objects-0.1.0-one-copy.jsonl")

    cluster.change(dataNode={"config": {"DataMemory": "300M"}})

    assert cluster.condition()["message"].endswith("kubestage.io/allow-disruption=downtime@1")
    assert cluster.started == []


@pytest.mark.parametrize("retention", ["Retain", "Delete"])
def test_what_the_cluster_owned_follows_the_newest_retention_even_while_paused(retention):
    cluster = released("objects-0.1.0-one-copy.jsonl")
    cluster.tolerates_outage = True
    before = {
        identity for identity in identities(cluster) if identity[0] in ("PersistentVolumeClaim", "Secret")
    }

    cluster.change({"kubestage.io/paused": "true"}, volumeRetention=retention)
    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()

    assert identities(cluster) == (before if retention == "Retain" else set())


def test_children_that_already_match_are_not_written(cluster):
    kinds = (SERVICES, POD_DISRUPTION_BUDGETS, SERVICE_ACCOUNTS)
    old = {obj.name for kind in kinds for obj in cluster.list(kind)}

    cluster.settle()

    assert [act for act in cluster.requests if act.resource in kinds and act.name in old] == []


def test_a_field_that_the_release_set_is_removed_and_a_users_own_stays(cluster):
    left = {"selector": {"kubestage.io/serving": "true"}, "sessionAffinity": "ClientIP"}
    cluster.patch(SERVICES, "db-mysqld-ready", {"metadata": {"annotations": {"team": "a"}}, "spec": left})

    cluster.settle()

    service = cluster.manifest(SERVICES, "db-mysqld-ready")
    assert "kubestage.io/serving" not in service["spec"]["selector"]
    assert (service["spec"]["sessionAffinity"], service["metadata"]["annotations"]) == (
        "ClientIP",
        {"team": "a"},
    )
