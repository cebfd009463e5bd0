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
    PODS,
    SECRETS,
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
def world():
    return released("objects-0.1.0.jsonl")


def identities(world):
    kinds = (PODS, STATEFUL_SETS, SERVICES, PERSISTENT_VOLUME_CLAIMS, SECRETS, CONFIG_MAPS)
    return {(kind.kind, obj.name, obj.uid) for kind in kinds for obj in world.list(kind)}


def addresses(world):
    return {service.name: service.to_dict()["spec"].get("clusterIP") for service in world.list(SERVICES)}


def mounted_files(world):
    data = world.manifest(CONFIG_MAPS, "db-config")["data"]
    return {key: data.get(key) for pod in world.list(PODS) for key in read_pod(pod).mounted_keys}


def present_template(world, node_type):
    ctx = world.context("db")
    return pod_template.build(ctx.names, ctx.plan, node_type, Settings())


def test_an_upgrade_restarts_nothing_and_replaces_nothing(world):
    objects, served_at, accounts = identities(world), addresses(world), dict(world.accounts)
    assert planned_steps(world) == []

    world.settle()

    assert world.up_to_date, world.status
    assert world.condition("Healthy")["status"] == "True"
    assert world.started == []
    assert [request for request in world.writes if request.verb == "delete"] == []
    assert [event.message for event in world.events if event.warning] == []
    assert identities(world) >= objects
    assert addresses(world).items() >= served_at.items()
    assert world.accounts == accounts


def test_the_files_that_old_pods_mount_stay_and_only_scripts_change(world):
    before = mounted_files(world)

    world.settle()
    world.change(mysqlNode={"rootHost": "10.%"})

    after = mounted_files(world)
    assert world.up_to_date, world.status
    assert all(after.values())
    assert all(after[key] == text for key, text in before.items() if not key.endswith(".sh"))


@pytest.mark.parametrize("node_type", NodeType)
def test_a_pod_gets_the_present_template_when_it_is_next_replaced(world, node_type):
    world.settle()
    template = present_template(world, node_type)
    assert world.manifest(STATEFUL_SETS, f"db-{node_type}")["spec"]["template"] == template

    world.evict(f"{node_type}-1")
    world.settle()

    assert world.up_to_date, world.status
    assert world.started == [f"{node_type}-1"]
    assert world.manifest(PODS, f"db-{node_type}-1")["spec"]["containers"] == template["spec"]["containers"]


@pytest.mark.parametrize("node_type", NodeType)
def test_a_container_of_an_old_pod_starts_again_in_that_pod(world, node_type):
    world.settle()
    objects = identities(world)

    world.crash(f"{node_type}-0")
    world.settle()

    assert world.up_to_date, world.status
    assert world.started == [f"{node_type}-0"]
    assert identities(world) == objects


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        ({"annotations": {"kubestage.io/restart": "now"}}, MANAGEMENT + DATA + SQL),
        ({"dataNode": {"config": {"DataMemory": "300M"}}}, MANAGEMENT + DATA),
        ({"tdeSecretName": "another-key"}, WIPED),
    ],
)
def test_old_pods_are_rolled_as_any_others(world, edit, restarts):
    world.apply(secret("another-key", "another password"))

    world.change(**edit)

    assert world.up_to_date, world.status
    assert world.started == restarts
    assert ("shop", "items") in world.site.cluster.database.tables


def test_a_cluster_without_claims_is_told_of_the_risk_and_moves_only_when_asked():
    world = released("objects-0.1.0-no-claims.jsonl")

    world.settle()
    assert (world.up_to_date, world.started, world.list(PERSISTENT_VOLUME_CLAIMS)) == (True, [], [])
    assert world.condition("DataAtRisk")["status"] == "True"

    world.change(**MOVE)
    assert (world.up_to_date, world.started) == (True, DATA + SQL)
    assert world.condition("DataAtRisk")["status"] == "False"
    assert ("shop", "items") in world.site.cluster.database.tables


def test_a_consent_that_was_left_standing_is_spent():
    world = released("objects-0.1.0-one-copy.jsonl")

    world.change(dataNode={"config": {"DataMemory": "300M"}})

    assert world.condition()["message"].endswith("kubestage.io/allow-disruption=downtime@1")
    assert world.started == []


@pytest.mark.parametrize("retention", ["Retain", "Delete"])
def test_what_the_cluster_owned_follows_the_newest_retention_even_while_paused(retention):
    world = released("objects-0.1.0-one-copy.jsonl")
    world.tolerates_outage = True
    before = {
        identity for identity in identities(world) if identity[0] in ("PersistentVolumeClaim", "Secret")
    }

    world.change({"kubestage.io/paused": "true"}, volumeRetention=retention)
    world.delete(NDB_CLUSTERS, "db")
    world.settle()

    assert identities(world) == (before if retention == "Retain" else set())
