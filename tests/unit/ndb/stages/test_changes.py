"""Each kind of change restarts what it must and nothing else, exactly as `kubestage plan` predicts."""

import pytest

from controller.kube.resources import PODS
from tests.support.ndb.scenarios import CHANGES, planned_steps, restarts_of


@pytest.mark.sweep("name", CHANGES, every=3)
def test_a_change_restarts_what_it_must_and_what_was_planned(name):
    change = CHANGES[name]
    cluster = change.start()
    change.act(cluster)
    steps = planned_steps(cluster, **change.edit)
    assert not cluster.writes

    cluster.change(**change.edit)

    assert cluster.up_to_date, cluster.status
    assert cluster.condition("Healthy")["status"] == "True"
    assert [event.reason for event in cluster.events if event.action == "Report"] in ([], ["Moving"])
    assert cluster.started[: len(change.restarts)] == change.restarts == restarts_of(steps)
    assert sorted(cluster.started[len(change.restarts) :]) == change.new_pods
    assert ("my-app", "items") in cluster.site.cluster.database.tables
    assert planned_steps(cluster) == []
    assert any("root gets the password" in step.reason for step in steps) == (
        name in ("root Secret", "root password")
    )
    assert all(
        not pod.annotations.get("kubestage.io/start", "").startswith("initial") for pod in cluster.list(PODS)
    )
