"""The management server."""

import base64
import contextlib
import json
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from controller.sandbox.ndb.config import API, DATA, MANAGEMENT, NO_GROUP, ConfigError, parse
from controller.sandbox.ndb.framing import Malformed, Reader, Syntax
from controller.sandbox.ndb.packing import pack
from tests.e2e.images.stand_ins.arguments import PORT, node_id, strict_parser
from tests.e2e.images.stand_ins.links import GREETING, Links, resolve, say, send

VERSION = 9 << 16 | 7 << 8
TYPE_NAMES = {DATA: "NDB", MANAGEMENT: "MGM", API: "API"}
TYPE_NUMBERS = {0: DATA, 1: API, 2: MANAGEMENT}
CREDENTIALS = ("user", "password", "public key")
COMMANDS = {
    "get status": Syntax(),
    "get config_v2": Syntax(("version", "node", "nodetype", "from_node"), required=("version",)),
    "get nodeid": Syntax(
        ("version", "nodetype", "nodeid", "timeout"),
        CREDENTIALS,
        required=("version", "nodetype", *CREDENTIALS),
    ),
}


class Refused(Exception):
    def __init__(self, message, permanent=False):
        super().__init__(message)
        self.permanent = permanent


def reply(header, fields):
    return header + "\n" + "".join(f"{name}: {value}\n" for name, value in fields.items()) + "\n"


class Server:
    """Each connection has a thread. The lock makes checking an id and taking it one step."""

    def __init__(self, own_id, config_ini):
        self.config_ini = config_ini
        self.config = parse(config_ini)
        self.linked = {own_id: {"status": "CONNECTED", "address": resolve(self.config.nodes[own_id].host)}}
        self.reserved_until = {}
        self.lock = threading.Lock()

    def serve(self, connection, address):
        with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError, ValueError):
            reader = Reader(COMMANDS)
            for line in lines:
                if line == GREETING:
                    return self.link(connection, lines, address)
                reader.feed(line)
                if request := reader.next():
                    connection.sendall(self.answer(request, address).encode("latin-1"))
        return None

    def link(self, connection, lines, address):
        node = json.loads(lines.readline())
        state = {"status": "UNKNOWN", "address": address}
        try:
            with self.taking(node["id"], node["type"], address):
                self.linked[node["id"]] = state
        except Refused as refusal:
            send(connection, {"error": str(refusal), "permanent": refusal.permanent})
            return
        try:
            say(f"Node {node['id']}: Connected")
            send(connection, {"config": self.config_ini})
            for line in lines:
                state.update(json.loads(line))
        finally:
            del self.linked[node["id"]]
            say(f"Node {node['id']}: Disconnected")

    @contextlib.contextmanager
    def taking(self, wanted, node_type, address):
        if not self.config.has(wanted, node_type):
            raise Refused(f"No [{node_type}] node defined with id={wanted} in config file.", permanent=True)
        host = self.config.nodes[wanted].host
        if host and resolve(host) != address:
            raise Refused(f"Connection with id {wanted} done from wrong host ip {address}, expected {host}.")
        with self.lock:
            if node_type == API and not any(n["status"] == "STARTED" for n in list(self.linked.values())):
                raise Refused("Cluster not ready for nodeid allocation.")
            if wanted in self.linked or time.monotonic() < self.reserved_until.get(wanted, 0):
                raise Refused(f"Id {wanted} already allocated by another node.")
            yield

    def answer(self, request, address):
        if isinstance(request, Malformed):
            return f"result: {request.kind}, '{request.token}'\n\n"
        if request.command == "get status":
            return self.status()
        if request.command == "get config_v2":
            return self.configuration(request.numbers.get("from_node"), request.numbers.get("node", 0))
        wanted = request.numbers.get("nodeid", 0)
        try:
            with self.taking(wanted, TYPE_NUMBERS.get(request.numbers["nodetype"]), address):
                self.reserved_until[wanted] = time.monotonic() + request.numbers.get("timeout", 20)
        except Refused as refusal:
            return reply("get nodeid reply", {"result": refusal})
        return reply("get nodeid reply", {"nodeid": wanted, "result": "Ok"})

    def status(self):
        fields = {"nodes": len(self.config.nodes)}
        for node in (node for node_type in TYPE_NAMES for node in self.config.of_type(node_type)):
            state = self.linked.get(node.id, {"status": "NO_CONTACT", "address": ""})
            group = node.group if state["status"] == "STARTED" else 0
            version = VERSION if state["address"] else 0
            values = {
                "type": TYPE_NAMES[node.type],
                "status": state["status"],
                "version": version,
                "mysql_version": version,
                "startphase": 0,
                "dynamic_id": 0,
                "node_group": -256 if group == NO_GROUP else group,
                "connect_count": 0,
                "address": state["address"],
            }
            fields |= {f"node.{node.id}.{name}": value for name, value in values.items()}
        return reply("node status", fields)

    def configuration(self, from_node, links_of):
        packed = pack(self.config, links_of)
        if from_node:
            state = self.linked.get(from_node, {})
            if state.get("status") != "STARTED":
                return reply("get config reply", {"result": f"Data node {from_node} is not alive. "})
            packed = pack(parse(state["config"]))
        body = base64.encodebytes(packed).decode()
        headers = {
            "result": "Ok",
            "Content-Length": len(body) - 1,
            "Content-Type": "ndbconfig/octet-stream",
            "Content-Transfer-Encoding": "base64",
        }
        return reply("get config reply", headers) + body


def read_config(path, own_id):
    config_ini = path.read_text()
    config = parse(config_ini)
    if not config.has(own_id, MANAGEMENT):
        raise ConfigError(f"node {own_id} is no management server")
    if not config.tcp["AllowUnresolvedHostnames"]:
        for node in config.nodes.values():
            if node.host and not resolve(node.host):
                raise ConfigError(f"could not resolve the host name of node {node.id}: {node.host}")
    own = config.nodes[own_id]
    if resolve(own.host) != resolve(socket.gethostname()):
        raise ConfigError(f"{own.host}, the host of node {own_id}, is not this machine")
    Path(own.values["DataDir"], f"ndb_{own_id}_cluster.log").touch()
    return config_ini


def main():
    parser = strict_parser("ndb_mgmd")
    parser.add_argument("-f", "--config-file", type=Path, required=True)
    parser.add_argument("--ndb-nodeid", type=node_id, required=True)
    # Without these the real server leaves the foreground, or serves an old file from its cache.
    parser.add_argument("--nodaemon", action="store_true", required=True)
    parser.add_argument("--config-cache", choices=["0"], required=True)
    parser.add_argument("--initial", action="store_true")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        server = Server(options.ndb_nodeid, read_config(options.config_file, options.ndb_nodeid))
    except (ConfigError, OSError) as error:
        sys.exit(f"Could not load configuration: {error}")

    others = [(n.host, PORT) for n in server.config.of_type(MANAGEMENT) if n.id != options.ndb_nodeid]
    Links(options.ndb_nodeid, MANAGEMENT, others, "CONNECTED")
    with socket.create_server(("", PORT)) as listener:
        say(f"Management server {options.ndb_nodeid} serves configuration {server.config.generation}")
        while True:
            connection, (address, _) = listener.accept()
            threading.Thread(target=server.serve, args=(connection, address), daemon=True).start()
