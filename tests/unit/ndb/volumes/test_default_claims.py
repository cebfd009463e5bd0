"""The claims of a cluster that asks for none."""

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, SECRETS
from controller.ndb.explain.preview import preview
from controller.ndb.sizing import claim_sizes
from informers import Forbidden
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import DATA, MANAGEMENT, THROWAWAY, planned_steps, running, sized


def claims(world, field=lambda spec: spec["resources"]["requests"]["storage"]):
    return {
        claim.name.partition("-db-")[2]: field(claim.to_dict()["spec"])
        for claim in world.list(PERSISTENT_VOLUME_CLAIMS)
    }


def classes(world):
    return set(claims(world, lambda spec: spec["storageClassName"]).values())


def test_the_data_of_a_minimal_cluster_outlasts_all_its_pods():
    world = running()
    world.tolerates_outage = True

    for pod in DATA:
        world.evict(pod)
    world.settle()

    assert claims(world) == dict.fromkeys([*DATA, "mysqld-0", "mysqld-1"], "4Gi")
    assert ("my-app", "items") in world.site.cluster.database.tables
    assert world.condition("DataAtRisk")["reason"] == "OnVolumes"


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
    world = running()

    for memory in ("2G", "100M"):
        world.change(dataNode={"config": {"DataMemory": memory}})

        assert world.up_to_date, world.status
        assert [claims(world)[pod] for pod in DATA] == ["9Gi", "9Gi"]


def test_a_class_that_cannot_expand_holds_no_rollout_back():
    world = running()

    def refuse(request, new):
        if request.resource == PERSISTENT_VOLUME_CLAIMS and "9Gi" in str(new["spec"]):
            raise Forbidden("the storageclass must support resize", code=403)

    world.api.admission.append(refuse)

    world.change(dataNode={"config": {"DataMemory": "2G"}})

    assert world.up_to_date, world.status
    assert world.started == MANAGEMENT + DATA
    assert ["may need 9Gi" in event.message for event in world.events if event.warning] == [True, True]
    assert planned_steps(world) == []


def test_a_release_that_sizes_differently_changes_nothing(monkeypatch):
    world = running()
    monkeypatch.setattr(claim_sizes, "needed", lambda *_: 50 << 30)

    world.change(mysqlNode={"rootHost": "10.%"})

    assert set(claims(world).values()) == {"4Gi"}


def test_default_claims_can_be_given_a_size_and_their_class_and_lose_them_again():
    world = running()

    for pvc_spec in (sized("20Gi") | {"storageClassName": "standard"}, None):
        world.change(dataNode={"pvcSpec": pvc_spec})

        assert world.up_to_date, world.status
        assert claims(world)["ndbmtd-0"] == "20Gi"
    assert world.started == []


@pytest.mark.parametrize(
    ("mistake", "name"),
    [({"size": "5Gi"}, "spec.size"), ({"resources": {"requests": {"storge": "5Gi"}}}, "storge")],
)
def test_a_misspelt_field_does_not_pass_for_one_that_was_left_out(mistake, name):
    world = FakeNdbCluster([ndb_cluster(dataNode={"pvcSpec": mistake})])

    world.settle()

    assert name in world.condition()["message"]


def test_a_throwaway_cluster_has_no_claims_and_leaves_nothing():
    steps = preview(FakeNdbCluster().context("db", proposed=ndb_cluster(annotations=THROWAWAY)))
    world = running(annotations=THROWAWAY)
    assert [step.risk for step in steps] == [None, "data", "data"]
    assert world.condition("DataAtRisk")["reason"] == "Throwaway"

    world.delete(NDB_CLUSTERS, "db")
    world.settle()

    assert claims(world) == {}
    assert [secret.name for secret in world.list(SECRETS) if secret.labels] == []


def test_the_annotation_takes_no_volume_from_a_cluster_that_has_them():
    world = running()

    world.change(THROWAWAY)

    assert world.up_to_date, world.status
    assert (len(claims(world)), world.started) == (4, [])


@pytest.fixture
def waiting():
    world = FakeNdbCluster([ndb_cluster()])
    world.node.default_class = None
    world.run_for(40)
    message = world.condition()["message"]
    assert "spec.dataNode.pvcSpec.storageClassName, or make one the default" in message
    assert "kubectl -n default annotate --overwrite ndb db kubestage.io/ephemeral=true" in message
    return world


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
    world = running(dataNode={"pvcSpec": PVC_SPEC | setting})

    world.change(dataNode={"pvcSpec": removal})

    assert (world.up_to_date, world.started) == (True, [])


def test_a_throwaway_cluster_says_which_nodes_have_no_volumes():
    world = running(annotations=THROWAWAY, dataNode={"pvcSpec": PVC_SPEC})

    assert world.condition("DataAtRisk")["message"].startswith("The SQL servers have no volumes")
