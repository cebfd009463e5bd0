"""Each kind of change restarts what it must and nothing else, exactly as `kubestage plan` foretold."""

import pytest

from controller.kube.resources import PODS
from controller.ndb.preview import preview
from controller.testing.patches import merged
from tests.unit.ndb.scenarios import CHANGES
from tests.unit.ndb.world import NDB_CLUSTERS


def foretold(world, annotations=None, **spec):
    stored = world.manifest(NDB_CLUSTERS, world.name)
    stored.pop("status")
    proposed = merged(stored, {"metadata": {"annotations": annotations or {}}, "spec": spec})
    return preview(world.context(world.name, proposed=proposed))


def restarts_of(steps):
    suffixes = {"restart": "", "restart-initial": " --initial"}
    return [step.name.removeprefix("db-") + suffixes[step.action] for step in steps if step.kind == "Pod"]


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_restarts_what_it_must_and_what_was_foretold(name):
    change = CHANGES[name]
    world = change.start()
    change.act(world)
    steps = foretold(world, **change.edit)
    assert not world.writes

    world.change(**change.edit)

    assert world.up_to_date, world.status
    assert world.condition("Healthy")["status"] == "True"
    assert world.started[: len(change.restarts)] == change.restarts == restarts_of(steps)
    assert sorted(world.started[len(change.restarts) :]) == change.new_pods
    assert ("my-app", "items") in world.site.cluster.database.tables
    assert foretold(world) == []
    assert all(
        not pod.annotations.get("kubestage.io/start", "").startswith("initial") for pod in world.list(PODS)
    )
