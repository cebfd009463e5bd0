"""Updates under admission that refuses or rewrites, a full quota, and late writes."""

from dataclasses import replace

import pytest

from controller.testing import full_quota, late_writes, refusing_admission, rewriting_admission
from tests.support.collaset.scenarios import CHANGES

NEW_PODS = [
    *(
        "recreate",
        "restart for an annotation",
        "update with a surge",
        "replace by policy",
        "replace, deleting",
    ),
    *("exchange a claim", "replace by label", "delete by label", "decorate"),
]
UPDATES = [
    *NEW_PODS,
    *("update in place", "update one at a time", "update under a rule", "patch metadata", "grow a claim"),
]


@pytest.mark.sweep("name", UPDATES, sample=["patch metadata"])
def test_a_refusal_is_quoted_and_the_update_goes_on_when_it_ends(name, record_property):
    record_property("runs", refusing_admission(CHANGES[name].scenario()))


@pytest.mark.sweep("name", UPDATES, sample=["update in place"])
def test_a_rewrite_is_named_and_not_reported_as_done(name, record_property):
    record_property("runs", rewriting_admission(CHANGES[name].scenario()))


@pytest.mark.sweep("name", NEW_PODS, sample=["update with a surge"])
def test_a_full_quota_is_named_and_the_update_goes_on_when_there_is_room(name, record_property):
    record_property("runs", full_quota(CHANGES[name].scenario()))


@pytest.mark.sweep("name", UPDATES, sample=["patch metadata"])
def test_a_late_write_changes_nothing(name, record_property):
    scenario = CHANGES[name].scenario()

    def without_repairs(manifest):
        """A pod that a late create doubled is removed, and a condition rightly goes on saying so."""
        conditions = manifest.get("status", {}).get("conditions", [])
        conditions[:] = [each for each in conditions if each["type"] != "InstanceIDsRepaired"]
        return scenario.mask(manifest)

    record_property("runs", late_writes(replace(scenario, mask=without_repairs)))
