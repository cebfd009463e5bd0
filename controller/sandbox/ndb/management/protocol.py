"""The management server's commands and replies, as bytes in and bytes out, with no socket."""

import base64
from collections.abc import Callable
from itertools import takewhile

from controller.sandbox.ndb.management import backups, requests
from controller.sandbox.ndb.management.framing import Malformed, Reader, Request, Syntax
from controller.sandbox.ndb.management.packing import pack
from controller.sandbox.ndb.management.status import NodeStatus, status
from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.config import API, DATA, MANAGEMENT, Config
from controller.sandbox.ndb.model.state import Exit, ManagementServer, RefusedError, Version

# A slow reply is a function, which returns None until the reply is ready.
Reply = str | Callable[[], str | None]

_MAX_NODE_ID = 255
_NODE_TYPES = {0: DATA, 1: API, 2: MANAGEMENT}
_TYPE_NAMES = {DATA: "ndbd(NDB)", API: "mysqld(API)", MANAGEMENT: "ndb_mgmd(MGM)"}
_TAKEN, _NOT_CONFIGURED = 1101, 1102
_MESSAGES = {
    320: "Invalid no of nodes specified for new nodegroup",
    322: "Invalid node(s) specified for new nodegroup, node already in nodegroup",
    324: "Invalid node(s) specified for new nodegroup, no node in nodegroup is started",
    325: "Invalid node(s) specified for new nodegroup, node ID invalid or undefined",
    326: "Same node(s) specified for new nodegroup",
    5002: "The process has wrong type. Expected a DB process.",
    5005: "Send to process or receive failed.",
    5026: "Node shutdown in progress",
    5028: "Node shutdown would cause system crash",
    5031: "Unsupported multi node shutdown. Abort option required.",
    5063: "Operation not allowed while nodes are starting or stopping.",
}


