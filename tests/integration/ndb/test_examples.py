"""Every example, side by side under one operator; and operators side by side."""

import pytest

from controller.kube.resources import NAMESPACES, SERVICES
from controller.ndb.api.names import NDB_CLUSTERS
from informers import Invalid
from tests.support.ndb.sandbox_cluster import EXAMPLES, Running, start_operator


def test_every_example_comes_up_as_it_says(sandbox, namespace, operator_process, apply, kubectl):
    start_operator(operator_process)
    files = sorted(EXAMPLES.glob("*.yaml"))
    with sandbox.ndb.sharing_mysql():
        for file in files:
            apply(file)
        clusters = {file.stem: Running(sandbox, namespace, file.stem).settle() for file in files}

    minimal = clusters["minimal"]
    header, row = kubectl("get", "ndb", "minimal").splitlines()
    columns = "NAME REPLICA MANAGEMENT NODES DATA NODES MYSQL SERVERS AGE UP-TO-DATE STORAGE HEALTH"
    assert " ".join(header.split()) == columns
    assert row.split()[1:5] + row.split()[6:] == [
        "2",
        "Ready:2/2",
        "Ready:2/2",
        "Ready:1/1",
        "True",
        "OnVolumes",
        "AllNodesUp",
    ]
    assert minimal.get()["status"]["generatedRootPasswordSecretName"] == "minimal-mysqld-root-password"
    assert minimal.sql("SELECT 1") == [(1,)]
    assert {minimal.get(SERVICES, type)["spec"]["type"] for type in ("mgmd", "ndbmtd", "mysqld")} == {
        "ClusterIP"
    }
    pods = minimal.pods()
    assert pods["ndbmtd-0"]["spec"]["containers"][0]["resources"] == {"requests": {"memory": "959447040"}}

    assert clusters["persistent"].data_node_values("DataMemory") == {512 << 20}
    assert clusters["encrypted"].file_passwords() == {"change me"}

    application = clusters["application"]
    assert application.sql("SELECT COUNT(*) FROM shop.items", password="change me") == [(0,)]
    assert application.site.scripts_run == [
        ("application-mysqld-0", "application-schema_01-database.sql"),
        ("application-mysqld-0", "application-schema_02-tables.sql"),
    ]


def test_operators_in_two_namespaces_each_keep_to_their_own(
    sandbox, client, namespace, operator_process, request
):
    other = f"{namespace}-b"
    client.create(NAMESPACES, {"metadata": {"name": other}})
    request.addfinalizer(lambda: client.delete(NAMESPACES, "", other))
    operators = {
        watched: start_operator(operator_process, f"--watch-namespace={watched}")
        for watched in (namespace, other)
    }
    with sandbox.ndb.sharing_mysql():
        clusters = [
            Running(sandbox, watched).create(redundancyLevel=1, dataNode={"nodeCount": 1})
            for watched in operators
        ]
        assert [cluster.settle().sql("SELECT 1") for cluster in clusters] == [[(1,)], [(1,)]]
    for watched, operator in operators.items():
        assert {sent.namespace for sent in operator.requests()} - {""} == {watched}


def test_the_api_server_refuses_half_a_node_group(client, namespace):
    manifest = {"metadata": {"namespace": namespace, "name": "db"}, "spec": {"dataNode": {"nodeCount": 3}}}
    with pytest.raises(Invalid, match="multiple of redundancyLevel"):
        client.create(NDB_CLUSTERS, manifest)
