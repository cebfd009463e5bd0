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


def delete_data_pods(cluster, *others):
    cluster.tolerates_outage = True
    for pod in (*DATA, *others):
        cluster.evict(pod)


def reports(cluster):
    return [event for event in cluster.events if event.reason == "StartedEmpty" and event.warning]


def health(cluster):
    return cluster.condition("Healthy")["status"], cluster.condition("Healthy")["reason"]


def acknowledgement(cluster):
    name, value = re.search(r"(kubestage\.io/\S+)=(\S+)$", cluster.condition("Healthy")["message"]).groups()
    return {name: value}


@pytest.mark.parametrize("restarted", [[], SQL[:1], SQL], ids=["running", "one restarted", "restarted"])
@pytest.mark.parametrize("volumes", [{}, {"pvcSpec": PVC_SPEC}], ids=["no SQL volumes", "SQL volumes"])
def test_an_empty_start_is_reported_and_the_accounts_come_back(volumes, restarted):
    cluster = without_claims(mysqlNode={"rootHost": "10.%", "rootPasswordSecretName": "root", **volumes})
    accounts = dict(cluster.accounts)

    delete_data_pods(cluster, *restarted)
    cluster.run_for(120)

    assert cluster.site.cluster.database.tables == {}
    assert cluster.accounts == accounts
    assert sorted(cluster.started) == sorted(DATA + restarted)
    assert len(reports(cluster)) == 1
    assert health(cluster) == ("False", "StartedEmpty")


def test_without_the_operator_the_accounts_stay_lost_and_servers_are_unready_while_ndb_is_down():
    cluster = without_claims(mysqlNode={"pvcSpec": PVC_SPEC})
    cluster.operators.clear()
    cluster.keep_down("ndbmtd-0")
    delete_data_pods(cluster)
    cluster.run_for(90)
    assert not is_ready(cluster.get(PODS, "db-mysqld-0"))

    cluster.let_start("ndbmtd-0")
    cluster.evict("mysqld-1")
    cluster.run_for(120)

    assert is_ready(cluster.get(PODS, "db-mysqld-0")) and is_ready(cluster.get(PODS, "db-mysqld-1"))
    assert list(cluster.accounts) == [("root", "localhost")]


def test_the_report_lasts_until_it_is_acknowledged_and_stops_no_other_work():
    cluster = without_claims()
    delete_data_pods(cluster)
    cluster.run_for(120)
    first = acknowledgement(cluster)
    cluster.operators.clear()
    cluster.add_operator()
    cluster.delete(CONFIG_MAPS, "db-config")
    cluster.apply(secret("db-mysqld-root-password", "another"))
    cluster.change(dict.fromkeys(first, "yes"), mysqlNode={"myCnf": "max-connections=300"})
    assert cluster.up_to_date and cluster.accounts["root", "%"] == "another"
    assert health(cluster) == ("False", "StartedEmpty")
    cluster.clear()
    cluster.run_for(100)
    assert cluster.writes == []

    cluster.change(first)
    assert health(cluster) == ("True", "AllNodesUp")

    delete_data_pods(cluster)
    cluster.run_for(120)
    assert health(cluster) == ("False", "StartedEmpty") and acknowledgement(cluster) != first


def test_root_comes_back_while_a_rollout_is_stuck():
    cluster = without_claims()
    cluster.keep_down("mysqld-1")
    delete_data_pods(cluster, "mysqld-1")
    cluster.run_for(120)

    assert cluster.accounts["root", "%"] == cluster.password("db-mysqld-root-password")
    assert "started empty" in cluster.condition("Healthy")["message"]


def test_a_server_that_the_operator_has_never_seen_lets_it_in_after_an_empty_start():
    cluster = without_claims(mysqlNode={"nodeCount": 1})
    accounts = dict(cluster.accounts)
    cluster.operators.clear()
    cluster.evict("mysqld-0")
    cluster.run_for(60)
    delete_data_pods(cluster)
    cluster.run_for(90)

    cluster.add_operator()
    cluster.run_for(10)

    assert (cluster.accounts, health(cluster)) == (accounts, ("False", "StartedEmpty"))


def test_a_cluster_that_was_taken_over_is_not_locked_out_either():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    cluster.settle()
    accounts = dict(cluster.accounts)

    delete_data_pods(cluster)
    cluster.run_for(120)

    assert (cluster.accounts, sorted(cluster.started)) == (accounts, DATA)
    assert health(cluster) == ("False", "StartedEmpty")


