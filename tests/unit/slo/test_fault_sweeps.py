import pytest

from controller.testing import (
    crash_sweep,
    late_writes,
    recreated_owner,
    refusing_admission,
    rewriting_admission,
    stale_reads,
    unobserved_states,
)
from tests.support.slo.fake_cluster import manifest
from tests.support.slo.scenarios import EDITS, SCENARIOS

#: These write nothing, so there is nothing to interrupt.
QUIET = {"apply unchanged"}
#: Changes of a single step, which is all that the simulated gap in a watch can hold.
SINGLE_STEPS = [*EDITS, "take over from upstream", "delete", "delete with a duplicate", "delete by force"]
#: A recreated resource would be refused if its adopt annotation names no SLO, so those are left out.
REPEATABLE = [name for name in EDITS if "annotation" not in name]
#: Their work is over when the change returns, which is when a lasting fault begins.
WITHIN_THE_CHANGE = {
    "undo an edit made in Datadog",
    "make a deleted SLO again",
    "restore from a backup",
    "lose the SLO to another",
    "report a copy",
}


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


# The controller creates no object, so no quota can get in its way.
@pytest.mark.parametrize("check", [refusing_admission, rewriting_admission])
@pytest.mark.sweep(
    "name",
    [name for name in SCENARIOS if name not in QUIET | WITHIN_THE_CHANGE],
    sample=["take from another cluster by annotation", "sweep a duplicate and keep its copy"],
)
def test_admission_that_refuses_or_rewrites_is_reported_and_outlasted(name, check, record_property):
    record_property("runs", check(SCENARIOS[name]))


@pytest.mark.sweep("name", [name for name in SCENARIOS if name not in QUIET], sample=["create metric"])
def test_a_write_that_lands_late_changes_nothing_in_the_end(name, record_property):
    record_property("runs", late_writes(SCENARIOS[name]))
