"""The node changes nothing on its host and leaves nothing behind, however its user ends."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.images.layers import REPOSITORY
from tests.e2e.node import components, keeper
from tests.e2e.node.machine import NodeError, running_node

HOLD_A_NODE = """
import signal
from tests.e2e.node.machine import running_node
with running_node() as node:
    print(node.state, flush=True)
    signal.pause()
"""


def processes_of(state):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if state.name in (process / "cgroup").read_text() + (process / "cmdline").read_text(
                errors="replace"
            ):
                found.append(process)
    return found


def traces_of(state):
    return [path for path in (state, *keeper.cgroups(state)) if path.exists()] + processes_of(state)


def test_the_host_sees_no_link_or_mount_of_the_node_and_its_sysctls_are_out_of_reach(node):
    assert {"node", "pods", "laptop"}.isdisjoint(name for _, name in socket.if_nameindex())
    assert node.state.name not in Path("/proc/self/mounts").read_text()
    assert "default" not in node.run("ip", "route")

    mounts = [
        line.split() for line in node.run("findmnt", "--raw", "--output=TARGET,FSTYPE,OPTIONS").splitlines()
    ]
    topmost = {target: (kind, options.split(",")[0]) for target, kind, options in mounts}
    assert topmost["/proc/sys"] == ("proc", "ro")
    assert topmost["/sys"] == ("sysfs", "ro")
    assert topmost["/proc/sys/kernel/panic"] == topmost["/proc/sys/vm/overcommit_memory"] == ("tmpfs", "rw")


def test_nothing_is_left_when_the_tests_are_killed():
    argv = [sys.executable, "-c", HOLD_A_NODE]
    with subprocess.Popen(argv, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as holder:
        try:
            state = Path(holder.stdout.readline().strip() or pytest.fail("the node did not start"))
            assert len(processes_of(state)) > 8
        finally:
            os.kill(holder.pid, signal.SIGKILL)
    eventually(lambda: not traces_of(state), "the node is gone")


def test_a_failed_start_names_its_cause_and_leaves_nothing(monkeypatch):
    states = []

    def broken(config):
        states.append(config.parent)
        return {"etcd": ["--no-such-flag"]}

    monkeypatch.setattr(components, "storage_and_api", broken)
    with pytest.raises(NodeError, match="did not start: etcd ended"), running_node():
        pass
    assert traces_of(states[0]) == []
