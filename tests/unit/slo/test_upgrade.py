"""Resources and SLOs as release 0.1.0 left them, recorded on the fakes of commit 85d41d2."""

import json

import pytest

from controller.slo.api.spec import POLICY_ANNOTATION
from tests.support.paths import RELEASED
from tests.support.slo.fake_cluster import PERIOD, WINDOW, SloCluster, manifest

STORED = json.loads((RELEASED / "stored-by-0.1.0.json").read_text())


def upgraded(case):
    cluster = SloCluster()
    cluster.datadog.load(STORED[case]["slos"])
    assert cluster.load(STORED[case]["resource"]).uid == STORED[case]["resource"]["metadata"]["uid"]
    return cluster


@pytest.mark.parametrize("case", ["created", "adopted"])
def test_an_upgrade_writes_nothing_to_datadog_and_edits_still_arrive(case):
    cluster = upgraded(case)
    cluster.run_for(2 * PERIOD)
    assert (cluster.count(), cluster.status["syncStatus"]) == (cluster.count("GET"), "OK")
    cluster.apply(manifest(targetThreshold=99))
    cluster.run_for(1)
    assert [slo["target_threshold"] for slo in cluster.datadog.slos()] == [99]


@pytest.mark.parametrize("case", ["created", "adopted", "lost reply"])
@pytest.mark.parametrize("synced_for", [0, PERIOD])
@pytest.mark.parametrize(("policy", "left"), [(None, 1), ("Delete", 0)])
def test_without_proof_the_slo_is_deleted_only_on_request(case, synced_for, policy, left):
    cluster = upgraded(case)
    cluster.annotate(POLICY_ANNOTATION, policy)
    if synced_for:
        cluster.run_for(synced_for)
    cluster.delete_resource()
    cluster.run_for(2 * WINDOW)
    assert (cluster.resource, len(cluster.ids), cluster.count("POST")) == (None, left, 0)


def test_a_create_in_doubt_is_found_among_the_copies_that_the_old_message_names():
    cluster = upgraded("2 copies")
    *copies, made = cluster.datadog.slos()
    cluster.run_for(2 * PERIOD)
    assert (cluster.status["id"], cluster.count("POST")) == (made["id"], 0)
    assert cluster.datadog.slos()[:2] == copies


@pytest.mark.parametrize("case", ["2 copies", "60 copies"])
def test_copies_survive_a_list_that_omits_them_and_a_message_that_was_cut_short(case):
    cluster = upgraded(case)
    copies = cluster.datadog.slos()[:-1]
    cluster.run_for(PERIOD)
    cluster.omit_from_next_list()
    cluster.run_for(3 * PERIOD)
    cluster.annotate(POLICY_ANNOTATION, "Delete")
    cluster.delete_resource()
    cluster.run_for(WINDOW)
    assert cluster.resource is None and cluster.datadog.slos()[: len(copies)] == copies
