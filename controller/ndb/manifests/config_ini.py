"""Renders config.ini from a plan, and parses one that the Go operator wrote."""

from collections.abc import Iterator, Mapping

from controller.ndb.api.names import DATA_DIRECTORY, MANAGEMENT_PORT, Names, NodeType
from controller.ndb.api.spec import PROBE_NODE_ID
from controller.ndb.clients.mgm.port import NO_GROUP
from controller.ndb.config import parameters
from controller.ndb.plan.stored import Plan

Section = tuple[str, Mapping[str, object]]

REQUIRE_TLS = {"RequireCertificate": "true", "RequireTls": "true"}


def render(names: Names, plan: Plan) -> str:
    lines = ["# Written by kubestage from the NdbCluster. Edits are undone."]
    for header, entries in _sections(names, plan):
        lines += ["", f"[{header}]"]
        lines += [f"{name}={parameters.render(value)}" for name, value in entries.items()]
    return "\n".join(lines) + "\n"


def parse(text: str) -> list[tuple[str, dict[str, str]]]:
    """The sections in order, with lower-case headers. Lines that are neither header nor entry are skipped."""
    sections: list[tuple[str, dict[str, str]]] = []
    for raw in text.splitlines():
        line = raw.partition("#")[0].strip()
        if line.startswith("[") and line.endswith("]"):
            sections.append((line[1:-1].strip().lower(), {}))
        elif "=" in line and sections:
            name, _, value = line.partition("=")
            sections[-1][1][name.strip()] = value.strip()
    return sections


def _with_tls(plan: Plan, config: Mapping[str, object]) -> dict[str, object]:
    """The user's parameters in order. Those for TLS may be there with their defaults, and then give way to ours."""
    ours = REQUIRE_TLS if plan.tls.mode == "required" else {}
    taken = {name.lower() for name in ours}
    return {**{name: value for name, value in sorted(config.items()) if name.lower() not in taken}, **ours}


def _sections(names: Names, plan: Plan) -> Iterator[Section]:
    spec = plan.spec
    yield "system", {"ConfigGenerationNumber": plan.config_version, "Name": names.cluster}
    if management := _with_tls(plan, spec.management_node.config):
        yield "ndb_mgmd default", management
    ours = {"NoOfReplicas": spec.redundancy_level, "ServerPort": MANAGEMENT_PORT}
    if plan.files.key:
        ours["EncryptedFileSystem"] = 1
    yield "ndbd default", ours | _with_tls(plan, spec.data_node.config)
    # Most pods do not exist yet when a management server first reads the file.
    yield "tcp default", {"AllowUnresolvedHostnames": 1}

    def node(node_type: NodeType, ordinal: int, connection: int = 0) -> dict[str, object]:
        host = names.host(node_type, ordinal, plan.host_suffix)
        return {"NodeId": spec.node_id(node_type, ordinal) + connection, "Hostname": host}

    for ordinal in range(spec.count(NodeType.MANAGEMENT)):
        yield "ndb_mgmd", node(NodeType.MANAGEMENT, ordinal) | {"DataDir": DATA_DIRECTORY}
    for ordinal in range(spec.count(NodeType.DATA)):
        waiting = {"NodeGroup": NO_GROUP} if plan.started and ordinal >= plan.members else {}
        yield "ndbd", node(NodeType.DATA, ordinal) | {"DataDir": DATA_DIRECTORY, **waiting}
    yield "api", {"NodeId": PROBE_NODE_ID, "Dedicated": 1}
    for ordinal in range(plan.sql_slots):
        for connection in range(spec.mysql_node.connection_pool_size):
            yield "mysqld", node(NodeType.SQL, ordinal, connection)
    first_free = spec.node_id(NodeType.SQL, plan.sql_slots)
    for node_id in range(first_free, first_free + spec.free_api_slots):
        yield "api", {"NodeId": node_id}
