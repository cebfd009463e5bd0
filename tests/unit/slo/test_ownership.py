"""An SLO that may be somebody else's is never adopted or deleted, and none of ours is forgotten."""

import pytest

from controller.sandbox.datadog.api import USER, Fault
from controller.slo.api.spec import ADOPT_ANNOTATION, DATADOG_SLOS
from tests.support.slo.fake_cluster import NAME, PERIOD, WINDOW, SloCluster, manifest
from tests.support.slo.scenarios import FIRST_ID, with_late_duplicate
from tests.support.slo.wiring import payload


def status_id(cluster, name):
    return cluster.manifest(DATADOG_SLOS, name)["status"].get("id")


@pytest.mark.parametrize("seen_for", [0, PERIOD], ids=["not yet reported", "reported"])
def test_copies_beside_a_taken_over_slo_outlive_its_loss_and_the_resource(seen_for):
    cluster = SloCluster()
    original = cluster.left_by_upstream()
    cluster.settle()
    copies = [cluster.copy_slo(), cluster.copy_slo()]
    cluster.run_for(seen_for)
    cluster.datadog.remove(original)
    cluster.run_for(2 * PERIOD)
    assert cluster.status["id"] not in (original, *copies)
    cluster.delete_resource()
    cluster.run_for(WINDOW)
    assert cluster.ids == copies


def after_a_post_that_never_arrived():
    cluster = SloCluster()
    cluster.datadog.stage(Fault("POST", status=500))
    cluster.apply(manifest())
    cluster.run_for(WINDOW + 1)
    return cluster


@pytest.mark.parametrize("start", [SloCluster.with_slo, after_a_post_that_never_arrived])
@pytest.mark.parametrize("creator", [USER, "someone@example.com", None])
@pytest.mark.parametrize("changes", [{}, {"name": "Mine"}], ids=["exact", "renamed"])
@pytest.mark.parametrize("lose_original", [False, True])
def test_a_persons_copy_is_never_deleted_adopted_or_overwritten(start, creator, changes, lose_original):
    cluster = start()
    copy = cluster.datadog.add(cluster.slo | changes, creator)
    if lose_original:
        cluster.datadog.remove(FIRST_ID)
        cluster.datadog.stage(Fault("POST", lose_reply=True))
    cluster.run_for(2 * PERIOD)
    assert cluster.ids.count(cluster.status["id"]) == 1 and len(cluster.ids) == 2
    assert copy["id"] in cluster.condition("Duplicate")["message"]
    cluster.omit_from_next_list()
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(2 * PERIOD)
    cluster.delete_resource()
    cluster.run_for(WINDOW)
    assert (cluster.resource, cluster.datadog.slos()) == (None, [copy])


def test_a_copy_of_our_duplicate_stays_when_that_is_swept():
    cluster = with_late_duplicate()
    copy = cluster.datadog.add(cluster.datadog.slos()[-1])["id"]
    cluster.run_for(3 * PERIOD)
    assert cluster.ids == [FIRST_ID, copy]


def test_a_reported_copy_is_not_adopted_in_place_of_a_lost_slo():
    cluster = SloCluster.with_slo()
    copy = cluster.copy_slo()
    cluster.run_for(PERIOD)
    cluster.datadog.remove(FIRST_ID)
    cluster.run_for(2 * PERIOD)
    assert cluster.ids == [copy, cluster.status["id"]]
    assert cluster.count("PUT") == 0


def test_passing_404s_make_no_second_slo_while_the_list_shows_the_first():
    cluster = SloCluster.with_slo()
    cluster.datadog.stage(Fault("GET", path=f"/api/v1/slo/{FIRST_ID}", status=404, times=2))
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(PERIOD)
    assert (cluster.ids, cluster.datadog.peak, cluster.count("PUT")) == ([FIRST_ID], 1, 1)


def test_adopting_during_a_create_in_doubt_leaves_no_slo_behind():
    cluster = SloCluster()
    named = cluster.datadog.add(payload(uid="old"))["id"]
    cluster.datadog.stage(Fault("POST", delay=60))
    cluster.apply(manifest())
    cluster.run_for(5)
    cluster.annotate(ADOPT_ANNOTATION, named)
    cluster.run_for(5)
    cluster.delete_resource()
    cluster.run_for(PERIOD)
    assert (cluster.ids, cluster.datadog.peak) == ([named], 2)


def test_the_sweep_keeps_another_resources_slo_whatever_its_tags():
    cluster = SloCluster.with_slo()
    tags = cluster.slo["tags"]
    cluster.apply(manifest(name="other"))
    cluster.settle()
    others = status_id(cluster, "other")
    cluster.datadog.edit(others, tags=tags)
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(5)
    assert cluster.ids == [FIRST_ID, others]
    assert others in cluster.condition("Duplicate")["message"]


def test_of_two_resources_synced_side_by_side_only_one_adopts_an_slo():
    cluster = SloCluster()
    named = cluster.datadog.add(payload(uid="old"))["id"]
    cluster.settle()
    for name in (NAME, "other"):
        cluster.apply(manifest(name=name, annotations={ADOPT_ANNOTATION: named}))

    def second_worker(act):
        if getattr(act, "subresource", "") == "status":
            cluster.injector.interceptors.remove(second_worker)
            cluster.sync("other")

    cluster.injector.interceptors.append(second_worker)
    cluster.sync(NAME)
    cluster.run_for(PERIOD)
    assert [status_id(cluster, name) for name in (NAME, "other")] == [named, None]
