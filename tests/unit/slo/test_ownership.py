"""An SLO that may be somebody else's is never adopted or deleted, and none of ours is forgotten."""

import pytest

from controller.sandbox.datadog.api import USER, Fault
from controller.slo.api.spec import ADOPT_ANNOTATION, DATADOG_SLOS
from tests.support.slo.fake_cluster import NAME, PERIOD, WINDOW, World, manifest
from tests.support.slo.scenarios import FIRST_ID, with_late_duplicate
from tests.support.slo.wiring import payload


def status_id(world, name):
    return world.manifest(DATADOG_SLOS, name)["status"].get("id")


@pytest.mark.parametrize("seen_for", [0, PERIOD], ids=["not yet reported", "reported"])
def test_copies_beside_a_taken_over_slo_outlive_its_loss_and_the_resource(seen_for):
    world = World()
    original = world.left_by_upstream()
    world.settle()
    copies = [world.copy_slo(), world.copy_slo()]
    world.run_for(seen_for)
    world.datadog.remove(original)
    world.run_for(2 * PERIOD)
    assert world.status["id"] not in (original, *copies)
    world.delete_resource()
    world.run_for(WINDOW)
    assert world.ids == copies


def after_a_post_that_never_arrived():
    world = World()
    world.datadog.stage(Fault("POST", status=500))
    world.apply(manifest())
    world.run_for(WINDOW + 1)
    return world


@pytest.mark.parametrize("start", [World.with_slo, after_a_post_that_never_arrived])
@pytest.mark.parametrize("creator", [USER, "someone@example.com", None])
@pytest.mark.parametrize("changes", [{}, {"name": "Mine"}], ids=["exact", "renamed"])
@pytest.mark.parametrize("lose_original", [False, True])
def test_a_persons_copy_is_never_deleted_adopted_or_overwritten(start, creator, changes, lose_original):
    world = start()
    copy = world.datadog.add(world.slo | changes, creator)
    if lose_original:
        world.datadog.remove(FIRST_ID)
        world.datadog.stage(Fault("POST", lose_reply=True))
    world.run_for(2 * PERIOD)
    assert world.ids.count(world.status["id"]) == 1 and len(world.ids) == 2
    assert copy["id"] in world.condition("Duplicate")["message"]
    world.omit_from_next_list()
    world.apply(manifest(targetThreshold=99))
    world.run_for(2 * PERIOD)
    world.delete_resource()
    world.run_for(WINDOW)
    assert (world.resource, world.datadog.slos()) == (None, [copy])


def test_a_copy_of_our_duplicate_stays_when_that_is_swept():
    world = with_late_duplicate()
    copy = world.datadog.add(world.datadog.slos()[-1])["id"]
    world.run_for(3 * PERIOD)
    assert world.ids == [FIRST_ID, copy]


def test_a_reported_copy_is_not_adopted_in_place_of_a_lost_slo():
    world = World.with_slo()
    copy = world.copy_slo()
    world.run_for(PERIOD)
    world.datadog.remove(FIRST_ID)
    world.run_for(2 * PERIOD)
    assert world.ids == [copy, world.status["id"]]
    assert world.count("PUT") == 0


def test_passing_404s_make_no_second_slo_while_the_list_shows_the_first():
    world = World.with_slo()
    world.datadog.stage(Fault("GET", path=f"/api/v1/slo/{FIRST_ID}", status=404, times=2))
    world.apply(manifest(targetThreshold=99))
    world.run_for(PERIOD)
    assert (world.ids, world.datadog.peak, world.count("PUT")) == ([FIRST_ID], 1, 1)


def test_adopting_during_a_create_in_doubt_leaves_no_slo_behind():
    world = World()
    named = world.datadog.add(payload(uid="old"))["id"]
    world.datadog.stage(Fault("POST", delay=60))
    world.apply(manifest())
    world.run_for(5)
    world.annotate(ADOPT_ANNOTATION, named)
    world.run_for(5)
    world.delete_resource()
    world.run_for(PERIOD)
    assert (world.ids, world.datadog.peak) == ([named], 2)


def test_the_sweep_keeps_another_resources_slo_whatever_its_tags():
    world = World.with_slo()
    tags = world.slo["tags"]
    world.apply(manifest(name="other"))
    world.settle()
    others = status_id(world, "other")
    world.datadog.edit(others, tags=tags)
    world.apply(manifest(targetThreshold=99))
    world.run_for(5)
    assert world.ids == [FIRST_ID, others]
    assert others in world.condition("Duplicate")["message"]


def test_of_two_resources_synced_side_by_side_only_one_adopts_an_slo():
    world = World()
    named = world.datadog.add(payload(uid="old"))["id"]
    world.settle()
    for name in (NAME, "other"):
        world.apply(manifest(name=name, annotations={ADOPT_ANNOTATION: named}))

    def second_worker(act):
        if getattr(act, "subresource", "") == "status":
            world.seams.interceptors.remove(second_worker)
            world.sync("other")

    world.seams.interceptors.append(second_worker)
    world.sync(NAME)
    world.run_for(PERIOD)
    assert [status_id(world, name) for name in (NAME, "other")] == [named, None]
