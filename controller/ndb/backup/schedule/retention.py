"""Which stored backups a schedule removes. The helper decides by what the store holds, and `plan` by the NdbBackups."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from controller.ndb.api.schedule_spec import LOG_BASE, Keep
from controller.ndb.backup.stored.manifest import BackupManifest
from informers import View


class PruneRequest(View, frozen=True):
    schedule: str
    keep: Keep
    #: The id of the backup that has just been completed.
    newest: str
    #: Backups that stay whatever their age.
    spared: tuple[str, ...] = ()
    #: The backups that have an NdbBackup.
    recorded: tuple[str, ...] = ()
    #: When the newest backup's NdbBackup was created, by the API server's clock.
    created: datetime | None = None


class Pruned(View, frozen=True):
    kept: int
    removed: int
    removed_bytes: int
    left_alone: int
    #: The first few ids. The pod's log has all.
    examples: tuple[str, ...] = ()
    log_files: int = 0
    #: Those of `recorded` that the store no longer has.
    gone: tuple[str, ...] = ()


class Choice(NamedTuple):
    kept: list[BackupManifest]
    removed: list[BackupManifest]
    left_alone: list[BackupManifest]


def oldest_kept(times: Sequence[datetime], keep: Keep, created: datetime | None) -> int:
    """The index of the oldest backup that stays, among these times, which are sorted.

    Age counts from the newest backup, so that backups do not expire while no new ones come. The last backup
    before that span stays too, since going back to the span's start needs it. The newest counts as no later
    than its resource was `created`, since its own time comes from a host whose clock may be far ahead.
    """
    by_count = len(times) - keep.count if keep.count else None
    by_age = None
    if keep.age:
        span = timedelta(hours=int(keep.age[:-1]) * (24 if keep.age.endswith("d") else 1))
        newest = min(times[-1], created or times[-1])
        by_age = sum(time <= newest - span for time in times) - 1
    return max(0, min((index for index in (by_count, by_age) if index is not None), default=0))


def choose(stored: Sequence[BackupManifest], intact: Collection[str], request: PruneRequest) -> Choice:
    """`stored` is sorted by id, and `intact` names those with all their files. The newest must be among them."""
    lineage = lineage_of(request.newest, stored)
    related = [each for each in stored if each.incarnation in lineage]
    own = [each for each in related if each.schedule == request.schedule]
    counted = [each for each in own if each.id in intact and each.id <= request.newest]
    times = [each.snapshot_time for each in counted]
    limit = counted[oldest_kept(times, request.keep, request.created)].id
    removed = {each.id for each in own if each.id < limit}
    # A log's base serves the times after a gap, so it stays as long as some schedule reaches back beyond it.
    reach = min(each.id for each in related if each.schedule not in ("", LOG_BASE) and each.id not in removed)
    removed |= {each.id for each in related if each.schedule == LOG_BASE and each.id < reach}
    removed -= set(request.spared)
    kept = {each.id for each in own} - removed
    return Choice(
        kept=[each for each in stored if each.id in kept],
        removed=[each for each in stored if each.id in removed],
        left_alone=[each for each in stored if each.id not in kept | removed],
    )


def lineage_of(id: str, stored: Sequence[BackupManifest]) -> set[str]:
    """The backup's incarnation and those that it was restored from.

    A cluster that began empty descends from none, so its backups never push out those of a lost one. An ancestor
    that went on taking backups is left out too: it is alive elsewhere, and this cluster is only a copy.
    """
    backups: dict[str, list[BackupManifest]] = defaultdict(list)
    for each in stored:
        backups[each.incarnation].append(each)
    incarnation = next(each.incarnation for each in stored if each.id == id)
    lineage = {incarnation}
    while True:
        first = backups[incarnation][0]
        incarnation = first.restored_from
        if not backups[incarnation] or backups[incarnation][-1].id >= first.id:
            return lineage
        lineage.add(incarnation)
