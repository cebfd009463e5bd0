"""The model goes down when a real cluster would, and only then."""

import pytest

from controller.sandbox.ndb.management import requests
from controller.sandbox.ndb.model import failures
from controller.sandbox.ndb.model.state import RefusedError
from tests.support.ndb.simulated_cluster import SimulatedCluster, place_table

ENCRYPTED = "EncryptedFileSystem=1"


def test_a_first_start_waits_for_every_node_however_long():
    sim = SimulatedCluster()
    sim.configure()
    sim.start(3, wait=600)
    assert sim.data_status() == {3: ("STARTING", 0), 4: ("NO_CONTACT", 0)}
    sim.start(4)
    assert sim.up == [3, 4]


def test_a_data_node_waits_for_a_management_server():
    sim = SimulatedCluster()
    sim.start(3, 4, wait=60)
    assert sim.up == []
    sim.configure()
    sim.wait(3)
    assert sim.up == [3, 4]


def test_a_rolling_restart_is_no_outage_and_picks_up_the_new_configuration():
    sim = SimulatedCluster.running(4)
    sim.configure(4, generation=2, ndbd="DataMemory=200M")
    sim.restart(3, 5, 4)
    assert {i: node.config.generation for i, node in sim.cluster.serving().items()} == {
        3: 2,
        5: 2,
        4: 2,
        6: 1,
    }
    assert sim.causes == []


def test_losing_one_node_group_takes_down_the_others():
    sim = SimulatedCluster.running(4)
    sim.kill(5, 6)
    assert (sim.causes, sim.up) == (["NodeGroupLost"], [])
    assert sim.nodes[3].exit.code == 255


def test_a_partner_that_is_still_starting_keeps_nothing_alive():
    sim = SimulatedCluster.running()
    sim.kill(3)
    sim.start(3, wait=1)
    sim.kill(4)
    assert sim.causes == ["NodeGroupLost"]


@pytest.mark.parametrize(
    ("config", "servers_down", "causes"),
    [
        ({}, (1,), []),
        ({}, (1, 2), ["NoArbitrator"]),
        ({"mgmd": "ArbitrationRank=0"}, (), ["NoArbitrator"]),
        ({"ndbd": "Arbitration=Disabled"}, (1, 2), []),
        ({"data": 4}, (1, 2), []),
        ({"data": 3, "replicas": 3}, (1, 2), []),
    ],
)
def test_half_of_the_nodes_need_an_arbitrator_to_go_on(config, servers_down, causes):
    sim = SimulatedCluster.running(**config)
    sim.kill(*servers_down, 4)
    assert sim.causes == causes


def test_status_shows_a_killed_node_as_started_for_a_moment_and_then_in_group_zero():
    sim = SimulatedCluster.running(4)
    sim.kill(6, wait=0.1)
    assert sim.data_status()[6] == ("STARTED", 1)
    sim.wait(1)
    assert sim.data_status()[6] == ("NO_CONTACT", 0)
    sim.start(6, wait=1)
    assert sim.data_status()[6] == ("STARTING", 0)


def test_a_node_that_lost_its_files_copies_them_from_its_partner():
    sim = SimulatedCluster.running()
    database = sim.cluster.database
    sim.kill(4)
    sim.cluster.erase(sim.volumes[4], "lost")
    sim.start(4)
    assert sim.volumes[4].files.database is database
    assert sim.causes == []


@pytest.mark.parametrize(("wiped", "survives"), [((), True), ((3,), True), ((3, 4), False)])
def test_a_cold_start_keeps_the_data_unless_every_copy_is_wiped(wiped, survives):
    sim = SimulatedCluster.running()
    database = sim.cluster.database
    sim.kill(3, 4)
    for node_id in (3, 4):
        sim.start(node_id, initial=node_id in wiped)
    assert sim.up == [3, 4]
    assert (sim.cluster.database is database) == survives
    assert ("DataLost" in sim.causes) != survives


def test_a_cold_start_goes_ahead_without_a_node_but_not_without_a_group():
    sim = SimulatedCluster.running(4)
    sim.kill(3, 4)
    sim.start(3, 4, wait=40)
    assert sim.nodes[3].exit.error == 2353
    sim.start(3, 5, 6, wait=20)
    assert sim.up == []
    sim.wait(20)
    assert sim.up == [3, 5, 6]


@pytest.mark.parametrize(("ndbd", "up"), [("", []), ("StartPartitionedTimeout=10000", [3])])
def test_half_of_a_cluster_starts_alone_only_if_it_is_told_to(ndbd, up):
    sim = SimulatedCluster.running(ndbd=ndbd)
    sim.kill(3, 4)
    sim.start(3, wait=600)
    assert sim.up == up


def test_a_signal_aborts_transactions_and_loses_the_last_commits_but_an_orderly_stop_does_not():
    signalled, stopped = SimulatedCluster.running(), SimulatedCluster.running()
    for node_id in (3, 4):
        signalled.cluster.terminate(signalled.nodes[node_id])
    requests.stop(stopped.cluster, stopped.nodes[1].config, [3], abort=False, force=False)
    stopped.wait(10)
    requests.stop_all(stopped.cluster)

    assert (signalled.cluster.aborts, signalled.cluster.lost_commits) == (["pod-3", "pod-4"], 1)
    assert (stopped.up, stopped.cluster.aborts, stopped.cluster.lost_commits) == ([], [], 0)


