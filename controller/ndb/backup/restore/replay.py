"""`replay`: runs beside the script, and replays the archived log on its private server when that is ready."""

import time
from datetime import datetime
from pathlib import Path

import msgspec
import pymysql

from controller.ndb.api.restore_spec import RestoredBackup
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.logs import windows
from controller.ndb.backup.logs.recovery import Recovery
from controller.ndb.backup.logs.replay import replay
from controller.ndb.backup.restore import contract
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.manifest import BackupManifest

_POLL_SECONDS = 0.2


def run(env: Environment) -> None:
    scratch = env.scratch
    try:
        while not (scratch / contract.REPLAY_MAY_BEGIN).exists():
            if (scratch / contract.SCRIPT_ENDED).exists():
                return
            time.sleep(_POLL_SECONDS)
        chosen = msgspec.json.decode((scratch / contract.CHOSEN).read_bytes(), type=RestoredBackup)
        manifest = catalog.read_manifest(env.store(), chosen.backup_id)
        if manifest is None:
            raise Failure("BackupRemoved", f"backup {chosen.backup_id} was removed during the restore")
        refused = _replay(env, manifest, chosen.recovered_to, scratch / contract.SOCKET)
        _note_left_out(scratch / contract.CHOSEN, chosen, refused)
        (scratch / contract.REPLAY_DONE).touch()
    finally:
        (scratch / contract.REPLAY_ENDED).touch()


def _replay(env: Environment, manifest: BackupManifest, until: str, socket_path: Path) -> list[str]:
    recovery = Recovery(env.store(), env.passwords())
    records = recovery.records(manifest, windows.microseconds(datetime.fromisoformat(until)))
    with pymysql.connect(unix_socket=str(socket_path), user=contract.USER, ssl_disabled=True) as connection:
        return replay(connection, records)


def _note_left_out(file: Path, chosen: RestoredBackup, refused: list[str]) -> None:
    """The script reports that file. Only one more line is sure to fit into its termination message."""
    print("".join(f"Could not replay {line}\n" for line in refused), end="")
    left_out, count = (*chosen.left_out, *refused[:1]), chosen.left_out_count + len(refused)
    file.write_bytes(
        msgspec.json.encode(msgspec.structs.replace(chosen, left_out=left_out, left_out_count=count))
    )
