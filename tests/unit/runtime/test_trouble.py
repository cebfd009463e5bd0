"""A library user's conditions become metrics, and the start of trouble is announced."""

import pytest
from loguru import logger

from controller.testing import FakeCluster
from tests.support.runtime.scraping import Scraper
from tests.support.runtime.widgets import WIDGETS, widget, widgets


def report(ctx, outcome):
    reason = ctx.object.to_dict()["spec"].get("secret", "")
    ctx.set_condition("Healthy", not reason, reason or "Fine", f"as of\ngeneration {ctx.object.generation}")


@pytest.fixture
def cluster():
    controller = widgets(report=report, trouble={"Healthy": False}, planned_reasons=["Restarting"])
    return FakeCluster(controller, [widget()])


def become(cluster, reason, size=1):
    cluster.apply(widget(secret=reason, size=size))
    cluster.settle()


def health_series(scraper):
    return [
        (sample.labels, sample.value)
        for sample in scraper.samples()
        if sample.name == "kubestage_resource_condition" and sample.labels["type"] == "Healthy"
    ]


def test_a_condition_has_one_series_which_goes_with_its_resource(cluster):
    scraper = Scraper(cluster)
    where = {"controller": "widget", "kind": "Widget", "namespace": "default", "name": "a", "type": "Healthy"}
    cluster.settle()
    assert health_series(scraper) == [(where | {"status": "True", "reason": "Fine"}, 1)]
    become(cluster, "Down")
    assert health_series(scraper) == [(where | {"status": "False", "reason": "Down"}, 1)]
    cluster.delete(WIDGETS, "a")
    cluster.settle()
    assert [sample for sample in scraper.samples() if sample.name.startswith("kubestage_resource")] == []


def test_only_the_leader_exports_series_of_resources(cluster):
    scraper = Scraper(cluster)
    cluster.settle()
    names = {"kubestage_resource_condition", "kubestage_resource_in_sync"}
    assert names <= {sample.name for sample in scraper.samples()}
    scraper.leading = False
    assert not names & {sample.name for sample in scraper.samples()}


@pytest.mark.parametrize("status", [{"conditions": "odd"}, {"conditions": [{"type": 1}]}, [], None])
def test_a_damaged_status_costs_only_its_own_series(cluster, status):
    cluster.settle()
    cluster.load(widget("damaged") | {"status": status})
    assert [labels["name"] for labels, _ in health_series(Scraper(cluster))] == ["a"]


def test_trouble_is_announced_when_it_starts_or_its_reason_changes(cluster):
    lines = []
    sink = logger.add(lambda line: lines.append(line.record["message"]), level="WARNING")
    try:
        for reason in ("", "Restarting", "Limping", "Down"):
            become(cluster, reason)
        cluster.restart()
        become(cluster, "Down", size=2)
        become(cluster, "")
        become(cluster, "Down")
    finally:
        logger.remove(sink)
    assert [event.reason for event in cluster.events if event.warning] == ["Limping", "Down", "Down"]
    assert len(lines) == 3
    assert lines[0].startswith("Trouble: Healthy is False (Limping): as of; generation ")
