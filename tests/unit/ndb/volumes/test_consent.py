"""Consent to downtime or data loss covers one rollout."""

import pytest

from controller.kube.resources import PODS
from controller.testing import crash_sweep
from tests.support.ndb.fake_cluster import scenario
from tests.support.ndb.scenarios import CONSENT, asked_for, deleted, planned_steps, running, without_claims


def memory(size):
    return {"dataNode": {"config": {"DataMemory": size}}}


def single(start=running, **spec):
    cluster = start(redundancyLevel=1, **spec)
    cluster.tolerates_outage = True
    return cluster


@pytest.mark.parametrize("consent", ["data-loss", "data-loss@1"])
def test_consent_to_one_change_does_not_let_a_later_scale_up_wipe_the_data(consent):
    cluster = single(without_claims)
    cluster.change({CONSENT: consent}, **memory("200M"))
    assert cluster.up_to_date, cluster.status
    assert [event.warning for event in cluster.events if event.reason == "FilesDiscarded"] == [True]
    cluster.create_table("my-app", "later")
    cluster.clear()

    assert [step.action for step in planned_steps(cluster, mysqlNode={"nodeCount": 5})] == ["refuse"]
    cluster.change(mysqlNode={"nodeCount": 5})

    assert asked_for(cluster) == "data-loss@2"
    assert deleted(cluster) == []
    assert ("my-app", "later") in cluster.site.cluster.database.tables


def test_what_the_status_says_to_type_works_each_time_and_no_earlier_value_does():
    cluster = single()
    used = ["downtime"]

    for size in ("200M", "300M", "400M"):
        cluster.change({CONSENT: used[-1]})
        cluster.change({CONSENT: None} if size == "200M" else {CONSENT: used[0]}, **memory(size))
        assert not cluster.up_to_date
        used.append(asked_for(cluster))
        cluster.change({CONSENT: used[-1]})
        assert cluster.up_to_date, cluster.status

    assert deleted(cluster).count("ndbmtd-0") == 3


def test_a_consent_without_a_number_works_again_once_it_was_removed():
    cluster = single()

    for size in ("200M", "300M"):
        cluster.change({CONSENT: "downtime"}, **memory(size))
        assert cluster.up_to_date, cluster.status
        cluster.change({CONSENT: None})


@pytest.mark.parametrize("consent", ["downtime", "downtime@1", "downtime@2"])
def test_a_consent_that_a_cluster_was_created_with_allows_nothing_later(consent):
    cluster = single(annotations={CONSENT: consent})

    cluster.change(**memory("200M"))

    assert asked_for(cluster) != consent
    assert deleted(cluster) == []


def test_a_spec_that_interrupts_the_rest_of_the_rollout_needs_its_own_consent():
    cluster = single()
    cluster.change({CONSENT: "downtime"}, mysqlNode={"myCnf": "bogus=1"}, **memory("200M"))
    assert "ndbmtd-0" in deleted(cluster)
    cluster.clear()

    cluster.change(**memory("300M"))

    assert f"{CONSENT}=downtime@2" in cluster.condition()["message"]
    assert deleted(cluster) == []


@pytest.mark.parametrize("consent", ["data-loss", "data-loss@1"])
def test_a_consent_that_nothing_needs_is_shown_and_then_lapses(consent):
    cluster = single(without_claims)
    cluster.edit({CONSENT: consent})
    cluster.run_for(10)
    assert "lapses at" in cluster.condition("DisruptionAllowed")["message"]

    cluster.run_for(60)
    assert cluster.condition("DisruptionAllowed") == {}
    cluster.change(mysqlNode={"nodeCount": 5})

    assert asked_for(cluster) != consent
    assert deleted(cluster) == []


def test_an_idle_consent_lapses_while_no_operator_runs():
    cluster = single(without_claims)
    cluster.edit({CONSENT: "data-loss"})
    cluster.run_for(10)
    cluster.operators.clear()
    cluster.run_for(600)

    cluster.edit(mysqlNode={"nodeCount": 5})
    cluster.add_operator()
    cluster.settle()

    assert asked_for(cluster) == "data-loss@1"
    assert deleted(cluster) == []


def test_a_consent_may_be_given_just_before_the_change():
    cluster = single()
    cluster.edit({CONSENT: "downtime"})
    cluster.run_for(10)

    cluster.change(**memory("200M"))

    assert cluster.up_to_date, cluster.status
    assert cluster.condition("DisruptionAllowed") == {}


def test_consent_to_lose_a_sql_servers_tables_does_not_let_a_correction_wipe_the_database():
    cluster = single(without_claims)
    cluster.backend.local_tables["db-mysqld-1"] = ["`tmp`.`scratch`"]
    cluster.change(mysqlNode={"myCnf": "bogus=1"})
    cluster.change({CONSENT: asked_for(cluster)})

    cluster.edit(mysqlNode={"nodeCount": 5})
    cluster.run_for(600)

    assert deleted(cluster) == ["mysqld-1"]
    assert f"{CONSENT}=data-loss@" in cluster.condition()["message"]
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def with_tables_on_both_servers(**spec):
    cluster = without_claims(**spec)
    cluster.backend.local_tables = {"db-mysqld-1": ["`tmp`.`scratch`"], "db-mysqld-0": ["`shop`.`orders`"]}
    return cluster


def test_consent_for_the_data_nodes_does_not_cover_a_sql_servers_tables():
    cluster = with_tables_on_both_servers()

    cluster.change({CONSENT: "data-loss"}, mysqlNode={"pvcSpec": {}})

    assert asked_for(cluster) == "sql-data-loss@1"
    assert deleted(cluster) == []


def test_the_question_names_the_tables_of_every_server_that_would_go():
    cluster = with_tables_on_both_servers()

    cluster.change(mysqlNode={"pvcSpec": {}})

    assert "`tmp`.`scratch`" in cluster.condition()["message"]
    assert "`shop`.`orders`" in cluster.condition()["message"]


@pytest.mark.parametrize("is_used", [False, True])
def test_a_consent_does_not_reach_a_server_that_the_question_did_not_name(is_used):
    cluster = with_tables_on_both_servers()
    cluster.change(mysqlNode={"nodeCount": 1})
    assert "`shop`.`orders`" not in cluster.condition()["message"]
    cluster.edit({CONSENT: asked_for(cluster)})
    if is_used:
        cluster.keep_down("mgmd-1")
        cluster.settle(until=lambda: any(event.reason == "FilesDiscarded" for event in cluster.events))
        cluster.node.crash("default/db-mgmd-1", 1)
        cluster.run_for(30)

    cluster.edit(mysqlNode={"myCnf": "max-connections=300"})
    cluster.run_for(30)
    cluster.let_start("mgmd-1")
    cluster.run_for(400)

    assert "`shop`.`orders`" in cluster.condition()["message"]
    assert asked_for(cluster) == "sql-data-loss@2"
    assert "mysqld-0" not in deleted(cluster)


@pytest.mark.sweep("moments", [None], sample=[2])
def test_a_crash_at_any_write_does_not_lose_a_consent_that_is_in_use(moments, record_property):
    def asking():
        cluster = with_tables_on_both_servers()
        cluster.change(mysqlNode={"myCnf": "max-connections=300"})
        return cluster

    def pods_only(manifest):
        return manifest if manifest["kind"] == PODS.kind else None

    sweep = scenario(asking, lambda cluster: cluster.edit({CONSENT: "sql-data-loss@1"}), mask=pods_only)
    record_property("runs", crash_sweep(sweep, moments=moments))
