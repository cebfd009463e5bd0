"""The NdbBackup controller: its stages, what wakes it, and the rights that it needs."""

from controller.kube.resources import CONFIG_MAPS, JOBS, PODS, SECRETS, STATEFUL_SETS
from controller.ndb.api.backup_spec import NDB_BACKUPS, NdbBackup
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS
from controller.ndb.api.settings import Settings
from controller.ndb.backup import explain
from controller.ndb.backup.taking import ending, running
from controller.ndb.backup.taking.context import BACKUP_NAME, BackupContext
from controller.ndb.explain.privacy import PRIVACY
from controller.runtime import Controller, Listers, Rule, Watch, owns
from informers import MalformedObject, Object, Selector, key_of

_UNFINISHED = "unfinished backups by cluster"


def controller(settings: Settings) -> Controller[BackupContext]:
    labelled = Selector.parse(CLUSTER_LABEL)
    return Controller(
        name="ndb-backup",
        resource=NDB_BACKUPS,
        stages=(
            running.wait_for_turn,
            running.start_jobs,
            running.follow_jobs,
            ending.clean_up,
            ending.make_way,
        ),
        cleanup=(ending.cancel, ending.clean_up, ending.make_way, ending.delete_stored_backup),
        context=BackupContext,
        settings=settings,
        privacy=PRIVACY,
        indexers={_UNFINISHED: _cluster_if_unfinished},
        watches=(
            owns(JOBS, labelled),
            Watch(NDB_CLUSTERS, to=lambda cluster, listers: _unfinished(cluster.key, listers)),
            *(
                Watch(resource, labelled, to=_backups_of, compressed=True)
                for resource in (PODS, CONFIG_MAPS, STATEFUL_SETS)
            ),
        ),
        plan=explain.preview,
        describe=explain.describe,
        readiness=ending.readiness,
        rules=(
            *(Rule(resource, ("patch",)) for resource in (NDB_BACKUPS, CONFIG_MAPS)),
            # Pods are created only in dry runs.
            Rule(PODS, ("create", "patch")),
            Rule(SECRETS, ("get", "create", "patch")),
        ),
        sharded=True,
        event_source="ndb-controller",
        # The starts of a backup's pods bring several events at once.
        min_interval=0.25,
    )


def _cluster_if_unfinished(obj: Object) -> list[str]:
    try:
        backup = obj.view(NdbBackup)
    except MalformedObject:
        return []  # its own sync reports the error
    return [] if backup.status.phase.is_final else [key_of(obj.namespace, backup.spec.cluster_name)]


def _unfinished(cluster: str, listers: Listers) -> list[str]:
    return [backup.key for backup in listers[NDB_BACKUPS].by_index(_UNFINISHED, cluster)]


def _backups_of(obj: Object, listers: Listers) -> list[str]:
    if name := obj.annotations.get(BACKUP_NAME):
        return [key_of(obj.namespace, name)]
    return _unfinished(key_of(obj.namespace, obj.labels.get(CLUSTER_LABEL, "")), listers)
