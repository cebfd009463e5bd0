"""The initializer with real DNS and sockets, and its installed command."""

import socket
import subprocess
import sys
import threading
from pathlib import Path

from controller.ndb.in_pod.initializer import Dependencies, Pod
from tests.support.ndb.wire import status_reply


def test_any_management_server_that_answers_will_do():
    def answer_once():
        connection, _ = second.accept()
        with connection:
            connection.recv(4096)
            connection.sendall(status_reply((3, "NDB", "STARTED", 0)))

    with socket.socket() as first, socket.create_server(("127.0.0.1", 0)) as second:
        first.bind(("127.0.0.1", 0))  # and never listens
        threading.Thread(target=answer_once, daemon=True).start()
        pod = Pod("db", "ndbmtd", 1, "shop", "127.0.0.1", (first.getsockname(), second.getsockname()), 1)
        assert Dependencies(pod, "").status().node(3).started


def test_outside_a_pod_the_command_says_so_in_one_line():
    command = Path(sys.executable).with_name("ndb-pod-initializer")
    done = subprocess.run([command], env={"HOSTNAME": "laptop"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "ndb-pod-initializer: HOSTNAME is 'laptop'; this program runs in the pods of an NdbCluster\n",
    )
