"""An empty start is reported and locks nobody out, and nothing else is taken for one."""

import re
from dataclasses import replace

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS
from controller.ndb import Settings
from controller.testing import crash_sweep
from controller.testing.actors import is_ready
from tests.support.ndb.fake_cluster import (
    NDB_CLUSTERS,
    PVC_SPEC,
    FakeNdbCluster,
    ndb_cluster,
    scenario,
    secret,
)
from tests.support.ndb.scenarios import DATA, SQL, VOLUMES, running, without_claims


def delete_data_pods(world, *others):
    world.tolerates_outage = True
    for pod in (*DATA, *others):
        world.evict(pod)


def reports(world):
    return [event for event in world.events if event.reason == "StartedEmpty" and event.warning]


def health(world):
    return world.condition("Healthy")["status"], world.condition("Healthy")["reason"]


def acknowledgement(world):
    name, value = re.search(r"(kubestage\.io/\S+)=(\S+)$", world.condition("Healthy")["message"]).groups()
    return {name: value}


@pytest.mark.parametrize("restarted", [[], SQL[:1], SQL], ids=["running", "one restarted", "restarted"])
@pytest.mark.parametrize("volumes", [{}, {"pvcSpec": PVC_SPEC}], ids=["no SQL volumes", "SQL volumes"])
def test_an_empty_start_is_reported_and_the_accounts_come_back(volumes, restarted):
    world = without_claims(mysqlNode={"rootHost": "10.%", "rootPasswordSecretName": "root", **volumes})
    accounts = dict(world.accounts)

    delete_data_pods(world, *restarted)
    world.run_for(120)

    assert world.site.cluster.database.tables == {}
    assert world.accounts == accounts
    assert sorted(world.started) == sorted(DATA + restarted)
    assert len(reports(world)) == 1
    assert health(world) == ("False", "StartedEmpty")


def test_without_the_operator_the_accounts_stay_lost_and_servers_are_unready_while_ndb_is_down():
    world = without_claims(mysqlNode={"pvcSpec": PVC_SPEC})
    world.operators.clear()
    world.keep_down("ndbmtd-0")
    delete_data_pods(world)
    world.run_for(90)
    assert not is_ready(world.get(PODS, "db-mysqld-0"))

    world.let_start("ndbmtd-0")
    world.evict("mysqld-1")
    world.run_for(120)

    assert is_ready(world.get(PODS, "db-mysqld-0")) and is_ready(world.get(PODS, "db-mysqld-1"))
    assert list(world.accounts) == [("root", "localhost")]


def test_the_report_lasts_until_it_is_acknowledged_and_stops_no_other_work():
    world = without_claims()
    delete_data_pods(world)
    world.run_for(120)
    first = acknowledgement(world)
    world.operators.clear()
    world.add_operator()
    world.delete(CONFIG_MAPS, "db-config")
    world.apply(secret("db-mysqld-root-password", "another"))
    world.change(dict.fromkeys(first, "yes"), mysqlNode={"myCnf": "max-connections=300"})
    assert world.up_to_date and world.accounts["root", "%"] == "another"
    assert health(world) == ("False", "StartedEmpty")
    world.clear()
    world.run_for(100)
    assert world.writes == []

    world.change(first)
    assert health(world) == ("True", "AllNodesUp")

    delete_data_pods(world)
    world.run_for(120)
    assert health(world) == ("False", "StartedEmpty") and acknowledgement(world) != first


def test_root_comes_back_while_a_rollout_is_stuck():
    world = without_claims()
    world.keep_down("mysqld-1")
    delete_data_pods(world, "mysqld-1")
    world.run_for(120)

    assert world.accounts["root", "%"] == world.password("db-mysqld-root-password")
    assert "started empty" in world.condition("Healthy")["message"]


def test_a_server_that_the_operator_has_never_seen_lets_it_in_after_an_empty_start():
    world = without_claims(mysqlNode={"nodeCount": 1})
    accounts = dict(world.accounts)
    world.operators.clear()
    world.evict("mysqld-0")
    world.run_for(60)
    delete_data_pods(world)
    world.run_for(90)

    world.add_operator()
    world.run_for(10)

    assert (world.accounts, health(world)) == (accounts, ("False", "StartedEmpty"))


def test_a_cluster_that_was_taken_over_is_not_locked_out_either():
    world = FakeNdbCluster.made_by_upstream("minimal")
    world.settle()
    accounts = dict(world.accounts)

    delete_data_pods(world)
    world.run_for(120)

    assert (world.accounts, sorted(world.started)) == (accounts, DATA)
    assert health(world) == ("False", "StartedEmpty")


@pytest.mark.sweep("moments", [None], sample=[2])
def test_a_crash_at_any_point_loses_neither_the_report_nor_an_account(moments):
    def outside(world):
        return sorted(world.accounts), health(world)

    def without_plan(manifest):
        """Keeps only pods and Secrets, since the plan and the status hold the time of the discovery."""
        return manifest if manifest["kind"] in ("Pod", "Secret") else None

    def lose_the_data(world):
        delete_data_pods(world)
        world.operators.clear()
        world.run_for(90)
        world.add_operator()

    sweep = scenario(lambda: without_claims(mysqlNode={"nodeCount": 1}), lose_the_data)
    crash_sweep(replace(sweep, outside=outside, mask=without_plan), moments=moments)


def make_again(world):
    world.delete(NDB_CLUSTERS, "db")
    world.settle()
    world.apply(ndb_cluster(**VOLUMES))


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(lambda world: delete_data_pods(world, *SQL), id="system restart"),
        pytest.param(lambda world: world.edit(tdeSecretName="key-a"), id="initial restarts"),
        pytest.param(lambda world: world.edit(dataNode={"nodeCount": 4}), id="growth"),
        pytest.param(make_again, id="made again on kept volumes"),
    ],
)
def test_a_cluster_that_keeps_its_data_is_never_said_to_have_started_empty(event):
    world = running(**VOLUMES)
    event(world)
    world.run_for(300)

    assert world.up_to_date and ("my-app", "items") in world.site.cluster.database.tables
    assert (reports(world), health(world)) == ([], ("True", "AllNodesUp"))


def test_a_root_account_that_was_dropped_comes_back_and_is_no_empty_start():
    world = running()
    del world.accounts["root", "%"]
    world.run_for(660)

    assert world.accounts["root", "%"] == world.password("db-mysqld-root-password")
    assert [event.reason for event in world.events] == ["RootRestored"]


def test_a_read_only_server_gets_a_warning_and_holds_nothing_up():
    world = FakeNdbCluster.made_by_upstream("minimal")
    world.backend.read_only.add(f"{world.name}-mysqld-0")
    world.run_for(10)

    assert world.up_to_date
    assert {event.reason for event in world.events if event.warning} == {"AccountsNotMade"}


def test_a_login_that_is_refused_shows_at_takeover_with_its_cause_and_remedy():
    world = FakeNdbCluster.made_by_upstream("minimal", settings=Settings(operator_namespace="ndb-operator"))
    world.site.client_name = "10-244-0-11.kubestage.ndb-operator.svc.cluster.local"
    world.run_for(10)

    message = world.condition()["message"]
    assert not world.up_to_date
    assert world.site.client_name in message
    assert "'ndb-operator-user'@'%'" in message and "docs/migrating-ndbcluster.md" in message

    world.accounts["ndb-operator-user", "%"] = world.password(f"{world.name}-ndb-operator-password")
    world.run_for(60)
    assert world.up_to_date and world.started == []
