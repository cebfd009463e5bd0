"""What the operator, the helper and `restore.bash` agree on."""

from controller.ndb.api.restore_spec import Ending, RestoredBackup
from informers import View

#: The variable with the path of a volume in memory, for the password of NDB's files.
MEMORY = "NDB_BACKUP_MEMORY"
NDB_PASSWORD = "ndb-password"

# Files in the scratch volume. The backup's own files lie under BACKUP.
BACKUP = "backup"
#: The `RestoredBackup`, as JSON. `fetch` writes it last, and not at all if there is nothing to restore.
CHOSEN = "chosen.json"
#: One line: NDB's id of the backup, and then the ids of the nodes that wrote files.
PARTS = "parts"
SOCKET = "mysql.sock"
# The script and `replay` take turns, by creating these.
REPLAY_WANTED = "replay-wanted"
REPLAY_MAY_BEGIN = "replay-may-begin"
REPLAY_DONE = "replay-done"
REPLAY_ENDED = "replay-ended"
SCRIPT_ENDED = "script-ended"

#: The private server's account with all rights. It has no password, and only the socket reaches it.
USER = "ndb-operator-local"


class Request(View, frozen=True, omit_defaults=True):
    """Which backup to fetch."""

    backup_id: str = ""
    #: RFC 3339, "latest", or empty for the backup as it is.
    time: str = ""
    may_be_missing: bool = False


class Result(View, frozen=True):
    """The script's report."""

    ending: Ending
    backup: RestoredBackup | None = None
    #: How many accounts, views and routines could not be created.
    not_created: int = 0
