"""Clusters that the Go operator made, from its recorded objects, taken over as the migration page describes."""

import json

import pytest

from controller.kube.client import Request
from controller.kube.resources import BUILT_IN, CONFIG_MAPS, CUSTOM_RESOURCE_DEFINITIONS, NODES, STATEFUL_SETS
from controller.ndb import crds
from controller.ndb.api.names import NDB_CLUSTERS
from controller.sandbox.ndb.model.state import Timing
from informers import Invalid
from tests.support.ndb.sandbox_cluster import EXAMPLES, WAIT_TIMEOUT, Running, start_operator
from tests.support.ndb.upstream_crd import UPSTREAM_CRD
from tests.support.ndb.upstream_objects import OPERATOR_NAME, upstream_objects
from tests.support.sandbox.polling import consistently, eventually
from tests.support.sandbox.versions import needs_kubernetes

RESOURCES = {resource.kind: resource for resource in BUILT_IN}
# What the recorded `full` cluster asks of its machines.
NODE_LABELS = {"pool": "control", "disk": "ssd"}


def install(sandbox, crd, namespace):
    """Installs a CRD, and returns once the API server prunes by it."""
    sandbox.kubectl("replace", "-f", "-", input=json.dumps(crd))
    wait_for_schema(sandbox, namespace, ours=crd is not UPSTREAM_CRD)


def wait_for_schema(sandbox, namespace, *, ours):
    probe = {"metadata": {"namespace": namespace, "name": "probe"}, "spec": {"dataNode": {"nodeCount": 2}}}

    def defaults():
        return sandbox.client.create(NDB_CLUSTERS, probe, dry_run=True).to_dict()["spec"]

    eventually(lambda: ("volumeRetention" in defaults()) == ours)


@pytest.fixture
def upstream_crd(sandbox, namespace):
    install(sandbox, UPSTREAM_CRD, namespace)
    yield
    install(sandbox, crds()[0], namespace)


def left_by_the_go_operator(sandbox, namespace, scenario):
    recorded, users, children = json.loads(
        # No scheduler of that name runs here.
        json.dumps(upstream_objects(scenario, namespace)).replace("db-scheduler", "default-scheduler")
    )
    client = sandbox.client
    cluster = Running(sandbox, namespace, recorded["metadata"]["name"])
    cluster.site.client_name = OPERATOR_NAME
    created = client.create(NDB_CLUSTERS, recorded)
    for condition in recorded["status"]["conditions"]:
        condition["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    status = recorded["status"] | {"processedGeneration": 1}
    client.patch(NDB_CLUSTERS, namespace, cluster.name, {"status": status}, subresource="status")
    for manifest in users + children:
        for owner in manifest["metadata"].get("ownerReferences", []):
            owner["uid"] = created.uid
        client.create(RESOURCES[manifest["kind"]], manifest)
    return cluster


def wait_until_ready(cluster):
    def ready():
        sets = [cluster.get(STATEFUL_SETS, type) for type in ("mgmd", "ndbmtd", "mysqld")]
        return all(
            stateful_set["status"].get("readyReplicas") == stateful_set["spec"]["replicas"]
            for stateful_set in sets
        )

    eventually(ready, WAIT_TIMEOUT)


def mounted_files(cluster):
    """What the pods have from the ConfigMap, by pod and path."""
    data = cluster.get(CONFIG_MAPS, "config")["data"]
    return {
        (name, item["path"]): data[item["key"]]
        for name, pod in cluster.pods().items()
        for volume in pod["spec"]["volumes"]
        for item in volume.get("configMap", {}).get("items", [])
    }


def test_under_upstreams_crd_and_after_its_replacement_nothing_restarts(
    sandbox, namespace, upstream_crd, operator_process, kubectl
):
    with sandbox.ndb.sharing_mysql():
        clusters = [
            left_by_the_go_operator(sandbox, namespace, scenario) for scenario in ("minimal", "single-secure")
        ]
        for cluster in clusters:
            wait_until_ready(cluster)
    before = [(cluster.uids(), mounted_files(cluster)) for cluster in clusters]

    operator = start_operator(operator_process)
    for cluster in clusters:
        assert "nodes" not in cluster.settle().get()["status"]
        assert cluster.change(imagePullPolicy="Always", mysqlNode={"rootHost": "127.%"}) == []
        assert cluster.sql("SELECT 1") == [(1,)]
    eventually(lambda: quiet(operator))

    kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=json.dumps(crds()[0]))
    wait_for_schema(sandbox, namespace, ours=True)
    for cluster in clusters:
        assert cluster.change(volumeRetention="Delete") == []
        assert cluster.get()["status"]["nodes"]
    assert [(cluster.uids(), mounted_files(cluster)) for cluster in clusters] == before


