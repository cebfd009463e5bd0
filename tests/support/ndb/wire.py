"""Stand-ins for a management server's side of a connection: recorded, packed by hand, or broken."""

import base64
import struct
from dataclasses import dataclass
from functools import reduce
from operator import xor

from controller.kube.pods import PodAddress
from controller.ndb.clients.mgm.wire import Session
from tests.support.reference import reference

POD = PodAddress("shop", "db-mgmd-0", "192.0.2.1")


class Playback:
    """A socket that gives out `chunks` and is then closed by its peer. An exception among them is raised."""

    def __init__(self, chunks):
        self.chunks = iter([chunks] if isinstance(chunks, bytes) else chunks)
        self.sent = b""
        self.closed = False

    def settimeout(self, seconds):
        assert seconds > 0

    def sendall(self, data):
        self.sent += data

    def recv(self, _size):
        chunk = next(self.chunks, b"")
        if isinstance(chunk, Exception):
            raise chunk
        return chunk

    def connect(self, pod, port, timeout):
        assert (pod, port) == (POD, 1186)
        return self

    def close(self):
        self.closed = True


def session(chunks):
    return Session(Playback(chunks), 600)


@dataclass
class Exchange:
    request: bytes = b""
    reply: bytes = b""


def transcript(number):
    (path,) = reference("ndb-mgm/transcripts").glob(f"{number}-*.txt")
    return path.read_text()


def exchanges(number, command):
    """The recorded requests that begin with `command`, each with all that the server sent after it."""
    found = []
    for line in transcript(number).splitlines():
        data = line[2:].replace("\\n", "\n").replace("\\r", "\r").encode()
        if line.startswith("> "):
            if not found or found[-1].reply:
                found.append(Exchange())
            found[-1].request += data
        elif line.startswith("< "):
            found[-1].reply += data
    return [exchange for exchange in found if exchange.request.startswith(command.encode() + b"\n")]


def words(*numbers):
    return struct.pack(f">{len(numbers)}I", *numbers)


def section(type, values):
    entries = b""
    for id, value in values.items():
        if isinstance(value, str):
            text = value.encode() + b"\0"
            entries += words(2 << 28 | id, len(text)) + text + bytes(-len(text) % 4)
        elif value >> 32:
            entries += words(4 << 28 | id, value >> 32, value & 0xFFFFFFFF)
        else:
            entries += words(1 << 28 | id, value)
    return words(3 + len(entries) // 4, len(values), type) + entries


def sealed(body):
    return body + words(reduce(xor, struct.unpack(f">{len(body) // 4}I", body)))


def pack(system, data_nodes, defaults=None):
    sections = [section(type, (defaults or {}) if type == 1 else {}) for type in range(1, 6)]
    body = b"".join([*sections, section(6, system), *(section(1, node) for node in data_nodes)])
    return sealed(b"NDBCONF2" + words(10 + len(body) // 4, 2, 5, len(data_nodes), 0, 0, 0) + body)


def config_reply(packed):
    body = base64.encodebytes(packed).rstrip()
    return b"get config reply\nresult: Ok\nContent-Length: %d\n\n%s\n" % (len(body), body)


def status_reply(*nodes):
    """A reply to `get status`. Each node is (id, type, status, group)."""
    lines = ["node status", f"nodes: {len(nodes)}"]
    for id, type, status, group in nodes:
        fields = {"type": type, "status": status, "version": 591616, "startphase": 0, "node_group": group}
        lines += [f"node.{id}.{name}: {value}" for name, value in fields.items()]
    return "\n".join([*lines, "", ""]).encode()
