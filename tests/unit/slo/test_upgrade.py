"""Resources and SLOs as release 0.1.0 really left them. `stored_by_0_1_0.py` made the file."""

import json

import pytest

from controller.slo.api.spec import POLICY_ANNOTATION
from tests.support.paths import RELEASED
from tests.support.slo.fake_cluster import PERIOD, WINDOW, World, manifest

STORED = json.loads((RELEASED / "stored-by-0.1.0.json").read_text())


def upgraded(case):
    world = World()
    world.datadog.load(STORED[case]["slos"])
    assert world.load(STORED[case]["resource"]).uid == STORED[case]["resource"]["metadata"]["uid"]
    return world


@pytest.mark.parametrize("case", ["created", "adopted"])
def test_an_upgrade_writes_nothing_to_datadog_and_edits_still_arrive(case):
    world = upgraded(case)
    world.run_for(2 * PERIOD)
    assert (world.count(), world.status["syncStatus"]) == (world.count("GET"), "OK")
    world.apply(manifest(targetThreshold=99))
    world.run_for(1)
    assert [slo["target_threshold"] for slo in world.datadog.slos()] == [99]


@pytest.mark.parametrize("case", ["created", "adopted", "lost reply"])
@pytest.mark.parametrize("synced_for", [0, PERIOD])
@pytest.mark.parametrize(("policy", "left"), [(None, 1), ("Delete", 0)])
def test_without_proof_the_slo_is_deleted_only_on_request(case, synced_for, policy, left):
    world = upgraded(case)
    world.annotate(POLICY_ANNOTATION, policy)
    if synced_for:
        world.run_for(synced_for)
    world.delete_resource()
    world.run_for(2 * WINDOW)
    assert (world.resource, len(world.ids), world.count("POST")) == (None, left, 0)


def test_a_create_in_doubt_is_found_among_the_copies_that_the_old_message_names():
    world = upgraded("2 copies")
    *copies, made = world.datadog.slos()
    world.run_for(2 * PERIOD)
    assert (world.status["id"], world.count("POST")) == (made["id"], 0)
    assert world.datadog.slos()[:2] == copies


@pytest.mark.parametrize("case", ["2 copies", "60 copies"])
def test_copies_survive_a_list_that_omits_them_and_a_message_that_was_cut_short(case):
    world = upgraded(case)
    copies = world.datadog.slos()[:-1]
    world.run_for(PERIOD)
    world.omit_from_next_list()
    world.run_for(3 * PERIOD)
    world.annotate(POLICY_ANNOTATION, "Delete")
    world.delete_resource()
    world.run_for(WINDOW)
    assert world.resource is None and world.datadog.slos()[: len(copies)] == copies
