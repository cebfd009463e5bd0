"""Taking backups on the real engine, into a real S3 server and a claim, with failures in each phase."""

import json
import time

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.ndb import backups
from tests.e2e.ndb.database import DATA_PODS, FIRST_KEY, NAME, SMALL, SQL_PODS, merged, running_database
from tests.e2e.releases import NDB_RELEASE
from tests.e2e.s3 import NodeS3

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(scope="module")
def s3(node):
    with NodeS3(node) as server:
        yield server


@pytest.fixture(scope="module")
def database(namespace, settings, operator_log, s3):
    spec = merged(SMALL, backups.SLOW) | {"backup": {"storage": s3.storage(namespace)}}
    with running_database(namespace, settings, spec, key=FIRST_KEY) as database:
        backups.fill(database, 16)
        yield database
        namespace.kubectl("delete", "ndbbackups", "--all")


def assert_left_nothing(database, s3, status):
    backups.wait_until_tidy(database.cluster)
    assert not status.get("mayHaveFiles"), status
    assert not s3.paths(backups.folder(status))
    assert [backups.files_on(database, pod) for pod in DATA_PODS] == [[], []]


def test_a_backup_holds_every_node_and_every_server_and_is_encrypted(namespace, database, s3):
    database.sql(SQL_PODS[1], "CREATE TABLE shop.local (id INT PRIMARY KEY) ENGINE=InnoDB")
    mark = database.history.mark()

    status = backups.take(namespace, "first")

    folder = backups.folder(status)
    manifest = json.loads(s3.get(f"{folder}/manifest.json"))
    print(json.dumps(manifest | {"files": [(file["path"], file["size"]) for file in manifest["files"]]}))
    paths = [file["path"] for file in manifest["files"]]
    assert s3.paths(folder) == sorted(f"{folder}/{path}" for path in (*paths, "manifest.json"))
    assert {path.split("/")[1] for path in paths} == {"3", "4", "0.tsv", "1.tsv"}
    assert status["bytes"] > 16_000_000
    assert manifest["leftOut"] == [{"server": SQL_PODS[1], "table": "`shop`.`local`"}]
    assert "`shop`.`local`" in status["leftOut"][0]
    for path in (paths[0], next(path for path in paths if path.endswith(".ctl"))):
        assert b"shop" not in s3.get(f"{folder}/{path}")
    assert [backups.files_on(database, pod) for pod in DATA_PODS] == [[], []]
    assert "Canary" not in json.dumps([status, manifest, database.history.events[mark:]])
    assert not set(database.history.created_since(mark)) & {*DATA_PODS, *SQL_PODS}


def test_a_backup_goes_into_a_claim(namespace, database):
    namespace.create("persistentvolumeclaims", {"metadata": {"name": "vault"}, "spec": CLAIM})

    status = backups.take(namespace, "claimed", storage={"claim": {"name": "vault"}}, deletionPolicy="Delete")

    assert status["location"] == f"claim://vault/{namespace.namespace}/{NAME}/backups/{status['id']}"
    namespace.kubectl("delete", "ndbbackups", "claimed")
    eventually(lambda: database.events("BackupDeleted"), "the deletion is reported")


def test_a_backup_that_is_deleted_midway_leaves_nothing(namespace, database, s3):
    backups.begin(namespace, "cancelled")
    status = backups.wait_for(namespace, "cancelled", "Snapshotting")
    eventually(lambda: backups.files_on(database, DATA_PODS[0]), "NDB writes")

    namespace.kubectl("delete", "ndbbackups", "cancelled")

    assert_left_nothing(database, s3, status | {"mayHaveFiles": False})


def test_a_backup_outlasts_the_death_of_the_store_in_each_phase(namespace, database, s3):
    s3.kill()
    backups.begin(namespace, "outage", deletionPolicy="Delete")
    eventually(
        lambda: namespace.get("ndbbackups", "outage").get("status", {}).get("mayHaveFiles"), "its pods run"
    )
    time.sleep(5)
    s3.start()
    backups.wait_for(namespace, "outage", "Snapshotting")
    s3.kill()
    backups.wait_for(namespace, "outage", "Uploading")
    s3.start()

    status = backups.wait_for(namespace, "outage")

    assert status["phase"] == "Completed", status
    assert s3.paths(backups.folder(status))
    namespace.kubectl("delete", "ndbbackups", "outage")
    assert_left_nothing(database, s3, status)


@pytest.mark.parametrize(
    ("victim", "phase", "ending"),
    [
        ("node", "Snapshotting", "Failed"),
        ("operator", "Snapshotting", "Completed"),
        ("node", "Uploading", "Completed"),
        ("operator", "Starting", "Completed"),
        ("operator", "Uploading", "Completed"),
        ("node", "Starting", "Failed"),
    ],
)
def test_a_backup_ends_whole_or_leaves_nothing_whoever_dies(
    node, cluster, database, s3, victim, phase, ending
):
    namespace, name = database.cluster, f"{victim}-{phase.lower()}"
    database.wait_until_up_to_date()
    backups.begin(namespace, name)
    backups.wait_for(namespace, name, "Starting" if phase == "Starting" else "Snapshotting")
    if phase == "Snapshotting":
        eventually(lambda: backups.files_on(database, DATA_PODS[0]), "NDB writes")
    if phase == "Uploading":
        s3.kill()  # This upload would otherwise be over in a second.
        backups.wait_for(namespace, name, phase)

    if victim == "node":
        database.signal(DATA_PODS[1], "KILL")
    else:
        NDB_RELEASE.kill_leader(node, cluster)
    if phase == "Uploading":
        s3.start()

    status = backups.wait_for(namespace, name)
    print(status.get("cause"))
    assert status["phase"] == ending, status
    database.wait_until_up_to_date()
    if ending == "Completed":
        assert f"{backups.folder(status)}/manifest.json" in s3.paths()
    else:
        assert status["cause"]["reason"] == "SnapshotFailed"
        assert_left_nothing(database, s3, status)


def test_the_charts_rights_were_enough(node, cluster, database):
    NDB_RELEASE.assert_never_refused(node, cluster)
