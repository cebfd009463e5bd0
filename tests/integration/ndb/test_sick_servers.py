"""Both clients against real sockets whose other end is silent, slow or not what it should be."""

import itertools
import socket
import threading
from contextlib import suppress

import pytest

from controller.kube.pods import PodAddress
from controller.ndb.clients.mgm.client import ManagementClient
from controller.ndb.clients.mgm.port import ManagementError
from controller.ndb.clients.sql.client import SqlClient
from controller.ndb.clients.sql.port import SqlLogin, SqlUnreachable
from controller.runtime import Sensitive

POD = PodAddress("shop", "db-0", "127.0.0.1")


class SickServer:
    """A PodAccess whose server sends `chunks`, 20 a second, and then listens until the client hangs up."""

    def __init__(self, chunks):
        self.chunks = chunks

    def connect(self, pod, port, timeout):
        ours, theirs = socket.socketpair()
        self.thread = threading.Thread(target=self.serve, args=[theirs], daemon=True)
        self.thread.start()
        return ours

    def serve(self, connection):
        with connection, suppress(OSError):
            for chunk in self.chunks:
                connection.sendall(chunk)
                threading.Event().wait(0.05)
            while connection.recv(4096):
                pass

    def was_hung_up_on(self):
        self.thread.join(60)
        return not self.thread.is_alive()


def drip():
    return itertools.chain([b"\x00\x00\x10\x00"], itertools.repeat(b"x"))


@pytest.mark.parametrize(
    ("chunks", "timeout", "cause"),
    [([], 0.3, "within 0.3 s"), (drip(), 0.3, "within 0.3 s"), ([b"SSH-2.0\r\n"], 60, "but got 'SSH-2.0'")],
)
def test_a_sick_management_server_is_given_up(chunks, timeout, cause):
    server = SickServer(chunks)
    with pytest.raises(ManagementError, match=cause):
        ManagementClient(server, timeout=timeout).status(POD)
    assert server.was_hung_up_on()


@pytest.mark.parametrize(
    ("chunks", "timeout", "cause"),
    [
        ([], 0.3, "within 0.3 s"),
        (drip(), 0.3, "within 0.3 s"),
        ([b"SSH-2.0\r\n"], 60, "not the MySQL protocol"),
        ([b"\x03\x00\x00\x00abc"], 60, "not the MySQL protocol"),
    ],
)
def test_a_sick_mysql_server_is_given_up(chunks, timeout, cause):
    server = SickServer(chunks)
    with pytest.raises(SqlUnreachable, match=f"MySQL server db-0: .*{cause}"):
        SqlClient(server, login_timeout=timeout).root_hosts(SqlLogin(POD, Sensitive("password")))
    assert server.was_hung_up_on()
