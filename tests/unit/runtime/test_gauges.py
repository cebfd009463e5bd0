"""A controller's own metrics, and resources that are kept out of all of them."""

from controller.runtime import Continue, Controller, Gauge
from controller.runtime.monitoring import UNMONITORED
from controller.testing import FakeCluster
from informers import Resource, View
from tests.support.runtime.scraping import Scraper

TANKS = Resource("example.com", "v1", "tanks", "Tank")


class Level(View, frozen=True):
    litres: int | None = None


class Tank(View, frozen=True):
    spec: Level


def scraper_of(**levels):
    gauge = Gauge("tank_litres", "Its content.", lambda obj: obj.view(Tank).spec.litres)
    controller = Controller(name="tank", resource=TANKS, stages=[lambda ctx: Continue()], gauges=[gauge])
    scraper = Scraper(FakeCluster(controller))
    for name, litres in levels.items():
        spec = {"litres": litres}
        scraper.cluster.apply(
            {"apiVersion": TANKS.api_version, "kind": "Tank", "metadata": {"name": name}, "spec": spec}
        )
    scraper.cluster.settle()
    return scraper


def litres(scraper):
    return {s.labels["name"]: s.value for s in scraper.samples() if s.name == "tank_litres"}


def test_the_leader_exports_a_series_for_each_resource_that_has_a_value():
    scraper = scraper_of(full=9, empty=0, unknown=None, damaged="much")
    assert litres(scraper) == {"full": 9, "empty": 0}
    scraper.leading = False
    assert litres(scraper) == {}


def test_an_unmonitored_resource_has_no_series_at_all():
    scraper = scraper_of(kept=1, hidden=2)
    scraper.cluster.patch(TANKS, "hidden", {"metadata": {"labels": {UNMONITORED: "true"}}})
    scraper.cluster.settle()
    assert {s.labels["name"] for s in scraper.samples() if "kind" in s.labels} == {"kept"}
