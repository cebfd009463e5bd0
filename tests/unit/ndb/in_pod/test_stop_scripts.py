"""How data and management pods stop, in a real bash, with stand-ins for NDB's programs."""

import pytest

from tests.support.ndb.scripted_servers import FIRST, SECOND, ScriptedServers, show
from tests.support.ndb.shell import ScriptPod

BOTH_UP, ALONE, STOPPED = {3: "started", 4: "started"}, {3: "started", 4: None}, {3: None, 4: None}
STOP = "3 stop -f"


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


def stops_when_told(pod):
    """Once a server has been told to stop the node, the script finds nothing more to wait for."""
    body = (pod.root / "bin/ndb_mgm").read_text().split("\n", 1)[1]
    pod.program(
        "ndb_mgm", f'[[ $4 != "{STOP}" ]] || rm -f "$ROOT"/answers/*show/* "$ROOT"/var/*/*/run/st*\n{body}'
    )


def test_a_started_node_is_stopped_through_a_management_server(pod, servers):
    servers.see(FIRST, BOTH_UP)
    stops_when_told(pod)
    assert pod.run("ndbmtd-stop.sh")[0] == 0
    assert servers.orders() == [f"{FIRST} {STOP}"]


def test_the_stop_waits_until_a_server_has_seen_the_node_for_long_enough_to_arbitrate(pod, servers):
    servers.answer(FIRST, "show", *["Unable to connect"] * 20)
    servers.see(SECOND, *[STOPPED] * 5, BOTH_UP)
    stops_when_told(pod)
    pod.run("ndbmtd-stop.sh")
    asked = servers.asked()
    assert asked[: asked.index(f"{SECOND} {STOP}")].count(f"{SECOND} show") >= 5 + 2


def test_a_node_that_is_starting_is_waited_for(pod, servers):
    servers.see(FIRST, *[{3: "started", 4: "starting"}] * 10, BOTH_UP)
    stops_when_told(pod)
    _, output = pod.run("ndbmtd-stop.sh")
    assert servers.asked().index(f"{FIRST} {STOP}") > 2 * 10
    assert output.count("waiting for node 4") == 1


def test_a_start_that_never_ends_is_stopped_in_time_for_a_shutdown(pod, servers):
    servers.see(FIRST, {3: "started", 4: "starting"})
    stops_when_told(pod)
    pod.run("ndbmtd-stop.sh")
    assert servers.orders() == [f"{FIRST} 4 stop -f", f"{FIRST} {STOP}"]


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
    stops_when_told(pod)
    pod.run("ndbmtd-stop.sh")
    assert servers.orders() == [f"{server} {STOP}"]


@pytest.mark.parametrize(("state", "orders", "code"), [("started", [f"{FIRST} {STOP}"], 0), (None, [], 137)])
def test_sigterm_becomes_an_orderly_stop_or_else_a_kill(pod, servers, state, orders, code):
    servers.see(FIRST, {3: state, 4: "started"})
    node = """trap 'exit 7' TERM; : >"$ROOT/var/lib/ndb/run/started"; echo up"""
    pod.program(
        "ndbmtd", f'{node}\nuntil [[ $(<"$ROOT/asked") == *stop* ]]; do read -rt 0.1 <> <(:) || :; done'
    )
    with pod.start("ndbmtd-start.sh", "ndbmtd") as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        assert process.wait() == code
    assert servers.orders()[:1] == orders


def test_a_management_server_stays_until_the_stopping_data_nodes_are_down(pod, servers):
    servers.see("localhost", BOTH_UP, *[{3: "shutting down", 4: "started"}] * 20, ALONE, STOPPED, BOTH_UP)
    assert pod.run("mgmd-stop.sh") == (0, "")
    assert len(servers.asked()) == 23


def test_a_management_server_that_is_slow_to_answer_stays(pod, servers):
    stopping = show({3: "shutting down", 4: "started"})
    servers.answer("localhost", "show", stopping, "", stopping, show(STOPPED))
    assert pod.run("mgmd-stop.sh") == (0, "")
    assert len(servers.asked()) == 4


def test_a_management_server_leaves_data_nodes_that_carry_on(pod, servers):
    servers.see("localhost", BOTH_UP)
    assert pod.run("mgmd-stop.sh") == (0, "")
    assert 1 < len(servers.asked()) <= 5