class Session:
    """One client's connection. Pass incoming bytes to `receive`, and poll it with no data while `waiting`."""

    def __init__(self, cluster: Cluster, server: ManagementServer) -> None:
        assert server.config
        self.ended = False  # the server has closed the connection
        self.awaits_handshake = False  # the caller must now start TLS, and then call `secure`
        self._is_secure = False
        self._cluster = cluster
        self._server = server
        self._config: Config = server.config
        self._reader = Reader({command: syntax for command, (syntax, _) in _COMMANDS.items()})
        self._pending: Callable[[], str | None] | None = None
        self._client_version: Version = (0, 0, 0)
        self._exit_on_close = False
        self._events: backups.EventStream | None = None

    @property
    def waiting(self) -> bool:
        return self._pending is not None or self._events is not None

    def receive(self, data: bytes = b"") -> bytes:
        if self._server.frozen:
            return b""
        self._reader.feed(data)
        self._cluster.advance()
        self.ended |= self._server.exit is not None
        sent = ""
        while not self.ended and (reply := self._next_reply()) is not None:
            sent += reply
        if self._events and not self.ended:
            sent += self._events.news()
        return sent.encode("latin-1")

    def secure(self) -> None:
        self.awaits_handshake, self._is_secure = False, True

    def close(self) -> None:
        if self._exit_on_close:
            self._cluster.end(self._server, Exit(0, "stopped on request"))

    def _next_reply(self) -> str | None:
        if self._pending is None:
            request = self._reader.next()
            if request is None:
                return None
            if isinstance(request, Malformed):
                return f"result: {request.kind}, '{request.token}'\n\n"
            is_required = self._config.nodes[self._server.node_id].values["RequireTls"]
            if is_required and not self._is_secure and request.command not in _BEFORE_TLS:
                return _reply("Authorization failed", Error="Requires TLS")
            reply = _COMMANDS[request.command][1](self, request)
            if isinstance(reply, str):
                return reply
            self._pending = reply
        text = self._pending()
        if text is not None:
            self._pending = None
        return text

    def _get_version(self, _: Request) -> Reply:
        major, minor, build = version = self._server.host.version
        return _reply(
            "version",
            id=_number(version),
            major=major,
            minor=minor,
            build=build,
            string=f"mysql-{major}.{minor}.{build} ndb-{major}.{minor}.{build}",
            mysql_major=major,
            mysql_minor=minor,
            mysql_build=build,
        )

    def _set_clientversion(self, request: Request) -> Reply:
        self._client_version = request.numbers["major"], request.numbers["minor"], request.numbers["build"]
        return _reply("set clientversion reply", result="Ok")

    def _get_mgmd_nodeid(self, _: Request) -> Reply:
        return f"get mgmd nodeid reply\nnodeid:{self._server.node_id}\n\n"

    def _start_tls(self, _: Request) -> Reply:
        if self._is_secure:
            return _reply("start tls reply", result="Already Connected")
        self.awaits_handshake = self._server.host.certificate is not None
        return _reply("start tls reply", result="Ok" if self.awaits_handshake else "Failed")

    def _bye(self, _: Request) -> Reply:
        self.ended = True
        return ""

    def _get_status(self, request: Request) -> Reply:
        rows = status(self._cluster, self._server)
        if "types" in request:
            rows = [row for wanted in request.texts["types"].split() for row in rows if row.type == wanted]
        lines = "".join(
            f"node.{row.id}.{name}: {value}\n" for row in rows for name, value in self._fields(row).items()
        )
        return f"node status\nnodes: {len(rows)}\n{lines}\n"

    def _fields(self, row: NodeStatus) -> dict[str, object]:
        version = _number(row.host.version) if row.host else 0
        unconnected = "0.0.0.0" if (row.type, row.status) == ("API", "NO_CONTACT") else ""
        fields: dict[str, object] = {
            "type": row.type,
            "status": row.status,
            "version": version,
            "mysql_version": version,
            "startphase": row.phase,
            "dynamic_id": row.id if row.type == "NDB" and row.host else 0,
            "node_group": row.group,
            "connect_count": 0,
            "address": row.host.address if row.host else unconnected,
        }
        return fields | {"is_single_user": 0} if self._client_version >= (8, 0, 22) else fields

    def _get_config(self, request: Request) -> Reply:
        config, links_of = self._config, request.numbers.get("node", 0)
        if node_id := request.numbers.get("from_node"):
            if problem := self._from_node_refusal(node_id):
                return _reply("get config reply", result=problem)
            config, links_of = self._cluster.serving()[node_id].config or config, 0
        body = base64.encodebytes(pack(config, links_of)).decode()
        headers = {
            "Content-Length": len(body) - 1,
            "Content-Type": "ndbconfig/octet-stream",
            "Content-Transfer-Encoding": "base64",
        }
        return _reply("get config reply", result="Ok", **headers) + body

    def _from_node_refusal(self, node_id: int) -> str | None:
        if node_id > _MAX_NODE_ID:
            return f"Nodeid {node_id} is greater than max nodeid {_MAX_NODE_ID}. "
        if node_id not in self._config.nodes:
            return f"Nodeid {node_id} does not exist. "
        if not self._config.has(node_id, DATA):
            return f"Node {node_id} is not a data node. "
        if node_id not in self._cluster.serving() or not self._cluster.settled(self._server):
            return f"Data node {node_id} is not alive. "
        return None

    def _get_nodeid(self, request: Request) -> Reply:
        node_id, type_number = request.numbers.get("nodeid", 0), request.numbers["nodetype"]
        if node_id > _MAX_NODE_ID:
            return _reply("get nodeid reply", result=f"illegal nodeid {node_id}")
        if type_number not in _NODE_TYPES:
            return _reply("get nodeid reply", result=f"unknown nodetype {type_number}")
        node_type = _NODE_TYPES[type_number]
        free = (
            slot.id
            for slot in self._config.of_type(node_type)
            if not slot.host and not slot.values["Dedicated"] and not self._cluster.taken(slot.id)
        )
        node_id = node_id or next(free, 0)
        if refusal := self._allocation_refusal(node_id, node_type):
            code = {"error_code": refusal[0]} if "log_event" in request else {}
            return _reply("get nodeid reply", result=refusal[1], **code)
        self._cluster.reserved_until[node_id] = self._cluster.now() + request.numbers.get("timeout", 20)
        return _reply("get nodeid reply", nodeid=node_id, result="Ok")

    def _allocation_refusal(self, node_id: int, node_type: str) -> tuple[int, str] | None:
        if not node_id:
            return _TAKEN, f"No free node id found for {_TYPE_NAMES[node_type]}."
        if node_id not in self._config.nodes:
            return _NOT_CONFIGURED, f"No node defined with id={node_id} in config file."
        if (actual := self._config.nodes[node_id].type) != node_type:
            names = _TYPE_NAMES[actual], _TYPE_NAMES[node_type]
            return _NOT_CONFIGURED, f"Id {node_id} configured as {names[0]}, connect attempted as {names[1]}."
        if node_id == self._server.node_id:
            return _TAKEN, f"Id {node_id} is already allocated by this ndb_mgmd"
        if node_type == API and self._cluster.database is None:
            return _TAKEN, "Cluster not ready for nodeid allocation."
        if self._cluster.taken(node_id) or not self._cluster.known(node_id, node_type):
            return _TAKEN, f"Id {node_id} already allocated by another node."
        return None

    def _create_nodegroup(self, request: Request) -> Reply:
        node_ids = [int(word) for word in takewhile(str.isdecimal, request.texts["nodes"].split())]
        try:
            group = requests.create_nodegroup(self._cluster, node_ids)
        except RefusedError as refusal:
            code = refusal.code
            return _reply("create nodegroup reply", ng=-1, error_code=code, result=f"{code}-{_text(code)}")
        return _reply("create nodegroup reply", ng=group, result="Ok")

    def _drop_nodegroup(self, request: Request) -> Reply:
        try:
            requests.drop_nodegroup(self._cluster, request.numbers["ng"])
        except RefusedError as refusal:
            return _reply("drop nodegroup reply", result=f"error: {refusal.code}")
        return _reply("drop nodegroup reply", result="Ok")

    def _start_backup(self, request: Request) -> Reply:
        return backups.start(self._cluster, request)

    def _abort_backup(self, request: Request) -> Reply:
        return backups.abort(self._cluster, request)

    def _listen_event(self, _: Request) -> Reply:
        self._events = backups.EventStream(self._cluster)
        return _reply("listen event", result=0)

    def _stop(self, request: Request) -> Reply:
        node_ids = [int(word) if word.isdecimal() else 0 for word in request.texts["node"].split()]
        servers = [server for server in self._cluster.servers if server.node_id in node_ids]
        node_ids = [node_id for node_id in node_ids if not self._config.has(node_id, MANAGEMENT)]
        abort, force = bool(request.numbers["abort"]), bool(request.numbers.get("force"))
        nodes = []
        try:
            if node_ids:
                nodes = requests.stop(self._cluster, self._config, node_ids, abort=abort, force=force)
        except RefusedError as refusal:
            return _reply("stop reply", result=_text(refusal.code), stopped=0, disconnect=0)
        for server in servers:
            if server is self._server:
                self._exit_on_close = True
            else:
                self._cluster.end(server, Exit(0, "stopped on request"))
        done = _reply(
            "stop reply", result="Ok", stopped=len(nodes) + len(servers), disconnect=int(self._exit_on_close)
        )
        return lambda: done if all(node.exit for node in nodes) else None

    def _stop_all(self, request: Request) -> Reply:
        disconnect = {"disconnect": 0} if "stop" in request else {}
        return _reply("stop reply", result="Ok", stopped=len(requests.stop_all(self._cluster)), **disconnect)


