"""What the operator and the helper tell each other while a backup is taken."""

from datetime import datetime

from controller.ndb.api.backup_spec import Deadlines, Phase
from controller.ndb.backup.stored.manifest import BackupManifest, Layout
from informers import View

FILES_PORT = 8471

# Environment variables. The first two are paths.
DATA = "NDB_BACKUP_DATA"
READERS = "NDB_BACKUP_READERS"
LINK_SECRET = "NDB_BACKUP_LINK_SECRET"
#: The file in `READERS` that the operator fills once the readers run: JSON of each one's address, by node id.
ADDRESSES = "addresses"

_MOST_NAMED = 8
_LONGEST_NAME = 300


class Native(View, frozen=True):
    """A backup as NDB knows it."""

    id: int
    #: The management servers' addresses.
    servers: tuple[str, ...]


class NodeRequest(View, frozen=True):
    """For `serve` and `clean`, which run beside a data node."""

    native: Native
    node_id: int
    #: The node's BackupDataDir, from the root of its volume.
    folder: str
    #: The bytes that must stay free for the node's own writes.
    reserve: int


class TakeRequest(View, frozen=True, kw_only=True):
    id: str
    native: Native
    cluster: str
    incarnation: str
    restored_from: str
    name: str
    schedule: str
    image: str
    start_time: datetime
    layout: Layout
    #: The SQL servers' pods, by ordinal, and the ordinals of those that are down.
    servers: tuple[str, ...]
    servers_down: tuple[int, ...]
    #: The password's name among the kept keys. Empty for no encryption.
    key: str
    deadlines: Deadlines


class Progress(View, frozen=True):
    phase: Phase = Phase.STARTING
    percent: int = 0


class Summary(View, frozen=True):
    """A complete backup, in few enough bytes for a termination message."""

    snapshot_time: datetime
    bytes: int
    left_out: tuple[str, ...]
    left_out_count: int

    @classmethod
    def of(cls, manifest: BackupManifest) -> "Summary":
        named = (str(item).encode()[:_LONGEST_NAME] for item in manifest.left_out[:_MOST_NAMED])
        texts = tuple("".join(filter(str.isprintable, text.decode(errors="ignore"))) for text in named)
        return cls(manifest.snapshot_time, manifest.bytes, texts, len(manifest.left_out))