@pytest.mark.sweep("moments", [None], sample=[2])
def test_a_crash_at_any_point_loses_neither_the_report_nor_an_account(moments):
    def outside(cluster):
        return sorted(cluster.accounts), health(cluster)

    def without_plan(manifest):
        """Keeps only pods and Secrets, since the plan and the status hold the time of the discovery."""
        return manifest if manifest["kind"] in ("Pod", "Secret") else None

    def lose_the_data(cluster):
        delete_data_pods(cluster)
        cluster.operators.clear()
        cluster.run_for(90)
        cluster.add_operator()

    sweep = scenario(lambda: without_claims(mysqlNode={"nodeCount": 1}), lose_the_data)
    crash_sweep(replace(sweep, outside=outside, mask=without_plan), moments=moments)


def make_again(cluster):
    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()
    cluster.apply(ndb_cluster(**VOLUMES))


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(lambda cluster: delete_data_pods(cluster, *SQL), id="system restart"),
        pytest.param(lambda cluster: cluster.edit(tdeSecretName="key-a"), id="initial restarts"),
        pytest.param(lambda cluster: cluster.edit(dataNode={"nodeCount": 4}), id="growth"),
        pytest.param(make_again, id="made again on kept volumes"),
    ],
)
def test_a_cluster_that_keeps_its_data_is_never_said_to_have_started_empty(event):
    cluster = running(**VOLUMES)
    event(cluster)
    cluster.run_for(300)

    assert cluster.up_to_date and ("my-app", "items") in cluster.site.cluster.database.tables
    assert (reports(cluster), health(cluster)) == ([], ("True", "AllNodesUp"))


def test_a_root_account_that_was_dropped_comes_back_and_is_no_empty_start():
    cluster = running()
    del cluster.accounts["root", "%"]
    cluster.run_for(660)

    assert cluster.accounts["root", "%"] == cluster.password("db-mysqld-root-password")
    assert [event.reason for event in cluster.events] == ["RootRestored"]


def test_a_cluster_is_up_to_date_only_once_every_server_has_root():
    cluster = FakeNdbCluster()
    cluster.backend.missed_root.add("db-mysqld-1")
    cluster.apply(ndb_cluster(mysqlNode={"nodeCount": 2}))
    cluster.settle(until=lambda: cluster.status and cluster.up_to_date)

    assert cluster.backend.missed_root == set()


def test_root_comes_back_on_the_one_server_that_lacks_it():
    cluster = running()
    cluster.backend.missed_root.add("db-mysqld-1")
    cluster.run_for(660)

    assert cluster.backend.missed_root == set()
    assert [event.reason for event in cluster.events] == ["RootRestored"]


def test_stored_accounts_are_not_changed_while_a_server_joins_but_one_that_never_does_stops_nothing():
    cluster = running()
    cluster.backend.marked.clear()
    cluster.node.fail_readiness("default/db-mysqld-1")
    cluster.run_for(20)
    assert not cluster.backend.marked and len(reports(cluster)) == 1

    cluster.run_for(30)
    assert cluster.backend.marked


def test_a_read_only_server_gets_a_warning_and_holds_nothing_up():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    cluster.backend.read_only.add(f"{cluster.name}-mysqld-0")
    cluster.run_for(10)

    assert cluster.up_to_date
    # This cluster has no volumes, which is the other warning.
    assert {event.reason for event in cluster.events if event.warning} == {"AccountsNotMade", "DataAtRisk"}


def test_a_login_that_is_refused_shows_at_takeover_with_its_cause_and_remedy():
    cluster = FakeNdbCluster.made_by_upstream("minimal", settings=Settings(operator_namespace="ndb-operator"))
    cluster.site.client_name = "10-244-0-11.kubestage.ndb-operator.svc.cluster.local"
    cluster.run_for(10)

    message = cluster.condition()["message"]
    assert not cluster.up_to_date
    assert cluster.site.client_name in message
    assert "'ndb-operator-user'@'%'" in message and "docs/migrating-ndbcluster.md" in message

    cluster.accounts["ndb-operator-user", "%"] = cluster.password(f"{cluster.name}-ndb-operator-password")
    cluster.run_for(60)
    assert cluster.up_to_date and cluster.started == []
