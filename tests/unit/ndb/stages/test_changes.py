"""Each kind of change restarts what it must and nothing else, exactly as `kubestage plan` predicts."""

import pytest

from controller.kube.resources import PODS
from tests.support.ndb.scenarios import CHANGES, planned_steps, restarts_of


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_restarts_what_it_must_and_what_was_planned(name):
    change = CHANGES[name]
    world = change.start()
    change.act(world)
    steps = planned_steps(world, **change.edit)
    assert not world.writes

    world.change(**change.edit)

    assert world.up_to_date, world.status
    assert world.condition("Healthy")["status"] == "True"
    assert world.started[: len(change.restarts)] == change.restarts == restarts_of(steps)
    assert sorted(world.started[len(change.restarts) :]) == change.new_pods
    assert ("my-app", "items") in world.site.cluster.database.tables
    assert planned_steps(world) == []
    assert any("root gets the password" in step.reason for step in steps) == (
        name in ("root Secret", "root password")
    )
    assert all(
        not pod.annotations.get("kubestage.io/start", "").startswith("initial") for pod in world.list(PODS)
    )
