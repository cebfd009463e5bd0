"""Every kind of change, on running clusters. Each test takes one cluster through several, to save its start."""

import json

from controller.kube.resources import PODS, SERVICES
from tests.support.ndb.sandbox_cluster import VOLUME, Running, start_operator
from tests.support.sandbox.polling import eventually

MANAGEMENT = ["mgmd-1", "mgmd-0"]
DATA = ["ndbmtd-0", "ndbmtd-1"]
WIPED = ["ndbmtd-0!", "ndbmtd-1!"]
ACCESS_DENIED = 1045


def test_sql_servers_change_with_the_fewest_restarts(sandbox, namespace, operator_process, kubectl):
    start_operator(operator_process)
    cluster = Running(sandbox, namespace).create(
        mysqlNode={"myCnf": "max-connections=300", "pvcSpec": VOLUME}
    )
    cluster.settle().write_row()
    my_cnf_restarts_only_sql_servers(cluster)
    scaling_within_the_slots_restarts_nothing(cluster, kubectl)
    more_slots_restart_the_nodes_that_count_them(cluster)
    load_balancers_keep_their_addresses(cluster)
    settings_come_and_go_without_a_restart(cluster)
    root_follows_its_host_and_its_secret(cluster)


def my_cnf_restarts_only_sql_servers(cluster):
    assert cluster.sql("SELECT @@max_connections") == [(300,)]
    claim = cluster.get(PODS, "mysqld-0")["spec"]["volumes"][0]["persistentVolumeClaim"]
    assert cluster.change(mysqlNode={"myCnf": "\ufeff# why\r\n[mysqld]\r\nmax_connections = 300\r\n"}) == []
    cluster.patch(mysqlNode={"myCnf": "max-conections=400"})
    cluster.fails_with("max-conections")
    assert cluster.change(mysqlNode={"myCnf": "max-connections=400"}) == ["mysqld-0"]
    assert cluster.sql("SELECT @@max_connections") == [(400,)]
    assert cluster.get(PODS, "mysqld-0")["spec"]["volumes"][0]["persistentVolumeClaim"] == claim
    assert cluster.config_number() == 1


def scaling_within_the_slots_restarts_nothing(cluster, kubectl):
    with cluster.starts() as started:
        kubectl("scale", "ndb/db", "--replicas=3")
        assert cluster.settle().has_row(pod="mysqld-2")
        scale = json.loads(kubectl("get", "ndb/db", "--subresource=scale", "-o=json"))["status"]
        assert (
            len(kubectl("get", "pods", "-l", scale["selector"], "-o=name").split()) == scale["replicas"] == 3
        )
        kubectl("scale", "ndb/db", "--replicas=1")
        cluster.settle()
    assert (sorted(started), cluster.config_number()) == (["mysqld-1", "mysqld-2"], 1)


def more_slots_restart_the_nodes_that_count_them(cluster):
    assert cluster.change(mysqlNode={"maxNodeCount": 4, "connectionPoolSize": 2}) == [
        *MANAGEMENT,
        *DATA,
        "mysqld-0",
    ]
    slots = {node.id: node.connected for node in eventually(lambda: pool_of(cluster, 2))}
    assert [id for id in slots if slots[id]] == [148, 149]
    assert (len(slots), cluster.config_number()) == (1 + 4 * 2 + 2, 2)
    assert cluster.has_row()


def pool_of(cluster, size):
    slots = cluster.status().api_nodes
    return slots if sum(slot.connected for slot in slots) == size else None


def load_balancers_keep_their_addresses(cluster):
    def services(field):
        return [cluster.get(SERVICES, f"{type}-ready")["spec"][field] for type in ("mgmd", "mysqld")]

    addresses = services("clusterIP")
    for enabled, type in ((True, "LoadBalancer"), (False, "ClusterIP")):
        switch = {"enableLoadBalancer": enabled}
        assert cluster.change(managementNode=switch, mysqlNode=switch) == []
        assert (services("type"), services("clusterIP")) == ([type, type], addresses)


def settings_come_and_go_without_a_restart(cluster):
    def service():
        return cluster.get(SERVICES, "mysqld-ready")

    before = service()["spec"]
    balancer = {"loadBalancerClass": "example.com/lb", "loadBalancerSourceRanges": ["192.0.2.0/24"]}
    settings = {
        "service": balancer | {"annotations": {"internal": "true"}},
        "ndbPodSpec": {"labels": {"team": "a"}},
    }
    assert cluster.change(mysqlNode=settings | {"enableLoadBalancer": True}) == []
    assert service()["spec"].items() >= balancer.items()
    assert cluster.get(PODS, "mysqld-0")["metadata"]["labels"]["team"] == "a"

    edit = {"spec": {"ports": [before["ports"][0] | {"port": 1}], "selector": {"more": "1"}}}
    cluster.client.patch(SERVICES, cluster.namespace, "db-mysqld-ready", edit)
    eventually(lambda: [port["port"] for port in service()["spec"]["ports"]] == [3306])
    with cluster.starts() as started:
        cluster.patch(mysqlNode={"ndbPodSpec": {"priorityClassName": "missing"}})
        cluster.fails_with("no PriorityClass with name missing")
        cluster.change(mysqlNode={"enableLoadBalancer": False, "service": None, "ndbPodSpec": None})
    assert (started, service()["spec"]) == ([], before)
    assert "internal" not in service()["metadata"]["annotations"]
    assert "team" not in cluster.get(PODS, "mysqld-0")["metadata"]["labels"]


