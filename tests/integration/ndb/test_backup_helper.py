"""The helper's processes against a real S3 server. The management server is a stand-in, which writes random files."""

import socket
import ssl
import time
from pathlib import Path

import pytest

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper import link
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.helper.reader import Reader
from controller.ndb.backup.stored import catalog
from controller.sandbox.credentials import Credentials
from tests.support.ndb.backup_pods import (
    DEFINITIONS,
    ID,
    NATIVE_ID,
    NODES,
    BackupPods,
    bucket,
    mounted,
    store_variables,
)
from tests.support.s3 import CREDENTIALS, S3Server

CLAIM = {"claim": {"name": "vault"}}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def pods(tmp_path):
    with BackupPods(tmp_path, CLAIM) as pods:
        yield pods


@pytest.fixture(params=["bucket", "claim"])
def store(request, tmp_path):
    storage = bucket(request.getfixturevalue("s3")) if request.param == "bucket" else CLAIM
    return Environment(store_variables(tmp_path, storage, f"ns/{tmp_path.name}")).store()


def wait_until(probe):
    deadline = time.monotonic() + 120
    while not probe():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_store_writes_lists_and_deletes(store):
    assert (store.folders("a"), store.files("a"), store.get("a/b/c")) == ([], {}, None)
    store.put("a/b/c", [b"one", b"", b"two"])
    store.put("a/b/empty", [])
    store.put("a/bb/d", [b"other"])
    assert (store.create("a/m", b"first"), store.create("a/m", b"second")) == (True, False)
    assert [store.read(path) for path in ("a/b/c", "a/b/empty", "a/m")] == [b"onetwo", b"", b"first"]
    assert (store.folders("a"), store.files("a/b")) == (["b", "bb"], {"a/b/c": 6, "a/b/empty": 0})

    for _ in range(2):
        store.delete_folder("a/b")
        store.delete("a/m")

    assert store.files("a") == {"a/bb/d": 5}


def test_a_file_whose_source_fails_never_appears(store):
    def chunks():
        yield bytes(9 << 20)
        raise Failure("ReaderLost", "it is gone")

    with pytest.raises(Failure) as raised:
        store.put("a/b", chunks())

    assert (raised.value.reason, store.files("a")) == ("ReaderLost", {})


def test_a_wrong_key_or_bucket_is_an_error_and_never_an_empty_store(s3, tmp_path):
    wrong = CREDENTIALS | {"AWS_SECRET_ACCESS_KEY": "WrongCanary", "AWS_SESSION_TOKEN": "TokenCanary"}
    missing = {"s3": bucket(s3)["s3"] | {"bucket": "missing"}}
    for storage, credentials, code in ((missing, CREDENTIALS, "NoSuchBucket"), (bucket(s3), wrong, "403")):
        store = Environment(store_variables(tmp_path, storage, credentials=credentials)).store()
        with pytest.raises(Failure, match=code) as raised:
            catalog.backup_ids(store)
        assert "Canary" not in raised.value.message
        assert "\n" not in raised.value.message


def test_a_server_with_a_private_authority_is_trusted_through_the_secret(tmp_path):
    certificates = Credentials(Path(mounted(tmp_path / "certs", {})))
    certificates.cert_file.rename(tmp_path / "certs/public.crt")
    certificates.key_file.rename(tmp_path / "certs/private.key")
    with S3Server(tmp_path) as server:
        variables = store_variables(tmp_path, {"s3": bucket(server)["s3"] | {"caSecretName": "ca"}})
        with pytest.raises(Failure, match=r"Secret ca has no value for ca\.crt"):
            Environment(variables).store()
        authority = mounted(tmp_path / "ca", {"ca.crt": certificates.ca_file.read_text()})
        Environment(variables | {"NDB_BACKUP_AUTHORITY": authority}).store().put("a", [b"b"])
        assert (server.endpoint[:6], server.paths()) == ("https:", ["ns/db/a"])


