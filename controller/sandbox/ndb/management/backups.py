"""The management commands for backups, and the stream of their events."""

from controller.sandbox.ndb.management.framing import Request, Syntax
from controller.sandbox.ndb.model import backups
from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.state import RefusedError

START = Syntax(("completed", "backupid", "backuppoint", "password_length"), ("encryption_password",))
ABORT = Syntax(("id",), required=("id",))
LISTEN = Syntax(("node", "parsable"), ("filter",), required=("filter",))

_PING_SECONDS = 0.5
_REFUSALS = {
    backups.ALREADY_RUNNING: "A backup is already running: Permanent error: Application error",
    backups.NO_DATA_NODE: "Send to process or receive failed.: Permanent error: Application error",
    backups.ID_EXISTS: "Backup failed: file already exists (use 'START BACKUP <backup id>'): "
    "Temporary error: Temporary Resource error",
}


def start(cluster: Cluster, request: Request) -> str:
    """Answers as soon as the backup has begun, whatever `completed` asks for."""
    id, password = request.numbers.get("backupid", 0), request.texts.get("encryption_password", "")
    try:
        id = cluster.backups.start(id, password, list(cluster.serving().values()))
    except RefusedError as refusal:
        return f"start backup reply\nresult: {_REFUSALS[refusal.code]}\n\n"
    return f"start backup reply\nresult: Ok\nid: {id}\n\n"


def abort(cluster: Cluster, request: Request) -> str:
    cluster.backups.abort(request.numbers["id"])
    return "abort backup reply\nresult: Ok\n\n"


class EventStream:
    """What a client gets after `listen event`. Only backups log events here."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sent = len(cluster.backups.events)
        self._pinged = cluster.now()

    def news(self) -> str:
        events = self._cluster.backups.events[self._sent :]
        self._sent += len(events)
        bodies = ("".join(f"{name}={value}\n" for name, value in event.items()) for event in events)
        text = "".join(f"log event reply\n{body}\n" for body in bodies)
        if self._cluster.now() >= self._pinged + _PING_SECONDS:
            self._pinged = self._cluster.now()
            text += "<PING>\n"
        return text
