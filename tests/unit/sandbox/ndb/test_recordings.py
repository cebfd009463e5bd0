"""The simulated management server answers the recorded requests as the real one did."""

import base64
import operator
import re
import struct
from functools import reduce

import pytest

from controller.sandbox.ndb.management import requests
from controller.sandbox.ndb.management.protocol import Session
from controller.sandbox.ndb.model.config import parse
from controller.sandbox.ndb.model.state import Host
from tests.support.ndb.simulated_cluster import SimulatedCluster, place_table
from tests.support.reference import reference

# Fields to ignore: the recorded servers are older than the simulated ones, or the value varies by run.
DIFFERENCES = (
    (r"(?m)^(node\.\d+\.(mysql_version|dynamic_id|connect_count)|string|mysql_\w+): .*$", r"\1"),
    (r"(?m)^(node\.\d+\.address): 127\..*$", r"\1"),
)
NOT_SIMULATED = ("restart ", "start\n", "start all", "start backup", "get session id", "show config")


def transcript(number):
    return next(reference("ndb-mgm/transcripts").glob(f"{number:02}-*")).read_text()


def exchanges(number):
    """Yield a transcript's comments, connections and (request, reply) pairs, in order."""
    for block in re.finditer(
        r"(?m)^(?:#.*|! connect \d|(?:> .*\n)+(?:! waited.*\n)?(?:< .*\n?)*)", transcript(number)
    ):
        lines = block[0].splitlines()
        sent, received = (
            "".join(line[2:] for line in lines if line[0] == mark).replace("\\n", "\n").replace("\\r", "\r")
            for mark in "><"
        )
        yield (sent, received) if sent else lines[0]


def comparable(reply):
    return reduce(lambda text, difference: re.sub(*difference, text), DIFFERENCES, reply)


def replay(number, sim, actions=None, *, until=None, newer=None):
    """Send a transcript's requests to the simulator, and compare the replies.

    `actions` maps words of a comment to what to do at that point. `newer` maps an old reply to the current one.
    """
    actions, compared = dict(actions or {}), 0
    for item in exchanges(number):
        if isinstance(item, str):
            if until and until in item:
                break
            if item.startswith("!"):
                session = sim.session(int(item[-1]))
            for words in [words for words in actions if words in item]:
                actions.pop(words)()
            continue
        sent, expected = item
        if sent.startswith(NOT_SIMULATED) or "Content-Length" in expected:
            continue
        reply = session.receive(sent.replace("get config\n", "get config_v2\n").encode())
        while session.waiting:
            sim.wait(1)
            reply += session.receive()
        if sent.startswith(("stop", "create nodegroup")):
            sim.wait(0.5)  # the recorded polls came after status had caught up
        for old, new in (newer or {}).items():
            expected = expected.replace(old, new)
        assert comparable(reply.decode()) == comparable(expected), sent
        compared += 1
    assert compared
    assert not actions


def without_data_nodes(servers=(1, 2)):
    sim = SimulatedCluster()
    sim.configure(servers=servers)
    return sim


def with_spare_nodes(*started):
    sim = SimulatedCluster.running()
    sim.configure_new_nodes()
    sim.start(*started)
    return sim


def with_two_groups():
    sim = with_spare_nodes(5, 6)
    requests.create_nodegroup(sim.cluster, (5, 6))
    sim.wait(1)
    return sim


@pytest.mark.parametrize("number", [1, 2, 4, 30, 41])
def test_framing_errors_and_refusals(number):
    replay(number, SimulatedCluster.running())


def test_status_with_only_management_servers():
    replay(10, without_data_nodes(servers=[1]), until="server 2 was started")
    replay(11, without_data_nodes())


def test_status_of_started_nodes_and_a_client():
    sim = SimulatedCluster.running()
    replay(13, sim, {"NDB API program": sim.connect_api})


def test_status_of_a_node_that_is_down():
    sim = SimulatedCluster.running()
    sim.kill(4)
    replay(14, sim)


def test_status_of_added_nodes():
    replay(16, with_spare_nodes())
    replay(18, with_two_groups())


