"""What an NdbCluster must do in real pods, wherever its operator runs and whatever its image.

A file that subclasses `NdbCases` supplies the fixtures `namespace` (a Cluster), `operator_log` (a function)
and `settings`. The cases share one cluster and run in order; those with `rows` in their names also run alone.
"""

import json

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.ndb import tls
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import (
    DATA_PODS,
    MANAGEMENT_PODS,
    NAME,
    ROOT_PASSWORD,
    SECOND_KEY,
    SQL_PODS,
    my_cnf,
    running_database,
)

ALL_PODS = MANAGEMENT_PODS + DATA_PODS + SQL_PODS


class NdbCases:
    @pytest.fixture(scope="class")
    @staticmethod
    def database(namespace, operator_log, settings):
        with running_database(namespace, settings) as database:
            yield database

    @pytest.fixture
    def disturb(self):
        """Called when a rollout has reached the data nodes."""
        return lambda: None

    def test_comes_up_with_each_pod_started_once(self, database):
        status = database.wait_until_up_to_date()
        counts = [status[f"ready{nodes}"] for nodes in ("ManagementNodes", "DataNodes", "MySQLServers")]
        assert counts == ["Ready:2/2"] * 3
        assert sorted(database.history.created_since(0)) == sorted(ALL_PODS)
        assert database.restarted_containers() == []
        assert not any("--initial" in database.arguments(pod) for pod in DATA_PODS)

    def test_servers_have_my_cnf_time_zones_and_the_named_init_scripts(self, database):
        query = (
            "SELECT @@max_connections, @@slow_query_log;"
            "SELECT CONVERT_TZ('2024-07-01 12:00', 'UTC', 'Europe/Berlin');"
            "SELECT user FROM mysql.user WHERE user IN ('clerk', 'stray')"
        )
        for pod in SQL_PODS:
            assert database.sql(pod, query).splitlines() == ["160\t1", "2024-07-01 14:00:00", "clerk"]

    def test_the_init_scripts_ran_on_one_server_and_a_plain_table_is_in_ndb(self, database):
        assert [database.setup_log(pod).count("Running schema_") for pod in SQL_PODS] == [2, 0]
        query = (
            "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_NAME = 'orders';"
            "CREATE TEMPORARY TABLE shop.scratch AS SELECT * FROM shop.answer; SELECT * FROM shop.scratch"
        )
        for pod in SQL_PODS:
            assert database.sql(pod, query).split() == ["ndbcluster", "42"]

    def test_root_logs_in_over_the_network_with_the_password_of_its_secret(self, database):
        for pod in SQL_PODS:
            assert database.sql(pod, "SELECT CURRENT_USER()", host="$NDB_POD_IP") == "root@%"

    def test_tls_encrypts_every_link_and_admits_only_holders_of_the_certificate(self, database):
        tls.assert_every_link_is_encrypted(database)
        assert tls.access_with(database, tls.api_certificate(database)) == (True, True)
        assert tls.access_with(database, {}) == (False, False)
        assert tls.access_with(database, tls.foreign_certificate(database)) == (False, False)
        assert "[ndbd(NDB)]" in database.bash(MANAGEMENT_PODS[0], "ndb_mgm -c localhost -e show")

    def test_tls_lets_a_sql_client_verify_the_services_name(self, database):
        service, authority = f"{NAME}-mysqld-ready", tls.secret_data(database, f"{NAME}-mysqld-authority")
        assert tls.verifies(database, service, authority)
        assert not tls.verifies(database, service, {"ca.crt": tls.api_certificate(database)["ndb-api-cert"]})

    def test_a_new_cluster_shows_the_same_rows_on_every_server(self, database):
        with Clients(database) as clients:
            clients.wait_for_more(1000)
        assert clients.failures == []
        database.assert_no_row_is_lost()

    def test_the_status_has_the_metrics_of_the_data_memory(self, database):
        shown = eventually(
            lambda: database.resource()["status"].get("dataMemory"), "the memory is in the status"
        )
        assert [(entry["pod"], entry["sizeBytes"]) for entry in shown] == [
            (pod, 100 << 20) for pod in DATA_PODS
        ]
        assert all(0 < entry["usedPercent"] < 50 for entry in shown)

    def test_a_label_reaches_the_running_pods_and_restarts_nothing(self, database):
        sections = ("managementNode", "dataNode", "mysqlNode")
        for team in ("shop", None):
            mark = database.change({name: {"ndbPodSpec": {"labels": {"team": team}}} for name in sections})
            database.wait_until_up_to_date()
            assert [pod["metadata"]["labels"].get("team") for pod in database.pods()] == [team] * len(
                ALL_PODS
            )
            assert database.history.created_since(mark) == []
        assert database.restarted_containers() == []

    def test_a_change_restarts_each_pod_once_in_order_and_keeps_the_rows(self, database, disturb):
        with Clients(database) as clients:
            mark = database.change(
                {"dataNode": {"config": {"DataMemory": "120M"}}, "mysqlNode": {"myCnf": my_cnf(170)}}
            )
            database.wait_until_replaced(MANAGEMENT_PODS, mark)
            before = clients.written()
            database.wait_until_replaced(DATA_PODS[:1], mark)
            disturb()
            database.wait_until_replaced(DATA_PODS, mark)
            while_data_nodes_restarted = clients.written() - before
            database.wait_until_up_to_date()

        print(f"{while_data_nodes_restarted} writes were made while the data nodes restarted")
        database.assert_stopped_in_order(DATA_PODS, mark)
        clients.assert_only_ndb_aborted_writes(restarts=2)
        assert while_data_nodes_restarted >= 10_000
        assert database.history.created_since(mark) == MANAGEMENT_PODS[::-1] + DATA_PODS + SQL_PODS[::-1]
        for pods in (MANAGEMENT_PODS, DATA_PODS, SQL_PODS):
            assert len(database.history.most_down_since(mark, pods)) == 1
        assert database.restarted_containers() == []
        assert [database.sql(pod, "SELECT @@max_connections") for pod in SQL_PODS] == ["170", "170"]
        query = (
            "SELECT config_value FROM ndbinfo.config_values JOIN ndbinfo.config_params "
            "ON config_param = param_number WHERE param_name = 'DataMemory'"
        )
        assert database.sql(SQL_PODS[0], query).split() == [str(120 << 20)] * 2
        database.assert_no_row_is_lost()

    @pytest.mark.long
    def test_a_server_on_a_new_disk_copies_accounts_views_and_routines_and_keeps_the_rows(self, database):
        with Clients(database):
            database.sql(SQL_PODS[1], "CREATE USER by_hand; GRANT EXECUTE ON FUNCTION shop.twice TO by_hand")
        database.replace_sql_disks(SQL_PODS[:1])

        query = "SHOW GRANTS FOR by_hand; SHOW GRANTS FOR clerk; SELECT * FROM shop.answer"
        assert database.sql(SQL_PODS[0], query) == database.sql(SQL_PODS[1], query)
        assert f"from {SQL_PODS[1]}" in database.setup_log(SQL_PODS[0])
        database.assert_no_row_is_lost()

    @pytest.mark.long
    def test_deleting_a_data_pod_with_its_arbitrator_keeps_the_rows(self, database):
        query = "SELECT DISTINCT arbitrator FROM ndbinfo.arbitrator_validity_detail"
        arbitrator = MANAGEMENT_PODS[int(database.sql(SQL_PODS[0], query)) - 1]
        with Clients(database) as clients:
            database.delete_pods([arbitrator, DATA_PODS[0]])
        clients.assert_only_ndb_aborted_writes(restarts=1)
        assert database.restarted_containers() == []
        database.assert_no_row_is_lost()

    def test_deleting_every_pod_at_once_keeps_the_rows(self, database):
        with Clients(database) as clients:
            database.delete_pods(ALL_PODS)
            clients.wait_for_more(1000)
        database.assert_no_row_is_lost()

    @pytest.mark.long
    def test_deleting_the_data_pods_under_running_servers_keeps_the_rows(self, database):
        with Clients(database) as clients:
            database.delete_pods(DATA_PODS)
            clients.wait_for_more(1000)
        database.assert_no_row_is_lost()

    @pytest.mark.long
    def test_a_cluster_that_is_deleted_and_made_again_keeps_the_rows(self, database):
        spec = database.resource()["spec"]
        mark = database.history.mark()
        with Clients(database):
            database.cluster.delete("ndbclusters", NAME)
            eventually(lambda: not database.pods(), "the pods are gone", database.patience)
        database.submit(spec)
        database.wait_until_up_to_date()
        database.assert_stopped_in_order(DATA_PODS, mark)
        assert database.condition("Healthy")["status"] == "True"
        database.assert_no_row_is_lost()

    @pytest.mark.long
    def test_encryption_wipes_one_data_node_at_a_time(self, database):
        with Clients(database) as clients:
            mark = database.change({"tdeSecretName": database.add_secret("second-key", SECOND_KEY)})
            database.wait_until_up_to_date()

        database.assert_stopped_in_order(DATA_PODS, mark)
        clients.assert_only_ndb_aborted_writes(restarts=2)
        assert database.history.created_since(mark) == MANAGEMENT_PODS[::-1] + DATA_PODS
        assert len(database.history.most_down_since(mark, DATA_PODS)) == 1
        assert database.restarted_containers() == []
        assert all("--initial" in database.arguments(pod) for pod in DATA_PODS)
        database.assert_no_row_is_lost()

    @pytest.mark.long
    def test_a_data_node_that_was_wiped_once_keeps_its_files_after_a_crash(self, database):
        versions = [event["object"] for event in database.history.events]
        data_pods = [pod for pod in versions if pod["metadata"]["name"] in DATA_PODS]
        assert not any("--initial" in json.dumps(pod["spec"]) for pod in data_pods)

        def started_again():
            pod = database.cluster.get("pods", DATA_PODS[1])
            container = pod["status"]["containerStatuses"][0]
            return container["restartCount"] == 1 and container["ready"]

        assert "--initial" in database.arguments(DATA_PODS[1])
        database.signal(DATA_PODS[1], "KILL")
        eventually(started_again, "the data node's container has started again", database.patience)
        assert "--initial" not in database.arguments(DATA_PODS[1])
        database.assert_no_row_is_lost()

    def test_no_password_is_in_an_object_a_log_or_a_command_line(self, database, operator_log):
        kinds = "ndbclusters,statefulsets,controllerrevisions,configmaps,events"
        places = {
            "pods": json.dumps(database.history.events),
            "objects": database.cluster.kubectl("get", kinds, "--output=json"),
            "pod logs": "".join([*database.earlier_logs, database.logs()]),
            "command lines": str([database.arguments(pod) for pod in DATA_PODS + SQL_PODS]),
            "operator log": operator_log(),
        }
        words = [password.split()[0] for password in (ROOT_PASSWORD, SECOND_KEY)]
        words += [database.operator_password(), "PRIVATE KEY"]
        assert all(NAME in text for place, text in places.items() if place != "operator log")
        assert [(place, word) for place, text in places.items() for word in words if word in text] == []

    def test_no_script_lacked_a_program_and_no_hook_failed(self, database):
        events = json.dumps(database.cluster.list("events"), indent=1)
        lines = "".join([*database.earlier_logs, database.logs(), events]).splitlines()
        assert [line for line in lines if "command not found" in line] == []
        assert database.events("FailedPreStopHook") == []
