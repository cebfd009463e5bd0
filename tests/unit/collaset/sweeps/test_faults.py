"""Every change ends the same after a crash at any write, on stale caches, and when it was never seen happen."""

import contextlib

import pytest

from controller.collaset import Settings, controllers
from controller.runtime.journal.writer import Journal
from controller.testing import Incident, crash_sweep, recreated_owner, stale_reads, unobserved_states
from tests.support.collaset import manifests as m
from tests.support.collaset.scenarios import CHANGES

SAMPLE = ["create", "scale in, retaining", "update in place", "exchange a claim"]
every_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


@pytest.mark.sweep("moments", [None], sample=[5])
@pytest.mark.sweep("name", CHANGES, sample=SAMPLE)
def test_a_crash_at_any_write_changes_nothing(name, moments, record_property):
    record_property("runs", crash_sweep(CHANGES[name].scenario(), moments=moments))


@pytest.mark.sweep("name", CHANGES, sample=SAMPLE)
def test_stale_caches_change_nothing(name, record_property):
    record_property("runs", stale_reads(CHANGES[name].scenario(), moments=2))


@every_change
def test_a_change_inside_a_gap_of_the_watches_is_carried_out(change, record_property):
    record_property("runs", unobserved_states(change.scenario()))


@pytest.mark.parametrize(
    ("name", "undo"),
    [("scale in", m.replicas(2)), ("update in place", m.image("v1")), ("hold an exchange", m.DATA)],
)
def test_a_change_that_is_undone_unseen_does_nothing(name, undo, record_property):
    record_property(
        "runs", unobserved_states(CHANGES[name].scenario(), undo=lambda cluster: cluster.edit(undo))
    )


@pytest.mark.parametrize(
    "name", ["create", "scale out", "scale in, retaining", "replace by policy", "decorate"]
)
def test_a_set_made_again_under_its_name_starts_clean(name, record_property):
    record_property("runs", recreated_owner(CHANGES[name].scenario()))


@every_change
def test_a_journal_replays_to_the_same_decisions(change, tmp_path):
    path, running = tmp_path / "journal", controllers(Settings())
    with contextlib.closing(Journal(path, running)) as journal:
        cluster = change.start(recorder=journal)
        change.make(cluster)
        cluster.settle()
    assert Incident(path, running).differences() == {}
