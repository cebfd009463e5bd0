"""NdbCluster under the chart's Deployment: two replicas, namespaced rights, `restricted` pods throughout."""

import re
from collections import defaultdict

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.ndb.cases import NdbCases
from tests.e2e.ndb.database import NAME, SQL_PODS
from tests.e2e.releases import NDB_RELEASE


def uids(database):
    return {pod["metadata"]["uid"] for pod in database.pods() if "deletionTimestamp" not in pod["metadata"]}


class TestInCluster(NdbCases):
    @pytest.fixture
    def disturb(self, node, cluster):
        return lambda: NDB_RELEASE.kill_leader(node, cluster)

    def test_only_the_killed_replica_ever_restarted(self, cluster):
        pods = NDB_RELEASE.ready_pods(cluster)
        assert sorted(pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods) == [0, 1]

    def test_the_network_policy_names_the_operators_pods(self, cluster, database):
        """The node has no network plugin that enforces policies."""
        [peer] = database.cluster.get("networkpolicies", f"{NAME}-ndb-ports")["spec"]["ingress"][1]["from"]
        namespace = cluster.get("namespaces", NDB_RELEASE.namespace)
        assert peer["namespaceSelector"]["matchLabels"].items() <= namespace["metadata"]["labels"].items()
        for pod in NDB_RELEASE.ready_pods(cluster):
            assert peer["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()

    def test_the_leader_exports_the_databases_metrics(self, cluster, database):
        holder = NDB_RELEASE.lease_holder(cluster)
        (leader,) = [
            pod for pod in NDB_RELEASE.ready_pods(cluster) if holder.startswith(pod["metadata"]["name"])
        ]
        # With no scraper named, the chart serves the page only on the pod's loopback.
        get = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8080/metrics').read().decode())"
        own = cluster.within(NDB_RELEASE.namespace)

        def scrape():
            page = own.kubectl("exec", leader["metadata"]["name"], "--", "python", "-c", get)
            values = defaultdict(list)
            for name, value in re.findall(r"^kubestage_ndb_(\w+)\{.*\} (\S+)", page, re.MULTILINE):
                values[name].append(float(value))
            assert len(values["data_memory_used_bytes"]) == len(values["sql_connections"]) == 2, values
            return values

        values = eventually(scrape, "both data nodes and both SQL servers have been read", 90)
        print(dict(values))
        query = "SELECT DISTINCT total FROM ndbinfo.memoryusage WHERE memory_type = 'Data memory'"
        size = values["data_memory_used_bytes"][0] + values["data_memory_free_bytes"][0]
        assert size == int(database.sql(SQL_PODS[0], query))
        assert values["redo_log_size_bytes"] == [16 * 16 * 2**20] * 2
        assert min(values["redo_buffer_size_bytes"] + values["sql_connections"]) > 0
        assert (values["node_state"], values["api_slots_used"]) == ([1] * 6, [4])

    def test_the_charts_rights_were_enough(self, node, cluster, database):
        NDB_RELEASE.assert_never_refused(node, cluster)

    def test_uninstalling_keeps_the_crd_and_the_database(self, request, node, cluster, database):
        name = "ndbclusters.mysql.oracle.com"
        crd = cluster.get("customresourcedefinitions", name)["metadata"]
        assert crd["annotations"]["meta.helm.sh/release-namespace"] == NDB_RELEASE.namespace
        before = uids(database)

        NDB_RELEASE.helm(node, "uninstall", "kubestage")
        eventually(lambda: not cluster.within(NDB_RELEASE.namespace).list("pods"), "the operator is gone")
        request.addfinalizer(lambda: NDB_RELEASE.install(node))

        assert "deletionTimestamp" not in cluster.get("customresourcedefinitions", name)["metadata"]
        assert "deletionTimestamp" not in database.cluster.get("ndbclusters", NAME)["metadata"]
        assert uids(database) == before