def test_commands_with_no_data_node_up():
    sim = without_data_nodes()
    newer = {"Id 148 already allocated by another node.": "Cluster not ready for nodeid allocation."}
    replay(20, sim, {"2 s later": lambda: sim.wait(2)}, newer=newer)


def test_node_id_reservations():
    sim = SimulatedCluster.running()
    sim.connect_api()
    replay(21, sim, {"3 s later": lambda: sim.wait(3)})


def test_force_and_abort_override_the_last_node_check():
    sim = SimulatedCluster.running()

    def both():
        sim.start(3, 4)

    replay(45, sim, {"abort: 1 for node 4": both}, until="stopped gracefully")
    assert sim.causes == ["Shutdown", "NodeGroupLost"]


def test_stopping_everything():
    replay(46, SimulatedCluster.running())


def test_stops_with_two_node_groups():
    sim = with_two_groups()
    replay(47, sim, {"were started again": lambda: sim.start(4, 6)}, until="at the same time")


def test_refusals_to_create_a_node_group():
    sim = with_spare_nodes()
    actions = {
        "node 6 has never run": lambda: sim.start(5),
        "joined once": lambda: (sim.start(6), sim.kill(6)),
        "from here on": lambda: sim.start(6),
    }
    replay(61, sim, actions)


def test_creating_a_node_group():
    replay(62, with_spare_nodes(5, 6))


def test_dropping_a_node_group():
    sim = with_two_groups()
    place_table(sim.cluster, sim.connect_api(), ("db", "t"))
    sim.kill(148)
    replay(63, sim, {"table was dropped": sim.cluster.database.tables.clear})


def test_requests_of_the_official_client_are_understood():
    session = SimulatedCluster.running().session()
    for item in exchanges(80):
        if not isinstance(item, str) and not item[0].startswith(NOT_SIMULATED):
            reply = session.receive(item[0].encode())
            assert reply
            assert not reply.startswith(b"result:"), item[0]


def unpack(reply):
    """The header's counts, and each section merged with the defaults of its type."""
    head, _, body = reply.partition("\n\n")
    assert len(body) == int(re.search(r"Content-Length: (\d+)", head)[1]) + 1
    packed = base64.b64decode(body)
    words = struct.unpack(f">{len(packed) // 4}I", packed)
    assert (packed[:8], words[2], reduce(operator.xor, words)) == (b"NDBCONF2", len(words), 0)
    sections, at = [], 9
    while at < len(words) - 1:
        count, section_type, entries, at = words[at + 1], words[at + 2], {}, at + 3
        for _ in range(count):
            size = {1: 1, 4: 2, 2: 1 + (words[at + 1] + 3) // 4}[words[at] >> 28]
            entries[words[at]], at = words[at + 1 : at + 1 + size], at + 1 + size
        sections.append((section_type, entries))
    shared = dict(sections[:5])
    return words[3:9], [(kind, shared.get(kind, {}) | entries) for kind, entries in sections[5:]]


@pytest.mark.parametrize("number", [81, 82, 83])
def test_packed_configuration_equals_the_real_packers(number):
    ini = re.sub(r"(?m)^#", "", re.search(r"config\.ini:\n((?:#   .*\n)+)", transcript(number))[1])
    sent, recorded = next(item for item in exchanges(number) if not isinstance(item, str))
    sim = SimulatedCluster()
    server = sim.cluster.start_management(Host("mgmd", "mgmd.db.ns.svc", "127.0.0.11"), 1, ini)

    counts, sections = unpack(Session(sim.cluster, server).receive(sent.encode()).decode())

    real_counts, real_sections = unpack(recorded)
    assert counts == real_counts
    nodes = 1 + len(parse(ini).nodes)
    for (kind, entries), (real_kind, real_entries) in zip(
        sections[:nodes], real_sections[:nodes], strict=True
    ):
        assert kind == real_kind
        assert entries.items() <= real_entries.items()
        # The rest are internal parameters, and paths that the real parser derives.
        assert len(entries) >= 0.9 * len(real_entries)
