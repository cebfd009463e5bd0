"""`replay`: runs beside the script, and replays the archived log on its private server when that is ready."""

import time
from pathlib import Path

import msgspec

from controller.ndb.api.restore_spec import RestoredBackup
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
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
        _replay(env, manifest, chosen.recovered_to, scratch / contract.SOCKET)
        (scratch / contract.REPLAY_DONE).touch()
    finally:
        (scratch / contract.REPLAY_ENDED).touch()


def _replay(env: Environment, manifest: BackupManifest, until: str, socket_path: Path) -> None:
    raise Failure("OutsideWindow", f"{env.store().url} holds no archived log")
