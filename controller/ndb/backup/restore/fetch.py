"""`fetch`: chooses a backup, and copies it into the scratch volume with every byte checked. It only reads the store."""

import shutil
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime
from pathlib import Path

import msgspec

from controller.ndb.api.restore_spec import LATEST, RestoredBackup
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.logs import windows
from controller.ndb.backup.logs.recovery import Recovery
from controller.ndb.backup.restore import contract
from controller.ndb.backup.restore.contract import Request
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.inventory import Inventory
from controller.ndb.backup.stored.manifest import EARLIER_KEYS, BackupManifest, File
from controller.ndb.backup.stored.store import Store

_FILES_AT_ONCE = 4
# The script's report must fit into a termination message.
_MOST_LEFT_OUT = 5
_LONGEST_LEFT_OUT = 160


def run(env: Environment) -> None:
    request, store = env.request(Request), env.store()
    newest = _newest(store, request.backup_id)
    if newest is None:
        if request.may_be_missing:
            print(f"{store.url} holds no backup")
            return
        raise Failure(
            "NoBackup", f"{store.url} holds no backup; to start empty then, set ifNoBackup: StartEmpty"
        )
    manifest, moment = _choose(store, newest, request, env.passwords())
    keys = catalog.unlock(store, manifest.encryption, env.passwords()) if manifest.encryption else None
    print(f"Fetching backup {manifest.id}: {len(manifest.files)} files, {manifest.bytes} bytes", flush=True)
    _download(store, manifest, keys, env.scratch / contract.BACKUP)
    if keys:
        (env.path(contract.MEMORY) / contract.NDB_PASSWORD).write_text(f"{keys.ndb_password}\n")
    if request.time:
        (env.scratch / contract.REPLAY_WANTED).touch()
    parts = " ".join(map(str, (manifest.native_id, *manifest.layout.node_ids)))
    (env.scratch / contract.PARTS).write_text(f"{parts}\n")
    (env.scratch / contract.CHOSEN).write_bytes(msgspec.json.encode(_summary(manifest, moment)))


def _newest(store: Store, backup_id: str) -> BackupManifest | None:
    """The named backup, or else the newest complete one. A damaged one is refused: an older one would lose rows."""
    # Listed even for a named backup, since a missing bucket looks like a missing file.
    ids = catalog.backup_ids(store)
    if not backup_id:
        return next(filter(None, (catalog.read_manifest(store, id) for id in reversed(ids))), None)
    if backup_id in ids and (manifest := catalog.read_manifest(store, backup_id)):
        return manifest
    others = [id for id in ids if id != backup_id][-3:]
    hint = f"; the newest are {', '.join(others)}" if others else ""
    raise Failure("BackupNotFound", f"{store.url} holds no complete backup {backup_id!r}{hint}")


def _choose(
    store: Store, newest: BackupManifest, request: Request, passwords: list[bytes]
) -> tuple[BackupManifest, str]:
    """The backup to start from, and the moment whose data the cluster will have, in RFC 3339."""
    if not request.time:
        return newest, f"{newest.snapshot_time:%FT%TZ}"
    recovery = Recovery(store, passwords)
    backups = [newest] if request.backup_id else Inventory.of(store).manifests
    backup, until = recovery.choose(
        backups, None if request.time == LATEST else datetime.fromisoformat(request.time)
    )
    # A changed file is refused before anything is written.
    count = sum(1 for _ in recovery.records(backup, until))
    print(f"The log has {count} epochs and statements from backup {backup.id} up to {windows.text(until)}")
    return backup, windows.text(until)


def _download(store: Store, manifest: BackupManifest, keys: Keys | None, folder: Path) -> None:
    folder.mkdir()
    if (free := shutil.disk_usage(folder).free) < manifest.bytes:
        message = f"the backup has {manifest.bytes} bytes, and the pod's host has room for {free}"
        raise Failure("NoRoom", message)

    def copy(file: File) -> None:
        target = folder / file.path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as output:
            output.writelines(catalog.download(store, catalog.folder_of(manifest.id), file, keys))

    pool = ThreadPoolExecutor(_FILES_AT_ONCE, "fetch")
    try:
        # The earlier keys are of no use here, and must not lie on the host's disk.
        needed = (file for file in manifest.files if file.path != EARLIER_KEYS)
        for task in as_completed([pool.submit(copy, file) for file in needed]):
            task.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _summary(manifest: BackupManifest, moment: str) -> RestoredBackup:
    return RestoredBackup(
        backup_id=manifest.id,
        cluster=manifest.cluster,
        incarnation=manifest.incarnation,
        recovered_to=moment,
        left_out=tuple(str(each)[:_LONGEST_LEFT_OUT] for each in manifest.left_out[:_MOST_LEFT_OUT]),
        left_out_count=len(manifest.left_out),
    )
