"""A damaged plan.json is replaced from its copy."""

import json

import pytest

from controller.kube.resources import CONFIG_MAPS
from controller.ndb.plan import stored as plans
from tests.support.damage import DAMAGED, nested_text
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.paths import RELEASED

EDITS = {
    "no served": lambda text: json.dumps({**json.loads(text), "served": {}}),
    "no inputs": lambda text: json.dumps({**json.loads(text), "inputs": {}}),
    "other version": lambda text: json.dumps({**json.loads(text), "configVersion": 99}),
    "deep field": lambda text: text.rstrip()[:-1] + ',"x":' + nested_text(3000) + "}",
}


@pytest.mark.parametrize("damage", [*EDITS, *DAMAGED])
def test_damaged_text_is_no_plan(damage):
    text = (RELEASED / "plan-format-1.json").read_text()
    assert plans.decode(EDITS[damage](text) if damage in EDITS else DAMAGED[damage]) is None


@pytest.mark.sweep("damage", EDITS, sample=["no served"])
def test_the_copy_is_used_and_nothing_restarts(damage):
    cluster = FakeNdbCluster.running()
    (holder,) = (obj for obj in cluster.list(CONFIG_MAPS) if plans.PLAN_KEY in obj.to_dict()["data"])
    text = holder.to_dict()["data"][plans.PLAN_KEY]
    cluster.patch(CONFIG_MAPS, holder.name, {"data": {plans.PLAN_KEY: EDITS[damage](text)}})
    cluster.settle()
    assert cluster.up_to_date and not cluster.started
    assert cluster.manifest(CONFIG_MAPS, holder.name)["data"][plans.PLAN_KEY] == text
