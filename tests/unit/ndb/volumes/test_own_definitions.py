"""The accounts, views and routines of a SQL server that has no volume."""

import pytest

from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.scenarios import CONSENT, DATA, MOVE, SQL, asked_for, deleted, released, without_claims

DEFINITIONS = ["account `app`@`%`", "view `shop`.`totals`"]
MY_CNF = {"myCnf": "max-connections=300"}


def of_the_release(servers=2):
    """A cluster of release 0.1.0, whose pods have no stop hook."""
    world = released("objects-0.1.0-no-claims.jsonl")
    world.change(mysqlNode={"nodeCount": servers})
    world.backend.local_definitions = {f"db-mysqld-{ordinal}": DEFINITIONS for ordinal in range(servers)}
    world.clear()
    return world


@pytest.mark.parametrize("edit", [{"mysqlNode": MY_CNF}, MOVE], ids=["restart", "move"])
def test_an_only_server_with_no_stop_hook_waits_until_a_second_has_copied_them(edit):
    world = of_the_release(servers=1)

    world.change(**edit)
    assert ", ".join(DEFINITIONS) in world.condition()["message"]
    assert "raise spec.mysqlNode.nodeCount to 2" in world.condition()["message"]
    assert "mysqld-0" not in deleted(world)

    world.change(mysqlNode={"nodeCount": 2})
    assert world.up_to_date, world.status
    assert "mysqld-0" in deleted(world)
    assert world.backend.local_definitions["db-mysqld-0"] == DEFINITIONS

    world.change(mysqlNode={"nodeCount": 1})
    assert world.up_to_date, world.status


def test_they_can_be_given_up():
    world = of_the_release(servers=1)
    world.change(mysqlNode=MY_CNF)

    world.change({CONSENT: asked_for(world)})

    assert (world.up_to_date, deleted(world)) == (True, ["mysqld-0"])


def test_servers_that_have_the_same_restart_unasked():
    world = of_the_release()

    world.change(mysqlNode=MY_CNF)

    assert (world.up_to_date, deleted(world)) == (True, SQL)


def test_an_only_server_with_a_stop_hook_restarts_unasked():
    world = without_claims(mysqlNode={"nodeCount": 1})
    world.backend.local_definitions["db-mysqld-0"] = DEFINITIONS

    world.change(mysqlNode=MY_CNF)

    assert (world.up_to_date, deleted(world)) == (True, ["mysqld-0"])


@pytest.mark.parametrize("edit", [MY_CNF, {"nodeCount": 1}], ids=["restart", "scaling"])
def test_a_stop_hook_does_not_keep_what_the_other_servers_lack(edit):
    world = without_claims()
    world.backend.local_definitions["db-mysqld-1"] = DEFINITIONS

    world.change(mysqlNode=edit)
    assert "create them on db-mysqld-0 too" in world.condition()["message"]
    assert "FilesDiscarded" not in [event.reason for event in world.events]

    world.backend.local_definitions["db-mysqld-0"] = DEFINITIONS
    world.settle()
    assert world.up_to_date, world.status


def test_a_crashing_server_that_cannot_be_asked_holds_back_no_other_type():
    world = of_the_release()
    world.keep_down("mysqld-1")
    world.node.crash("default/db-mysqld-1", 1)
    world.run_for(300)

    world.edit(dataNode={"pvcSpec": {}})
    world.run_for(400)

    assert deleted(world) == DATA
    assert "db-mysqld-1 has no volume, and cannot be asked" in world.condition()["message"]


def test_the_only_server_of_the_go_operator_waits_for_a_second_as_well():
    world = FakeNdbCluster.made_by_upstream("minimal")
    world.change(mysqlNode={"nodeCount": 1})
    world.backend.local_definitions[f"{world.name}-mysqld-0"] = DEFINITIONS

    world.change(**MOVE)
    assert "raise spec.mysqlNode.nodeCount to 2" in world.condition()["message"]
    world.change(mysqlNode={"nodeCount": 2})

    assert world.up_to_date, world.status
    assert world.backend.local_definitions[f"{world.name}-mysqld-0"] == DEFINITIONS
