"""Choosing a backup and its log, reporting the windows, and removing what no backup needs."""

import pytest

from controller.ndb.api.backup_spec import Cause
from controller.ndb.api.recovery_spec import Gap, Period
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.logs import archive, reporting, retention
from controller.ndb.backup.logs.recovery import Recovery
from controller.ndb.backup.logs.reporting import Known
from controller.ndb.backup.logs.statements import Kind
from controller.ndb.backup.stored.encryption import Keys
from controller.ndb.backup.stored.folder import FolderStore
from tests.support.ndb.archived_logs import Archive, at, stored_backup

EPOCH, DDL, DEFINITION = Kind.EPOCH, Kind.DDL, Kind.DEFINITION


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path, "shop/db", "claim://c/shop/db")


@pytest.fixture
def log(store):
    log = Archive(store)
    log.segments = [
        log.segment((DEFINITION, 1), (EPOCH, 2)),
        log.segment((DDL, 4), (DEFINITION, 6), (EPOCH, 10), (EPOCH, 11)),
        log.segment((DDL, 20), (EPOCH, 21)),
        log.segment((EPOCH, 30)),
        log.segment((EPOCH, 50)),
    ]
    log.quiet_until(60)
    return log


def recover(store, backups, second, passwords=()):
    """The second of the chosen backup, and those of the records to replay."""
    recovery = Recovery(store, passwords)
    backup, until = recovery.choose(backups, None if second is None else at(second))
    return backup.start_gcp, [
        int(record.body.read().split()[1]) for record in recovery.records(backup, until)
    ]


def test_a_replay_has_what_the_backup_lacks_up_to_the_time(store, log):
    backups = [log.backup(10), log.backup(40)]

    assert recover(store, backups, 19) == (10, [6, 11])
    assert recover(store, backups, 21) == (10, [6, 11, 20, 21])
    assert recover(store, backups, 45) == (40, [])
    assert recover(store, backups, None) == (40, [50])


@pytest.mark.parametrize("second", [9, 70, 200])
def test_a_time_outside_the_windows_is_refused_and_they_are_named(store, log, second):
    log.gap_until(80)
    log.quiet_until(120)

    with pytest.raises(Failure) as refusal:
        recover(store, [log.backup(10), log.backup(90)], second)

    assert refusal.value.reason == "OutsideWindow"
    assert refusal.value.message.endswith(
        "the windows are from 2026-05-01T12:00:10Z to 2026-05-01T12:01:00Z "
        "and from 2026-05-01T12:01:30Z to 2026-05-01T12:02:00Z"
    )


def test_no_replay_crosses_a_gap(store, log):
    log.gap_until(80)
    log.segment((EPOCH, 81))

    assert recover(store, [log.backup(40)], None) == (40, [50])


def test_latest_is_the_newest_backup_if_no_log_follows_it(store, log):
    assert recover(store, [log.backup(10), log.backup(100)], None) == (100, [])


def test_a_backup_that_may_or_may_not_hold_some_ddl_is_passed_over(store, log):
    assert recover(store, [log.backup(10), log.backup(21)], None) == (10, [6, 11, 20, 21, 30, 50])


def test_a_wrong_clock_cannot_hide_epochs_from_a_replay(store, log):
    claims_to_be_later = stored_backup(store, at(40), gcp=12)

    with pytest.raises(Failure, match="holds no log that follows a backup"):
        recover(store, [claims_to_be_later], 55)


@pytest.mark.parametrize("second", [35, None])
@pytest.mark.parametrize("fault", ["missing", "changed", "no head"])
def test_a_missing_or_changed_file_is_refused(store, log, fault, second):
    path = log.segments[2].path
    if fault == "changed":
        store.put(path, [store.read(path)[:-1], b"x"])
    else:
        store.delete(path if fault == "missing" else "logs/life/head.json")

    with pytest.raises(Failure) as refusal:
        recover(store, [log.backup(10)], second)

    assert refusal.value.reason == "BackupDamaged"


def test_a_segment_that_no_head_came_to_name_is_not_replayed(store, log):
    head = archive.read_head(store, "life")
    log.segment((EPOCH, 61))
    log.head = head
    log.segment((EPOCH, 61), (EPOCH, 62))

    assert recover(store, [log.backup(40)], None) == (40, [50, 61, 62])


def test_an_encrypted_log_opens_only_with_its_key(store):
    log = Archive(store, keys=Keys.new(b"right"))
    segment = log.segment((EPOCH, 20))
    backups = [log.backup(10)]

    assert b"\x1f\x8b\x08" not in store.read(segment.path)  # how gzip begins
    assert recover(store, backups, 20, [b"right"]) == (10, [20])
    with pytest.raises(Failure, match="another key"):
        recover(store, backups, 20, [b"wrong"])


def test_a_later_format_is_refused(store, log):
    store.put("logs/life/head.json", [b'{"format": 2}'])

    with pytest.raises(Failure, match="format 2"):
        recover(store, [log.backup(10)], None)


@pytest.mark.parametrize(("oldest", "removed"), [(10, 1), (27, 2), (40, 4), (500, 4)])
def test_retention_leaves_what_the_oldest_kept_backup_needs(store, log, oldest, removed):
    kept = [log.backup(oldest), log.backup(oldest + 14)]
    before = [recover(store, [backup], None) for backup in kept]

    gone = retention.remove_unneeded(store, kept)

    assert list(gone) == [segment.path for segment in log.segments[:removed]]
    assert [recover(store, [backup], None) for backup in kept] == before


def test_retention_removes_an_earlier_life_with_its_last_backup_and_never_a_later_one(store, log):
    Archive(store, 300, "later").segment((EPOCH, 301))

    assert retention.remove_unneeded(store, []) == {}
    retention.remove_unneeded(store, [stored_backup(store, at(200), 1, "middle")])

    assert {path.split("/")[1] for path in store.files("logs")} == {"later"}


def known(log, *backups):
    return Known(log.head, {each.id: each for each in backups}, {each.id: True for each in backups})


def test_the_report_stays_the_same_while_the_archive_is_current(log):
    backup = log.backup(10)
    before = reporting.report(known(log, backup), None)

    log.segment((EPOCH, 99))

    assert reporting.report(known(log, backup), None) == before
    assert (before.recovery.windows, before.backup_wanted) == ((Period("2026-05-01T12:00:10Z"),), "")
    late = reporting.report(known(log, backup), Cause("StoreFailed"))
    assert late.recovery.windows[0].end == "2026-05-01T12:01:39Z"


def test_after_a_gap_a_backup_is_wanted_until_there_is_one(log):
    first = log.backup(10)
    log.gap_until(80)
    log.quiet_until(100)

    during, after = (reporting.report(known(log, first, *more), None) for more in ([], [log.backup(90)]))

    assert during.backup_wanted
    assert during.recovery.gaps == (Gap("2026-05-01T12:01:00Z", None, "restart"),)
    assert not after.backup_wanted
    assert after.recovery.gaps == (Gap("2026-05-01T12:01:00Z", "2026-05-01T12:01:30Z", "restart"),)


def test_backups_are_wanted_ever_more_seldom_if_gaps_keep_coming(log):
    backups, second = [], 60
    while second < 7200:
        second += 20
        log.gap_until(second)
        log.quiet_until(second + 10)
        if reporting.report(known(log, *backups), None).backup_wanted:
            backups.append(log.backup(second + 10))

    assert 5 < len(backups) < 15
