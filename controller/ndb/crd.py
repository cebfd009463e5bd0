"""The CRDs. Their rules cover only what is wrong in any state; the controller checks the rest."""

from typing import Annotated, Any

from controller.ndb.api.backup_spec import NDB_BACKUPS, NdbBackupSpec, NdbBackupStatus
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.schedule_spec import (
    NDB_BACKUP_SCHEDULES,
    SCHEDULE_NAME_PATTERN,
    SCHEDULE_NAME_RULE,
    ScheduleSpec,
    ScheduleStatus,
)
from controller.ndb.api.spec import Spec, Status
from controller.ndb.checks.validation import NAME_PATTERN, NAME_RULE
from controller.runtime import AGE, Column, Scale, custom_resource_definition
from controller.runtime.schema import cel

_WHOLE_GROUPS = cel(
    "self.dataNode.nodeCount % self.redundancyLevel == 0",
    "must be a multiple of redundancyLevel",
    fieldPath=".dataNode.nodeCount",
)


def crds() -> list[dict[str, Any]]:
    definition = custom_resource_definition(
        NDB_CLUSTERS,
        description="A MySQL NDB Cluster: management nodes, data nodes and SQL servers.",
        spec=Annotated[Spec, _WHOLE_GROUPS],
        status=Status,
        short_names=["ndb", "ndbc"],
        categories=["all"],
        columns=[
            Column("Replica", ".spec.redundancyLevel", "integer", "Copies of the data"),
            Column("Management Nodes", ".status.readyManagementNodes"),
            Column("Data Nodes", ".status.readyDataNodes"),
            Column("MySQL Servers", ".status.readyMySQLServers"),
            AGE,
            Column("Up-To-Date", ".status.conditions[?(@.type=='UpToDate')].status"),
            Column("Storage", ".status.conditions[?(@.type=='DataAtRisk')].reason"),
            Column("Health", ".status.conditions[?(@.type=='Healthy')].reason"),
            Column("Healthy", ".status.conditions[?(@.type=='Healthy')].status", priority=1),
            Column("Reason", ".status.conditions[?(@.type=='Synced')].reason", priority=1),
        ],
        scale=Scale(".spec.mysqlNode.nodeCount", ".status.mysqlServers", ".status.mysqlSelector"),
        rules=[{"rule": f"self.metadata.name.matches('{NAME_PATTERN}')", "message": NAME_RULE}],
    )
    return [definition, _backups(), _schedules()]


def _backups() -> dict[str, Any]:
    return custom_resource_definition(
        NDB_BACKUPS,
        description="One backup of an NdbCluster.",
        spec=NdbBackupSpec,
        status=NdbBackupStatus,
        columns=[
            Column("Cluster", ".spec.clusterName"),
            Column("Phase", ".status.phase"),
            Column("Progress", ".status.progress", "integer", "In percent"),
            Column("Bytes", ".status.bytes", "integer"),
            Column("Cause", ".status.cause.reason"),
            AGE,
            Column("Location", ".status.location", priority=1),
        ],
    )


def _schedules() -> dict[str, Any]:
    return custom_resource_definition(
        NDB_BACKUP_SCHEDULES,
        description="Takes backups of an NdbCluster at set times, removes old ones, and rehearses their restore.",
        spec=ScheduleSpec,
        status=ScheduleStatus,
        columns=[
            Column("Cluster", ".spec.clusterName"),
            Column("Schedule", ".spec.schedule"),
            Column("Suspend", ".spec.suspend", "boolean"),
            Column("Next", ".status.nextScheduleTime"),
            Column("Last Backup", ".status.lastGoodBackup.time", "date"),
            Column("Last Rehearsal", ".status.lastGoodRehearsal.completionTime", "date"),
            Column("Ready", ".status.conditions[?(@.type=='Ready')].status"),
            AGE,
        ],
        rules=[
            {"rule": f"self.metadata.name.matches('{SCHEDULE_NAME_PATTERN}')", "message": SCHEDULE_NAME_RULE}
        ],
    )
