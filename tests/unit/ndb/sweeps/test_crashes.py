"""Killed at any write, reading stale caches or blind for a while, the controller ends where it would have."""

from dataclasses import replace

import pytest

from controller.kube.resources import PODS
from controller.testing import crash_sweep, recreated_owner, stale_reads, unobserved_states
from tests.support.ndb.fake_cluster import scenario
from tests.support.ndb.scenarios import (
    CHANGES,
    DOWNTIME,
    ENCRYPTED,
    RESTART,
    SINGLE,
    VOLUMES,
    harm,
    running,
    with_old_pods,
)
from tests.support.ndb.sweeps import SCENARIOS, WRITING, of


@pytest.mark.sweep(
    ("name", "moments"),
    [(name, None) for name in WRITING],
    sample=[("another key Secret", 2), ("root host", 2)],
)
def test_a_crash_or_lost_reply_at_any_write_changes_nothing(name, moments, record_property):
    record_property("runs", crash_sweep(SCENARIOS[name], moments=moments))


@pytest.mark.sweep(("spec", "moments"), [(SINGLE, None), ({}, None)], sample=[(SINGLE, 2)])
def test_a_crash_at_any_write_still_stops_old_pods_in_order(spec, moments, record_property):
    def change(cluster):
        cluster.tolerates_outage = spec is SINGLE
        cluster.edit(RESTART | DOWNTIME)

    def pods_only(manifest):
        return manifest if manifest["kind"] == PODS.kind else None

    def outside(cluster):
        assert harm(cluster) == ([], 0)
        return cluster.servers()

    sweep = scenario(lambda: with_old_pods(**spec), change, mask=pods_only, patience=40)
    record_property("runs", crash_sweep(replace(sweep, outside=outside), moments=moments))


@pytest.mark.sweep(("name", "moments"), [(name, 3) for name in WRITING], sample=[("myCnf set", 1)])
def test_a_stale_cache_of_any_kind_changes_nothing(name, moments, record_property):
    record_property("runs", stale_reads(SCENARIOS[name], moments=moments))


@pytest.mark.sweep("name", SCENARIOS, sample=["data nodes added", "root password"])
def test_a_change_that_only_a_new_list_shows_is_applied(name, record_property):
    record_property("runs", unobserved_states(SCENARIOS[name]))


def test_a_change_that_was_undone_unseen_restarts_nothing(record_property):
    def undo(cluster):
        cluster.edit(tdeSecretName=None)

    def mask(manifest):
        # The generation has moved on, and is recorded in these.
        return None if manifest["kind"] in ("NdbCluster", "ConfigMap", "StatefulSet") else manifest

    change = CHANGES["encryption on"]
    record_property("runs", unobserved_states(scenario(change.start, change.make, mask=mask), undo=undo))


@pytest.mark.sweep("spec", [{}, ENCRYPTED, VOLUMES | {"volumeRetention": "Delete"}], sample=[{}])
def test_a_cluster_deleted_and_made_again_at_once_does_not_mistake_the_old_ones_objects(
    spec, record_property
):
    def start():
        cluster = running(**spec)
        cluster.tolerates_outage = True  # The old pods are still stopping when the new cluster appears.
        return cluster

    record_property("runs", recreated_owner(of(start)))
