"""`take`: checks for room, has NDB write its backup, copies that into the store, and writes the manifest.

This is the only pod of a backup that opens the store, so a claim that one host at a time can mount will do.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

import msgspec
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from controller.ndb.api.backup_spec import Phase
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper import link
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.helper.native import NativeBackup
from controller.ndb.backup.helper.reader import Reader
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.jobs.taking_contract import ADDRESSES, READERS, Progress, Summary, TakeRequest
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored import manifest as manifests
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.manifest import BackupManifest, File, LeftOut, Versions
from controller.ndb.backup.stored.store import CHUNK_BYTES

_FILES_AT_ONCE = 4
_POLL_SECONDS = 0.1
_CHECK_SECONDS = 2
_ABORT_SECONDS = 5
# The snapshot's share of the progress. NDB paces it, so it takes longer than the upload.
_SNAPSHOT_PERCENT = 70


def run(env: Environment) -> Summary:
    taking = _Taking(env, env.request(TakeRequest))
    with env.telling(lambda: taking.progress):
        return Summary.of(taking.run())


@dataclass(frozen=True)
class _Snapshot:
    after: datetime
    before: datetime
    start_gcp: int
    stop_gcp: int
    version: str


class _Taking:
    """The main thread runs the phases. The uploads' threads only count their bytes, and stop when told."""

    def __init__(self, env: Environment, request: TakeRequest) -> None:
        self._env = env
        self._request = request
        self._store = env.store()
        self._folder = catalog.folder_of(request.id)
        self._native = NativeBackup(env, request.native)
        self._passwords = env.secret(contract.KEPT_KEYS)
        if request.key and request.key not in self._passwords:
            raise Failure("KeyMissing", "the Secret with the keys of the cluster's backups has been changed")
        self._keys = Keys.new(self._passwords[request.key]) if request.key else None
        self._copied: dict[str, int] = {}
        self._stopped = threading.Event()
        self._begin(Phase.STARTING, request.deadlines.starting_seconds, 0)

    def run(self) -> BackupManifest:
        request = self._request
        in_memory, on_disk = map(int, (self._env.scratch / "sizes").read_text().split())
        readers = self._readers()
        expected = self._check_room(readers, in_memory + on_disk)
        # Before the snapshot, so that a store that refuses costs the data nodes nothing.
        files = self._upload_definitions()
        snapshot = self._snapshot(readers, expected)
        files += self._upload(readers)
        for reader in readers:
            reader.release()
        if self._store.files(self._folder) != {f"{self._folder}/{file.path}": file.size for file in files}:
            raise Failure("StoreFailed", f"{self._store.url}/{self._folder} does not hold what was written")
        manifest = BackupManifest(
            id=request.id,
            cluster=request.cluster,
            incarnation=request.incarnation,
            restored_from=request.restored_from,
            name=request.name,
            schedule=request.schedule,
            start_time=request.start_time,
            snapshot_after=snapshot.after,
            snapshot_time=snapshot.before,
            finish_time=datetime.now(UTC),
            native_id=request.native.id,
            start_gcp=snapshot.start_gcp,
            stop_gcp=snapshot.stop_gcp,
            versions=Versions(version("kubestage"), snapshot.version, request.image),
            layout=msgspec.structs.replace(request.layout, data_memory_used=in_memory),
            encryption=self._keys.encryption if self._keys else None,
            left_out=tuple(self._left_out()),
            files=tuple(files),
        )
        catalog.write_manifest(self._store, manifest)
        return manifest

    def _readers(self) -> list[Reader]:
        while not (text := (self._env.path(READERS) / ADDRESSES).read_text()):
            time.sleep(min(_POLL_SECONDS, self._seconds_left()))
        addresses = msgspec.json.decode(text, type=dict[int, str])
        tls = link.context(self._env, self._request.native.id, server=False)
        return [Reader(node_id, addresses[node_id], tls) for node_id in self._request.layout.node_ids]

    def _check_room(self, readers: list[Reader], node_bytes: int) -> int:
        """Returns about how many bytes the nodes will write together."""
        layout = self._request.layout
        share = node_bytes // layout.redundancy_level
        # A node also writes the shares of its partners that are down.
        needed = min(node_bytes, share * (1 + layout.data_nodes - len(readers)))
        for reader in readers:
            once_listening = Retrying(
                retry=retry_if_exception_type(Failure),
                wait=wait_fixed(_POLL_SECONDS),
                stop=stop_after_delay(self._seconds_left()),
                reraise=True,
            )
            if (room := once_listening(reader.state).room) < needed:
                raise Failure(
                    "NoRoom",
                    f"the volume of data node {reader.node_id} needs {((needed - room) >> 20) + 1} MiB more for a "
                    "backup; raise the size in spec.dataNode.pvcSpec",
                )
        return share * layout.data_nodes

    def _upload_definitions(self) -> list[File]:
        upload = partial(catalog.upload, self._store, self._folder, keys=self._keys)
        files = []
        for ordinal in self._servers_up():
            with (self._env.scratch / f"{ordinal}.tsv").open("rb") as file:
                files.append(
                    upload(manifests.definitions_file(ordinal), iter(partial(file.read, CHUNK_BYTES), b""))
                )
        if self._keys and (earlier := self._earlier_passwords()):
            files.append(upload(manifests.EARLIER_KEYS, [catalog.encode_passwords(earlier)]))
        return files

    def _earlier_passwords(self) -> list[bytes]:
        """The kept Secret is lost with its namespace, and retention removes the backups that held its passwords."""
        kept = list(self._passwords.values())
        known = dict.fromkeys([*kept, *catalog.inherited_passwords(self._store, kept)])
        return [password for password in known if password != self._passwords[self._request.key]]

    def _snapshot(self, readers: list[Reader], expected: int) -> _Snapshot:
        self._begin(Phase.SNAPSHOTTING, self._request.deadlines.snapshot_seconds, 0)
        self._check_nodes()
        with self._native.events() as events:
            after = datetime.now(UTC)
            self._native.start(self._keys.ndb_password if self._keys else "", self._seconds_left())
            before = datetime.now(UTC)
            # A node that has started meanwhile writes a share that nobody would read.
            ndb_version, checked = self._check_nodes(), time.monotonic()
            while (gcps := next(events)) is None:
                self._seconds_left()
                if time.monotonic() - checked >= _CHECK_SECONDS:
                    self._check_nodes(may_have_more=True)
                    written = sum(sum(reader.state().files.values()) for reader in readers)
                    self._advance(_SNAPSHOT_PERCENT * min(written / (expected + 1), 1))
                    checked = time.monotonic()
        return _Snapshot(after, before, *gcps, ndb_version)

    def _check_nodes(self, *, may_have_more: bool = False) -> str:
        """Requires the started data nodes to be those that have readers. Returns their version."""
        started = {node.id: node.version for node in self._native.status().data_nodes if node.started}
        read = set(self._request.layout.node_ids)
        if stopped := read - started.keys():
            raise Failure("SnapshotFailed", f"data node {min(stopped)} has stopped")
        if not may_have_more and (joined := started.keys() - read):
            raise Failure("SnapshotFailed", f"data node {min(joined)} has started since the backup began")
        return min(started.values())

    def _upload(self, readers: list[Reader]) -> list[File]:
        self._begin(Phase.UPLOADING, self._request.deadlines.upload_seconds, _SNAPSHOT_PERCENT)
        parts = [(reader, path, size) for reader in readers for path, size in _whole_part(reader).items()]
        total = sum(size for _, _, size in parts)
        pool = ThreadPoolExecutor(_FILES_AT_ONCE, "upload")
        copies = [pool.submit(self._copy, *part) for part in sorted(parts, key=lambda part: -part[2])]
        try:
            while True:
                done, running = wait(copies, min(1, self._seconds_left()), FIRST_EXCEPTION)
                files = [copy.result() for copy in done]
                if not running:
                    return sorted(files, key=lambda file: file.path)
                copied = sum(self._copied.copy().values())
                self._advance(_SNAPSHOT_PERCENT + (99 - _SNAPSHOT_PERCENT) * copied / (total + 1))
        finally:
            self._stopped.set()
            pool.shutdown(wait=False, cancel_futures=True)
            # So that they can abort their uploads, whose parts would stay hidden in the bucket.
            wait([copy for copy in copies if not copy.cancelled()], _ABORT_SECONDS)

    def _copy(self, reader: Reader, path: str, size: int) -> File:
        stored = f"{manifests.node_folder(reader.node_id)}/{path}"
        chunks = self._counted(stored, reader.chunks(path, size))
        return catalog.upload(self._store, self._folder, stored, chunks, size=size)

    def _counted(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._stopped.is_set():
                raise Failure("Interrupted", "the backup has failed")
            self._copied[path] = self._copied.get(path, 0) + len(chunk)
            yield chunk

    def _servers_up(self) -> list[int]:
        return [n for n in range(len(self._request.servers)) if n not in self._request.servers_down]

    def _left_out(self) -> Iterator[LeftOut]:
        pods = self._request.servers
        yield from (LeftOut(pods[ordinal]) for ordinal in self._request.servers_down)
        for ordinal in self._servers_up():
            with (self._env.scratch / f"{ordinal}.tsv").open("rb") as lines:
                tables = [line.split(b"\t")[1] for line in lines if line.startswith(b"TABLE\t")]
            yield from (LeftOut(pods[ordinal], table.decode(errors="replace")) for table in tables)

    def _begin(self, phase: Phase, seconds: int, percent: int) -> None:
        self.progress = Progress(phase, percent)
        self._allowed, self._deadline = seconds, time.monotonic() + seconds

    def _advance(self, percent: float) -> None:
        self.progress = Progress(self.progress.phase, max(self.progress.percent, int(percent)))

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            message = f"the phase {self.progress.phase} took more than {self._allowed} s; see spec.deadlines"
            raise Failure("DeadlineExceeded", message)
        return left


def _whole_part(reader: Reader) -> dict[str, int]:
    """A node's files. NDB writes three into each folder."""
    files = reader.state().files
    kinds = [sum(path.endswith(suffix) for path in files) for suffix in (".ctl", ".log", ".Data")]
    if not files or kinds != [len(files) / 3] * 3:
        raise Failure("SnapshotFailed", f"data node {reader.node_id} lacks files of its backup")
    return files
