"""The NdbBackupSchedule controller in a FakeCluster.

Retention runs the real helper on a real folder. The other two controllers are played by their statuses: a backup
writes a manifest into that folder, and a restored cluster reports that it is ready.
"""

import base64
import tempfile
from datetime import timedelta
from pathlib import Path

import msgspec

from controller import ndb
from controller.kube.resources import JOBS, PODS
from controller.kube.times import timestamp
from controller.ndb.api.backup_spec import NDB_BACKUPS, SCHEDULE_LABEL
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS, NODE_TYPE_LABEL
from controller.ndb.api.schedule_spec import NDB_BACKUP_SCHEDULES
from controller.ndb.backup.helper import main
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.rehearsal.checks import Inspector, Verdict
from controller.ndb.backup.schedule import definition
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.folder import FolderStore
from controller.ndb.backup.stored.manifest import BackupManifest, Layout, Versions, new_id
from controller.ndb.clients.sql.port import SqlUnreachable
from controller.runtime.conditions import find_condition, stored_status
from controller.testing import FakeCluster, enforce_rights, enforce_waits, garbage_collector
from tests.support.ndb.fake_cluster import ndb_cluster

STORAGE = {"claim": {"name": "backups"}}
HOUR = 3600
CONTROLLER = definition.controller(ndb.Settings())


def schedule(name="nightly", **spec):
    spec = {"clusterName": "db", "schedule": "0 2 * * *", **spec}
    kind = {"apiVersion": NDB_BACKUP_SCHEDULES.api_version, "kind": NDB_BACKUP_SCHEDULES.kind}
    return kind | {"metadata": {"name": name}, "spec": spec}


def store_backup(store, time, *, schedule="nightly", incarnation="first", restored_from="", suffix="a"):
    id = new_id(time, suffix)
    manifest = BackupManifest(
        id=id,
        cluster="default/db",
        incarnation=incarnation,
        restored_from=restored_from,
        schedule=schedule,
        **dict.fromkeys(("start_time", "snapshot_after", "snapshot_time", "finish_time"), time),
        native_id=1,
        start_gcp=1,
        stop_gcp=2,
        versions=Versions("1", "9.7.0", "image"),
        layout=Layout(1, 1, 1, (2,)),
        files=(catalog.upload(store, catalog.folder_of(id), "ndb/2/rows", [b"rows"]),),
    )
    catalog.write_manifest(store, manifest)
    return id


def run_helper(command, variables, claim):
    """Returns the exit code and the report."""
    report = claim / "report"
    code = main.run(command, variables | {contract.CLAIM: str(claim), contract.REPORT: str(report)})
    return code, report.read_text()


class FakeInspector(Inspector):
    def __init__(self):
        self.verdict = Verdict(True, "Restored 1 table with 1 row")
        self.unreachable = 0
        self.queries = []

    def inspect(self, login, user_query, seconds):
        if self.unreachable:
            self.unreachable -= 1
            raise SqlUnreachable("cannot connect")
        self.queries.append(user_query.reveal())
        return self.verdict


