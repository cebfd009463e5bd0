"""Upgrading kubestage under a running cluster that release 0.1.0 made.

objects-0.1.0.jsonl is every object of a `World` at commit 85d41d2, once its cluster with volumes, encryption and
a myCnf was up to date. The Services were given addresses and the passwords are fixed; resource versions and the
pods' node and status were dropped. It records a release, so never make it again with later code.
"""

import json
from pathlib import Path

import pytest

from controller.kube.resources import (
    CONFIG_MAPS,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SECRETS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.ndb import Settings, pod_template
from controller.ndb.names import NodeType
from controller.ndb.observed import read_pod
from controller.testing.actors import is_ready
from tests.unit.ndb.scenarios import DATA, MANAGEMENT, SQL, WIPED, foretold
from tests.unit.ndb.world import World, secret

RELEASED = Path(__file__).with_name("objects-0.1.0.jsonl")


@pytest.fixture
def world():
    """The released cluster, running. The present controller has yet to see it."""
    # With the recording's seed, new objects would get the UIDs of old ones.
    world = World(map(json.loads, RELEASED.read_text().splitlines()), seed=1)
    world.operators.clear()
    world.settle()
    assert [is_ready(pod) for pod in world.list(PODS)] == [True] * 6
    world.accounts["root", "%"] = world.accounts["root", "localhost"]
    world.create_table("shop", "items")
    world.add_operator()
    world.clear()
    return world


def identities(world):
    kinds = (PODS, STATEFUL_SETS, SERVICES, PERSISTENT_VOLUME_CLAIMS, SECRETS, CONFIG_MAPS)
    return {(kind.kind, obj.name, obj.uid) for kind in kinds for obj in world.list(kind)}


def addresses(world):
    return {each.name: each.to_dict()["spec"].get("clusterIP") for each in world.list(SERVICES)}


def mounted_files(world):
    data = world.manifest(CONFIG_MAPS, "db-config")["data"]
    return {key: data.get(key) for pod in world.list(PODS) for key in read_pod(pod).mounted_keys}


def present_template(world, node_type):
    ctx = world.context("db")
    return pod_template.build(ctx.names, ctx.plan, node_type, Settings())


def test_an_upgrade_restarts_nothing_and_replaces_nothing(world):
    objects, served_at, accounts = identities(world), addresses(world), dict(world.accounts)
    assert foretold(world) == []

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
