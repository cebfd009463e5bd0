"""The Jobs of NdbBackups in a FakeNdbCluster. Their pods only take time, and note what they would have written."""

import json
from dataclasses import replace

from controller.kube.resources import JOBS, PODS
from controller.ndb.api.backup_spec import NDB_BACKUPS
from controller.ndb.backup.jobs.progress import Helpers, HelperUnreachable
from tests.support.ndb.fake_cluster import scenario
from tests.support.ndb.scenarios import VOLUMES, running

STORAGE = {"claim": {"name": "vault"}}
SUMMARY = {"snapshotTime": "2026-01-01T00:00:00Z", "bytes": 1234, "leftOut": [], "leftOutCount": 0}
START, SNAPSHOT, UPLOAD = 2, 6, 3


def ndb_backup(name="nightly", **spec):
    kind = {"apiVersion": "kubestage.io/v1alpha1", "kind": "NdbBackup"}
    return {**kind, "metadata": {"name": name}, "spec": {"clusterName": "db", **spec}}


def with_backups(**spec):
    """A running cluster, whose `backups` are its `FakeBackups`."""
    cluster = running(**VOLUMES | {"backup": {"storage": STORAGE}} | spec)
    cluster.backups = FakeBackups(cluster)
    return cluster


def status_of(cluster, name="nightly"):
    return cluster.manifest(NDB_BACKUPS, name).get("status", {})


def run_until(cluster, phase, name="nightly"):
    cluster.settle(until=lambda: status_of(cluster, name).get("phase") == phase)


def _is_of_backup(pod):
    return pod.labels.get("mysql.oracle.com/resource-type") == "ndb-backup"


class _WithoutBackupPods:
    def __init__(self, cluster):
        self._cluster = cluster

    def list(self, *arguments):
        return [obj for obj in self._cluster.list(*arguments) if not _is_of_backup(obj)]

    def __getattr__(self, name):
        return getattr(self._cluster, name)


class FakeBackups(Helpers):
    def __init__(self, cluster):
        #: By backup id, "partial" or "complete".
        self.store = {}
        #: The node ids whose volumes hold files.
        self.node_files = set()
        #: By command, the failure that it reports, "hang", or "unschedulable". With "pods", Jobs get none.
        self.trouble = {}
        self.summary = SUMMARY
        self.reachable = True
        self._cluster = cluster
        self._served = set()
        self._began = {}
        self._told = {}
        hidden = _WithoutBackupPods(cluster)
        cluster.actors[cluster.actors.index(cluster.node)] = lambda _: cluster.node(hidden)
        cluster.actors.append(self)
        cluster.injector.ports[Helpers] = cluster.ports[Helpers] = self
        cluster.restart()

    def progress(self, pod):
        if not self.reachable:
            raise HelperUnreachable("timed out")
        return json.dumps(self._told.get(pod.name, {}))

    def __call__(self, cluster):
        for job in filter(_is_of_backup, cluster.list(JOBS)):
            if job.uid not in self._served and "pods" not in self.trouble:
                self._served.add(job.uid)
                self._create_pod(job)
        return any([self._step(pod) for pod in self.pods()])  # noqa: C419 (each must get its step)

    def pods(self):
        return list(filter(_is_of_backup, self._cluster.list(PODS)))

    def _create_pod(self, job):
        template = job.to_dict()["spec"]["template"]
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": job.name,
            "uid": job.uid,
            "controller": True,
        }
        name = f"{job.name}-{len(self._served)}"
        metadata = template["metadata"] | {
            "name": name,
            "namespace": job.namespace,
            "ownerReferences": [owner],
        }
        self._cluster.client.create(PODS, {"metadata": metadata, "spec": template["spec"]})

    def _step(self, pod):
        manifest = pod.to_dict()
        (container,) = manifest["spec"]["containers"]
        command, status = container["name"], manifest.get("status", {})
        request = json.loads(next(v["value"] for v in container["env"] if v["name"] == "NDB_BACKUP_REQUEST"))
        trouble = self.trouble.get(command)
        if pod.deleting:
            self._cluster.client.delete(PODS, pod.namespace, pod.name, grace_seconds=0)
        elif status.get("phase") in ("Succeeded", "Failed"):
            return False
        elif trouble == "unschedulable":
            condition = {"type": "PodScheduled", "status": "False", "message": "no host has room"}
            return self._set(pod, {"conditions": [condition]})
        elif self._age(pod, "created") < START:
            return True
        elif not status.get("podIP"):
            self._set(
                pod, _status(command, "Running", {"running": {}}) | {"podIP": f"10.9.0.{len(self._began)}"}
            )
        elif trouble == "hang":
            return False
        elif command == "take":
            return self._take(pod, request, trouble)
        elif trouble:
            self._end(pod, {"failure": trouble})
        elif command == "serve":
            return False
        else:
            self._end(pod, {"result": getattr(self, f"_{command}")(request)})
        return True

    def _take(self, pod, request, trouble):
        if "kubestage.io/readers" not in pod.annotations:
            return False
        age = self._age(pod, "introduced")
        self.store[request["id"]] = "partial"
        self.node_files |= set(request["layout"]["nodeIds"])
        phase = "Snapshotting" if age < SNAPSHOT else "Uploading"
        self._told[pod.name] = {"phase": phase, "percent": 30 if age < SNAPSHOT else 80}
        serving = set(self._cluster.site.cluster.serving())
        if age < SNAPSHOT and not serving >= set(request["layout"]["nodeIds"]):
            trouble = {"reason": "SnapshotFailed", "message": "a data node failed"}
        if trouble and age >= 1:
            self._end(pod, {"failure": trouble})
        elif age >= SNAPSHOT + UPLOAD:
            self.node_files.clear()
            self.store[request["id"]] = "complete"
            self._end(pod, {"result": self.summary})
        return True

    def _clean(self, request):
        self.node_files.discard(request["nodeId"])

    def _settle(self, id):
        return self.summary if self.store.get(id) == "complete" else self._discard(id)

    def _discard(self, id):
        self.store.pop(id, None)

    def _age(self, pod, event):
        now = self._cluster.clock.monotonic()
        return now - self._began.setdefault((pod.uid, event), now)

    def _end(self, pod, report):
        code, command = int("failure" in report), pod.to_dict()["spec"]["containers"][0]["name"]
        ended = {"terminated": {"exitCode": code, "message": json.dumps(report)}}
        self._set(pod, _status(command, "Failed" if code else "Succeeded", ended))

    def _set(self, pod, status):
        if any(pod.to_dict().get("status", {}).get(name) != value for name, value in status.items()):
            self._cluster.patch(PODS, pod.key, {"status": status}, subresource="status")


