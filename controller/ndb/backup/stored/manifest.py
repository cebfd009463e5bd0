"""Backup format 1. It is a released format: add only fields with defaults, and raise `FORMAT` for anything that
an older reader would get wrong.

Under `<prefix>/<namespace>/<cluster>/backups/<id>/` lie:

    manifest.json                  written last and only once; a folder without it is no backup
    ndb/<node id>/...              that data node's `BACKUP/BACKUP-<native id>/`, as NDB wrote it
    definitions/<ordinal>.tsv      what that SQL server keeps outside NDB, as `definitions.bash` prints it
    earlier-keys.json              in an encrypted backup, the passwords of the cluster's earlier backups

In an encrypted backup NDB has encrypted the files under `ndb/`, and the others are `sealed`: see `encryption.py`.
"""

from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from controller.ndb.backup.failure import Failure
from informers import View
from informers.stored_json import decode_stored

FORMAT = 1
BACKUPS = "backups"
MANIFEST = "manifest.json"
EARLIER_KEYS = "earlier-keys.json"
ID_PATTERN = r"^[0-9]{8}T[0-9]{6}Z-[0-9a-z]{1,32}$"

# No part begins with a dot, so a path cannot leave the folder that it is fetched into.
_Path = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][-\w.]*(/[A-Za-z0-9][-\w.]*)*\Z", max_length=512)]
# It names a folder of the log.
_Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][-\w]*\Z", max_length=128)]
_Hex = Annotated[str, Meta(pattern=r"\A([0-9a-f]{2}){16,64}\Z")]
_Time = Annotated[datetime, Meta(tz=True)]


class File(View, frozen=True):
    """One file, with the size and checksum of its stored bytes. Its path starts at the backup's folder."""

    path: _Path
    size: Annotated[int, Meta(ge=0)]
    sha256: _Hex
    sealed: bool = False


class Encryption(View, frozen=True):
    """What turns a password into the keys, and tells a wrong password from a damaged file."""

    salt: _Hex
    check: _Hex


class Layout(View, frozen=True):
    """The cluster that was backed up."""

    redundancy_level: int
    data_nodes: int
    sql_servers: int
    #: The data nodes that wrote files. A node that was down wrote none, and its partner wrote its share.
    node_ids: tuple[int, ...]
    #: The most DataMemory that a node had in use, in bytes.
    data_memory_used: int = 0


class Versions(View, frozen=True):
    kubestage: str
    ndb: str
    image: str


class LeftOut(View, frozen=True):
    """Something that the backup does not hold: the rows of a table outside NDB, or a server's definitions."""

    #: The SQL server's pod.
    server: str
    #: The table's quoted name. Empty if the server was down.
    table: str = ""

    def __str__(self) -> str:
        if self.table:
            return f"the rows of {self.table} on {self.server}, which is not an NDB table"
        return f"what only {self.server} has, since it was down"


class BackupManifest(View, frozen=True, kw_only=True):
    format: int = FORMAT
    id: Annotated[str, Meta(pattern=ID_PATTERN)]
    #: "namespace/name".
    cluster: str
    #: One life of the cluster's data, and the one that it was restored from, if any.
    incarnation: _Name
    restored_from: str = ""
    #: The NdbBackup, and the schedule that made it, if any.
    name: str = ""
    schedule: str = ""

    #: Before the definitions were read.
    start_time: _Time
    #: NDB began the snapshot between these two. The backup holds no row that was committed later.
    snapshot_after: _Time
    snapshot_time: _Time
    finish_time: _Time
    #: The id that `ndb_restore` needs.
    native_id: Annotated[int, Meta(ge=1)]
    #: The data is as of `start_gcp`.
    start_gcp: int
    stop_gcp: int

    versions: Versions
    layout: Layout
    encryption: Encryption | None = None
    left_out: tuple[LeftOut, ...] = ()
    files: tuple[File, ...]

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)


def new_id(now: datetime, uid: str) -> str:
    """Ids sort by time. Part of the NdbBackup's UID keeps two of the same second apart."""
    return f"{now.astimezone(UTC):%Y%m%dT%H%M%SZ}-{''.join(filter(str.isalnum, uid))[-12:]}"


def node_folder(node_id: int) -> str:
    return f"ndb/{node_id}"


def definitions_file(ordinal: int) -> str:
    return f"definitions/{ordinal}.tsv"


def encode(manifest: BackupManifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


class _Header(msgspec.Struct):
    format: int


def decode(stored: bytes, id: str) -> BackupManifest:
    """Reads the manifest that lies in the folder of backup `id`."""
    text = stored.decode(errors="replace")
    header = decode_stored(text, _Header, None)
    if header and header.format > FORMAT:
        message = f"backup {id} has format {header.format}, and this kubestage reads only {FORMAT}"
        raise Failure("NewerFormat", message)
    manifest = decode_stored(text, BackupManifest, None) if header else None
    if manifest is None or manifest.id != id or not _has_every_node(manifest):
        raise Failure("BackupDamaged", f"the manifest of backup {id} is damaged")
    return manifest


def _has_every_node(manifest: BackupManifest) -> bool:
    folders = {"/".join(file.path.split("/")[:2]) for file in manifest.files if file.path.startswith("ndb/")}
    return bool(folders) and folders == set(map(node_folder, manifest.layout.node_ids))
