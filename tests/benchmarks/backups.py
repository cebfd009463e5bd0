"""A backup and a restore beside NDB's bare tools and a plain copy, on the contained node and the real engine."""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from controller.ndb.api.names import NDB_TLS_DIRECTORY
from tests.benchmarks.cells import mebibytes, seconds, times, verdict
from tests.benchmarks.lab import Unfinished
from tests.e2e.images.ndb import NDB_IMAGE, load_built_image
from tests.e2e.ndb import backups as taking
from tests.e2e.ndb.database import (
    DATA_PODS,
    NAME,
    ROOT_PASSWORD,
    SQL_PODS,
    Settings,
    running_database,
)
from tests.e2e.node.machine import NodeError
from tests.e2e.preparation import prepared_node
from tests.e2e.releases import DATABASE_NAMESPACE, NDB_RELEASE
from tests.e2e.s3 import NodeS3
from tests.e2e.shell import CommandFailed
from tests.support.s3 import BUCKET, CREDENTIALS

_TOOL_OPTIONS = f"--ndb-connectstring={NAME}-mgmd-0.{NAME}-mgmd --ndb-tls-search-path={NDB_TLS_DIRECTORY}"
_CHECKSUM = "SELECT COUNT(*), SUM(CRC32(body)) FROM shop.filler"
# The same library with its defaults, all files at once, and no checksum. It prints the seconds without its start.
_COPY = """
import json, sys, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from obstore.store import S3Store
bucket, config, direction, folders = json.load(sys.stdin)
store = S3Store(bucket, config=config, client_options={"allow_http": True, "timeout": "1h"})
def up(key, path):
    store.put(key, path)
def down(key, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(store.get(key))
began, pairs = time.monotonic(), []
for prefix, folder in folders.items():
    if direction == "up":
        pairs += [(f"{prefix}/{p.relative_to(folder)}", p) for p in Path(folder).rglob("*") if p.is_file()]
    else:
        pairs += [(f["path"], Path(folder + f["path"].removeprefix(prefix))) for f in store.list(prefix).collect()]
with ThreadPoolExecutor(len(pairs)) as pool:
    list(pool.map(up if direction == "up" else down, *zip(*pairs)))
print(time.monotonic() - began)
"""


def can_run():
    return os.geteuid() == 0


def backup(plan):
    try:
        with prepared_node() as node, node.connect() as cluster, NodeS3(node) as s3:
            load_built_image(node)
            NDB_RELEASE.ready_pods(cluster)
            return _Bench(node, cluster.within(DATABASE_NAMESPACE), s3).measure(plan.size(400, multiple_of=4))
    except (NodeError, CommandFailed, AssertionError) as error:
        raise Unfinished(str(error)) from error


