"""The NdbBackupSchedule controller: its stages, what wakes it, and the rights that it needs."""

from dataclasses import replace

from controller.kube.resources import JOBS, NETWORK_POLICIES, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS
from controller.ndb.api.backup_spec import NDB_BACKUPS, SCHEDULE_LABEL
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS
from controller.ndb.api.schedule_spec import (
    BACKUPS_FAILING,
    NDB_BACKUP_SCHEDULES,
    REHEARSALS_FAILING,
    RETENTION_FAILING,
)
from controller.ndb.api.settings import Settings
from controller.ndb.backup.rehearsal import stages as rehearsal
from controller.ndb.backup.schedule import explain, health, pruning, runs
from controller.ndb.backup.schedule.context import ScheduleContext
from controller.ndb.explain.privacy import PRIVACY
from controller.runtime import Controller, Listers, Rule, Stage, Watch, independent
from informers import Object, Selector, View, key_of
from informers.listers import label_indexers

# Each is independent, so that trouble with retention or a rehearsal never keeps a backup from being taken.
STAGES: tuple[Stage[ScheduleContext], ...] = (
    independent(runs.note_backups),
    independent(runs.take_backup),
    independent(rehearsal.start_rehearsal),
    independent(rehearsal.rehearse),
    independent(rehearsal.remove_rehearsal),
    independent(pruning.apply_retention),
    independent(runs.delete_old_resources),
)

RULES = (
    # Pods are created only in dry runs.
    Rule(PODS, ("create",)),
    Rule(NDB_BACKUP_SCHEDULES, ("patch",)),  # for its finalizer
    *(Rule(resource, ("create", "delete")) for resource in (NDB_BACKUPS, NDB_CLUSTERS, JOBS)),
    Rule(NETWORK_POLICIES, ("create",)),
    Rule(SECRETS, ("get", "list", "delete")),
    Rule(PERSISTENT_VOLUME_CLAIMS, ("list", "delete")),
)


def controller(settings: Settings) -> Controller[ScheduleContext]:
    # The selectors and the compression are those of the other controllers here, so that they share the caches.
    labelled = Selector.parse(CLUSTER_LABEL)
    return Controller(
        name="ndb-backup-schedule",
        resource=NDB_BACKUP_SCHEDULES,
        stages=STAGES,
        cleanup=(rehearsal.remove_rehearsal,),
        context=ScheduleContext,
        settings=settings,
        privacy=replace(PRIVACY, fields=(*PRIVACY.fields, "query")),
        watches=(
            Watch(NDB_CLUSTERS, to=_schedules_of_cluster),
            Watch(NDB_BACKUPS, to=_schedule_of),
            Watch(JOBS, labelled, to=_schedule_of),
            Watch(
                PODS, labelled, to=_schedule_of, indexers=label_indexers([SCHEDULE_LABEL]), compressed=True
            ),
        ),
        report=health.report,
        trouble=dict.fromkeys((BACKUPS_FAILING, REHEARSALS_FAILING, RETENTION_FAILING), True),
        gauges=health.GAUGES,
        plan=explain.preview,
        describe=explain.describe,
        rules=RULES,
        sharded=True,
        # A backup's progress and a rehearsal's pods bring many changes, and none of them is urgent.
        min_interval=1.0,
    )


class _Target(View, frozen=True):
    cluster_name: str = ""


class _Schedule(View, frozen=True):
    spec: _Target = _Target()


def _schedule_of(obj: Object, listers: Listers) -> list[str]:
    name = obj.labels.get(SCHEDULE_LABEL)
    return [key_of(obj.namespace, name)] if name else []


def _schedules_of_cluster(cluster: Object, listers: Listers) -> list[str]:
    schedules = listers[NDB_BACKUP_SCHEDULES].list(cluster.namespace)
    naming = [each.key for each in schedules if each.view(_Schedule).spec.cluster_name == cluster.name]
    return [*naming, *_schedule_of(cluster, listers)]
