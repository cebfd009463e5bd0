"""What an NdbCluster must do in real pods, wherever its operator runs and whatever its image.

A file that subclasses `NdbCases` supplies the fixtures `namespace` (a Cluster), `operator_log` (a function)
and `settings`. The cases share one cluster and run in order.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.history import PodHistory, serving
from tests.e2e.ndb.clerk import Clerk
from tests.e2e.ndb.database import (
    DATA_PODS,
    FIRST_KEY,
    MANAGEMENT_PODS,
    NAME,
    ROOT_PASSWORD,
    SECOND_KEY,
    SELECTOR,
    SQL_PODS,
    Database,
    my_cnf,
)
from tests.e2e.shell import CommandFailed


@dataclass(frozen=True)
class Settings:
    image: str | None
    encrypted_at_first: bool
    storage_class: str | None = None
    patience: float = 420


# Named here so that the report of a failure can show them.
@pytest.mark.usefixtures("namespace", "operator_log")
class NdbCases:
    @pytest.fixture(scope="class")
    @staticmethod
    def database(namespace, operator_log, settings):
        with PodHistory(namespace, SELECTOR) as history:
            database = Database(namespace, history, settings.patience)
            key = FIRST_KEY if settings.encrypted_at_first else None
            database.create(image=settings.image, storage_class=settings.storage_class, key=key)
            database.wait_until_up_to_date()
            yield database

    @pytest.fixture(scope="class")
    @staticmethod
    def clerk(database):
        clerk = Clerk(database)
        clerk.start()
        return clerk

    @pytest.fixture
    def disturb(self):
        """Called when a rollout has reached the data nodes."""
        return lambda: None

    def test_comes_up_with_each_pod_started_once(self, database):
        status = database.wait_until_up_to_date()
        counts = [status[f"ready{nodes}"] for nodes in ("ManagementNodes", "DataNodes", "MySQLServers")]
        assert counts == ["Ready:2/2"] * 3
        assert sorted(database.history.created_since(0)) == sorted(MANAGEMENT_PODS + DATA_PODS + SQL_PODS)
        assert all(map(serving, database.pods()))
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

    def test_root_logs_in_over_the_network_with_the_password_of_its_secret(self, database):
        def account_on(pod):
            try:
                return database.sql(pod, "SELECT CURRENT_USER()", host="$NDB_POD_IP")
            except CommandFailed as refusal:
                return str(refusal)

        # The operator makes the account on one server, and it is the engine that shares it with the others.
        enough = all if database.has_engine() else any
        accounts = [account_on(pod) for pod in SQL_PODS]
        assert enough(account == "root@%" for account in accounts), accounts

    def test_a_change_restarts_each_pod_once_in_order_and_keeps_the_rows(self, database, clerk, disturb):
        files = None if clerk.engine else database.stand_in_files()
        mark = database.change(
            {"dataNode": {"config": {"DataMemory": "120M"}}, "mysqlNode": {"myCnf": my_cnf(170)}}
        )
        eventually(
            lambda: DATA_PODS[0] in database.history.created_since(mark),
            "the rollout reaches the data nodes",
            database.patience,
        )
        disturb()
        database.wait_until_up_to_date()

        assert database.history.created_since(mark) == MANAGEMENT_PODS[::-1] + DATA_PODS + SQL_PODS[::-1]
        for pods in (MANAGEMENT_PODS, DATA_PODS, SQL_PODS):
            assert len(database.history.most_down_since(mark, pods)) == 1
        assert database.restarted_containers() == []
        assert [database.sql(pod, "SELECT @@max_connections") for pod in SQL_PODS] == ["170", "170"]
        if clerk.engine:
            query = (
                "SELECT config_value FROM ndbinfo.config_values JOIN ndbinfo.config_params "
                "ON config_param = param_number WHERE param_name = 'DataMemory'"
            )
            assert database.sql(SQL_PODS[0], query).split() == [str(120 << 20)] * 2
        else:
            assert database.stand_in_files() == [{**old, "DataMemory": 120 << 20} for old in files]
        clerk.assert_no_row_is_lost()

    def test_a_new_encryption_key_wipes_one_data_node_at_a_time(self, database, clerk, settings):
        files = None if clerk.engine else database.stand_in_files()
        mark = database.change({"tdeSecretName": database.add_secret("second-key", SECOND_KEY)})
        database.wait_until_up_to_date()

        # Turning encryption on changes config.ini; another key does not.
        management = [] if settings.encrypted_at_first else MANAGEMENT_PODS[::-1]
        assert database.history.created_since(mark) == management + DATA_PODS
        assert len(database.history.most_down_since(mark, DATA_PODS)) == 1
        assert database.restarted_containers() == []
        assert all("--initial" in database.arguments(pod) for pod in DATA_PODS)
        if not clerk.engine:
            key = hashlib.sha256(SECOND_KEY.encode()).hexdigest()
            assert database.stand_in_files() == [{**old, "key": key} for old in files]
        clerk.assert_no_row_is_lost()

    def test_a_data_node_that_was_wiped_once_keeps_its_files_when_it_next_ends(self, database, clerk):
        versions = [event["object"] for event in database.history.events]
        data_pods = [pod for pod in versions if pod["metadata"]["name"] in DATA_PODS]
        assert not any("--initial" in json.dumps(pod["spec"]) for pod in data_pods)

        def started_again():
            pod = database.cluster.get("pods", DATA_PODS[1])
            container = pod["status"]["containerStatuses"][0]
            return container["restartCount"] == 1 and container["ready"]

        assert "--initial" in database.arguments(DATA_PODS[1])
        # The container takes the shell with it, which may or may not have exited by then.
        with contextlib.suppress(CommandFailed):
            database.bash(DATA_PODS[1], "kill 1")
        eventually(started_again, "the data node's container has started again", database.patience)
        assert "--initial" not in database.arguments(DATA_PODS[1])
        clerk.assert_no_row_is_lost()

    def test_no_password_is_in_an_object_a_log_or_a_command_line(self, database, operator_log):
        kinds = "ndbclusters,statefulsets,controllerrevisions,configmaps,events"
        places = {
            "pods": json.dumps(database.history.events),
            "objects": database.cluster.kubectl("get", kinds, "--output=json"),
            "pod logs": "".join([*database.earlier_logs, database.logs()]),
            "command lines": str([database.arguments(pod) for pod in DATA_PODS + SQL_PODS]),
            "operator log": operator_log(),
        }
        words = [password.split()[0] for password in (ROOT_PASSWORD, FIRST_KEY, SECOND_KEY)]
        words.append(database.operator_password())
        assert all(NAME in text for place, text in places.items() if place != "operator log")
        assert [(place, word) for place, text in places.items() for word in words if word in text] == []

    def test_scripts_call_no_program_that_the_image_lacks(self, database):
        events = json.dumps(database.cluster.list("events"), indent=1)
        lines = "".join([*database.earlier_logs, database.logs(), events]).splitlines()
        assert [line for line in lines if "command not found" in line] == []
