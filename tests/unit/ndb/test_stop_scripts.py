"""How data and management pods stop, in a real bash, with stand-ins for NDB's programs."""

import pytest

from tests.unit.ndb.scripted_servers import FIRST, SECOND, ScriptedServers
from tests.unit.ndb.shell import ScriptPod

BOTH_UP, ALONE, STOPPED = {3: "started", 4: "started"}, {3: "started", 4: None}, {3: None, 4: None}
LAST_OF_GROUP = "Shutdown failed.\n*  5028: Node shutdown would cause system crash"
ANOTHER_IS_STARTING = "Shutdown failed.\n*  5063: Operation not allowed while nodes are starting or stopping"


@pytest.fixture
def pod(tmp_path):
    pod = ScriptPod(tmp_path)
    pod.write("var/lib/ndb/run/nodeId.val", "3")
    pod.write("var/lib/ndb/run/started", "")
    pod.write("proc/net/tcp", "")
    for script in ("ndbmtd-stop.sh", "var/lib/ndb/scripts/ndbmtd-stop.sh", "mgmd-stop.sh"):
        pod.skip_pauses(script)
    return pod


@pytest.fixture
def servers(pod):
    return ScriptedServers(pod)


def stops_when_told(pod, command):
    """The first server shows node 3 as down once it has been given the command."""
    body = (pod.root / "bin/ndb_mgm").read_text().split("\n", 1)[1]
    pod.program(
        "ndb_mgm", f'[[ $4 != "{command}" ]] || rm -f "$ROOT"/answers/*show/* "$ROOT"/var/*/*/run/st*\n{body}'
    )


def test_a_started_node_is_stopped_through_a_management_server(pod, servers):
    servers.see(FIRST, BOTH_UP)
    stops_when_told(pod, "3 stop")
    assert pod.run("ndbmtd-stop.sh")[0] == 0
    assert servers.orders() == [f"{FIRST} 3 stop"]


def test_the_stop_waits_until_a_server_has_seen_the_node_for_long_enough_to_arbitrate(pod, servers):
    servers.answer(FIRST, "show", *["Unable to connect"] * 20)
    servers.see(SECOND, *[STOPPED] * 5, BOTH_UP)
    stops_when_told(pod, "3 stop")
    pod.run("ndbmtd-stop.sh")
    asked = servers.asked()
    assert asked[: asked.index(f"{SECOND} 3 stop")].count(f"{SECOND} show") >= 5 + 2


def test_the_last_node_of_a_group_shuts_the_cluster_down(pod, servers):
    servers.see(FIRST, ALONE)
    servers.answer(FIRST, "3 stop", LAST_OF_GROUP)
    stops_when_told(pod, "all stop")
    pod.run("ndbmtd-stop.sh")
    assert servers.orders() == [f"{FIRST} 3 stop", f"{FIRST} all stop"]


def test_a_starting_node_is_waited_for_until_only_the_time_for_a_shutdown_is_left(pod, servers):
    servers.see(FIRST, {3: "started", 4: "starting"})
    servers.answer(FIRST, "3 stop", ANOTHER_IS_STARTING)
    servers.answer(FIRST, "3 stop -f", LAST_OF_GROUP)
    stops_when_told(pod, "all stop")
    _, output = pod.run("ndbmtd-stop.sh")
    assert servers.orders().count(f"{FIRST} 3 stop") > 10
    assert servers.orders()[-2:] == [f"{FIRST} 3 stop -f", f"{FIRST} all stop"]
    assert output.count("waiting for another node to finish starting") == 1


@pytest.mark.parametrize("state", ["starting", "no nodegroup", None])
def test_a_node_that_cannot_stop_gracefully_is_left_to_the_signal(pod, servers, state):
    servers.see(FIRST, {3: state, 4: "started"})
    assert pod.run("ndbmtd-stop.sh")[0] == 0
    assert servers.orders() == []


def test_a_node_that_never_started_waits_for_no_server(pod, servers):
    (pod.root / "var/lib/ndb/run/started").unlink()
    assert pod.run("ndbmtd-stop.sh") == (0, "")
    assert len(servers.asked()) == 2


@pytest.mark.parametrize(
    ("file", "remote", "server"),
    [
        ("tcp", "0500F40A", "10.244.0.5"),
        ("tcp6", "0000000000000000FFFF00000500F40A", "10.244.0.5"),
        ("tcp6", "000000FD000000000000000005000000", "[FD00:0000:0000:0000:0000:0000:0000:0005]"),
    ],
)
def test_servers_whose_names_are_gone_are_found_by_the_nodes_connections(pod, servers, file, remote, server):
    connections = [f"0: 0100007F:9999 {remote}:04A2 01 0", "1: 0100007F:9999 0600F40A:0CEA 01 0"]
    pod.write(f"proc/net/{file}", "\n".join(["sl local_address rem_address st tx_queue", *connections]))
    servers.see(server, BOTH_UP)
    stops_when_told(pod, "3 stop")
    pod.run("ndbmtd-stop.sh")
    assert servers.orders() == [f"{server} 3 stop"]


def test_sigterm_reaches_the_node_only_after_the_orderly_stop_was_asked_for(pod, servers):
    servers.see(FIRST, BOTH_UP)
    stops_when_told(pod, "3 stop")
    node = (
        """trap 'echo signalled >>"$ROOT/asked"; exit 7' TERM; : >"$ROOT/var/lib/ndb/run/started"; echo up"""
    )
    pod.program("ndbmtd", f"{node}\nwhile true; do read -rt 0.1 <> <(:); done")
    with pod.start("ndbmtd-start.sh", "ndbmtd") as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        assert process.wait() == 7
    assert servers.orders() == [f"{FIRST} 3 stop", "signalled"]


def test_a_management_server_stays_until_the_stopping_data_nodes_are_down(pod, servers):
    servers.see("localhost", BOTH_UP, *[{3: "shutting down", 4: "started"}] * 20, ALONE, STOPPED, BOTH_UP)
    assert pod.run("mgmd-stop.sh") == (0, "")
    assert len(servers.asked()) == 23


def test_a_management_server_leaves_data_nodes_that_carry_on(pod, servers):
    servers.see("localhost", BOTH_UP)
    assert pod.run("mgmd-stop.sh") == (0, "")
    assert 1 < len(servers.asked()) <= 5
