"""The claims of a cluster that asks for none."""

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, SECRETS
from controller.ndb.explain.preview import preview
from controller.ndb.sizing import claim_sizes
from informers import Forbidden
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import DATA, MANAGEMENT, THROWAWAY, planned_steps, running, sized


def claims(cluster, field=lambda spec: spec["resources"]["requests"]["storage"]):
    return {
        claim.name.partition("-db-")[2]: field(claim.to_dict()["spec"])
        for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS)
    }


def classes(cluster):
    return set(claims(cluster, lambda spec: spec["storageClassName"]).values())


def test_the_data_of_a_minimal_cluster_outlasts_all_its_pods():
    cluster = running()
    cluster.tolerates_outage = True

    for pod in DATA:
        cluster.evict(pod)
    cluster.settle()

    assert claims(cluster) == dict.fromkeys([*DATA, "mysqld-0", "mysqld-1"], "4Gi")
    assert ("my-app", "items") in cluster.site.cluster.database.tables
    assert cluster.condition("DataAtRisk")["reason"] == "OnVolumes"


@pytest.mark.parametrize(
    ("spec", "pod", "size"),
    [
        ({"dataNode": {"config": {"DataMemory": "10G"}}}, "ndbmtd-0", "33Gi"),
        ({"dataNode": {"config": {"FragmentLogFileSize": "256M"}}}, "ndbmtd-0", "19Gi"),
        (
            {
                "dataNode": {
                    "config": {
                        "InitialLogFileGroup": "name=lg; undo_buffer_size=16M; undo.log:1G",
                        "InitialTablespace": "name=ts; extent_size=8M; a.dat:2G; b.dat:4G",
                    }
                }
            },
            "ndbmtd-0",
            "11Gi",
        ),
        ({"mysqlNode": {"myCnf": "innodb_redo_log_capacity=8G"}}, "mysqld-0", "12Gi"),
    ],
)
def test_claims_are_sized_from_the_configuration(spec, pod, size):
    assert claims(FakeNdbCluster.running(**spec))[pod] == size


def test_claims_grow_with_the_configuration_and_never_shrink():
    cluster = running()

    for memory in ("2G", "100M"):
        cluster.change(dataNode={"config": {"DataMemory": memory}})

        assert cluster.up_to_date, cluster.status
        assert [claims(cluster)[pod] for pod in DATA] == ["9Gi", "9Gi"]


def test_a_class_that_cannot_expand_holds_no_rollout_back():
    cluster = running()

    def refuse(request, new):
        if request.resource == PERSISTENT_VOLUME_CLAIMS and "9Gi" in str(new["spec"]):
            raise Forbidden("the storageclass must support resize", code=403)

    cluster.api.admission.append(refuse)

    cluster.change(dataNode={"config": {"DataMemory": "2G"}})

    assert cluster.up_to_date, cluster.status
    assert cluster.started == MANAGEMENT + DATA
    assert ["may need 9Gi" in event.message for event in cluster.events if event.warning] == [True, True]
    assert planned_steps(cluster) == []


def test_a_release_that_sizes_differently_changes_nothing(monkeypatch):
    cluster = running()
    monkeypatch.setattr(claim_sizes, "needed", lambda *_: 50 << 30)

    cluster.change(mysqlNode={"rootHost": "10.%"})

    assert set(claims(cluster).values()) == {"4Gi"}


def test_default_claims_can_be_given_a_size_and_their_class_and_lose_them_again():
    cluster = running()

    for pvc_spec in (sized("20Gi") | {"storageClassName": "standard"}, None):
        cluster.change(dataNode={"pvcSpec": pvc_spec})

        assert cluster.up_to_date, cluster.status
        assert claims(cluster)["ndbmtd-0"] == "20Gi"
    assert cluster.started == []


@pytest.mark.parametrize(
    ("mistake", "name"),
    [({"size": "5Gi"}, "spec.size"), ({"resources": {"requests": {"storge": "5Gi"}}}, "storge")],
)
def test_a_misspelt_field_does_not_pass_for_one_that_was_left_out(mistake, name):
    cluster = FakeNdbCluster([ndb_cluster(dataNode={"pvcSpec": mistake})])

    cluster.settle()

    assert name in cluster.condition()["message"]


def test_a_throwaway_cluster_has_no_claims_and_leaves_nothing():
    steps = preview(FakeNdbCluster().context("db", proposed=ndb_cluster(annotations=THROWAWAY)))
    cluster = running(annotations=THROWAWAY)
    assert [step.risk for step in steps] == [None, "data", "data"]
    assert cluster.condition("DataAtRisk")["reason"] == "Throwaway"

    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()

    assert claims(cluster) == {}
    assert [secret.name for secret in cluster.list(SECRETS) if secret.labels] == []


def test_the_annotation_takes_no_volume_from_a_cluster_that_has_them():
    cluster = running()

    cluster.change(THROWAWAY)

    assert cluster.up_to_date, cluster.status
    assert (len(claims(cluster)), cluster.started) == (4, [])


@pytest.fixture
def waiting():
    cluster = FakeNdbCluster([ndb_cluster()])
    cluster.node.default_class = None
    cluster.run_for(40)
    message = cluster.condition()["message"]
    assert "spec.dataNode.pvcSpec.storageClassName, or make one the default" in message
    assert "kubectl -n default annotate --overwrite ndb db kubestage.io/ephemeral=true" in message
    return cluster


def test_with_no_default_class_naming_one_for_the_data_nodes_is_enough(waiting):
    waiting.change(dataNode={"pvcSpec": {"storageClassName": "fast"}})

    assert waiting.up_to_date, waiting.status
    assert classes(waiting) == {"fast"}
    assert "VolumeDeleted" in [event.reason for event in waiting.events]


def test_with_no_default_class_making_one_is_enough(waiting):
    waiting.node.default_class = "new"
    waiting.settle()

    assert waiting.up_to_date, waiting.status
    assert classes(waiting) == {"new"}


def test_with_no_default_class_asking_for_a_throwaway_cluster_is_enough(waiting):
    waiting.change(THROWAWAY)

    assert waiting.up_to_date, waiting.status
    assert claims(waiting) == {}


@pytest.mark.parametrize(
    ("setting", "removal"),
    [
        ({"selector": {"matchLabels": {"a": "b"}}}, {"selector": None}),
        (
            {"resources": {"requests": {"storage": "1Gi"}, "limits": {"storage": "9Gi"}}},
            {"resources": {"limits": None}},
        ),
    ],
    ids=["selector", "limits"],
)
def test_a_setting_that_is_removed_stays(setting, removal):
    cluster = running(dataNode={"pvcSpec": PVC_SPEC | setting})

    cluster.change(dataNode={"pvcSpec": removal})

    assert (cluster.up_to_date, cluster.started) == (True, [])


def test_a_throwaway_cluster_says_which_nodes_have_no_volumes():
    cluster = running(annotations=THROWAWAY, dataNode={"pvcSpec": PVC_SPEC})

    assert cluster.condition("DataAtRisk")["message"].startswith("The SQL servers have no volumes")
