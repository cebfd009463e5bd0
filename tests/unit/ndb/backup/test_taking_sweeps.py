"""A backup ends the same wherever the operator dies, and whichever cache lags."""

from contextlib import closing

import pytest

from controller.runtime.journal.writer import Journal
from controller.testing import crash_sweep, stale_reads
from tests.support.canaries import assert_hidden_and_exact
from tests.support.ndb.fake_backups import SCENARIOS

CASES = [f"{fault}: {name}" for fault in ("crash", "stale cache") for name in SCENARIOS]


@pytest.mark.sweep("case", CASES, sample=["crash: failed backup"])
def test_a_fault_at_any_write_changes_nothing(case, request):
    fault, name = case.split(": ")
    if fault == "crash":
        assert crash_sweep(SCENARIOS[name], moments=None if request.config.option.full_sweeps else 1)
    else:
        assert stale_reads(SCENARIOS[name], moments=2)


@pytest.mark.sweep("name", list(SCENARIOS), sample=["backup"])
def test_a_journal_replays_alike_and_holds_no_key(name, tmp_path):
    cluster = SCENARIOS[name].start()
    with closing(Journal(tmp_path / "journal", cluster.controllers)) as cluster._recorder:
        cluster.restart()
        SCENARIOS[name].change(cluster)
        cluster.settle(65)
    assert_hidden_and_exact(tmp_path / "journal", "first key", cluster.password("db-ndb-operator-password"))
