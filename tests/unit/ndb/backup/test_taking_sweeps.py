"""A backup ends the same wherever the operator dies, and whichever cache lags."""

from contextlib import closing

import pytest

from controller.runtime.journal.writer import Journal
from controller.testing import crash_sweep, stale_reads
from tests.support.canaries import assert_hidden_and_exact
from tests.support.ndb.fake_backups import SCENARIOS


@pytest.mark.sweep("name", list(SCENARIOS), sample=["failed backup"])
def test_a_crash_at_any_write_changes_nothing(name, request):
    assert crash_sweep(SCENARIOS[name], moments=None if request.config.option.full_sweeps else 2)


@pytest.mark.sweep("name", list(SCENARIOS), sample=["backup"])
def test_a_stale_cache_changes_nothing(name, request):
    assert stale_reads(SCENARIOS[name], moments=3 if request.config.option.full_sweeps else 1)


@pytest.mark.sweep("name", list(SCENARIOS), sample=["backup", "failed backup"])
def test_a_journal_replays_alike_and_holds_no_key(name, tmp_path):
    cluster = SCENARIOS[name].start()
    with closing(Journal(tmp_path / "journal", cluster.controllers)) as cluster._recorder:
        cluster.restart()
        SCENARIOS[name].change(cluster)
        cluster.settle(65)
    assert_hidden_and_exact(tmp_path / "journal", "first key", cluster.password("db-ndb-operator-password"))
