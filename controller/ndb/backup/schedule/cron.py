"""The times of a cron line in a time zone."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from controller.ndb.api.schedule_spec import MAX_CRON_LENGTH

_FIELDS = "minute, hour, day of the month, month and day of the week"
# A line that fires every minute still leaves a backup this long before it counts as overdue.
_LEAST_SLACK = timedelta(hours=1)


class CronError(ValueError):
    """A line or a time zone cannot be used. The text follows the field's name."""


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise CronError(f"{name[:64]!r} is not a time zone; write one such as Europe/Berlin") from None


@dataclass(frozen=True)
class Cron:
    """When the clocks change, a run at a fixed time of day is neither skipped nor repeated."""

    line: str
    zone: ZoneInfo

    @classmethod
    def parse(cls, line: str, zone: ZoneInfo, now: datetime) -> "Cron":
        if len(line) > MAX_CRON_LENGTH:
            raise CronError(f"is longer than {MAX_CRON_LENGTH} characters")
        # The library would take a sixth field for seconds, which turns a daily line into an hourly one.
        if (count := len(line.split())) != 5:
            raise CronError(f"needs five fields and has {count}; they are {_FIELDS}")
        cron = cls(line, zone)
        try:
            cron.after(now)
        except (CronSimError, ValueError) as error:
            raise CronError(f"{line!r} is invalid ({error}); the fields are {_FIELDS}") from None
        except StopIteration:
            raise CronError(f"{line!r} names a day that never comes") from None
        return cron

    def after(self, moment: datetime) -> datetime:
        """The first time that is later than `moment`."""
        # In the hour that is repeated, the library offers a fixed time that has passed in the first of the two.
        times = (time.astimezone(UTC) for time in CronSim(self.line, moment.astimezone(self.zone)))
        return next(time for time in times if time > moment)

    def due(self, since: datetime, now: datetime) -> datetime | None:
        """The latest time after `since` that has come. All the runs that were missed become this one."""
        first = self.after(since)
        if first > now:
            return None
        earlier = CronSim(self.line, (now + timedelta(seconds=1)).astimezone(self.zone), reverse=True)
        times = (each.astimezone(UTC) for each in earlier)
        latest = max(first, next(time for time in times if time <= now))
        # Going backwards, the library can pass over a time where the clocks change by half an hour.
        while (following := self.after(latest)) <= now:
            latest = following
        return latest

    def overdue_at(self, last_success: datetime) -> datetime:
        """When the run after this success has had all its time, since the run after that one is due."""
        first = self.after(last_success)
        return max(self.after(first), first + _LEAST_SLACK)
