"""`plan` flags the changes that are accepted, but that the nodes may not survive."""

import msgspec
import pytest

from controller.ndb.api.spec import Spec
from controller.ndb.explain.risks import risky_changes
from tests.support.ndb.scenarios import planned_steps, running


def spec(image="ndb:9.7.0", **config):
    return msgspec.convert({"image": image, "dataNode": {"nodeCount": 2, "config": config}}, Spec)


@pytest.mark.parametrize(
    ("old", "new", "is_downgrade"),
    [
        ("ndb:9.7.0", "ndb:8.0.30", True),
        ("ndb:8.0.30", "ndb:8.0.9", True),
        ("ndb:8.0.9", "ndb:8.0.30", False),
        ("host:5000/ndb:9.7.1-1.2.el9", "host:9000/ndb:v9.7.0@sha256:ab", True),
        ("host:5000/ndb", "host:4000/ndb", False),
        ("ndb:8.4.3", "ndb:8.4", False),
        ("ndb:9.7.0", "ndb:8.4", True),
        ("ndb:9.7.0", "ndb:latest", False),
        ("ndb:9.7.0", "ndb@sha256:1234", False),
    ],
)
def test_a_downgrade_is_read_from_the_tags(old, new, is_downgrade):
    assert len(list(risky_changes(spec(old), spec(new)))) == is_downgrade


@pytest.mark.parametrize(
    ("new", "cut_to"),
    [({"datamemory": "2M"}, "2M"), ({}, "98M"), ({"DataMemory": 2**29}, ""), ({"DataMemory": "1G"}, "")],
)
def test_a_cut_in_data_memory_is_found_in_any_spelling(new, cut_to):
    found = [risk.partition(";")[0] for risk in risky_changes(spec(DataMemory="512M"), spec(**new))]
    assert found == ([f"dataNode.config: DataMemory is cut from 512M to {cut_to}"] if cut_to else [])


def test_the_plan_lists_both_as_risks():
    cluster = running()
    steps = planned_steps(cluster, image="ndb:8.4.3", dataNode={"config": {"DataMemory": "50M"}})
    downgrade, cut = (step for step in steps if step.risk)
    assert (downgrade.risk, cut.risk) == ("availability", "availability")
    assert "to 8.4.3" in downgrade.reason and "from 98M to 50M" in cut.reason
