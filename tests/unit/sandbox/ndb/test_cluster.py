"""The model goes down when a real cluster would, and only then."""

import pytest

from controller.sandbox.ndb.management import requests
from controller.sandbox.ndb.model import deaths
from controller.sandbox.ndb.model.state import RefusedError
from tests.support.ndb.simulated_cluster import Bench

ENCRYPTED = "EncryptedFileSystem=1"


def test_a_first_start_waits_for_every_node_however_long():
    bench = Bench()
    bench.configure()
    bench.start(3, wait=600)
    assert bench.data_status() == {3: ("STARTING", 0), 4: ("NO_CONTACT", 0)}
    bench.start(4)
    assert bench.up == [3, 4]


def test_a_data_node_waits_for_a_management_server():
    bench = Bench()
    bench.start(3, 4, wait=60)
    assert bench.up == []
    bench.configure()
    bench.wait(3)
    assert bench.up == [3, 4]


def test_a_rolling_restart_is_no_outage_and_picks_up_the_new_configuration():
    bench = Bench.running(4)
    bench.configure(4, generation=2, ndbd="DataMemory=200M")
    bench.restart(3, 5, 4)
    assert {i: node.config.generation for i, node in bench.cluster.serving().items()} == {
        3: 2,
        5: 2,
        4: 2,
        6: 1,
    }
    assert bench.causes == []


def test_losing_one_node_group_takes_down_the_others():
    bench = Bench.running(4)
    bench.kill(5, 6)
    assert (bench.causes, bench.up) == (["NodeGroupLost"], [])
    assert bench.nodes[3].exit.code == 255


def test_a_partner_that_is_still_starting_keeps_nothing_alive():
    bench = Bench.running()
    bench.kill(3)
    bench.start(3, wait=1)
    bench.kill(4)
    assert bench.causes == ["NodeGroupLost"]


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
    bench = Bench.running(**config)
    bench.kill(*servers_down, 4)
    assert bench.causes == causes


def test_status_shows_a_killed_node_as_started_for_a_moment_and_then_in_group_zero():
    bench = Bench.running(4)
    bench.kill(6, wait=0.1)
    assert bench.data_status()[6] == ("STARTED", 1)
    bench.wait(1)
    assert bench.data_status()[6] == ("NO_CONTACT", 0)
    bench.start(6, wait=1)
    assert bench.data_status()[6] == ("STARTING", 0)


def test_a_node_that_lost_its_files_copies_them_from_its_partner():
    bench = Bench.running()
    database = bench.cluster.database
    bench.kill(4)
    bench.cluster.erase(bench.volumes[4], "lost")
    bench.start(4)
    assert bench.volumes[4].files.database is database
    assert bench.causes == []


@pytest.mark.parametrize(("wiped", "survives"), [((), True), ((3,), True), ((3, 4), False)])
def test_a_cold_start_keeps_the_data_unless_every_copy_is_wiped(wiped, survives):
    bench = Bench.running()
    database = bench.cluster.database
    bench.kill(3, 4)
    for node_id in (3, 4):
        bench.start(node_id, initial=node_id in wiped)
    assert bench.up == [3, 4]
    assert (bench.cluster.database is database) == survives
    assert ("DataLost" in bench.causes) != survives


def test_a_cold_start_goes_ahead_without_a_node_but_not_without_a_group():
    bench = Bench.running(4)
    bench.kill(3, 4)
    bench.start(3, 4, wait=40)
    assert bench.nodes[3].exit.error == 2353
    bench.start(3, 5, 6, wait=20)
    assert bench.up == []
    bench.wait(20)
    assert bench.up == [3, 5, 6]


@pytest.mark.parametrize(("ndbd", "up"), [("", []), ("StartPartitionedTimeout=10000", [3])])
def test_half_of_a_cluster_starts_alone_only_if_it_is_told_to(ndbd, up):
    bench = Bench.running(ndbd=ndbd)
    bench.kill(3, 4)
    bench.start(3, wait=600)
    assert bench.up == up


def test_a_signal_aborts_transactions_and_loses_the_last_commits_but_an_orderly_stop_does_not():
    signalled, stopped = Bench.running(), Bench.running()
    for node_id in (3, 4):
        signalled.cluster.terminate(signalled.nodes[node_id])
    requests.stop(stopped.cluster, stopped.nodes[1].config, [3], abort=False, force=False)
    stopped.wait(10)
    requests.stop_all(stopped.cluster)

    assert (signalled.cluster.aborts, signalled.cluster.lost_commits) == (["pod-3", "pod-4"], 1)
    assert (stopped.up, stopped.cluster.aborts, stopped.cluster.lost_commits) == ([], [], 0)


