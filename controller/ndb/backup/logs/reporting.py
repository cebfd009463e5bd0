"""What the archiver tells the operator: the windows and gaps, and whether a new backup is needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

from controller.ndb.api.backup_spec import Cause
from controller.ndb.api.recovery_spec import Gap, Period, Recovery
from controller.ndb.backup.logs import windows
from controller.ndb.backup.logs.archive import CLOCK_MARGIN, SECOND, Head
from controller.ndb.backup.logs.contract import Report
from controller.ndb.backup.logs.windows import Window
from controller.ndb.backup.stored.manifest import BackupManifest

_WINDOWS_SHOWN = 20
_RECENT = 6 * 3600 * SECOND
_FIRST_PAUSE = 15 * SECOND
_LONGEST_PAUSE = 3600 * SECOND


@dataclass(frozen=True)
class Known:
    """What the store holds."""

    head: Head
    backups: Mapping[str, BackupManifest] = field(default_factory=dict)
    #: For the backups that lie in a span, whether the log can be replayed onto them.
    is_base: Mapping[str, bool] = field(default_factory=dict)

    @property
    def windows(self) -> list[Window]:
        return windows.windows(
            self.head, (self.backups[id] for id, is_base in self.is_base.items() if is_base)
        )

    @property
    def has_base(self) -> bool:
        """Whether the last window goes on."""
        return any(not window.span.end for window in self.windows)


def report(known: Known, delay: Cause | None) -> Report:
    """While the archive is current the report does not change, so the status need not."""
    found = known.windows[-_WINDOWS_SHOWN:]
    periods = [
        Period(each.first_second, each.last_second if each.span.end or delay else None) for each in found
    ]
    gaps = [
        Gap(window.last_second, following.first_second if following else None, window.span.cause)
        for window, following in zip_longest(found, found[1:])
        if window.span.end
    ]
    return Report(Recovery(tuple(periods), tuple(gaps)), delay, "" if delay else _backup_wanted(known))


def _backup_wanted(known: Known) -> str:
    head = known.head
    if known.has_base or not head.fences or head.through < head.spans[-1].start + CLOCK_MARGIN:
        return ""
    finished = sorted(windows.microseconds(backup.finish_time) for backup in known.backups.values())
    if not finished:
        return f"{head.spans[-1].start}"
    # Some workloads spoil every backup, or end every span. Then backups are taken ever more seldom.
    recent = sum(time > head.through - _RECENT for time in finished)
    tries = min(recent, sum(span.start > head.through - _RECENT for span in head.spans) + _spoilt(known))
    pause = min(_FIRST_PAUSE * (2 ** max(tries - 2, 0) - 1), _LONGEST_PAUSE)
    # The newest backup is judged only once the log has passed it.
    if head.through < finished[-1] + max(pause, 2 * CLOCK_MARGIN) or _is_unjudged(known):
        return ""
    return f"{head.spans[-1].start}-{finished[-1]}"


def _spoilt(known: Known) -> int:
    return sum(not is_base for is_base in known.is_base.values())


def _is_unjudged(known: Known) -> bool:
    """The head is stored more often than the backups are listed."""
    return any(
        id not in known.is_base and windows.span_of(known.head, each) for id, each in known.backups.items()
    )
