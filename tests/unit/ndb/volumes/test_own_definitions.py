"""The accounts, views and routines of a SQL server that has no volume."""

import pytest

from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.scenarios import CONSENT, DATA, MOVE, SQL, asked_for, deleted, released, without_claims

DEFINITIONS = ["account `app`@`%`", "view `shop`.`totals`"]
MY_CNF = {"myCnf": "max-connections=300"}


def of_the_release(servers=2):
    """A cluster of release 0.1.0, whose pods have no stop hook."""
    cluster = released("objects-0.1.0-no-claims.jsonl")
    cluster.change(mysqlNode={"nodeCount": servers})
    cluster.backend.local_definitions = {f"db-mysqld-{ordinal}": DEFINITIONS for ordinal in range(servers)}
    cluster.clear()
    return cluster


@pytest.mark.parametrize("edit", [{"mysqlNode": MY_CNF}, MOVE], ids=["restart", "move"])
def test_an_only_server_with_no_stop_hook_waits_until_a_second_has_copied_them(edit):
    cluster = of_the_release(servers=1)

    cluster.change(**edit)
    assert ", ".join(DEFINITIONS) in cluster.condition()["message"]
    assert "raise spec.mysqlNode.nodeCount to 2" in cluster.condition()["message"]
    assert "mysqld-0" not in deleted(cluster)

    cluster.change(mysqlNode={"nodeCount": 2})
    assert cluster.up_to_date, cluster.status
    assert "mysqld-0" in deleted(cluster)
    assert cluster.backend.local_definitions["db-mysqld-0"] == DEFINITIONS

    cluster.change(mysqlNode={"nodeCount": 1})
    assert cluster.up_to_date, cluster.status


def test_they_can_be_given_up():
    cluster = of_the_release(servers=1)
    cluster.change(mysqlNode=MY_CNF)

    cluster.change({CONSENT: asked_for(cluster)})

    assert (cluster.up_to_date, deleted(cluster)) == (True, ["mysqld-0"])


def test_servers_that_have_the_same_restart_unasked():
    cluster = of_the_release()

    cluster.change(mysqlNode=MY_CNF)

    assert (cluster.up_to_date, deleted(cluster)) == (True, SQL)


def test_an_only_server_with_a_stop_hook_restarts_unasked():
    cluster = without_claims(mysqlNode={"nodeCount": 1})
    cluster.backend.local_definitions["db-mysqld-0"] = DEFINITIONS

    cluster.change(mysqlNode=MY_CNF)

    assert (cluster.up_to_date, deleted(cluster)) == (True, ["mysqld-0"])


@pytest.mark.parametrize("edit", [MY_CNF, {"nodeCount": 1}], ids=["restart", "scaling"])
def test_a_stop_hook_does_not_keep_what_the_other_servers_lack(edit):
    cluster = without_claims()
    cluster.backend.local_definitions["db-mysqld-1"] = DEFINITIONS

    cluster.change(mysqlNode=edit)
    assert "create them on db-mysqld-0 too" in cluster.condition()["message"]
    assert "FilesDiscarded" not in [event.reason for event in cluster.events]

    cluster.backend.local_definitions["db-mysqld-0"] = DEFINITIONS
    cluster.settle()
    assert cluster.up_to_date, cluster.status


def test_a_crashing_server_that_cannot_be_asked_holds_back_no_other_type():
    cluster = of_the_release()
    cluster.keep_down("mysqld-1")
    cluster.node.crash("default/db-mysqld-1", 1)
    cluster.run_for(300)

    cluster.edit(dataNode={"pvcSpec": {}})
    cluster.run_for(400)

    assert deleted(cluster) == DATA
    assert "db-mysqld-1 has no volume, and cannot be asked" in cluster.condition()["message"]


def test_the_only_server_of_the_go_operator_waits_for_a_second_as_well():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    cluster.change(mysqlNode={"nodeCount": 1})
    cluster.backend.local_definitions[f"{cluster.name}-mysqld-0"] = DEFINITIONS

    cluster.change(**MOVE)
    assert "raise spec.mysqlNode.nodeCount to 2" in cluster.condition()["message"]
    cluster.change(mysqlNode={"nodeCount": 2})

    assert cluster.up_to_date, cluster.status
    assert cluster.backend.local_definitions[f"{cluster.name}-mysqld-0"] == DEFINITIONS
