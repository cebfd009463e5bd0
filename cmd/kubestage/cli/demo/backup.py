"""The NdbCluster is backed up, loses a table, and a smaller cluster is restored from the backup."""

from typing import Any

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from controller.ndb.api.backup_spec import NDB_BACKUPS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.runtime.conditions import find_condition
from kubestage.cli.demo.ndb import run_sql
from kubestage.cli.demo.scene import Scene

_ROWS = "SELECT id, item FROM shop.orders ORDER BY id"
_FILL = (
    "CREATE DATABASE shop",
    "CREATE TABLE shop.orders (id INT PRIMARY KEY, item VARCHAR(20))",
    "INSERT INTO shop.orders VALUES (1, 'tea'), (2, 'rice'), (3, 'figs'), (4, 'salt')",
)


def play(scene: Scene, source: str) -> None:
    narrator = scene.narrator
    narrator.heading("2. NdbBackup: a dropped table comes back, in a cluster of half the size")
    rows = run_sql(scene, source, *_FILL, _ROWS)
    scene.create(PERSISTENT_VOLUME_CLAIMS, "backup-claim.yaml")
    backup = scene.create(NDB_BACKUPS, "backup.yaml")
    status = scene.converge(backup, lambda status: status.get("phase") == "Completed")
    narrator.success(f"{status['bytes']} bytes are in {status['location']}")

    run_sql(scene, source, "DROP TABLE shop.orders")
    restored = scene.create(NDB_CLUSTERS, "restored.yaml")
    status = scene.converge(restored, lambda status: _restored(status).get("status") == "True")
    narrator.success(_restored(status)["message"])
    found = run_sql(scene, restored.name, _ROWS)
    scene.require(found == rows, f"the restored table holds {found}")
    narrator.success(f"All {len(found)} rows are back: {', '.join(item for _, item in found)}")


def _restored(status: dict[str, Any]) -> dict[str, Any]:
    return find_condition(status, "Restored") or {}