def _status(command, phase, state):
    return {"phase": phase, "containerStatuses": [{"name": command, "state": state}]}


def _without_times(manifest):
    """A backup that begins a moment later has another id."""
    manifest["metadata"].get("annotations", {}).pop("kubestage.io/written", None)
    if manifest["kind"] == "NdbBackup":
        status = manifest["status"]
        if status["phase"] == "Failed":
            status.pop("progress", None)
        for name in ("id", "location", "startTime", "completionTime", "phaseSince", "sources"):
            status.pop(name, None)
    return manifest


def _scenario(change, *, trouble=None, **spec):
    def start():
        cluster = with_backups(**spec)
        cluster.backups.trouble = trouble or {}
        return cluster

    def outside(cluster):
        return sorted(cluster.backups.store.values()), cluster.backups.node_files, cluster.servers()

    return replace(scenario(start, change, mask=_without_times, patience=65), outside=outside)


def _take(cluster, **spec):
    cluster.apply(ndb_backup(**spec))


def _take_and_delete(cluster):
    _take(cluster, deletionPolicy="Delete")
    run_until(cluster, "Completed")
    cluster.delete(NDB_BACKUPS, "nightly")


def _cancel(cluster):
    _take(cluster)
    cluster.settle(until=lambda: cluster.backups.node_files)
    cluster.backups.trouble = {"take": "hang"}
    cluster.delete(NDB_BACKUPS, "nightly")


def _with_rollout(cluster):
    _take(cluster)
    run_until(cluster, "Starting")
    cluster.edit({"kubestage.io/restart-ndbmtd": "now"})


SCENARIOS = {
    "backup": _scenario(_take, tdeSecretName="key-a"),
    "failed backup": _scenario(_take, trouble={"take": {"reason": "StoreFailed", "message": "it is down"}}),
    "deleted backup": _scenario(_take_and_delete),
    "cancelled backup": _scenario(_cancel),
    "rollout during a backup": _scenario(_with_rollout),
}