def test_the_master_does_not_stop_while_a_node_starts_even_by_force_but_that_node_does():
    bench = Bench.running(4)
    bench.kill(6)
    bench.start(6, wait=1)

    def stop(node_id, force):
        requests.stop(bench.cluster, bench.nodes[1].config, [node_id], abort=False, force=force)

    for node_id, force, code in [(3, False, "5063"), (6, False, "5063"), (3, True, "5026")]:
        with pytest.raises(RefusedError, match=code):
            stop(node_id, force)
    stop(6, force=True)
    assert bench.nodes[6].exit
    stop(3, force=False)
    bench.wait(10)
    assert bench.up == [4, 5]


def test_a_server_that_misses_a_node_is_no_arbitrator():
    bench = Bench.running()
    bench.nodes[2].missing.add(4)
    assert (bench.data_status(1)[4][0], bench.data_status(2)[4][0]) == ("STARTED", "NO_CONTACT")
    bench.kill(1, 4)
    assert bench.causes == ["NoArbitrator"]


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
    node = Bench.running(ndbd=ndbd).nodes[3]
    assert deaths.resident_bytes(node.config.nodes[3]) >> 20 == pytest.approx(measured, rel=0.02)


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
    bench = Bench.running(**before)
    bench.configure(ndbd=after.get("ndbd", ""))
    bench.restart(4, password=after.get("password"))
    assert (bench.nodes[4].exit.code, bench.up) == (255, [3])
    bench.start(4, initial=True, password=after.get("password"))
    assert (bench.causes, bench.up) == ([], [3, 4])
    assert bench.cluster.history[-1].initial


def test_a_new_node_cannot_join_until_every_old_one_knows_it():
    bench = Bench.running()
    bench.configure(new=2, generation=2)
    bench.restart(3)
    bench.start(5)
    assert bench.nodes[5].exit.code == 255
    bench.restart(4)
    bench.start(5)
    assert bench.data_status()[5] == ("STARTED", -256)


def test_added_nodes_keep_their_group_whatever_the_configuration_says():
    bench = Bench.running()
    bench.make_room()
    bench.start(5, 6)
    requests.create_nodegroup(bench.cluster, (5, 6))
    assert bench.data_status()[5] == ("STARTED", -256)
    bench.restart(5, initial=True)
    assert bench.data_status()[5] == ("STARTED", 1)


def test_a_sql_server_that_predates_the_new_nodes_cannot_spread_a_table():
    bench = Bench.running()
    old = bench.connect_api(148)
    requests.place_table(bench.cluster, old, ("db", "t"))
    bench.make_room()
    bench.start(5, 6)
    requests.create_nodegroup(bench.cluster, (5, 6))
    with pytest.raises(RefusedError):
        requests.place_table(bench.cluster, old, ("db", "t"))
    assert bench.cluster.database.tables["db", "t"] == {0}
    requests.place_table(bench.cluster, bench.connect_api(147), ("db", "t"))
    assert bench.cluster.database.tables["db", "t"] == {0, 1}


def test_overlapping_graceful_stops_are_both_accepted_and_end_the_cluster():
    bench = Bench.running()
    sessions = {node_id: bench.session() for node_id in (4, 3)}
    for node_id, session in sessions.items():
        assert session.receive(f"stop v2\nnode: {node_id}\nabort: 0\n\n".encode()) == b""
        bench.wait(1)
    bench.wait(10)
    assert all(b"result: Ok" in session.receive() for session in sessions.values())
    assert bench.causes == ["NodeGroupLost"]


def test_a_careless_stop_is_noted_although_the_cluster_survives():
    bench = Bench.running(4, replicas=4)
    bench.cluster.terminate(bench.nodes[3])
    assert bench.cluster.risks == []
    bench.cluster.terminate(bench.nodes[4])
    assert [risk.message for risk in bench.cluster.risks] == [
        "pod-4 was stopped while node 3 was not started"
    ]
    assert bench.causes == []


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
    bench = Bench()
    bench.configure(**config)
    assert bench.nodes[1].exit.code == 1
    assert complaint in bench.nodes[1].exit.message
