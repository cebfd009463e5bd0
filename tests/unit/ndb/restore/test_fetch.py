"""`fetch` hands the script a whole, checked backup, or nothing."""

import json
from datetime import UTC, datetime

import pytest

from controller.ndb.backup.helper import main
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.folder import FolderStore
from controller.ndb.backup.stored.manifest import BackupManifest, Layout, LeftOut, Versions

OLD, NEW, UNFINISHED = (f"2026010{day}T000000Z-abc" for day in (1, 2, 3))
FILES = ("ndb/3/BACKUP-7.3.ctl", "ndb/4/BACKUP-7-PART-1-OF-2/BACKUP-7-0.4.Data", "definitions/0.tsv")


class Pod:
    def __init__(self, root):
        self.root = root
        for name in ("claim", "scratch", "memory", "given_keys"):
            (root / name).mkdir()
        self.store = FolderStore(root / "claim", "shop/db", "claim://backups/shop/db")

    def add_backup(self, id, password=None, **fields):
        keys, folder = password and Keys.new(password), catalog.folder_of(id)
        files = [
            catalog.upload(
                self.store, folder, path, [f"{path} of {id}".encode()], keys=None if "ndb" in path else keys
            )
            for path in FILES
        ]
        times = ("start_time", "snapshot_after", "snapshot_time", "finish_time")
        manifest = BackupManifest(
            id=id,
            cluster="shop/db",
            incarnation="first",
            **dict.fromkeys(times, datetime(2026, 1, 2, tzinfo=UTC)),
            native_id=7,
            start_gcp=1,
            stop_gcp=2,
            versions=Versions("1", "9.7", "image"),
            layout=Layout(2, 2, 1, (3, 4)),
            encryption=keys and keys.encryption,
            files=tuple(files),
            **fields,
        )
        catalog.write_manifest(self.store, manifest)
        return keys

    def fetch(self, **request):
        """The reason of the failure, or None."""
        names = ("claim", "scratch", "memory", "given_keys", "report")
        variables = {f"NDB_BACKUP_{name.upper()}": str(self.root / name) for name in names}
        variables["NDB_BACKUP_REQUEST"] = json.dumps(request)
        variables["NDB_BACKUP_PLACE"] = json.dumps(
            {"storage": {"claim": {"name": "backups"}}, "cluster": "shop/db"}
        )
        code = main.run("fetch", variables)
        failure = json.loads(self.read("report")).get("failure")
        assert bool(code) == bool(failure)
        return failure and failure["reason"]

    def read(self, path):
        return (self.root / path).read_text()

    @property
    def chosen(self):
        file = self.root / "scratch/chosen.json"
        return json.loads(file.read_text()) if file.exists() else None


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


@pytest.mark.parametrize(("request_", "expected"), [({}, NEW), ({"backupId": OLD}, OLD)])
def test_the_named_or_the_newest_complete_backup_is_fetched(pod, request_, expected):
    pod.add_backup(OLD)
    pod.add_backup(NEW)
    pod.store.put(f"backups/{UNFINISHED}/{FILES[0]}", [b"half"])
    assert pod.fetch(**request_) is None
    assert (pod.chosen["backupId"], pod.chosen["recoveredTo"]) == (expected, "2026-01-02T00:00:00Z")
    assert [pod.read(f"scratch/backup/{path}") for path in FILES] == [
        f"{path} of {expected}" for path in FILES
    ]
    assert pod.read("scratch/parts") == "7 3 4\n"


@pytest.mark.parametrize("path", [*FILES, "manifest.json"])
@pytest.mark.parametrize("damage", ["changed", "cut", "missing"])
def test_a_damaged_backup_is_refused_and_no_older_one_is_taken(pod, path, damage):
    pod.add_backup(OLD)
    pod.add_backup(NEW)
    file = pod.root / "claim/shop/db/backups" / NEW / path
    content = file.read_bytes()
    file.write_bytes(b"X" + content[1:] if damage == "changed" else content[: len(content) // 2])
    if damage == "missing":
        file.unlink()
    if (path, damage) == ("manifest.json", "missing"):
        assert pod.fetch(backupId=NEW) == "BackupNotFound"
    else:
        assert pod.fetch(mayBeMissing=True) == "BackupDamaged"
    assert NEW in pod.read("report")
    assert pod.chosen is None


def test_only_a_store_that_answers_can_have_no_backup(pod):
    assert (pod.fetch(), pod.fetch(mayBeMissing=True), pod.chosen) == ("NoBackup", None, None)
    (pod.root / "claim").rmdir()
    assert pod.fetch(mayBeMissing=True) == "StoreFailed"


def test_an_encrypted_backup_opens_only_with_its_key_which_stays_in_memory(pod):
    keys = pod.add_backup(NEW, b"right")
    assert pod.fetch() == "KeyMissing"
    (pod.root / "given_keys/password").write_text("wrong")
    assert pod.fetch() == "WrongKey"
    (pod.root / "given_keys/password").write_text("right\n")
    assert pod.fetch() is None
    assert pod.read("scratch/backup/definitions/0.tsv") == f"definitions/0.tsv of {NEW}"
    assert pod.read("memory/ndb-password") == f"{keys.ndb_password}\n"


def test_any_number_of_left_out_tables_fits_into_a_termination_message(pod):
    pod.add_backup(NEW, left_out=(LeftOut("db-mysqld-0", "€" * 200),) * 1000)
    assert pod.fetch() is None
    assert pod.chosen["leftOutCount"] == 1000
    assert len(pod.read("scratch/chosen.json").encode()) < 3000
