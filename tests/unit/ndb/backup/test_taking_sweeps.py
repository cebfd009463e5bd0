"""A backup ends the same wherever the operator dies, and whichever cache lags."""

import pytest

from controller.testing import crash_sweep, stale_reads
from tests.support.ndb.fake_backups import SCENARIOS


@pytest.mark.sweep("name", list(SCENARIOS), sample=[])
def test_a_crash_at_any_write_changes_nothing(name):
    assert crash_sweep(SCENARIOS[name])


@pytest.mark.sweep("name", list(SCENARIOS), sample=[])
def test_a_stale_cache_changes_nothing(name):
    assert stale_reads(SCENARIOS[name], moments=2)


def test_a_crash_during_a_failed_backup_changes_nothing():
    assert crash_sweep(SCENARIOS["failed backup"], moments=2)
