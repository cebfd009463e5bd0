"""A spec that cannot be applied is refused with its cause, and the cluster runs on with its last good plan."""

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS, SERVICES
from controller.ndb.checks import validation
from informers.errors import Invalid
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC, FakeNdbCluster, ndb_cluster, secret
from tests.support.ndb.scenarios import (
    DATA,
    MANAGEMENT,
    SINGLE,
    SQL,
    THROWAWAY,
    VOLUMES,
    planned_steps,
    running,
    sized,
)


def data(**fields):
    return {"dataNode": fields}


def sql(**fields):
    return {"mysqlNode": fields}


REFUSED = [
    (data(config={"DataMemroy": "1G"}), "did you mean DataMemory?"),
    (data(config={"DataMemory": "100Mi"}), "DataMemory is '100Mi'"),
    (data(config={"MaxNoOfTables": 1}), "MaxNoOfTables is '1'"),
    (data(config={"DataMemory": "1G\nNoOfReplicas=1"}), "holds a newline"),
    (data(config={"nodegroup": 1}), "is set by the operator"),
    (data(config={"UseShm": True}), "takes all data nodes down"),
    (data(config={"NoOfFragmentLogParts": 5}), "spec.dataNode.config: NoOfFragmentLogParts is not one of"),
    (
        data(config={"FileSystemPath": "/tmp"}),
        "spec.dataNode.config: FileSystemPath is not on the pod's volume",
    ),
    (data(config={"StartPartitionedTimeout": 60000}), "can lose committed rows"),
    ({"managementNode": {"config": {"ArbitrationRank": 0}}}, "spec.managementNode.config: ArbitrationRank"),
    (sql(myCnf="loose_skip_networking"), "spec.mysqlNode.myCnf: skip-networking"),
    ({"managementNode": {"config": {"ArbitrationRnk": 1}}}, "did you mean ArbitrationRank?"),
    (data(nodeCount=5), "not a multiple of redundancyLevel"),
    (data(nodeCount=2), "cannot fall below the 4 nodes that hold data"),
    (data(nodeCount=144), "needs node id 146"),
    ({"dataNode": None}, "dataNode"),
    ({"redundancyLevel": 4}, "redundancyLevel: cannot change"),
    ({"freeAPISlots": -1}, "spec.freeAPISlots"),
    ({"freeAPISlots": 106}, "ids end at 255"),
    ({"image": ""}, "spec.image"),
    (sql(connectionPoolSize=1), "cannot fall below 2"),
    (sql(connectionPoolSize=60), "ids end at 255"),
    (sql(nodeCount=4, maxNodeCount=3), "raise or remove maxNodeCount"),
    (sql(myCnf="[mysqld\nport=1"), "myCnf: line 1"),
    (sql(myCnf="#" * 70_000), "myCnf: is longer than"),
    (sql(ndbPodSpec={"schedulerName": "x" * 300_000}), "spec: is longer than"),
    (sql(rootHost="a\nb"), "rootHost"),
    (sql(rootPasswordSecretName="absent"), "there is no Secret 'absent'"),
    (sql(rootPasswordSecretName="Not/A Name"), "is not the name of an object"),
    (sql(initScripts={"absent": []}), "there is no ConfigMap 'absent'"),
    (sql(initScripts={"schema": ["c"]}), "has no key 'c'"),
    ({"tdeSecretName": "absent"}, "there is no Secret 'absent'"),
    ({"tdeSecretName": "two-lines"}, "must be one line"),
    (
        data(ndbPodSpec={"resources": {"limits": {"memory": "256Mi"}}}),
        "below the 913Mi that a data node needs",
    ),
    (
        data(ndbPodSpec={"resources": {"limits": {"memory": "800Mi"}, "requests": {"memory": "100Mi"}}}),
        "spec.dataNode.ndbPodSpec.resources: the memory limit 800Mi",
    ),
    (sql(ndbPodSpec={"resources": {"limits": {"memory": "256Mi"}}}), "the 496Mi that a SQL server needs"),
    (
        {"managementNode": {"ndbPodSpec": {"resources": {"limits": {"memory": "32Mi"}}}}},
        "spec.managementNode.ndbPodSpec.resources: the memory limit 32Mi",
    ),
    (sql(ndbPodSpec={"resources": {"limits": {"cpu": "lots"}}}), "is not a quantity"),
    (sql(ndbPodSpec={"resources": {"limits": {"cpu": 1}, "requests": {"cpu": 2}}}), "above its limit"),
    (data(pvcSpec=sized("500Mi")), "cannot shrink from 1Gi"),
    (data(pvcSpec={"storageClassName": "fast"}), "not storageClassName"),
    (data(pvcSpec={"resources": {"requests": "1Gi"}}), "storage: is required"),
    (sql(pvcSpec=PVC_SPEC), "cannot shrink from 4Gi"),
]


