"""What deploy tools are told about a cluster."""

import pytest

from tests.support.ndb import scenarios
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, FakeNdbCluster, ndb_cluster
from tests.support.ndb.upstream_crd import UPSTREAM_CRD
from tests.support.readiness import kstatus, verdicts, versions

PAUSED = "kubestage.io/paused"


def verdict(cluster):
    return kstatus(cluster.manifest(NDB_CLUSTERS, "db"))


def test_a_bad_image_fails_the_deploy_and_the_next_deploy_is_judged_afresh():
    cluster = FakeNdbCluster()
    cluster.apply(ndb_cluster())
    cluster.settle()
    assert verdicts(cluster, NDB_CLUSTERS) == ["InProgress", "Current"]
    cluster.edit(image="mysql/unpullable:9.7.1")
    cluster.run_for(120)
    assert (verdicts(cluster, NDB_CLUSTERS), verdict(cluster)[1]) == (["InProgress", "Failed"], "PodFailing")
    cluster.change(image=None)
    assert verdicts(cluster, NDB_CLUSTERS) == ["InProgress", "Current"]
    cluster.change(redundancyLevel=1)
    assert verdict(cluster) == ("Failed", "SpecRefused")


@pytest.mark.sweep("name", list(scenarios.CHANGES), every=40)
def test_no_sound_change_is_ever_stalled(name):
    change = scenarios.CHANGES[name]
    cluster = change.start()
    before = len(versions(cluster, NDB_CLUSTERS))
    change.make(cluster)
    cluster.settle()
    made = versions(cluster, NDB_CLUSTERS)[before + 1 :]
    assert "Failed" not in [kstatus(manifest)[0] for manifest in made]
    assert verdict(cluster)[0] == "Current"


def test_a_pause_or_a_lack_of_volumes_hangs_no_deploy():
    cluster = scenarios.without_claims()
    assert verdict(cluster) == ("Failed", "DataAtRisk")
    cluster.change(scenarios.THROWAWAY | {PAUSED: "true"}, image=scenarios.OTHER_IMAGE)
    assert verdict(cluster) == ("Current", "Paused")
    cluster.keep_down("ndbmtd-1")
    cluster.crash("ndbmtd-1")
    cluster.run_for(60)
    assert verdict(cluster) == ("Failed", "NodesDown")


def test_under_the_go_operators_crd_it_is_ready_and_at_rest():
    cluster = FakeNdbCluster.running(options={"crds": [UPSTREAM_CRD]})
    cluster.run_for(100)
    assert (cluster.condition("Ready")["status"], cluster.writes) == ("True", [])
