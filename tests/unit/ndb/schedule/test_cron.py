"""The times of a cron line."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from controller.ndb.backup.schedule.cron import Cron, CronError, time_zone


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def cron(line, zone="UTC"):
    return Cron.parse(line, time_zone(zone), at("2030-01-01"))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("0 0 2 * * *", "needs five fields and has 6"),
        ("@daily", "needs five fields and has 1"),
        ("", "needs five fields and has 0"),
        ("60 * * * *", "Bad minute"),
        ("0 0 30 2 *", "Bad day-of-month"),
        ("² * * * *", "is invalid"),
        ("0 0 */31 * MON#3", "never comes"),
        ("1," * 200 + "1 * * * *", "is longer than"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(line, problem):
    with pytest.raises(CronError, match=problem):
        cron(line)


@pytest.mark.parametrize("name", ["", "Berlin", "Europe", "../UTC", "/UTC", "a\0b", "tzdata.zi"])
def test_a_bad_time_zone_is_refused(name):
    with pytest.raises(CronError, match="is not a time zone"):
        time_zone(name)


def test_a_daily_run_happens_once_on_the_days_when_the_clocks_change():
    daily = cron("30 2 * * *", "Europe/Berlin")
    assert daily.after(at("2030-03-30T12:00")) == at("2030-03-31T01:00")
    assert daily.after(at("2030-10-26T12:00")) == at("2030-10-27T00:30")
    # It is 02:10 for the second time.
    assert daily.after(at("2030-10-27T01:10")) == at("2030-10-28T01:30")
    assert daily.due(at("2030-10-27T00:30"), at("2030-10-27T01:40")) is None


def test_years_of_missed_runs_become_the_last_one():
    assert cron("* * * * *").due(at("2001-01-01"), at("2030-01-01T10:00:30")) == at("2030-01-01T10:00")


def test_the_due_run_has_come_and_leaves_no_other_due():
    chance = random.Random(17)
    for _ in range(150):
        line = f"{chance.choice(['0', '*/20', '15,45'])} {chance.choice(['*', '2', '1-3', '*/6'])} * * *"
        times = cron(line, chance.choice(["UTC", "Europe/Berlin", "Australia/Lord_Howe"]))
        since = at(chance.choice(["2030-03-30T20:00", "2030-10-26T20:00", "2030-04-06T10:00"]))
        now = since + timedelta(seconds=chance.uniform(0, 9 * 3600))
        due = times.due(since, now)
        assert (due is None) == (times.after(since) > now)
        assert due is None or (since < due <= now and times.due(due, now) is None), (line, times.zone, now)
