"""`status` looks at the pods themselves, which the last sync's conditions may no longer describe."""

from datetime import UTC, datetime, timedelta

from controller.collaset.api import names
from controller.collaset.explain.describe import describe as describe_set
from controller.kube.election.leaders import Leader, LeaderRecord, LeaderScope
from controller.kube.resources import PODS
from controller.kube.times import micro_time
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.explain.describe import describe as describe_cluster
from kubestage.cli.presence import missing_leader_warning
from kubestage.cli.status.summary import summarize, with_tables
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster
from tests.support.ndb.scenarios import running


def summary(cluster, resource, name, describe):
    stored = summarize(cluster.controllers[0], cluster.get(resource, name))
    found = with_tables(stored, describe(cluster.context(name)))
    return found.state, found.shortfall


def test_a_set_whose_pods_went_after_the_last_sync_is_degraded():
    cluster = CollaSetCluster(m.colla_set(3))
    cluster.settle()
    assert summary(cluster, names.COLLA_SETS, "web", describe_set) == ("in sync", "")
    cluster.delete_pod(cluster.pod(0))
    cluster.delete_pod(cluster.pod(1))
    assert summary(cluster, names.COLLA_SETS, "web", describe_set) == ("degraded", "1 of 3 pods is ready")


def test_a_cluster_whose_pod_went_after_the_last_sync_is_degraded():
    cluster = running()
    assert summary(cluster, NDB_CLUSTERS, "db", describe_cluster) == ("in sync", "")
    cluster.delete(PODS, "db-ndbmtd-1")
    assert summary(cluster, NDB_CLUSTERS, "db", describe_cluster) == (
        "degraded",
        "1 of 2 data nodes is ready",
    )


def test_a_group_that_no_server_reported_is_not_guessed():
    cluster = running(dataNode={"nodeCount": 4})
    ctx = cluster.context("db")
    for node in ctx.status["nodes"]:
        if node["id"] in (5, 6):
            del node["nodeGroup"]
    assert [row[0] for row in describe_cluster(ctx)[1].rows] == ["0", "0", "none", "none"]
    del ctx.status["nodes"]
    assert {row[0] for row in describe_cluster(ctx)[1].rows} == {"unknown"}


def test_claims_are_shown_by_id_with_those_that_are_kept_unused():
    cluster = CollaSetCluster(m.colla_set(2, m.DATA, m.RETAIN))
    cluster.settle()
    cluster.change(m.replicas(1))
    cluster.run_for(60)
    (pod,) = cluster.pods()
    uses = {row[0]: row[2:] for row in describe_set(cluster.context("web"))[1].rows}
    assert uses == {
        str(pod.id): ("data", "1Gi", f"mounted by {pod.name}"),
        str(1 - pod.id): ("data", "1Gi", "kept, unused"),
    }


def test_only_a_live_lease_for_that_controller_and_namespace_counts():
    now = datetime(2026, 1, 1, tzinfo=UTC)
    record = LeaderRecord(holder_identity="pod", lease_duration_seconds=15, renew_time=micro_time(now))
    leaders = [Leader("ops/kubestage", record, LeaderScope({"ndb": ["shop"]}))]
    assert missing_leader_warning(leaders, "ndb", "shop", now) == ""
    assert missing_leader_warning(leaders, "ndb", "search", now) == "no operator holds a lease for it"
    assert missing_leader_warning(leaders, "slo", "shop", now) == "no operator holds a lease for it"
    assert "ops/kubestage was last renewed" in missing_leader_warning(
        leaders, "ndb", "shop", now + timedelta(seconds=21)
    )
