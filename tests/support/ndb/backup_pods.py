"""The real helper as processes on loopback, around a management server that only writes a backup's files."""

import contextlib
import json
import os
import random
import socketserver
import subprocess
import sys
import threading
import time

from controller.ndb.backup.helper.environment import Environment
from tests.support.s3 import BUCKET, CREDENTIALS

ID, NATIVE_ID, NODES = "20260101T000000Z-abc", 77, (3, 4)
DEFINITIONS = b"DATABASE\t`shop`\tcreate\tCREATE DATABASE `shop`\nTABLE\t`shop`.`local`\tcreate\t...\n"


def bucket(server):
    return {"s3": {"bucket": BUCKET, "endpoint": server.endpoint, "credentialsSecretName": "keys"}}


def mounted(folder, values):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        (folder / name).write_text(value)
    return str(folder)


def store_variables(folder, storage, cluster="ns/db", credentials=CREDENTIALS):
    return {
        "NDB_BACKUP_PLACE": json.dumps({"storage": storage, "cluster": cluster}),
        "NDB_BACKUP_CLAIM": mounted(folder / "claim", {}),
        "NDB_BACKUP_CREDENTIALS": mounted(folder / "credentials", credentials),
    }


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            command, *lines = iter(lambda: self.rfile.readline().decode().strip(), "")
            arguments = {
                name: value.strip(' "') for name, _, value in (line.partition(":") for line in lines)
            }
            self.server.asked[command] = arguments
            getattr(self, command.replace(" ", "_"))()

    def say(self, *lines):
        self.wfile.write("\n".join([*lines, "", ""]).encode())

    def get_status(self):
        lines = []
        for node in NODES:
            state = "STARTED" if node in self.server.started else "NO_CONTACT"
            fields = {"type": "NDB", "status": state, "version": 0x090702, "startphase": 0, "node_group": 0}
            lines += [f"node.{node}.{name}: {value}" for name, value in fields.items()]
        self.say("node status", f"nodes: {len(NODES)}", *lines)

    def start_backup(self):
        self.server.write_files()
        self.say("start backup reply", "result: Ok", f"id: {NATIVE_ID}")

    def abort_backup(self):
        self.say("abort backup reply", "result: Ok")

    def listen_event(self):
        self.say("listen event", "result: 0")
        while not ("start backup" in self.server.asked and self.server.ending):
            self.wfile.write(b"<PING>\n")
            time.sleep(0.05)
        self.say("log event reply", "type=56", "backup_id=1", "start_gci=1", "stop_gci=2")
        self.say("log event reply", f"backup_id={NATIVE_ID}", *self.server.ending)


class BackupPods(socketserver.ThreadingTCPServer):
    """`ending` is the event with which the backup ends, or None for one that runs on."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, folder, storage, size=1000):
        self.network = f"127.{random.randrange(1, 255)}.{os.getpid() % 255}"
        super().__init__((f"{self.network}.1", 1186), _Handler)
        self.folder, self.size = folder, size
        self.asked, self.started, self.written = {}, set(NODES), {}
        self.ending = ["type=56", "start_gci=35", "stop_gci=39"]
        self.variables = store_variables(folder, storage)
        self.native = {"id": NATIVE_ID, "servers": [f"{self.network}.9", f"{self.network}.1"]}
        self.processes = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        for process in self.processes.values():
            process.kill()
            process.wait()
        self.shutdown()
        self.server_close()

    @property
    def store(self):
        return Environment(self.variables).store()

    def volume(self, node):
        mounted(self.folder / f"volume-{node}", {})
        return self.folder / f"volume-{node}"

    def write_files(self):
        for node in NODES:
            for name, size in ((f".{node}.ctl", 10), (f".{node}.log", 0), (f"-0.{node}.Data", self.size)):
                path = self.volume(node) / f"BACKUP/BACKUP-{NATIVE_ID}/BACKUP-{NATIVE_ID}{name}"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.written.setdefault(f"ndb/{node}/{path.name}", os.urandom(size)))

    def node_files(self):
        return [path for node in NODES for path in self.volume(node).glob("BACKUP/*")]

    def serve(self, node, reserve=0, command="serve"):
        request = {"native": self.native, "nodeId": node, "folder": ".", "reserve": reserve}
        self.start(node, command, request, NDB_BACKUP_DATA=str(self.volume(node)))

    def take(self, *, used=100, passwords=None, **changes):
        request = {
            "id": ID,
            "native": self.native,
            "cluster": "ns/db",
            "incarnation": "one",
            "restoredFrom": "",
            "name": "nightly",
            "schedule": "",
            "image": "ndb",
            "startTime": "2026-01-01T00:00:00Z",
            "layout": {"redundancyLevel": 2, "dataNodes": 2, "sqlServers": 2, "nodeIds": NODES},
            "servers": ["db-mysqld-0", "db-mysqld-1"],
            "serversDown": [1],
            "key": "",
            "deadlines": {},
        }
        addresses = json.dumps({node: f"{self.network}.{node}" for node in NODES})
        mounted(self.folder / "scratch-2", {"sizes": f"{used}\n0\n", "0.tsv": DEFINITIONS.decode()})
        readers = mounted(self.folder / "readers", {"addresses": addresses})
        keys = mounted(self.folder / "keys", passwords or {})
        self.start(2, "take", request | changes, NDB_BACKUP_READERS=readers, NDB_BACKUP_KEPT_KEYS=keys)

    def run(self, **options):
        for node in NODES:
            self.serve(node)
        self.take(**options)
        return self.report(2)

    def start(self, number, command, request, **variables):
        variables |= self.variables | {
            "NDB_POD_IP": f"{self.network}.{number}",
            "NDB_BACKUP_REQUEST": json.dumps(request),
            "NDB_BACKUP_REPORT": str(self.folder / f"report-{number}"),
            "NDB_BACKUP_SCRATCH": mounted(self.folder / f"scratch-{number}", {}),
            "NDB_BACKUP_LINK_SECRET": "shared",
        }
        program = "from controller.ndb.backup.helper.main import main; main()"
        self.processes[number] = subprocess.Popen([sys.executable, "-c", program, command], env=variables)

    def report(self, number):
        code = self.processes[number].wait(300)
        report = json.loads((self.folder / f"report-{number}").read_text())
        assert code == ("failure" in report)
        return report
