"""The joined log against the true history of a model cluster."""

import pytest

from controller.ndb.backup.logs.archive import CLOCK_MARGIN, SECOND, Head, Offset
from controller.ndb.backup.logs.entries import Entry
from controller.ndb.backup.logs.joining import Joiner, Log
from controller.ndb.backup.logs.statements import Kind
from tests.support.ndb.archived_logs import entries_of, recorded
from tests.support.ndb.logging_servers import LoggingServers


def settled_spans(cluster):
    """Checks that each span holds every change once, and in an order that can be replayed."""
    cluster.ddl_rate = 0
    cluster.run(200)
    head, times = cluster.joiner.head, dict(cluster.archived)
    assert cluster.now - head.through < 10 * SECOND
    for span in head.spans:
        first, last = span.start + CLOCK_MARGIN, head.end_of(span)
        changes = [change for change in cluster.history if change[0] is not Kind.FENCE and change[2] > first]
        due = [name for _, name, time in changes if time < last - CLOCK_MARGIN]
        assert [name for name in due if not span.start < times.get(name, 0) <= last] == []
        known = {name for _, name, _ in changes}
        kept = [name for name, time in cluster.archived if name in known and time <= last]
        for kind in (Kind.EPOCH, Kind.DDL):
            got = [name for name in kept if name.startswith(kind.name)]
            assert got == [name for each, name, _ in changes if each is kind][: len(got)]
        newest_ddl = -1
        for name in kept:
            number = int(name.partition("-")[2])
            assert number > newest_ddl, "a change came after DDL that ran later"
            newest_ddl = number if name.startswith("DDL") else newest_ddl
    return head.spans


def roll(cluster, *, keeps_disk):
    for name in cluster.servers:
        cluster.stop(name, gracefully=True)
        cluster.run(cluster.chance.randint(20, 50))
        cluster.start(name, keeps_disk=keeps_disk)


@pytest.mark.sweep("seed", range(100), sample=range(12))
def test_rolling_restarts_under_rows_and_ddl_leave_no_gap(seed):
    cluster = LoggingServers(seed, count=2 + seed % 2)
    cluster.run(100)

    for _ in range(3):
        roll(cluster, keeps_disk=cluster.chance.random() < 0.5)

    assert len(settled_spans(cluster)) == 1


@pytest.mark.sweep("seed", range(100), sample=range(6))
def test_a_rolling_restart_on_claims_leaves_no_gap_while_the_archiver_is_down(seed):
    cluster = LoggingServers(seed)
    cluster.run(300)
    cluster.stop_archiver()

    roll(cluster, keeps_disk=True)
    cluster.restart_archiver()

    assert len(settled_spans(cluster)) == 1


@pytest.mark.sweep("seed", range(100), sample=range(6))
def test_a_crash_of_one_of_two_servers_leaves_no_gap(seed):
    cluster = LoggingServers(seed)

    for name in ("s0", "s1", "s0"):
        cluster.run(150)
        cluster.stop(name, gracefully=False)
        cluster.run(30)
        cluster.start(name, keeps_disk=False)

    assert len(settled_spans(cluster)) == 1


@pytest.mark.parametrize("keeps_disk", [True, False])
def test_a_restart_of_the_only_server_ends_the_span(keeps_disk):
    cluster = LoggingServers(1, count=1)
    cluster.run(200)
    cluster.stop("s0", gracefully=True)
    stopped = cluster.now
    cluster.run(100)
    cluster.start("s0", keeps_disk=keeps_disk)

    first, second = settled_spans(cluster)

    assert abs(first.end - stopped) < SECOND
    assert second.start > stopped + 9 * SECOND


