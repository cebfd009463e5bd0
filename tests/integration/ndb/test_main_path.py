"""Create, roll and log in, on a real API server and a real MySQL, with simulated NDB daemons."""

import pytest

from controller import ndb
from controller.kube.pods import PodIpAccess
from controller.kube.resources import STATEFUL_SETS
from informers.errors import Invalid
from tests.support.ndb.sandbox_cluster import VOLUME, Running
from tests.support.sandbox.polling import eventually


def test_a_cluster_is_created_rolled_and_repaired(sandbox, namespace, operator, kubectl):
    settings = ndb.Settings()
    running = operator(ndb.controllers(settings), ndb.ports(PodIpAccess()))

    cluster = Running(sandbox, namespace).create(dataNode={"nodeCount": 4, "pvcSpec": VOLUME})
    kubectl("wait", "--for=condition=UpToDate", "--timeout=240s", "ndb/db")

    requests = running.requests()
    reads = [request for request in requests if request.verb == "get" and request.namespace == namespace]
    assert len(reads) == 10  # each Service, budget, policy and account, before it is first applied
    reports = [
        request
        for request in requests
        if request.verb != "watch" and request.resource.startswith(("events", "ndbclusters/"))
    ]
    # Each of the seven pods may change the status when it is made and when it is ready. Two more writes end it,
    # and one adds the memory.
    assert 0 < len([report for report in reports if report.code < 300]) <= 2 * 7 + 3
    row = kubectl("get", "ndb", "db", "--no-headers").split()
    assert row[:5] + row[6:] == [
        "db",
        "2",
        "Ready:2/2",
        "Ready:4/4",
        "Ready:1/1",
        "True",
        "OnVolumes",
        "AllNodesUp",
    ]
    cluster.write_row()

    started = cluster.change(dataNode={"config": {"DataMemory": "200M"}})

    assert started[:2] == ["mgmd-1", "mgmd-0"]
    assert [sorted(started[2:4]), sorted(started[4:])] == [["ndbmtd-0", "ndbmtd-2"], ["ndbmtd-1", "ndbmtd-3"]]
    assert cluster.data_node_values("DataMemory") == {200 * 2**20}
    eventually(
        lambda: [node["sizeBytes"] for node in cluster.get()["status"]["dataMemory"]] == [200 * 2**20] * 4
    )
    assert cluster.config_number(from_node=6) == 2
    assert cluster.has_row()

    pods = cluster.uids()
    cluster.patch(dataNode={"ndbPodSpec": {"tolerations": [{"key": "a", "operator": "Maybe"}]}})
    cluster.fails_with("the API server rejects it")
    cluster.change(dataNode={"ndbPodSpec": None, "pvcSpec": {"resources": {"requests": {"storage": "2Gi"}}}})
    claim = cluster.get(STATEFUL_SETS, "ndbmtd")["spec"]["volumeClaimTemplates"][0]
    assert claim["spec"]["resources"]["requests"] == {"storage": "2Gi"}
    sizes = kubectl("get", "pvc", "-o", "jsonpath={..spec.resources.requests.storage}").split()
    assert sizes == ["4Gi", *["2Gi"] * 4]

    template = cluster.get(STATEFUL_SETS, "mysqld")["spec"]["template"]
    kubectl("set", "env", "statefulset/db-mysqld", "ADDED=by-hand")
    eventually(lambda: cluster.get(STATEFUL_SETS, "mysqld")["spec"]["template"] == template)
    assert cluster.settle().uids() == pods


@pytest.mark.parametrize(
    ("name", "spec", "cause"),
    [
        ("db", {"dataNode": {"nodeCount": 3}}, "multiple of redundancyLevel"),
        ("db", {"freeAPISlots": -1}, "freeAPISlots"),
        ("db", {"mysqlNode": {"nodeCount": 3, "maxNodeCount": 2}}, "raise or remove maxNodeCount"),
        ("my.db", {}, "must start with a letter"),
    ],
)
def test_the_crd_refuses_what_is_wrong_in_any_state(sandbox, namespace, name, spec, cause):
    with pytest.raises(Invalid, match=cause):
        Running(sandbox, namespace, name).create(**spec)
