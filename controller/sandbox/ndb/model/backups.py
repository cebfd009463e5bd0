"""NDB's own backups: one at a time, each of the nodes that were started when it began."""

from dataclasses import dataclass, field

from controller.sandbox.ndb.model.state import DataNode, RefusedError

ALREADY_RUNNING, NO_DATA_NODE, ID_EXISTS = 1302, 1305, 1350
_BY_REQUEST, _NODE_FAILED = 1321, 1326
_STARTED, _REFUSED, _COMPLETED, _ABORTED = 54, 55, 56, 57


@dataclass(eq=False)
class Backup:
    id: int
    nodes: list[DataNode]
    password: str = field(repr=False)
    is_being_written: bool = False


class Backups:
    def __init__(self) -> None:
        self.running: Backup | None = None
        #: The fields of each event that the management servers have logged.
        self.events: list[dict[str, int]] = []
        self._ids: list[int] = []

    def start(self, id: int, password: str, nodes: list[DataNode]) -> int:
        """Returns the id, which follows the last one unless it is given."""
        id = id or (self._ids[-1] if self._ids else 0) + 1
        refusals = {NO_DATA_NODE: not nodes, ALREADY_RUNNING: self.running, ID_EXISTS: id in self._ids}
        for code in filter(refusals.get, refusals):
            self._log(_REFUSED, error=code)
            raise RefusedError(code)
        self._ids.append(id)
        self.running = Backup(id, nodes, password)
        self._log(_STARTED, backup_id=id)
        return id

    def abort(self, id: int, error: int = _BY_REQUEST) -> None:
        if self.running and self.running.id == id:
            self.running = None
            self._log(_ABORTED, backup_id=id, error=error)

    def finish(self, backup: Backup, gcp: int) -> None:
        """Call it once the files are written."""
        if not all(node.serving for node in backup.nodes):
            self.abort(backup.id, _NODE_FAILED)
        elif self.running is backup:
            self.running = None
            self._log(_COMPLETED, backup_id=backup.id, start_gci=gcp, stop_gci=gcp + 1)

    def _log(self, type: int, **fields: int) -> None:
        self.events.append({"type": type, "time": 0, **fields})
