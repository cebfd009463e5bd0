"""The management commands that we send, and what their replies mean."""

import base64
import binascii
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import cast, get_args

from controller.ndb.clients.mgm.packed_config import PackedConfig, unpack
from controller.ndb.clients.mgm.port import (
    NO_GROUP,
    ClusterStatus,
    ManagementProtocolError,
    NodeStatus,
    WireNodeType,
)
from controller.ndb.clients.mgm.wire import Session, excerpt, integer

_NODE_TYPE_FIELD = re.compile(r"node\.([1-9][0-9]{0,3})\.type")
_STATES_WITH_A_GROUP = ("STARTED", "SHUTTING_DOWN")
_WIRE_TYPES = {"NDB": 0, "API": 1, "MGM": 2}


def get_status(session: Session) -> ClusterStatus:
    fields = session.ask("get status", {}, "node status")
    ids = sorted(int(match[1]) for name in fields if (match := _NODE_TYPE_FIELD.fullmatch(name)))
    # A node missing from the reply would look unconfigured, and the rollout would not wait for it.
    if len(ids) != integer(fields, "nodes"):
        raise ManagementProtocolError(f"the status announces {fields['nodes']} nodes but lists {len(ids)}")
    return ClusterStatus(tuple(_node_status(id, fields) for id in ids))


def get_config(session: Session, from_node: int = 0) -> PackedConfig:
    # Asking on behalf of node 255 leaves out the connections of all others, which are most of the bytes.
    arguments = {"version": 0, "nodetype": _WIRE_TYPES["API"], "node": 255}
    if from_node:
        arguments["from_node"] = from_node
    fields = session.ask("get config_v2", arguments, "get config reply")
    body = session.body(integer(fields, "Content-Length"))
    try:
        packed = base64.b64decode(body.replace(b"\n", b""), validate=True)
    except binascii.Error as error:
        raise ManagementProtocolError(f"the configuration is not base64 ({error})") from None
    return unpack(packed)


def create_node_group(session: Session, nodes: Sequence[int]) -> int:
    fields = session.ask("create nodegroup", {"nodes": " ".join(map(str, nodes))}, "create nodegroup reply")
    return integer(fields, "ng")


def stop_node(session: Session, id: int, *, force: bool) -> None:
    session.ask("stop v2", {"node": str(id), "abort": 0, "force": int(force)}, "stop reply")


def stop_all(session: Session) -> None:
    session.ask("stop all", {"abort": 0, "stop": "db"}, "stop reply")


def reserve_node_id(session: Session, id: int, type: WireNodeType) -> None:
    """Reserves `id` for one second, which succeeds only if no earlier process still holds it."""
    arguments: dict[str, int | str] = {
        "version": 0,
        "nodetype": _WIRE_TYPES[type],
        "nodeid": id,
        "timeout": 1,
    }
    arguments |= {"user": "", "password": "", "public key": ""}
    granted = integer(session.ask("get nodeid", arguments, "get nodeid reply"), "nodeid")
    if granted != id:
        raise ManagementProtocolError(f"asked for node id {id} but was given {granted}")


def _node_status(id: int, fields: Mapping[str, str]) -> NodeStatus:
    type, status = fields[f"node.{id}.type"], fields.get(f"node.{id}.status", "")
    if type not in get_args(WireNodeType) or not re.fullmatch(r"[A-Z_ ]{1,32}", status):
        raise ManagementProtocolError(f"node {id} has type '{excerpt(type)}' and status '{excerpt(status)}'")
    group = integer(fields, f"node.{id}.node_group")
    in_group = type == "NDB" and status in _STATES_WITH_A_GROUP and 0 <= group < NO_GROUP
    version = integer(fields, f"node.{id}.version")
    return NodeStatus(
        id=id,
        type=cast(WireNodeType, type),
        status=status,
        group=group if in_group else None,
        start_phase=integer(fields, f"node.{id}.startphase"),
        version=f"{version >> 16}.{version >> 8 & 255}.{version & 255}" if version > 0 else "",
        address=_address(fields.get(f"node.{id}.address", "")) if type == "API" else "",
    )


def _address(text: str) -> str:
    """The IP address as Kubernetes writes it, or empty if `text` is not an address."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return ""
    return str(getattr(address, "ipv4_mapped", None) or address)