@pytest.fixture(scope="module")
def shared_cluster():
    cluster = running(dataNode={"nodeCount": 4, "pvcSpec": PVC_SPEC}, mysqlNode={"connectionPoolSize": 2})
    cluster.apply(secret("two-lines", "one\ntwo"))
    return cluster, cluster.manifest(NDB_CLUSTERS, "db")["spec"]


@pytest.mark.parametrize(("edit", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_bad_spec_touches_nothing_and_its_correction_is_accepted(shared_cluster, edit, cause):
    cluster, good = shared_cluster
    cluster.api.checks_schemas = False
    cluster.clear()
    steps = planned_steps(cluster, **edit)

    cluster.edit(**edit)
    cluster.settle(1)
    condition, written = cluster.condition(), {request.resource for request in cluster.writes}
    warnings = [event.message for event in cluster.events if event.warning]
    cluster.patch(NDB_CLUSTERS, "db", [{"op": "replace", "path": "/spec", "value": good}])
    cluster.settle(1)

    assert (condition["status"], condition["reason"]) == ("False", "SyncError")
    assert cause in condition["message"]
    assert warnings == [condition["message"]]
    assert [step.action for step in steps if cause in step.reason] == ["refuse"]
    assert written == {NDB_CLUSTERS}
    assert cluster.up_to_date
    assert cluster.started == []


@pytest.mark.parametrize("name", ["1db", "my.db", "x" * 46])
def test_a_name_that_its_services_and_pods_cannot_carry_creates_nothing(name):
    cluster = FakeNdbCluster(name=name)
    cluster.apply(ndb_cluster(name))

    cluster.settle()

    assert "metadata.name" in cluster.condition()["message"]
    assert {request.resource for request in cluster.writes} == {NDB_CLUSTERS}


def test_valid_settings_that_the_go_operator_refuses_are_applied():
    config = {"CompressedLCP": True, "DataMemory": 5 * 2**30, "RedoBuffer": "1G"}
    cluster = running(
        dataNode={"config": config}, mysqlNode={"myCnf": "# note\nskip-name-resolve\nsql_mode="}
    )

    assert (
        "CompressedLCP=true\nDataMemory=5368709120"
        in cluster.manifest(CONFIG_MAPS, "db-config")["data"]["config.ini"]
    )
    request = cluster.manifest(PODS, "db-ndbmtd-0")["spec"]["containers"][0]["resources"]["requests"][
        "memory"
    ]
    assert int(request) > 9 * 2**30  # four redo buffers included


def test_a_refused_cluster_is_still_repaired_and_starts_once_its_secret_appears():
    cluster = running()
    cluster.change(mysqlNode={"rootPasswordSecretName": "later"})

    cluster.delete(SERVICES, "db-mysqld")
    cluster.settle()
    assert cluster.get(SERVICES, "db-mysqld")
    assert not cluster.up_to_date

    cluster.apply(secret("later", "here now"))
    cluster.settle()
    assert cluster.up_to_date
    assert cluster.accounts["root", "%"] == "here now"


def test_a_pod_spec_that_the_api_server_rejects_is_refused_before_any_restart():
    def admit(request, manifest):
        if request.resource == PODS and manifest["spec"].get("tolerations"):
            raise Invalid("spec.tolerations[0].operator: Unsupported value", code=422)

    cluster = running()
    cluster.api.admission.append(admit)

    cluster.change(image="other", mysqlNode={"ndbPodSpec": {"tolerations": [{"operator": "Maybe"}]}})
    cluster.clear()
    cluster.run_for(100)

    assert "spec.mysqlNode: the API server rejects it: spec.tolerations" in cluster.condition()["message"]
    assert {pod.to_dict()["spec"]["containers"][0]["image"] for pod in cluster.list(PODS)} != {"other"}
    assert cluster.writes == []
    # The dry runs of three StatefulSets and three pods are repeated every 30 s, in case a policy is lifted.
    assert len(cluster.requests) == 3 * 6


def test_one_bad_cluster_does_not_stop_another():
    cluster = FakeNdbCluster()
    cluster.api.checks_schemas = False
    cluster.apply(ndb_cluster("bad", freeAPISlots=-1))
    cluster.apply(ndb_cluster("db"))

    cluster.settle()

    assert cluster.up_to_date


@pytest.mark.parametrize(
    ("spec", "consent", "risk"),
    [
        (SINGLE, "downtime", "availability"),
        ({"redundancyLevel": 1, "annotations": THROWAWAY}, "data-loss", "data"),
    ],
)
def test_with_one_copy_the_data_nodes_restart_only_on_consent(spec, consent, risk):
    cluster = running(**spec)
    too_little = {"kubestage.io/allow-disruption": "downtime" if consent == "data-loss" else "yes"}

    cluster.change(too_little, dataNode={"config": {"DataMemory": "200M"}})
    assert f"kubestage.io/allow-disruption={consent}" in cluster.condition()["message"]
    assert cluster.started == []

    enough = {"kubestage.io/allow-disruption": consent}
    assert [step.risk for step in planned_steps(cluster, enough) if step.name == "db-ndbmtd-0"] == [risk]
    cluster.tolerates_outage = True
    cluster.change(enough)
    assert cluster.up_to_date
    assert "ndbmtd-0" in cluster.started
    assert bool(cluster.site.cluster.database.tables) == (risk != "data")


def test_the_only_copy_on_a_volume_is_never_wiped_even_with_consent():
    cluster = running(**SINGLE)

    cluster.change({"kubestage.io/allow-disruption": "data-loss"}, tdeSecretName="key-a")

    assert "wipes the only copy" in cluster.condition()["message"]
    assert cluster.started == []


def test_a_parameter_that_was_let_through_stays_valid_without_the_annotation():
    cluster = running(**VOLUMES)
    unchecked = "kubestage.io/unchecked-parameters"
    cluster.change(
        {unchecked: "NumCPUs, MaxNoOfExecutionThreads"}, dataNode={"config": {"MaxNoOfExecutionThreads": 4}}
    )
    cluster.clear()

    cluster.change({unchecked: None}, mysqlNode={"nodeCount": 3})

    assert cluster.up_to_date
    assert cluster.started == ["mysqld-2"]


@pytest.fixture
def older_cluster(monkeypatch):
    """A cluster that runs with values which an earlier version let through."""
    limits = {"resources": {"limits": {"memory": "850Mi"}}}
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(validation, "problems", lambda *arguments: [])
        config = {"StartPartitionedTimeout": 61440, "BackupDataDir": "/tmp", "ParallelBackups": 1}
        return running(
            **data(config=config, ndbPodSpec=limits, pvcSpec=PVC_SPEC), **sql(myCnf="offline-mode")
        )


def test_a_cluster_that_runs_with_refused_values_is_left_alone_and_its_pods_can_be_made_again(older_cluster):
    cluster = older_cluster
    cluster.run_for(100)
    assert cluster.up_to_date
    assert cluster.started == []

    cluster.delete(PODS, "db-ndbmtd-0")
    cluster.settle()

    assert cluster.up_to_date
    resources = cluster.manifest(PODS, "db-ndbmtd-0")["spec"]["containers"][0]["resources"]
    assert int(resources["requests"]["memory"]) == 850 << 20


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        (sql(nodeCount=3), ["mysqld-2"]),
        (sql(myCnf="# moved down\nmax_connections=300\noffline_mode"), SQL),
        (data(config={"StartPartitionedTimeout": None, "startpartitionedtimeout": "60K"}), []),
        (data(config={"ODirect": True}), MANAGEMENT + DATA),
        (data(config={"StartPartitionedTimeout": None}), MANAGEMENT + DATA),
    ],
)
def test_a_cluster_that_runs_with_refused_values_takes_other_changes(older_cluster, edit, restarts):
    older_cluster.change(**edit)

    assert older_cluster.up_to_date, older_cluster.status
    assert older_cluster.started == restarts


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (data(config={"BackupDataDir": "/var/tmp"}), "BackupDataDir is not on the pod's volume"),
        (sql(myCnf="offline-mode\nport=1"), "port is set by the operator"),
        (data(config={"DataMemory": "1G"}), "the memory limit 850Mi is below"),
    ],
)
def test_a_cluster_that_runs_with_refused_values_gets_no_new_ones(older_cluster, edit, cause):
    older_cluster.change(**edit)

    assert [cause in line for line in older_cluster.condition()["message"].splitlines()] == [True]
    assert older_cluster.started == []


def test_the_go_operators_cluster_keeps_a_refused_value_through_takeover_and_other_changes():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    text = cluster.manifest(CONFIG_MAPS, "minimal-config")["data"]["config.ini"]
    text = text.replace("[ndbd default]\n", "[ndbd default]\nStartPartitionedTimeout=60000\n")
    cluster.patch(CONFIG_MAPS, "minimal-config", {"data": {"config.ini": text}})

    cluster.change(**data(config={"StartPartitionedTimeout": 60000}), **sql(rootHost="10.%"))

    assert cluster.up_to_date, cluster.status
    assert cluster.started == []
