import pytest

from controller.testing import crash_sweep, recreated_owner, stale_reads, unobserved_states
from tests.support.slo.fake_cluster import manifest
from tests.support.slo.scenarios import EDITS, SCENARIOS

#: These write nothing, so there is nothing to interrupt.
QUIET = {"apply unchanged"}
#: Changes of a single step, which is all that the simulated gap in a watch can hold.
SINGLE_STEPS = [*EDITS, "take over from upstream", "delete", "delete with a duplicate", "delete by force"]
#: A recreated resource would be refused if its adopt annotation names no SLO, so those are left out.
REPEATABLE = [name for name in EDITS if "annotation" not in name]


@pytest.mark.sweep("name", [name for name in SCENARIOS if name not in QUIET], every=4)
def test_a_crash_or_lost_reply_at_any_write_changes_nothing_in_the_end(name, record_property):
    record_property("runs", crash_sweep(SCENARIOS[name]))


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in QUIET])
def test_a_stale_cache_changes_nothing_in_the_end(name, record_property):
    record_property("runs", stale_reads(SCENARIOS[name]))


@pytest.mark.parametrize("name", REPEATABLE)
def test_a_resource_made_again_under_its_name_gets_an_slo_of_its_own(name, record_property):
    record_property("runs", recreated_owner(SCENARIOS[name]))


@pytest.mark.parametrize("name", SINGLE_STEPS)
def test_a_change_that_no_watch_showed_is_not_missed(name, record_property):
    undo = (
        (lambda cluster: cluster.apply(manifest()))
        if name in ("change thresholds", "change the type")
        else None
    )
    record_property("runs", unobserved_states(SCENARIOS[name], undo=undo))
