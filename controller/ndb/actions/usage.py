"""Reading memory, redo log and connection use in the background, so that no worker waits for a sick cluster."""

from collections.abc import Mapping
from functools import partial

import msgspec
from loguru import logger
from msgspec.structs import replace

from controller.ndb.actions import sql_servers
from controller.ndb.api.names import NodeType
from controller.ndb.clients.sql.port import Fill, NodeUsage, Sql, SqlError, SqlFailed, SqlLogin
from controller.ndb.context import NdbContext
from controller.ndb.passwords import OPERATOR
from controller.ndb.plan.stored import digest
from informers import View

_READING = "last reading of the usage"
# Just under two periods of the health check, whose syncs start the readings.
_EVERY_SECONDS = 55
# While a later reading hangs, the last one is shown for this long.
_VALID_SECONDS = 180


class Usage(View, frozen=True):
    """What the SQL servers answered. It lacks the nodes and servers of which none could tell."""

    data_nodes: tuple[NodeUsage, ...] = ()
    #: By pod.
    connections: dict[str, Fill] = msgspec.field(default_factory=dict)


class _Reading(View, frozen=True):
    usage: Usage = Usage()
    #: When it ended, on the monotonic clock.
    at: float = 0.0
    #: A digest of the pods that were ready when the latest reading began. Other pods are read at once.
    pods: str = ""
    is_next_running: bool = False


def latest(ctx: NdbContext) -> Usage:
    """The last reading, if it is recent. Starts the next one when that is due, and never waits for it."""
    servers, data_nodes = ctx.nodes(NodeType.SQL).ready, ctx.nodes(NodeType.DATA).ready
    if not servers:
        return Usage()
    last, now = ctx.recall(_READING, _Reading) or _Reading(), ctx.monotonic()
    pods = digest([pod.uid for pod in (*servers, *data_nodes)])
    is_due = last.is_next_running or last.pods != pods or now - last.at >= _EVERY_SECONDS
    if is_due and OPERATOR in ctx.password_copies:
        logins = {pod.name: sql_servers.login(ctx, pod) for pod in servers}
        job = ctx.job("read usage", partial(_read, ctx.port(Sql), logins))
        if job.done:
            last = _Reading(msgspec.json.decode(job.note or "{}", type=Usage), now, last.pods)
            if last.pods != pods:
                ctx.wake_after(0, routine=True)
        elif not last.is_next_running:
            last = replace(last, pods=pods, is_next_running=True)
        ctx.remember(_READING, last)
    return last.usage if now - last.at < _VALID_SECONDS else Usage()


def _read(port: Sql, logins: Mapping[str, SqlLogin]) -> str:
    """A server that fails is left out. Why it cannot be reached or refuses the login is already in the status."""
    data_nodes: tuple[NodeUsage, ...] = ()
    connections = {}
    for name, login in logins.items():
        try:
            connections[name] = port.connections(login)
            data_nodes = data_nodes or port.data_node_usage(login)
        except SqlError as error:
            logger.log(
                "INFO" if isinstance(error, SqlFailed) else "DEBUG", "The usage was not read: {}", error
            )
    return msgspec.json.encode(Usage(data_nodes, connections)).decode()