def _reply(header: str, **fields: object) -> str:
    return header + "\n" + "".join(f"{name}: {value}\n" for name, value in fields.items()) + "\n"


def _text(code: int) -> str:
    return f"{_MESSAGES[code]}: Permanent error: Application error"


def _number(version: Version) -> int:
    return version[0] << 16 | version[1] << 8 | version[2]


def _always(text: str) -> Callable[[Session, Request], Reply]:
    return lambda _session, _request: text


_CLIENT_VERSION = ("major", "minor", "build")
_CREDENTIALS = ("user", "password", "public key")
_BEFORE_TLS = ("get version", "set clientversion", "get mgmd nodeid", "check connection", "start tls", "bye")

# `restart node v2` and `dump events` are not simulated; they are answered as unknown commands.
_COMMANDS: dict[str, tuple[Syntax, Callable[[Session, Request], Reply]]] = {
    "get version": (Syntax(), Session._get_version),
    "set clientversion": (Syntax(_CLIENT_VERSION, required=_CLIENT_VERSION), Session._set_clientversion),
    "get mgmd nodeid": (Syntax(), Session._get_mgmd_nodeid),
    "check connection": (Syntax(), _always(_reply("check connection reply", result="Ok"))),
    "purge stale sessions": (Syntax(), _always(_reply("purge stale sessions reply", result="Ok"))),
    "end session": (Syntax(), _always("end session reply\n")),
    "bye": (Syntax(), Session._bye),
    "start tls": (Syntax(), Session._start_tls),
    "get status": (Syntax(texts=("types",)), Session._get_status),
    "get config_v2": (
        Syntax(("version", "node", "nodetype", "from_node"), required=("version",)),
        Session._get_config,
    ),
    "get nodeid": (
        Syntax(
            ("version", "nodetype", "nodeid", "timeout", "log_event"),
            (*_CREDENTIALS, "endian", "name", "transporter"),
            required=("version", "nodetype", *_CREDENTIALS),
        ),
        Session._get_nodeid,
    ),
    "create nodegroup": (Syntax(texts=("nodes",), required=("nodes",)), Session._create_nodegroup),
    "drop nodegroup": (Syntax(("ng",), required=("ng",)), Session._drop_nodegroup),
    "start backup": (backups.START, Session._start_backup),
    "abort backup": (backups.ABORT, Session._abort_backup),
    "listen event": (backups.LISTEN, Session._listen_event),
    "stop v2": (Syntax(("abort", "force"), ("node",), required=("node", "abort")), Session._stop),
    "stop all": (Syntax(("abort",), ("stop",), required=("abort",)), Session._stop_all),
}
