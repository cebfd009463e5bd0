"""The SyncContext of an NdbBackupSchedule: its spec and status as types, its cluster and its backups."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from controller.ndb.api.backup_spec import NDB_BACKUPS, SCHEDULE_LABEL, NdbBackup, NdbBackupStatus, Phase
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.schedule_spec import NdbBackupSchedule, ScheduleSpec, ScheduleStatus
from controller.ndb.api.settings import Settings
from controller.ndb.backup.schedule.cron import Cron, CronError, time_zone
from controller.runtime import SyncContext, per_sync, per_write
from informers import Object

_STATUS_KEYS = {field.name: field.encode_name for field in msgspec.structs.fields(ScheduleStatus)}


class Record(NamedTuple):
    """One of the schedule's NdbBackups."""

    object: Object
    status: NdbBackupStatus

    @property
    def name(self) -> str:
        return self.object.name


class ScheduleContext(SyncContext):
    settings: Settings

    @property
    def spec(self) -> ScheduleSpec:
        return self.object.view(NdbBackupSchedule).spec

    @property
    def state(self) -> ScheduleStatus:
        """The status draft."""
        return msgspec.convert(self.status, ScheduleStatus)

    def update(self, **fields: object) -> None:
        """Sets fields of the status draft, by their names in `ScheduleStatus`. None removes one."""
        for name, value in fields.items():
            if value is None:
                self.status.pop(_STATUS_KEYS[name], None)
            else:
                self.status[_STATUS_KEYS[name]] = msgspec.to_builtins(value)

    @property
    def created(self) -> datetime:
        return self.object.created or self.now()

    @per_sync
    def cluster(self) -> Object | None:
        found = self.get(NDB_CLUSTERS, self.spec.cluster_name)
        return found if found and not found.deleting else None

    @per_write
    def records(self) -> list[Record]:
        """Oldest first, since the names hold the time. Some may be of a cluster that the spec named earlier."""
        found = self.list(NDB_BACKUPS, {SCHEDULE_LABEL: self.name})
        return [Record(obj, obj.view(NdbBackup).status) for obj in found]

    def finished(self, *phases: Phase) -> list[Record]:
        """The present cluster's backups in these phases, oldest first."""
        return [
            record
            for record in self.records
            if record.status.phase in phases
            and not record.object.deleting
            and record.object.view(NdbBackup).spec.cluster_name == self.spec.cluster_name
        ]

    @property
    def newest(self) -> Record | None:
        return next(reversed(self.finished(Phase.COMPLETED)), None)

    def cron(self) -> Cron:
        """Raises a `CronError` that names the field."""
        return self._parsed("spec.schedule", self.spec.schedule)

    def rehearsal_cron(self) -> Cron | None:
        """None if each backup is rehearsed, or none is."""
        line = self.spec.rehearsal.schedule if self.spec.rehearsal else ""
        return self._parsed("spec.rehearsal.schedule", line) if line else None

    def wake_at(self, moment: datetime) -> None:
        if moment > self.now():
            self.wake_after((moment - self.now()).total_seconds())

    def _parsed(self, field: str, line: str) -> Cron:
        at = "spec.timeZone"
        try:
            zone, at = time_zone(self.spec.time_zone), field
            return Cron.parse(line, zone, self.now())
        except CronError as error:
            raise CronError(f"{at}: {error}") from None
