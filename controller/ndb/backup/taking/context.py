"""The SyncContext of an NdbBackup: its spec and status, its Jobs, and the cluster that it backs up."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from controller.kube.jsondiff import round_trip
from controller.kube.resources import CONFIG_MAPS, JOBS, PODS, STATEFUL_SETS
from controller.ndb.api.backup_spec import NdbBackup, NdbBackupSpec, NdbBackupStatus, Phase
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS, Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import NdbCluster, Spec
from controller.ndb.backup.jobs.outcome import JobState, follow
from controller.ndb.manifests import config_map
from controller.ndb.plan import stored as plans
from controller.ndb.plan.stored import PLAN_KEY, NewerFormat, Plan
from controller.ndb.state.observed import Observed, observe
from controller.runtime import SyncContext, per_sync
from informers import Object

T = TypeVar("T")

#: On the pods of a backup's Jobs: the NdbBackup's name, which may be too long for a label.
BACKUP_NAME = "kubestage.io/backup-name"


@dataclass(frozen=True)
class Cluster:
    """An NdbCluster that has a plan."""

    object: Object
    config_map: Object
    plan: Plan
    observed: Observed

    @property
    def wanted(self) -> Spec:
        """The spec as the user wrote it, so that a corrected `backup` counts before any rollout."""
        return self.object.view(NdbCluster).spec


class BackupContext(SyncContext):
    settings: Settings

    @property
    def spec(self) -> NdbBackupSpec:
        return self.object.view(NdbBackup).spec

    @property
    def state(self) -> NdbBackupStatus:
        """The draft of the status."""
        return msgspec.convert(self.status, NdbBackupStatus)

    @per_sync
    def names(self) -> Names:
        return Names(self.namespace, self.spec.cluster_name)

    @per_sync
    def cluster(self) -> Cluster | None:
        names = self.names
        found, config = self.get(NDB_CLUSTERS, names.cluster), self.get(CONFIG_MAPS, names.config_map)
        if not (found and config and config.controller and config.controller.uid == found.uid):
            return None
        try:
            plan = plans.decode(config_map.data_of(config).get(PLAN_KEY, ""))
        except NewerFormat:
            return None
        pods = self.list(PODS, {CLUSTER_LABEL: names.cluster})
        observed = {
            kind: observe(names, kind, self.get(STATEFUL_SETS, names.workload(kind)), pods, ())
            for kind in NodeType
        }
        return Cluster(found, config, plan, observed) if plan else None

    @property
    def jobs(self) -> dict[str, Object]:
        return {job.name: job for job in self.owned(JOBS)}

    @property
    def pods(self) -> list[Object]:
        """The pods of this backup's Jobs, including those of Jobs that have been deleted."""
        pods = self.list(PODS, {CLUSTER_LABEL: self.names.cluster})
        return [pod for pod in pods if pod.annotations.get(BACKUP_NAME) == self.name]

    def state_of(self, job: Object, result: type[T]) -> JobState[T]:
        return follow(self, job, self.pods, result)

    def update(self, **fields: Any) -> None:
        """Edits the draft of the status."""
        before, after = self.state, msgspec.structs.replace(self.state, **fields)
        for name in round_trip(before).keys() - {"conditions"}:
            self.status.pop(name, None)
        self.status.update({name: value for name, value in round_trip(after).items() if name != "conditions"})
        self.status["phase"] = after.phase.value

    def enter(self, phase: Phase, **fields: Any) -> None:
        self.update(phase=phase, phase_since=stamp(self.now()), **fields)

    def seconds_left(self, allowed: int, since: str | datetime | None) -> float:
        """What is left of a deadline. A sync follows when it has run out."""
        began = datetime.fromisoformat(since) if isinstance(since, str) else since or self.now()
        left = allowed - (self.now() - began).total_seconds()
        if left > 0:
            self.wake_after(left)
        return left


def stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
