"""Consent to downtime or data loss covers one rollout."""

import pytest

from controller.kube.resources import PODS
from controller.testing import crash_sweep
from tests.support.ndb.fake_cluster import scenario
from tests.support.ndb.scenarios import CONSENT, asked_for, deleted, planned_steps, running, without_claims


def memory(size):
    return {"dataNode": {"config": {"DataMemory": size}}}


def single(start=running, **spec):
    world = start(redundancyLevel=1, **spec)
    world.tolerates_outage = True
    return world


@pytest.mark.parametrize("consent", ["data-loss", "data-loss@1"])
def test_consent_to_one_change_does_not_let_a_later_scale_up_wipe_the_data(consent):
    world = single(without_claims)
    world.change({CONSENT: consent}, **memory("200M"))
    assert world.up_to_date, world.status
    assert [event.warning for event in world.events if event.reason == "FilesDiscarded"] == [True]
    world.create_table("my-app", "later")
    world.clear()

    assert [step.action for step in planned_steps(world, mysqlNode={"nodeCount": 5})] == ["refuse"]
    world.change(mysqlNode={"nodeCount": 5})

    assert asked_for(world) == "data-loss@2"
    assert deleted(world) == []
    assert ("my-app", "later") in world.site.cluster.database.tables


def test_what_the_status_says_to_type_works_each_time_and_no_earlier_value_does():
    world = single()
    used = ["downtime"]

    for size in ("200M", "300M", "400M"):
        world.change({CONSENT: used[-1]})
        world.change({CONSENT: None} if size == "200M" else {CONSENT: used[0]}, **memory(size))
        assert not world.up_to_date
        used.append(asked_for(world))
        world.change({CONSENT: used[-1]})
        assert world.up_to_date, world.status

    assert deleted(world).count("ndbmtd-0") == 3


def test_a_consent_without_a_number_works_again_once_it_was_removed():
    world = single()

    for size in ("200M", "300M"):
        world.change({CONSENT: "downtime"}, **memory(size))
        assert world.up_to_date, world.status
        world.change({CONSENT: None})


@pytest.mark.parametrize("consent", ["downtime", "downtime@1", "downtime@2"])
def test_a_consent_that_a_cluster_was_created_with_allows_nothing_later(consent):
    world = single(annotations={CONSENT: consent})

    world.change(**memory("200M"))

    assert asked_for(world) != consent
    assert deleted(world) == []


def test_a_spec_that_interrupts_the_rest_of_the_rollout_needs_its_own_consent():
    world = single()
    world.change({CONSENT: "downtime"}, mysqlNode={"myCnf": "bogus=1"}, **memory("200M"))
    assert "ndbmtd-0" in deleted(world)
    world.clear()

    world.change(**memory("300M"))

    assert f"{CONSENT}=downtime@2" in world.condition()["message"]
    assert deleted(world) == []


@pytest.mark.parametrize("consent", ["data-loss", "data-loss@1"])
def test_a_consent_that_nothing_needs_is_shown_and_then_lapses(consent):
    world = single(without_claims)
    world.edit({CONSENT: consent})
    world.run_for(10)
    assert "lapses at" in world.condition("DisruptionAllowed")["message"]

    world.run_for(60)
    assert world.condition("DisruptionAllowed") == {}
    world.change(mysqlNode={"nodeCount": 5})

    assert asked_for(world) != consent
    assert deleted(world) == []


def test_an_idle_consent_lapses_while_no_operator_runs():
    world = single(without_claims)
    world.edit({CONSENT: "data-loss"})
    world.run_for(10)
    world.operators.clear()
    world.run_for(600)

    world.edit(mysqlNode={"nodeCount": 5})
    world.add_operator()
    world.settle()

    assert asked_for(world) == "data-loss@1"
    assert deleted(world) == []


def test_a_consent_may_be_given_just_before_the_change():
    world = single()
    world.edit({CONSENT: "downtime"})
    world.run_for(10)

    world.change(**memory("200M"))

    assert world.up_to_date, world.status
    assert world.condition("DisruptionAllowed") == {}


def test_consent_to_lose_a_sql_servers_tables_does_not_let_a_correction_wipe_the_database():
    world = single(without_claims)
    world.backend.local_tables["db-mysqld-1"] = ["`tmp`.`scratch`"]
    world.change(mysqlNode={"myCnf": "bogus=1"})
    world.change({CONSENT: asked_for(world)})

    world.edit(mysqlNode={"nodeCount": 5})
    world.run_for(600)

    assert deleted(world) == ["mysqld-1"]
    assert f"{CONSENT}=data-loss@" in world.condition()["message"]
    assert ("my-app", "items") in world.site.cluster.database.tables


def with_tables_on_both_servers(**spec):
    world = without_claims(**spec)
    world.backend.local_tables = {"db-mysqld-1": ["`tmp`.`scratch`"], "db-mysqld-0": ["`shop`.`orders`"]}
    return world


def test_consent_for_the_data_nodes_does_not_cover_a_sql_servers_tables():
    world = with_tables_on_both_servers()

    world.change({CONSENT: "data-loss"}, mysqlNode={"pvcSpec": {}})

    assert asked_for(world) == "sql-data-loss@1"
    assert deleted(world) == []


def test_the_question_names_the_tables_of_every_server_that_would_go():
    world = with_tables_on_both_servers()

    world.change(mysqlNode={"pvcSpec": {}})

    assert "`tmp`.`scratch`" in world.condition()["message"]
    assert "`shop`.`orders`" in world.condition()["message"]


@pytest.mark.parametrize("is_used", [False, True])
def test_a_consent_does_not_reach_a_server_that_the_question_did_not_name(is_used):
    world = with_tables_on_both_servers()
    world.change(mysqlNode={"nodeCount": 1})
    assert "`shop`.`orders`" not in world.condition()["message"]
    world.edit({CONSENT: asked_for(world)})
    if is_used:
        world.keep_down("mgmd-1")
        world.settle(until=lambda: any(event.reason == "FilesDiscarded" for event in world.events))
        world.node.crash("default/db-mgmd-1", 1)
        world.run_for(30)

    world.edit(mysqlNode={"myCnf": "max-connections=300"})
    world.run_for(30)
    world.let_start("mgmd-1")
    world.run_for(400)

    assert "`shop`.`orders`" in world.condition()["message"]
    assert asked_for(world) == "sql-data-loss@2"
    assert "mysqld-0" not in deleted(world)


@pytest.mark.sweep("moments", [None], sample=[2])
def test_a_crash_at_any_write_does_not_lose_a_consent_that_is_in_use(moments, record_property):
    def asking():
        world = with_tables_on_both_servers()
        world.change(mysqlNode={"myCnf": "max-connections=300"})
        return world

    def pods_only(manifest):
        return manifest if manifest["kind"] == PODS.kind else None

    sweep = scenario(asking, lambda world: world.edit({CONSENT: "sql-data-loss@1"}), mask=pods_only)
    record_property("runs", crash_sweep(sweep, moments=moments))
