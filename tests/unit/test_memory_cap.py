"""Endless and huge input from the API server and from Datadog, in a process that may grow by only 96 MiB."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = r"""
import itertools, resource, threading
from controller.kube.auth.credentials import ClusterConfig, Credentials, Identity, Tls
from controller.kube.resources import PODS
from controller.kube.http.transport import Transport
from controller.ndb.manifests import config_ini
from controller.slo.datadog.address import api_address
from controller.slo.datadog.transport import HttpTransport
from informers import Scope
from informers.wire import decode_change, lines
from tests.support.runtime.wire_server import WireServer

def answering(status, chunk):
    def flood(handler):
        handler.send_response(status)
        handler.end_headers()
        while True:
            handler.wfile.write(chunk)
    server = WireServer()
    server.default = flood
    return server.url

def watch(status):
    config = ClusterConfig(answering(status, b"x" * 65536), Credentials(lambda refused: Identity((), Tls())))
    return list(lines(Transport(config).watch(Scope(PODS), resource_version="1", seconds=300, silence=300)))

def datadog():
    address = api_address({"DD_URL": answering(200, b" " * 65536)})
    return HttpTransport(address, deadline=300).send("GET", "/api/v1/slo", {}, None)

def event(field):
    return b'{"type":"ADDED","object":{"metadata":{"name":"a","resourceVersion":"1"},"data":%s}}' % field

CASES = [
    lambda: watch(200),
    lambda: watch(500),
    lambda: list(lines(b"%8d" % number for number in itertools.count())),
    lambda: decode_change(PODS, event(b"[" * 2**22)),
    lambda: decode_change(PODS, event(b"[" + b"{}," * 2**22 + b"{}]"))[0],
    lambda: len(config_ini.parse("[]\n" * (2**20 // 3))),
    datadog,
]
threading.stack_size(1 << 20)
used = int(next(line for line in open("/proc/self/status") if line.startswith("VmData")).split()[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (96 << 20),) * 2)
for case in CASES:
    try:
        print(case())
    except Exception as error:
        print(repr(error))
"""

RESULTS = {
    "a watch line without an end": "longer than 16777216 bytes",
    "a refusal without an end": "longer than 4194304 bytes",
    "a watch line that comes in crumbs": "longer than 16777216 bytes",
    "an event nested without an end": "unreadable watch event",
    "an event of millions of values, which stay undecoded": "ADDED",
    "the largest ConfigMap, holding the most sections": str(2**20 // 3),
    "a reply of Datadog's without an end": "larger than 16 MiB",
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads and caps the memory as Linux counts it")
def test_each_input_is_read_or_refused_within_the_memory_cap():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (case, result), line in zip(RESULTS.items(), done.stdout.splitlines(), strict=True):
        assert result in line, case
