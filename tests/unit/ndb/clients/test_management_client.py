"""Framing, limits and errors, with a server that is broken in every way that we could think of."""

import itertools

import msgspec
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from controller.ndb.clients.mgm import commands
from controller.ndb.clients.mgm.client import ManagementClient
from controller.ndb.clients.mgm.port import (
    ClusterStatus,
    ManagementError,
    ManagementProtocolError,
    ManagementRefused,
    ManagementUnreachable,
    RunningConfig,
)
from controller.ndb.clients.mgm.wire import Session
from tests.support.ndb.wire import POD, Playback, config_reply, pack, session, status_reply

STATUS = status_reply((3, "NDB", "STARTED", 0), (4, "NDB", "STARTED", -256), (1, "MGM", "CONNECTED", 0))
CONFIG = config_reply(pack({2: 7, 3: "db"}, [{3: 3, 185: 0}]))
PROPERTY = settings(max_examples=150, deadline=None, database=None)


def test_results_survive_the_journal_and_connections_are_closed():
    first, second = Playback(STATUS), Playback(CONFIG)
    status, config = ManagementClient(first).status(POD), ManagementClient(second).config(POD)
    assert msgspec.json.decode(msgspec.json.encode(status), type=ClusterStatus) == status
    assert msgspec.json.decode(msgspec.json.encode(config), type=RunningConfig) == config
    assert (status.node(3).version, config.node_groups) == ("9.7.0", {3: 0})
    assert first.closed and second.closed


@pytest.mark.parametrize(
    ("chunks", "kind", "cause"),
    [
        ([TimeoutError()], ManagementUnreachable, "no complete reply within 5 s"),
        ([], ManagementUnreachable, "closed before the reply was complete"),
        (STATUS[:-1], ManagementUnreachable, "closed before the reply was complete"),
        ([ConnectionResetError("reset")], ManagementUnreachable, "broke (reset)"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", ManagementProtocolError, "but got 'HTTP/1.1 400 Bad Request'"),
        (b"\x1b[2J\xff\n", ManagementProtocolError, r"\x1b[2J"),
        (b"node status\nnodes\n\n", ManagementProtocolError, "expected 'name: value'"),
        (b"node status\nnodes: many\n\n", ManagementProtocolError, "not a number"),
        (b"Authorization failed\nError: Requires TLS\n\n", ManagementRefused, "Requires TLS"),
    ],
)
def test_a_failure_names_the_pod_and_the_cause_and_closes_the_connection(chunks, kind, cause):
    server = Playback(chunks)
    with pytest.raises(kind) as caught:
        ManagementClient(server).status(POD)
    assert str(caught.value).startswith("management server db-mgmd-0: ")
    assert cause in str(caught.value)
    assert server.closed


def test_a_refused_connection_is_unreachable():
    class Refusing:
        def connect(self, pod, port, timeout):
            raise ConnectionRefusedError("refused")

    with pytest.raises(ManagementUnreachable, match="db-mgmd-0: cannot connect"):
        ManagementClient(Refusing()).status(POD)


def test_dripping_bytes_do_not_extend_the_time_limit():
    drip = Playback(bytes([byte]) for byte in STATUS)
    with pytest.raises(ManagementUnreachable, match="within 5 s"):
        commands.get_status(Session(drip, 5, clock=itertools.count().__next__))


@seed(1)
@PROPERTY
@given(st.sets(st.integers(1, len(STATUS + CONFIG + STATUS) - 1)))
def test_replies_read_the_same_however_the_stream_is_cut(cuts):
    stream = STATUS + CONFIG + STATUS
    server = session(stream[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None]))
    assert commands.get_status(server) == commands.get_status(session(STATUS))
    assert commands.get_config(server).summary() == RunningConfig(7, "db", {3: 0})
    assert commands.get_status(server) == commands.get_status(session(STATUS))


@seed(2)
@PROPERTY
@given(st.sampled_from(["status", "config"]), st.integers(0, 400), st.integers(0, 20), st.binary(max_size=20))
def test_a_damaged_reply_gives_a_result_or_a_short_printable_error(call, start, length, noise):
    reply = STATUS if call == "status" else CONFIG
    client = ManagementClient(Playback(reply[:start] + noise + reply[start + length :]))
    try:
        result = getattr(client, call)(POD)
    except ManagementError as error:
        assert str(error).isprintable() and len(str(error)) < 1000
    else:
        assert msgspec.json.decode(msgspec.json.encode(result), type=type(result)) == result
