"""Scaling, membership and claims under admission that refuses or rewrites, a full quota, and late writes."""

import pytest

from controller.testing import full_quota, late_writes, refusing_admission, rewriting_admission
from tests.support.collaset.scenarios import CHANGES

CREATING = ["create", "scale out", "restart a named pod", "lose a pod", "evict a pod"]
SCALING = [
    *CREATING,
    *("scale in", "scale in, retaining", "scale in a named pod", "exclude", "include", "drop replicas"),
    *("delete", "delete, retaining"),
]


@pytest.mark.sweep("name", SCALING, sample=["exclude"])
def test_a_refusal_is_quoted_and_the_work_goes_on_when_it_ends(name, record_property):
    record_property("runs", refusing_admission(CHANGES[name].scenario()))


@pytest.mark.sweep("name", SCALING, sample=["lose a pod"])
def test_a_rewrite_is_named_and_makes_nothing_without_end(name, record_property):
    record_property("runs", rewriting_admission(CHANGES[name].scenario()))


@pytest.mark.sweep("name", CREATING, sample=["scale out"])
def test_a_full_quota_is_named_and_the_work_goes_on_when_there_is_room(name, record_property):
    record_property("runs", full_quota(CHANGES[name].scenario()))


@pytest.mark.sweep("name", SCALING, sample=["lose a pod"])
def test_a_late_write_leaves_nothing_doubled(name, record_property):
    record_property("runs", late_writes(CHANGES[name].scenario()))