class ScheduledCluster(FakeCluster):
    """A test sets `backups_end` and `restores_end`. With None, they go on for ever."""

    def __init__(self, source=None, **options):
        self.inspector = FakeInspector()
        super().__init__(CONTROLLER, ports={Inspector: self.inspector}, crds=ndb.crds(), **options)
        enforce_rights(self)
        enforce_waits(self)
        self._folder = tempfile.TemporaryDirectory()
        self.claim = Path(self._folder.name)
        self.store = FolderStore(self.claim, "default/db", "claim://backups/default/db")
        self.backups_end, self.restores_end = "Completed", "Restored"
        self.actors = [garbage_collector, self._take_backups, self._run_jobs, self._restore]
        manifest = ndb_cluster(**{"backup": {"storage": STORAGE}} | (source or {}))
        self.load(manifest | {"status": {"processedGeneration": 1}})

    def __del__(self):
        self._folder.cleanup()

    @classmethod
    def running(cls, source=None, options=None, **spec):
        cluster = cls(source, **(options or {}))
        cluster.apply(schedule(**spec))
        cluster.settle()
        return cluster

    def change(self, **spec):
        self.patch(NDB_BACKUP_SCHEDULES, "nightly", {"spec": spec})
        self.settle()

    @property
    def status(self):
        return stored_status(self.get(NDB_BACKUP_SCHEDULES, "nightly"))

    def condition(self, type):
        found = find_condition(self.status, type)
        return found and (found["status"], found["reason"])

    def message(self, type):
        return find_condition(self.status, type)["message"]

    @property
    def backups(self):
        return [backup.name.removeprefix("nightly-") for backup in self.list(NDB_BACKUPS)]

    @property
    def stored_days(self):
        return [id[4:8] for id in catalog.backup_ids(self.store)]

    @property
    def throwaways(self):
        return [cluster for cluster in self.list(NDB_CLUSTERS) if cluster.name != "db"]

    def run_days(self, days):
        self.run_for(timedelta(days=days).total_seconds())

    def _set_status(self, obj, status):
        self.patch(obj.resource, obj.key, {"status": status}, subresource="status")

    def _take_backups(self, _):
        for backup in self.list(NDB_BACKUPS):
            if self.backups_end and "phase" not in stored_status(backup):
                status = {"phase": self.backups_end, "completionTime": timestamp(self.clock.now())}
                if self.backups_end == "Failed":
                    status["cause"] = {"reason": "NoRoom", "message": "db-ndbmtd-0 has no room"}
                else:
                    id = store_backup(self.store, self.clock.now(), schedule=backup.labels[SCHEDULE_LABEL])
                    status |= {"id": id, "storage": STORAGE, "snapshotTime": status["completionTime"]}
                self._set_status(backup, status)

    def _run_jobs(self, _):
        for job in self.list(JOBS):
            if not self.get(PODS, job.name):
                template = job.to_dict()["spec"]["template"]
                (container,) = template["spec"]["containers"]
                variables = {each["name"]: each.get("value", "") for each in container["env"]}
                code, report = run_helper(container["command"][1], variables, self.claim)
                ended = {
                    "name": container["name"],
                    "state": {"terminated": {"exitCode": code, "message": report}},
                }
                pod = {"spec": template["spec"], "status": {"containerStatuses": [ended]}}
                self._load_child(job, "Pod", job.name, template["metadata"]["labels"], pod)

    def _restore(self, _):
        for cluster in self.throwaways:
            reason = self.restores_end or "Restoring"
            before = find_condition(stored_status(cluster), "Restored")
            if cluster.deleting or (before and before["reason"] == reason):
                continue
            if before is None:
                self._start_pods(cluster)
            state = {"status": str(reason == "Restored"), "reason": reason, "message": f"it is {reason}"}
            self._set_status(
                cluster, {"conditions": [state | {"type": type} for type in ("Restored", "Ready")]}
            )

    def _start_pods(self, cluster):
        labels, name = {CLUSTER_LABEL: cluster.name}, cluster.name
        ready = {"podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
        pod = {"spec": {"containers": [{"name": "mysqld", "image": "mysql"}]}, "status": ready}
        self._load_child(cluster, "Pod", f"{name}-mysqld-0", labels | {NODE_TYPE_LABEL: "mysqld"}, pod)
        # As for a cluster whose nodes never started, `volumeRetention: Delete` leaves these two.
        password = {"data": {"operator": base64.b64encode(b"the operator's").decode()}}
        self._load_child(None, "Secret", f"{name}-ndb-applied-passwords", labels, password)
        self._load_child(None, "PersistentVolumeClaim", f"data-{name}-0", labels, {"spec": {}})

    def _load_child(self, owner, kind, name, labels, body):
        metadata = {"name": name, "labels": labels}
        if owner:
            reference = {
                "apiVersion": owner.resource.api_version,
                "kind": owner.resource.kind,
                "name": owner.name,
            }
            metadata["ownerReferences"] = [reference | {"uid": owner.uid, "controller": True}]
        self.load(msgspec.to_builtins({"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}))