def root_follows_its_host_and_its_secret(cluster):
    def admitted():
        return [source for source in ("127.0.0.2", "127.0.0.3") if cluster.has_row(source=source)]

    for host, expected in (
        ("192.0.2.1", []),
        ("127.0.0.2", ["127.0.0.2"]),
        ("%", ["127.0.0.2", "127.0.0.3"]),
    ):
        assert cluster.change(mysqlNode={"rootHost": host}) == []
        assert admitted() == expected
    assert sorted(cluster.sql("SELECT host FROM mysql.user WHERE user = 'root'")) == [("%",), ("localhost",)]

    cluster.set_secret("own-root", "it's \\ mine")
    assert cluster.change(mysqlNode={"rootPasswordSecretName": "own-root"}) == []
    assert cluster.has_row(password="it's \\ mine")
    cluster.set_secret("own-root", "rotated")
    eventually(lambda: cluster.has_row(password="rotated"))
    assert cluster.sql("SELECT 1", password="it's \\ mine") == ACCESS_DENIED


def test_data_survives_every_change_to_the_data_nodes(sandbox, namespace, operator_process):
    operator = start_operator(operator_process)
    cluster = Running(sandbox, namespace)
    cluster.create(image="registry.example/ndb:8.4.5", dataNode={"nodeCount": 2, "pvcSpec": VOLUME})
    cluster.settle().write_row()
    for step in (
        mistakes_touch_no_pod_and_corrections_reach_the_nodes,
        an_upgrade_restarts_each_node_once,
        each_key_change_wipes_each_node_once,
        tables_spread_over_new_node_groups,
    ):
        step(cluster)
        assert cluster.has_row(), step.__name__
    assert "s3cret" not in operator.log()


def mistakes_touch_no_pod_and_corrections_reach_the_nodes(cluster):
    before = cluster.uids()
    for section, name, value, cause in (
        ("dataNode", "DataMemroy", "200M", "did you mean DataMemory?"),
        ("dataNode", "NoOfReplicas", 3, "is set by spec.redundancyLevel"),
        ("dataNode", "UseShm", True, "takes all data nodes down"),
        ("managementNode", "ArbitrationRnak", 2, "did you mean ArbitrationRank?"),
    ):
        cluster.patch(**{section: {"config": {name: value}}})
        cluster.fails_with(cause)
        cluster.patch(**{section: {"config": None}})
    assert cluster.settle().uids() == before

    corrected = {
        "dataNode": {"config": {"DataMemory": "200M"}},
        "managementNode": {"config": {"ArbitrationRank": 2}},
    }
    assert cluster.change(**corrected) == MANAGEMENT + DATA
    assert cluster.data_node_values("DataMemory") == {200 << 20}
    assert cluster.data_nodes()[3].config.nodes[1].values["ArbitrationRank"] == 2
    assert cluster.config_number() == cluster.config_number(from_node=4) == 2


def an_upgrade_restarts_each_node_once(cluster):
    assert {node.version for node in cluster.status().data_nodes} == {"8.4.5"}
    assert cluster.change(image="registry.example/ndb:9.7.0") == [*MANAGEMENT, *DATA, "mysqld-0"]
    assert {node.version for node in cluster.status().data_nodes} == {"9.7.0"}


def each_key_change_wipes_each_node_once(cluster):
    passwords = {"first": "s3cret; it's one", "second": "s3cret two"}
    for name, password in passwords.items():
        cluster.set_secret(name, password)
    for name, restarts in (("first", MANAGEMENT + WIPED), ("second", WIPED), (None, MANAGEMENT + WIPED)):
        assert cluster.change(tdeSecretName=name) == restarts
        assert cluster.file_passwords() == {passwords.get(name)}
        manifests = json.dumps(cluster.pods())
        assert "s3cret" not in manifests and "--initial" not in json.dumps(cluster.pods()["ndbmtd-0"])

    with cluster.starts() as started:
        cluster.sandbox.kubelet.crash(cluster.namespace, "db-ndbmtd-1")
        eventually(lambda: cluster.get(PODS, "ndbmtd-1")["status"]["containerStatuses"][0]["restartCount"])
        eventually(lambda: len(cluster.data_nodes()) == 2)
    assert started == ["ndbmtd-1"]


def tables_spread_over_new_node_groups(cluster):
    cluster.settle().sql("CREATE TABLE `my-app`.a (id INT PRIMARY KEY) ENGINE=NDB MAX_ROWS=1000000")
    cluster.sql("CREATE TABLE `my-app`.b (id INT PRIMARY KEY) ENGINE=NDB PARTITION BY KEY (id) PARTITIONS 2")
    cluster.change(dataNode={"nodeCount": 6})
    groups = {3: 0, 4: 0, 5: 1, 6: 1, 7: 2, 8: 2}
    assert {node.id: node.group for node in cluster.status().data_nodes} == groups
    assert cluster.sql("SELECT COUNT(DISTINCT current_primary) FROM ndbinfo.table_fragments") == [(6,)]

    started = cluster.change(freeAPISlots=3)
    waves = [started[:2], sorted(started[2:5]), sorted(started[5:])]
    assert waves == [MANAGEMENT, ["ndbmtd-0", "ndbmtd-2", "ndbmtd-4"], ["ndbmtd-1", "ndbmtd-3", "ndbmtd-5"]]
    assert cluster.site.cluster.database.groups == groups
    assert cluster.site.reorganized == ["`my-app`.`it's`"]