def test_an_encrypted_backup_reaches_the_bucket_whole_and_leaves_the_nodes(s3, tmp_path):
    with BackupPods(tmp_path, bucket(s3), size=9 << 20) as pods:
        by_hand = mounted(pods.volume(3) / "BACKUP/BACKUP-1", {"file": "kept"})
        mounted(pods.volume(3) / "BACKUP/BACKUP-2", {"file": "left by an earlier backup"})
        mounted(pods.volume(3), {".kubestage-backup-2": ""})

        result = pods.run(key="key-2", passwords={"key-1": "old", "key-2": "it's $new\n"})["result"]

        assert [pods.report(node) for node in NODES] == [{}, {}]
        assert list(map(str, pods.node_files())) == [by_hand]
        manifest = catalog.read_manifest(pods.store, ID)
        keys = catalog.unlock(pods.store, manifest.encryption, [b"it's $new"])
        stored = {
            file.path: b"".join(catalog.download(pods.store, f"backups/{ID}", file, keys))
            for file in manifest.files
        }
        earlier = {"earlier-keys.json": catalog.encode_passwords([b"old"])}
        assert stored == pods.written | {"definitions/0.tsv": DEFINITIONS} | earlier
        assert b"shop" not in pods.store.read(f"backups/{ID}/definitions/0.tsv")
        asked = pods.asked["start backup"]
        assert (asked["encryption_password"], asked["backuppoint"]) == (keys.ndb_password, "1")
        assert (manifest.start_gcp, manifest.stop_gcp, manifest.versions.ndb) == (35, 39, "9.7.2")
        assert (result["bytes"], result["leftOutCount"]) == (manifest.bytes, 2)
        assert "db-mysqld-1" in result["leftOut"][0]
        assert "`shop`.`local`" in result["leftOut"][1]

        pods.start(2, "settle", ID)
        assert pods.report(2) == {"result": result}
        pods.start(2, "discard", ID)
        assert (pods.report(2), s3.paths("ns/db")) == ({}, [])


def test_without_room_ndb_is_never_asked(pods):
    failure = pods.run(used=1 << 60)["failure"]
    assert (failure["reason"], pods.asked, pods.store.files("backups")) == ("NoRoom", {}, {})


def test_a_reader_stops_the_backup_when_its_volume_fills(pods):
    pods.serve(3, reserve=1 << 60)
    wait_until(lambda: (pods.volume(3) / f".kubestage-backup-{NATIVE_ID}").exists())
    mounted(pods.volume(3) / f"BACKUP/BACKUP-{NATIVE_ID}", {})
    assert pods.report(3)["failure"]["reason"] == "NoRoom"
    assert (pods.asked, pods.node_files()) == ({"abort backup": {"id": str(NATIVE_ID)}}, [])


def test_after_an_aborted_snapshot_there_is_no_manifest_and_all_can_be_removed(pods):
    pods.ending = ["type=57", "error=1326"]
    assert "a data node failed" in pods.run()["failure"]["message"]
    assert catalog.read_manifest(pods.store, ID) is None

    pods.processes[3].terminate()
    pods.processes[4].kill()
    pods.serve(4, command="clean")
    pods.start(2, "settle", ID)

    assert [pods.report(number) for number in (2, 4)] == [{}, {}]
    assert pods.report(3)["failure"]["reason"] == "Interrupted"
    assert (pods.node_files(), catalog.backup_ids(pods.store)) == ([], [])


@pytest.mark.sweep("trouble", ["deadline", "node stops", "node joins", "file missing"], sample=["node joins"])
def test_a_snapshot_that_cannot_be_whole_fails(pods, trouble):
    write_files, options = pods.write_files, {}
    expected = {"deadline": "Snapshotting took more than 1 s", "node stops": "data node 4 has stopped"}
    expected |= {"node joins": "data node 4 has started", "file missing": "data node 3 lacks files"}

    def disturbed():
        write_files()
        pods.started = {3} if trouble == "node stops" else set(NODES)
        if trouble == "file missing":
            next(pods.volume(3).rglob("*.log")).unlink()

    pods.write_files = disturbed
    if trouble == "deadline":
        pods.ending, options = None, {"deadlines": {"snapshotSeconds": 1}}
    if trouble == "node joins":
        layout = {"redundancyLevel": 2, "dataNodes": 2, "sqlServers": 2, "nodeIds": [3]}
        pods.started, options = {3}, {"layout": layout}

    assert expected[trouble] in pods.run(**options)["failure"]["message"]
    assert catalog.read_manifest(pods.store, ID) is None


def test_a_reader_serves_only_its_backup_and_only_to_the_backups_own_pod(pods, tmp_path):
    pods.serve(3)
    wait_until(lambda: (pods.volume(3) / f".kubestage-backup-{NATIVE_ID}").exists())
    address = f"{pods.network}.3"

    def tls(secret):
        env = Environment({"NDB_BACKUP_LINK_SECRET": secret, "NDB_BACKUP_SCRATCH": str(tmp_path)})
        context = link.context(env, NATIVE_ID, server=False)
        context.verify_mode = ssl.CERT_NONE
        return context

    with socket.create_connection((address, 8471)):  # A silent peer must hold up nobody.
        assert Reader(3, address, tls("shared")).state().files == {}
    with pytest.raises(Failure):
        Reader(3, address, tls("another")).state()
    with pytest.raises(Failure, match="Not Found"):
        list(Reader(3, address, tls("shared")).chunks(f"../../.kubestage-backup-{NATIVE_ID}", 0))
