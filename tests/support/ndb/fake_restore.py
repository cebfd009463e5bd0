"""A restore's Jobs in a FakeNdbCluster. Their pods end as the test says, and touch no data."""

import json

from controller.kube.resources import JOBS, PODS
from tests.support.ndb.fake_cluster import FakeNdbCluster, secret

STORAGE = {"s3": {"bucket": "backups", "credentialsSecretName": "bucket-keys"}}
FROM_BUCKET = {"backup": {"storage": STORAGE}, "restore": {}}
BACKUP = {
    "backupId": "20260101T000000Z-abc",
    "cluster": "default/db",
    "incarnation": "first-life",
    "recoveredTo": "2026-01-01T00:00:02Z",
}
SECONDS = 10


def reports(ending="Restored", **more):
    backup = {"backup": BACKUP} if ending == "Restored" else {}
    return "restore", 0, json.dumps({"result": {"ending": ending, **backup, **more}})


def fetch_fails(reason, message):
    return "fetch", 1, json.dumps({"failure": {"reason": reason, "message": message}})


def script_fails(text):
    return "restore", 1, text


class RestoreJobs:
    """`endings` are for the next pods in turn, and the last one repeats. With None a pod keeps running."""

    def __init__(self, *endings):
        self.endings = list(endings)
        #: The manifest of each Job that has had a pod.
        self.seen = {}
        self._due = {}

    def __call__(self, cluster):
        for job in cluster.list(JOBS):
            if job.uid not in self.seen:
                self._start(cluster, job)
        for name, due in list(self._due.items()):
            if cluster.api.find(PODS, cluster.namespace, name) is None:
                del self._due[name]
            elif self.endings[0] and cluster.clock.monotonic() >= due:
                del self._due[name]
                self._end(cluster, name, *(self.endings.pop(0) if self.endings[1:] else self.endings[0]))
        return bool(self._due and self.endings[0])

    def _start(self, cluster, job):
        self.seen[job.uid] = job.to_dict()
        template, name = job.to_dict()["spec"]["template"], f"{job.name}-pod{len(self.seen)}"
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": job.name,
            "uid": job.uid,
            "controller": True,
        }
        metadata = template["metadata"] | {"name": name, "ownerReferences": [owner]}
        # The simulated kubelet leaves such a pod alone.
        spec = template["spec"] | {"nodeSelector": {"host": "nowhere"}}
        cluster.load({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        running = {"name": "restore", "state": {"running": {}}}
        status = {"phase": "Running", "podIP": "10.9.0.1", "containerStatuses": [running]}
        conditions = [{"type": "PodScheduled", "status": "True"}]
        cluster.patch(PODS, name, {"status": status | {"conditions": conditions}}, subresource="status")
        self._due[name] = cluster.clock.monotonic() + SECONDS

    def _end(self, cluster, name, container, code, message):
        ended = [{"name": container, "state": {"terminated": {"exitCode": code, "message": message}}}]
        status = {"initContainerStatuses": ended, "containerStatuses": None}
        if container != "fetch":
            status = {"containerStatuses": ended}
        phase = "Failed" if code else "Succeeded"
        cluster.patch(PODS, name, {"status": status | {"phase": phase}}, subresource="status")


def ready_to_restore(*endings, objects=(), **options):
    """A FakeNdbCluster with no NdbCluster yet. Its `jobs` is the `RestoreJobs`."""
    cluster = FakeNdbCluster([secret("bucket-keys", "unused"), *objects], **options)
    cluster.jobs = RestoreJobs(*endings or [reports()])
    cluster.actors.append(cluster.jobs)
    return cluster
