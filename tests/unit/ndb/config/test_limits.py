"""Endless and oversized input is refused by a process that may grow by only 96 MiB."""

import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY

PROGRAM = r"""
import itertools, resource, socket, threading
from controller.ndb.clients.mgm import commands
from controller.ndb.clients.sql import connection as sql_connection
from controller.ndb.config import optionfile, parameters
from tests.support.ndb.wire import config_reply, sealed, session, words

def endless(first, then):
    return session(itertools.chain([first], itertools.repeat(then)))

def endless_mysql_packet():
    ours, theirs = socket.socketpair()
    def flood():
        try:
            for number in itertools.count():
                theirs.sendall(b"\xff\xff\xff" + bytes([number % 256]) + bytes(0xFFFFFF))
        except OSError:
            pass
    threading.Thread(target=flood, daemon=True).start()
    with sql_connection.open_session(ours, "password", login_timeout=300, timeout=300):
        pass

def refuse(config):
    raise ValueError(*parameters.check("ndbd", config))

huge_text, huge_config = "a=b\n" * (8 << 20), {f"Name{n}": n for n in range(100_000)}
header = b"get config reply\nresult: Ok\nContent-Length: %d\n\n"
CASES = [
    lambda: commands.get_status(endless(b"node", b"x" * 65536)),
    lambda: commands.get_status(endless(b"node status\n", b"a: " + b"b" * 4000 + b"\n")),
    lambda: commands.get_config(endless(header % 10**12, b"A" * 65536)),
    lambda: commands.get_config(endless(header % (8 << 20), b"A" * 65536)),
    lambda: commands.get_config(session(config_reply(sealed(b"NDBCONF2" + words(10, 2, 5, 2**32 - 1, 0, 0, 0))))),
    lambda: optionfile.parse(huge_text),
    lambda: refuse(huge_config),
    endless_mysql_packet,
]
threading.stack_size(1 << 20)
used = int(next(line for line in open("/proc/self/status") if line.startswith("VmData")).split()[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (96 << 20),) * 2)
for case in CASES:
    try:
        case()
        print("accepted")
    except Exception as error:
        print(repr(error))
"""

CAUSES = [
    "longer than 4096 bytes",
    "more than 8192 fields",
    "outside the limit of 8388608",
    "does not begin with NDBCONF2",
    "more sections than a cluster can have",
    "larger than 256 KiB",
    "the limit is 500",
    "exceed the limit of 16777216 bytes",
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads and caps the memory as Linux counts it")
def test_each_limit_refuses_within_the_memory_cap():
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for cause, line in zip(CAUSES, done.stdout.splitlines(), strict=True):
        assert cause in line