def quiet(operator):
    """Checks that the operator has stopped writing, although status fields are pruned. Returns its write count."""

    def writes():
        return sum(request.verb not in ("get", "list", "watch") for request in operator.requests())

    count = writes()
    consistently(lambda: writes() == count, 2)
    return count


def test_each_node_type_moves_to_our_pods_only_when_it_must_restart(sandbox, namespace, operator_process):
    for node in sandbox.client.list(NODES):
        sandbox.client.patch(NODES, "", node.name, {"metadata": {"labels": NODE_LABELS}})
    cluster = left_by_the_go_operator(sandbox, namespace, "full")
    wait_until_ready(cluster)
    uids, files = cluster.uids(), mounted_files(cluster)

    operator = start_operator(operator_process)
    assert cluster.settle().uids() == uids
    assert cluster.change(mysqlNode={"nodeCount": 3, "rootHost": "%"}) == ["mysqld-2"]
    assert cluster.change(mysqlNode={"myCnf": "max-connections=400"}) == ["mysqld-2", "mysqld-1", "mysqld-0"]
    untouched = {key: text for key, text in files.items() if not key[0].startswith("mysqld")}
    assert untouched.items() <= mounted_files(cluster).items()
    assert "example-tde-password" in json.dumps(cluster.pods())

    # The kubelet may start a stopped node again before its pod is deleted. As in life, the start takes longer.
    cluster.site.cluster.timing = Timing(start=3)
    earlier = len(deleted_pods(operator, cluster))
    started = cluster.change(dataNode={"config": {"DataMemory": "600M"}})
    moved = ["mgmd-0", "mgmd-1", "ndbmtd-0", "ndbmtd-1", "ndbmtd-2", "ndbmtd-3"]
    assert sorted(deleted_pods(operator, cluster)[earlier:]) == sorted(set(started)) == moved
    assert cluster.site.cluster.aborts == []
    assert "example-tde-password" not in json.dumps(cluster.pods())
    assert cluster.file_passwords() == {"example-tde-password"}
    assert cluster.sql("SELECT COUNT(*) FROM shop.items", password="example-root-password") == [(0,)]


def deleted_pods(operator, cluster):
    return [
        request.name.removeprefix(f"{cluster.name}-")
        for request in operator.requests()
        if (request.verb, request.resource, request.code) == ("delete", "pods", 200) and not request.dry_run
    ]


@needs_kubernetes("1.30", "ValidatingAdmissionPolicy")
def test_the_example_policy_protects_the_crd_and_no_other(sandbox):
    def deletion_refused(name):
        try:
            sandbox.client.api.send(
                Request("delete", CUSTOM_RESOURCE_DEFINITIONS, "", name, query={"dryRun": "All"})
            )
        except Invalid as error:
            return "would delete every NdbCluster" in str(error)
        return False

    policy = EXAMPLES / "migration/protect-crd.yaml"
    sandbox.kubectl("apply", "-f", str(policy))
    try:
        eventually(lambda: deletion_refused("ndbclusters.mysql.oracle.com"))
        assert not deletion_refused("datadogslos.datadoghq.com")
    finally:
        sandbox.kubectl("delete", "-f", str(policy))
