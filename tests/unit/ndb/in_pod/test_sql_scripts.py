"""The SQL pods' probe and stop hook in a real bash, with a stand-in for the `mysql` client."""

import time

import pytest

from controller.kube.resources import PODS
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.shell import ScriptPod


@pytest.mark.parametrize(
    ("idle", "data_nodes", "participants", "code"),
    [(1, 2, 1, 0), (0, 2, 10, 0), (0, 2, 0, 1), (0, 0, 0, 1), (0, 0, 2, 1), (1, 2, None, 0), (0, 2, None, 1)],
    ids=["idle", "busy", "setting up", "cluster down", "cluster just lost", "no count", "no count, not idle"],
)
def test_a_server_is_ready_while_it_can_use_ndb_however_busy(tmp_path, idle, data_nodes, participants, code):
    rows = {
        "idle": idle,
        "Ndb_number_of_ready_data_nodes": data_nodes,
        "Ndb_schema_participant_count": participants,
    }
    pod = ScriptPod(tmp_path)
    answer = "".join(f"{name}\t{value}\n" for name, value in rows.items() if value is not None)
    pod.program("mysql", f"printf '{answer}'")
    assert pod.run("mysqld-healthcheck.sh", "/data")[0] == code


def test_a_server_that_does_not_answer_is_not_ready(tmp_path):
    pod = ScriptPod(tmp_path)
    pod.program("mysql", "echo 'ERROR 2002' >&2; exit 1")
    assert pod.run("mysqld-healthcheck.sh", "/data") == (1, "ERROR 2002\n")


def test_a_deleted_server_runs_on_until_it_has_left_the_ready_service(tmp_path):
    spec = FakeNdbCluster.running().manifest(PODS, "db-mysqld-0")["spec"]
    (container,) = spec["containers"]
    script = container["lifecycle"]["preStop"]["exec"]["command"][1].rpartition("/")[2]

    began = time.monotonic()
    assert ScriptPod(tmp_path).run(script) == (0, "")

    assert time.monotonic() - began >= 5
    assert spec["terminationGracePeriodSeconds"] >= 5 + 30
    assert container["readinessProbe"]["timeoutSeconds"] >= 5
