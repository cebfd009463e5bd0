"""The commands against recordings of real management servers."""

import re

import pytest

from controller.ndb.clients.mgm import commands
from controller.ndb.clients.mgm.port import (
    NO_GROUP,
    ManagementProtocolError,
    ManagementRefused,
    NodeStatus,
    RunningConfig,
)
from controller.ndb.clients.mgm.wire import Session
from tests.support.ndb.wire import Playback, exchanges, session, status_reply, transcript
from tests.support.reference import reference


def statuses(number):
    return [commands.get_status(session(exchange.reply)) for exchange in exchanges(number, "get status")]


def test_every_recorded_status_is_read_and_only_running_data_nodes_have_a_group():
    numbers = [path.name[:2] for path in reference("ndb-mgm/transcripts").iterdir()]
    replies = [exchange.reply for number in numbers for exchange in exchanges(number, "get status")]
    nodes = [
        node
        for reply in replies
        if reply.startswith(b"node status")
        for node in commands.get_status(session(reply)).nodes
    ]
    assert {"STARTING", "NO_CONTACT", "UNKNOWN", "NOT_STARTED"} <= {node.status for node in nodes}
    grouped = {(node.type, node.status) for node in nodes if node.group is not None}
    assert grouped == {("NDB", "STARTED"), ("NDB", "SHUTTING_DOWN")}


def test_a_healthy_cluster():
    status = statuses(13)[0]
    assert status.data_nodes == tuple(NodeStatus(id, "NDB", "STARTED", 0, 0, "7.4.10") for id in (3, 4))
    servers = [node for node in status.nodes if node.type == "MGM"]
    assert [(node.id, node.connected) for node in servers] == [(1, True), (2, True)]
    assert [node.id for node in status.api_nodes] == [147, 148]
    assert status.node(99) is None


def test_new_nodes_are_ungrouped_only_between_their_start_and_their_group():
    before, started, after = statuses(16)[0].node(5), statuses(17)[-1].node(5), statuses(18)[0].node(5)
    assert (before.started, before.group) == (False, None)
    assert (started.started, started.group) == (True, None)
    assert (after.started, after.group) == (True, 1)


def test_a_status_that_leaves_out_a_node_is_not_believed():
    reply = status_reply((3, "NDB", "STARTED", 0)).replace(b"nodes: 1", b"nodes: 2")
    with pytest.raises(ManagementProtocolError, match="announces 2 nodes but lists 1"):
        commands.get_status(session(reply))


@pytest.mark.parametrize("number", [81, 82, 83])
def test_packed_configurations_hold_the_values_that_mysql_packed(number):
    config = commands.get_config(session(exchanges(number, "get config_v2")[0].reply))
    expected = re.findall(r"#   node (\d+), section type (\d): (.*)", transcript(number))
    assert sorted(config.nodes) == [int(id) for id, _, _ in expected]
    for id, type, pairs in expected:
        node = config.nodes[int(id)]
        wanted = dict(pair.split("=") for pair in pairs.split())
        assert (node.type, {key: str(node.values[int(key)]) for key in wanted}) == (int(type), wanted)


def test_the_summary_tells_new_nodes_from_members():
    (recorded,) = exchanges(83, "get config_v2")
    server = Playback(recorded.reply)
    summary = commands.get_config(Session(server, 600)).summary()
    assert summary == RunningConfig(2, "example-ndb", {3: 0, 4: 0, 5: NO_GROUP, 6: NO_GROUP})
    assert server.sent == recorded.request


def test_a_data_node_that_is_down_cannot_show_its_configuration():
    (reply, *_) = [
        exchange.reply for exchange in exchanges(15, "get config") if b"not alive" in exchange.reply
    ]
    server = Playback(reply)
    with pytest.raises(ManagementRefused, match=r"^Data node 4 is not alive\.$"):
        commands.get_config(Session(server, 600), from_node=4)
    assert b"\nfrom_node: 4\n" in server.sent


def test_a_server_too_old_for_the_command_is_said_to_be():
    with pytest.raises(ManagementRefused, match="'get config_v2' was not understood: Unknown command"):
        commands.get_config(session(exchanges("03", "get config_v2")[0].reply))


def test_the_old_packed_format_is_framed_correctly_and_refused():
    with pytest.raises(ManagementProtocolError, match="does not begin with NDBCONF2"):
        commands.get_config(session(exchanges(30, "get config")[0].reply))


def test_creating_a_node_group_and_trying_again():
    first, again = exchanges(62, "create nodegroup")
    server = Playback(first.reply)
    assert commands.create_node_group(Session(server, 600), (5, 6)) == 1
    assert server.sent == b'create nodegroup\nnodes:"5 6"\n\n'
    with pytest.raises(ManagementRefused, match=r"^322-Invalid node") as refusal:
        commands.create_node_group(session(again.reply), (5, 6))
    assert refusal.value.code == 322


def test_a_node_id_is_reserved_only_when_free():
    _, taken, free, *_ = exchanges(21, "get nodeid")
    server = Playback(free.reply)
    commands.reserve_node_id(Session(server, 600), 147, "API")
    assert sorted(server.sent.replace(b':""', b": ").split(b"\n")) == sorted(free.request.split(b"\n"))
    with pytest.raises(ManagementRefused, match="already allocated"):
        commands.reserve_node_id(session(taken.reply), 148, "API")
