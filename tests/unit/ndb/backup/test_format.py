"""Backup format 1: what was stored stays readable, and no damage or wrong key goes unnoticed."""

import json
import random
import shutil

import pytest

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored import catalog, manifest
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.folder import FolderStore
from tests.fuzz.targets import TARGETS
from tests.support.paths import RELEASED

# The newer one was taken after the password had changed from "old" to "new".
OLDER, NEWER = "20260101T000000Z-aaa", "20260102T000000Z-bbb"


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(RELEASED / "backup-format-1", tmp_path / "backups")


@pytest.fixture
def store(root):
    return FolderStore(root.parent, "", "claim://vault")


def contents(store, id, *passwords):
    found = catalog.read_manifest(store, id)
    keys = catalog.unlock(store, found.encryption, passwords)
    return {file.path: b"".join(catalog.download(store, f"backups/{id}", file, keys)) for file in found.files}


def refusal(action, *arguments):
    with pytest.raises(Failure) as raised:
        action(*arguments)
    return raised.value.reason


def test_a_stored_backup_opens_with_its_key_or_a_later_one(store):
    assert catalog.backup_ids(store) == [OLDER, NEWER]
    expected = {"definitions/0.tsv": b"definitions\n", "ndb/3/BACKUP-7.3.ctl": b"rows\n"}
    assert contents(store, OLDER, b"old") == contents(store, OLDER, b"new") == expected
    keys = catalog.unlock(store, catalog.read_manifest(store, OLDER).encryption, [b"old"])
    assert keys.ndb_password == "e702db8f61fc100a4c35fc583e5dc3d2f1151cb15696a13418748cd91fd8b522"


def test_the_next_backup_inherits_the_earlier_keys_from_the_newest_that_can_be_read(store):
    store.put("backups/20260103T000000Z-ccc/manifest.json", [b"damaged"])
    store.put("backups/20260104T000000Z-ddd/definitions/0.tsv", [b"unfinished"])
    assert catalog.inherited_passwords(store, [b"new"]) == [b"old"]
    assert catalog.inherited_passwords(store, [b"another"]) == []


def test_no_other_key_opens_it(store):
    assert refusal(contents, store, NEWER, b"old") == "WrongKey"
    assert refusal(contents, store, NEWER) == "KeyMissing"


@pytest.mark.parametrize("content", [None, b"", b"rowz\n", b"rows\n\n"])
def test_a_missing_or_changed_file_is_refused(root, store, content):
    path = root / OLDER / "ndb/3/BACKUP-7.3.ctl"
    path.unlink() if content is None else path.write_bytes(content)
    assert refusal(contents, store, OLDER, b"old") == "BackupDamaged"


def test_a_sealed_file_that_is_cut_short_or_renamed_is_refused():
    keys = Keys.new(b"key")
    sealed = b"".join(keys.seal("a", [bytes(40_000)]))
    assert b"".join(keys.unseal("a", [sealed])) == bytes(40_000)
    for path, content in (("b", sealed), ("a", sealed[:-1]), ("a", sealed[:16456]), ("a", b"")):
        assert refusal(list, keys.unseal(path, [content])) == "BackupDamaged"


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda found: found.update(format=2, files=7), "NewerFormat"),
        (lambda found: found.update(id=NEWER), "BackupDamaged"),
        (lambda found: found.update(incarnation="../../other/logs/a"), "BackupDamaged"),
        (lambda found: found["layout"]["nodeIds"].append(4), "BackupDamaged"),
        (lambda found: found["files"][0].update(path="definitions/../../a"), "BackupDamaged"),
        (lambda found: found["files"][0].update(path="/etc/a"), "BackupDamaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(root, edit, reason):
    found = json.loads((root / OLDER / "manifest.json").read_text())
    edit(found)
    assert refusal(manifest.decode, json.dumps(found).encode(), OLDER) == reason


def test_a_manifest_is_never_replaced(store):
    found = catalog.read_manifest(store, OLDER)
    store.delete(f"backups/{OLDER}/manifest.json")
    for _ in range(2):
        catalog.write_manifest(store, found)
    other = manifest.decode(manifest.encode(found).replace(b"nightly", b"another"), OLDER)
    assert refusal(catalog.write_manifest, store, other) == "BackupExists"
    assert catalog.read_manifest(store, OLDER) == found


@pytest.mark.parametrize("name", ["backup-manifest", "management-events"])
def test_damaged_input_is_read_or_refused(name):
    chance, target = random.Random(1), TARGETS[name]
    for _ in range(500):
        data = bytearray(chance.choice(target.seeds))
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(4)] = chance.choice([*target.tokens, chance.randbytes(1)])
        target.check(bytes(data))