def test_the_master_does_not_stop_while_a_node_starts_even_by_force_but_that_node_does():
    sim = SimulatedCluster.running(4)
    sim.kill(6)
    sim.start(6, wait=1)

    def stop(node_id, force):
        requests.stop(sim.cluster, sim.nodes[1].config, [node_id], abort=False, force=force)

    for node_id, force, code in [(3, False, "5063"), (6, False, "5063"), (3, True, "5026")]:
        with pytest.raises(RefusedError, match=code):
            stop(node_id, force)
    stop(6, force=True)
    assert sim.nodes[6].exit
    stop(3, force=False)
    sim.wait(10)
    assert sim.up == [4, 5]


def test_a_server_that_misses_a_node_is_no_arbitrator():
    sim = SimulatedCluster.running()
    sim.nodes[2].missing.add(4)
    assert (sim.data_status(1)[4][0], sim.data_status(2)[4][0]) == ("STARTED", "NO_CONTACT")
    sim.kill(1, 4)
    assert sim.causes == ["NoArbitrator"]


@pytest.mark.parametrize(
    ("ndbd", "measured"),
    [
        ("DataMemory=100M", 848),
        (
            "DataMemory=32M\nSharedGlobalMemory=20M\nDiskPageBufferMemory=4M\nRedoBuffer=8M\n"
            "LongMessageBuffer=8M\nBackupLogBufferSize=4M\nMaxNoOfConcurrentOperations=4096",
            393,
        ),
    ],
)
def test_a_node_takes_the_memory_that_a_real_one_was_measured_to(ndbd, measured):
    node = SimulatedCluster.running(ndbd=ndbd).nodes[3]
    assert failures.resident_bytes(node.config.nodes[3]) >> 20 == pytest.approx(measured, rel=0.02)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"ndbd": "FragmentLogFileSize=32M"}),
        ({}, {"ndbd": "NoOfFragmentLogParts=8"}),
        ({}, {"ndbd": ENCRYPTED, "password": "a"}),
        ({"ndbd": ENCRYPTED, "password": "a"}, {}),
        ({"ndbd": ENCRYPTED, "password": "a"}, {"ndbd": ENCRYPTED, "password": "b"}),
    ],
)
def test_files_of_another_layout_or_key_need_an_initial_restart(before, after):
    sim = SimulatedCluster.running(**before)
    sim.configure(ndbd=after.get("ndbd", ""))
    sim.restart(4, password=after.get("password"))
    assert (sim.nodes[4].exit.code, sim.up) == (255, [3])
    sim.start(4, initial=True, password=after.get("password"))
    assert (sim.causes, sim.up) == ([], [3, 4])
    assert sim.cluster.history[-1].initial


def test_a_new_node_cannot_join_until_every_old_one_knows_it():
    sim = SimulatedCluster.running()
    sim.configure(new=2, generation=2)
    sim.restart(3)
    sim.start(5)
    assert sim.nodes[5].exit.code == 255
    sim.restart(4)
    sim.start(5)
    assert sim.data_status()[5] == ("STARTED", -256)


def test_added_nodes_keep_their_group_whatever_the_configuration_says():
    sim = SimulatedCluster.running()
    sim.configure_new_nodes()
    sim.start(5, 6)
    requests.create_nodegroup(sim.cluster, (5, 6))
    assert sim.data_status()[5] == ("STARTED", -256)
    sim.restart(5, initial=True)
    assert sim.data_status()[5] == ("STARTED", 1)


def test_a_sql_server_that_predates_the_new_nodes_cannot_spread_a_table():
    sim = SimulatedCluster.running()
    old = sim.connect_api(148)
    place_table(sim.cluster, old, ("db", "t"))
    sim.configure_new_nodes()
    sim.start(5, 6)
    requests.create_nodegroup(sim.cluster, (5, 6))
    with pytest.raises(RefusedError):
        place_table(sim.cluster, old, ("db", "t"))
    assert sim.cluster.database.tables["db", "t"] == {0}
    place_table(sim.cluster, sim.connect_api(147), ("db", "t"))
    assert sim.cluster.database.tables["db", "t"] == {0, 1}


def test_overlapping_graceful_stops_are_both_accepted_and_end_the_cluster():
    sim = SimulatedCluster.running()
    sessions = {node_id: sim.session() for node_id in (4, 3)}
    for node_id, session in sessions.items():
        assert session.receive(f"stop v2\nnode: {node_id}\nabort: 0\n\n".encode()) == b""
        sim.wait(1)
    sim.wait(10)
    assert all(b"result: Ok" in session.receive() for session in sessions.values())
    assert sim.causes == ["NodeGroupLost"]


def test_a_careless_stop_is_noted_although_the_cluster_survives():
    sim = SimulatedCluster.running(4, replicas=4)
    sim.cluster.terminate(sim.nodes[3])
    assert sim.cluster.risks == []
    sim.cluster.terminate(sim.nodes[4])
    assert [risk.message for risk in sim.cluster.risks] == ["pod-4 was stopped while node 3 was not started"]
    assert sim.causes == []


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"ndbd": "DataMemry=1G"}, "Unknown parameter: DataMemry"),
        ({"ndbd": "DataMemory=1G\ndatamemory=1G"}, "specified twice"),
        *(({"ndbd": f"DataMemory={text}"}, "Illegal value") for text in ("100m", "1.5G", "100Mi", "1")),
        ({"ndbd": "EncryptedFileSystem=true"}, "Illegal value"),
        ({"ndbd": "ODirect=on"}, "Illegal value"),
        ({"ndbd": "TransactionMemory=1G\nMaxNoOfLocalScans=64"}, "cannot be set together"),
        ({"data": 3}, "Nodegroup 1 has 1 members"),
        ({"mgmd": "[nonsense]"}, "Unknown section"),
    ],
)
def test_a_management_server_exits_on_a_bad_file(config, complaint):
    sim = SimulatedCluster()
    sim.configure(**config)
    assert sim.nodes[1].exit.code == 1
    assert complaint in sim.nodes[1].exit.message