@pytest.mark.sweep("seed", range(100), sample=range(25))
def test_whatever_fails_a_span_lacks_nothing_and_repeats_nothing(seed):
    cluster = LoggingServers(seed, count=1 + seed % 3, ddl_rate=(0.02, 0.3)[seed % 2])
    chance = cluster.chance

    for _ in range(25):
        cluster.run(chance.choice((1, 3, 10, 60)))
        name = chance.choice(list(cluster.servers))
        server, fault = cluster.servers[name], chance.random()
        if not server.is_up:
            cluster.start(name, keeps_disk=chance.random() < 0.5)
        elif not server.is_reachable or fault < 0.2:
            server.is_reachable = not server.is_reachable
        elif fault < 0.6:
            cluster.stop(name, gracefully=chance.random() < 0.5)
        elif fault < 0.7:
            cluster.stop_archiver()
        else:
            cluster.restart_archiver()
    for name, server in cluster.servers.items():
        server.is_reachable = True
        if not server.is_up:
            cluster.start(name, keeps_disk=True)
    cluster.restart_archiver()
    cluster.run(200)

    assert settled_spans(cluster)


def test_a_new_span_does_not_begin_at_a_fence_that_the_archive_has_passed():
    log, kept = Log(is_connected=True, is_read=True), []
    log.append(Entry(Kind.FENCE, 10, Offset(), name="old"))
    log.append(Entry(Kind.EPOCH, 11, Offset(), epoch=1))
    log.append(Entry(Kind.FENCE, 30, Offset(), name="new"))
    joiner = Joiner(Head(through=20), {"s0": log}, lambda entry, time: kept.append(entry))

    joiner.advance(may_give_up=True)

    assert ([span.start for span in joiner.head.spans], kept) == ([30], [])


def joined(*names, tables=None):
    """Joins recorded logs, which are given a fence at each end."""
    logs, kept = {}, []
    for name in names:
        entries = entries_of(recorded(name))[1:]
        log = logs[name] = Log(is_connected=True, is_read=True)
        log.append(Entry(Kind.FENCE, 1, Offset(), name="first"))
        for entry in entries:
            log.append(entry)
        log.append(Entry(Kind.FENCE, entries[-1].time, Offset(), name="last"))
    joiner = Joiner(Head(), logs, lambda entry, time: kept.append(entry))
    if tables is not None:
        joiner.know_tables(tables, 0)
    joiner.advance(may_give_up=True)
    return joiner.head, kept


def test_two_real_logs_give_each_epoch_once_and_the_definitions_of_both():
    _, kept = joined("first.000001", "second.000001")

    both = entries_of(recorded("first.000001")) + entries_of(recorded("second.000001"))
    assert [entry.epoch for entry in kept if entry.epoch] == sorted({entry.epoch for entry in both} - {0})
    texts = [entry.query.text for entry in kept if entry.query]
    assert sum(b"CREATE TABLE l LIKE t" in text for text in texts) == 1
    assert sum(b"VIEW `v`" in text for text in texts) == 1


def test_ddl_is_kept_with_the_variables_of_the_session_that_ran_it():
    _, kept = joined("first.000001", "second.000001")

    (altered,) = [entry.query for entry in kept if entry.query and b'"t"' in entry.query.text]
    assert (altered.variables["sql_mode"], altered.variables["foreign_key_checks"]) == (4, 0)  # ANSI_QUOTES


def test_what_ndb_does_not_log_in_full_ends_the_span():
    head, _ = joined("first.000001")

    assert [span.cause for span in head.spans] == [
        "CREATE TABLE ... SELECT cannot be replayed",
        "ALTER TABLE ... ENGINE=NDB cannot be replayed",
        "",
    ]


def test_rows_of_a_table_whose_creation_was_not_logged_end_the_span():
    # This server ran the CREATE TABLE ... SELECT, and logged only its rows.
    head, _ = joined("second.000001", tables=set())

    assert [span.cause[:40] for span in head.spans[:-1]] == [
        "the creation of a table was not logged, ",
        "ALTER TABLE ... ENGINE=NDB cannot be rep",
    ]
