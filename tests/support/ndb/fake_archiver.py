"""The archiver's pod in a FakeNdbCluster. It starts at once, and tells whatever the test sets."""

import msgspec

from controller.kube.resources import PODS
from controller.ndb.api.recovery_spec import Period, Recovery
from controller.ndb.backup.jobs.progress import Helpers, HelperUnreachable
from controller.ndb.backup.logs.contract import Report

ARCHIVING = {"backup": {"storage": {"claim": {"name": "vault"}}, "archiveLogs": True}}
CURRENT = Report(Recovery((Period("2020-01-01T00:00:00Z"),)))


def _is_archiver(pod):
    return pod.labels.get("mysql.oracle.com/resource-type") == "ndb-log-archiver"


class FakeArchiver(Helpers):
    def __init__(self, cluster):
        #: None if it does not answer.
        self.report = CURRENT
        self._cluster = cluster
        cluster.actors[cluster.actors.index(cluster.node)] = lambda _: cluster.node(self)
        cluster.actors.append(self._run_pods)
        cluster.injector.ports[Helpers] = cluster.ports[Helpers] = self
        cluster.restart()

    def list(self, *arguments):
        """What the simulated node sees."""
        return [obj for obj in self._cluster.list(*arguments) if not _is_archiver(obj)]

    def pods(self):
        return [pod for pod in self._cluster.list(PODS) if _is_archiver(pod)]

    def progress(self, pod):
        if self.report is None:
            raise HelperUnreachable("timed out")
        return msgspec.json.encode(self.report).decode()

    def set_status(self, pod, status):
        self._cluster.client.patch(PODS, pod.namespace, pod.name, {"status": status}, subresource="status")

    def _run_pods(self, cluster):
        for pod in self.pods():
            if pod.deleting:
                cluster.client.delete(PODS, pod.namespace, pod.name, grace_seconds=0)
            elif pod.to_dict().get("status", {}).get("phase", "Pending") == "Pending":
                running = {"name": "archive", "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}
                self.set_status(
                    pod, {"phase": "Running", "podIP": "10.9.0.1", "containerStatuses": [running]}
                )

    def __getattr__(self, name):
        return getattr(self._cluster, name)