class _Bench:
    def __init__(self, node, namespace, s3):
        self.node, self.namespace, self.s3 = node, namespace, s3
        self.figures = {}

    def measure(self, megabytes):
        spec = {
            "dataNode": {"config": {"DataMemory": f"{100 + 3 * megabytes // 2}M"}},
            "mysqlNode": {"nodeCount": 1, "connectionPoolSize": None},
            # So that no run of ndb_restore waits for the slot of the one before.
            "freeAPISlots": 4,
            "backup": {"storage": self.s3.storage(self.namespace)},
        }
        with self._database(spec, "empty cluster") as database:
            taking.fill(database, megabytes // 4)
            self._take("small")
            taking.fill(database, megabytes - megabytes // 4)
            expected = database.sql(SQL_PODS[0], _CHECKSUM)
            self._take("large")
            self._bare_backup(database)
            self._bare_restore(database)
            assert database.sql(SQL_PODS[0], _CHECKSUM) == expected
        with self._database(spec | {"restore": {}}, "restored cluster") as database:
            assert database.sql(SQL_PODS[0], _CHECKSUM) == expected
        return self.figures

    @contextmanager
    def _database(self, spec, figure):
        began = time.monotonic()
        with self._memory(figure), running_database(self.namespace, Settings(NDB_IMAGE), spec) as database:
            self._note(figure, time.monotonic() - began)
            yield database

    def _take(self, name):
        with self._memory(name), self._timed(f"{name} backup"):
            taking.begin(self.namespace, name)
            status = taking.wait_for(self.namespace, name)
        assert status["phase"] == "Completed", status
        self._note(f"{name} bytes", status["bytes"])
        taking.wait_until_tidy(self.namespace)

    def _bare_backup(self, database):
        dump = "mysqldump -uroot --no-data --skip-lock-tables --routines --events --triggers --databases shop"
        with self._timed("bare backup"):
            database.bash(
                SQL_PODS[0],
                f"IFS= read -r MYSQL_PWD; export MYSQL_PWD; {dump} --set-gtid-purged=OFF >/dev/null; "
                f"ndb_mgm {_TOOL_OPTIONS} -e 'START BACKUP 1 SNAPSHOTSTART WAIT COMPLETED' </dev/null",
                input=f"{ROOT_PASSWORD}\n",
            )
        folders = {f"bare/{n}": f"{self._volume(pod)}/BACKUP/BACKUP-1" for n, pod in enumerate(DATA_PODS, 3)}
        self._copy("up", folders)

    def _bare_restore(self, database):
        database.sql(SQL_PODS[0], "DROP TABLE shop.filler, shop.orders")
        self._copy("down", {"bare": f"{self._volume(SQL_PODS[0])}/.bare"})

        def restore(node, *steps):
            files = f"-b 1 -n {node} --backup-path=/var/lib/ndb/data/.bare/{node} --include-databases=shop"
            database.bash(SQL_PODS[0], f"ndb_restore {_TOOL_OPTIONS} {files} {' '.join(steps)} >/dev/null")

        with self._timed("bare restore"), ThreadPoolExecutor() as pool:
            restore(3, "--restore-meta", "--disable-indexes")
            list(pool.map(lambda node: restore(node, "--restore-data"), (3, 4)))
            restore(3, "--rebuild-indexes", "--restore-epoch")
            database.sql(SQL_PODS[0], "SET GLOBAL ndb_metadata_sync = 1")
            while database.sql(SQL_PODS[0], "SELECT @@ndb_metadata_sync") != "0":
                time.sleep(0.1)

    def _volume(self, pod):
        claim = self.namespace.get("persistentvolumeclaims", f"{pod.split('-')[1]}-data-vol-{pod}")
        volume = self.namespace.within(None).get("persistentvolumes", claim["spec"]["volumeName"])
        return volume["spec"]["local"]["path"]

    def _copy(self, direction, folders):
        config = {name.lower(): value for name, value in CREDENTIALS.items()} | {"endpoint": self.s3.endpoint}
        request = json.dumps([BUCKET, config, direction, folders])
        self._note(f"copy {direction}", float(self.node.run(sys.executable, "-c", _COPY, input=request)))

    def _note(self, figure, value):
        self.figures[figure] = value
        print(f"\n  {figure}: {value:,.1f}", end="", file=sys.stderr, flush=True)

    @contextmanager
    def _timed(self, figure):
        began = time.monotonic()
        yield
        self._note(figure, time.monotonic() - began)

    @contextmanager
    def _memory(self, figure):
        """Notes the peak resident memory of the largest of the helper's processes on the node."""
        processes = Path(f"/proc/{(self.node.state / 'unshare.pid').read_text().strip()}/root/proc")
        peaks, done = [0], threading.Event()

        def watch():
            while not done.wait(0.25):
                for process in processes.glob("[0-9]*"):
                    with suppress(OSError, IndexError):
                        if (process / "comm").read_text().startswith("ndb-backup-help"):
                            peaks.append(int((process / "status").read_text().split("VmHWM:")[1].split()[0]))

        with ThreadPoolExecutor() as pool:
            pool.submit(watch)
            try:
                yield
            finally:
                done.set()
        self._note(f"{figure} memory", max(peaks) / 1024)


def lines(f):
    size = f"{f['large bytes'] / 1e6:.0f} MB"
    for work, ours, peer, other in (
        (
            f"Back up {size} to S3",
            f["large backup"],
            "NDB's tools and a copy",
            f["bare backup"] + f["copy up"],
        ),
        (
            "Create a cluster from that backup",
            f["restored cluster"],
            "an empty cluster, a copy and `ndb_restore`",
            f["empty cluster"] + f["copy down"] + f["bare restore"],
        ),
    ):
        met = verdict(ours <= 1.25 * other)
        yield work, seconds(ours), f"{peer}: {seconds(other)}", times(ours, other), "1.25x", met
    work = f"The same, less the {seconds(f['empty cluster'])} that an empty cluster takes"
    ours, other = f["restored cluster"] - f["empty cluster"], f["copy down"] + f["bare restore"]
    yield work, seconds(ours), f"a copy and `ndb_restore`: {seconds(other)}", times(ours, other), "", ""
    large, small = f["large memory"], f["small memory"]
    other = f"{f['small bytes'] / 1e6:.0f} MB: {mebibytes(small)}"
    met = verdict(large <= 1.25 * small)
    yield (
        "The backup's largest process: peak memory",
        mebibytes(large),
        other,
        times(large, small),
        "1.25x",
        met,
    )
    yield "The restore's helper: peak memory", mebibytes(f["restored cluster memory"]), "", "", "", ""
