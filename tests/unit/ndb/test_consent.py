"""Consent to downtime or data loss covers one rollout."""

import pytest

from tests.unit.ndb.scenarios import deleted, foretold, running, without_claims

CONSENT = "kubestage.io/allow-disruption"


def memory(size):
    return {"dataNode": {"config": {"DataMemory": size}}}


def asked_for(world):
    command, _, value = world.condition()["message"].rpartition("=")
    assert command.endswith(f"kubectl -n default annotate --overwrite ndb db {CONSENT}")
    return value


def single(start=running, **spec):
    world = start(redundancyLevel=1, **spec)
    world.tolerates_outage = True
    return world


@pytest.mark.parametrize("consent", ["data-loss", "data-loss@1"])
def test_consent_to_one_change_does_not_let_a_later_scale_up_wipe_the_data(consent):
    world = single(without_claims)
    world.change({CONSENT: consent}, **memory("200M"))
    assert world.up_to_date, world.status
    assert [each.warning for each in world.events if each.reason == "FilesDiscarded"] == [True]
    world.create_table("my-app", "later")
    world.clear()

    assert [step.action for step in foretold(world, mysqlNode={"nodeCount": 5})] == ["refuse"]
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
