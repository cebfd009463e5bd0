"""What the operator asks of the archiver, and what the archiver tells it."""

from controller.ndb.api.backup_spec import Cause
from controller.ndb.api.recovery_spec import Recovery
from informers import View

#: The mount of the operator's Secret.
LOGIN = "NDB_BACKUP_LOGIN"
#: The archive counts as current while it is no further behind than this.
MOST_LAG_SECONDS = 60


class Server(View, frozen=True):
    name: str
    host: str
    port: int


class Request(View, frozen=True):
    incarnation: str
    servers: tuple[Server, ...]
    #: Whether to remove what has been archived from the servers.
    purge: bool = True


class Report(View, frozen=True):
    #: None until the store has been read.
    recovery: Recovery | None = None
    #: Why the archive is not current, if it is not.
    delay: Cause | None = None
    #: Set if a new backup should be taken now. It changes only when yet another is needed.
    backup_wanted: str = ""
